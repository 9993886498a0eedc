"""What the audit log holds for a dataset: tdmrep.json, withdrawn verdicts, and one URL's story."""

import base64
import json
import re

import pytest
from scrapy import Request

from tests.harness.crawling import crawl
from tests.harness.web import Reply, in_turn, rules
from tests.opt_outs.crawling import NOFOLLOW, TDMREP, TRAIN, ours, page, reserving, site_with
from tests.released.world import FROZEN, FROZEN_2
from tests.reporting.test_audit import failures, read

pytestmark = pytest.mark.virtual

NOAI = page(robots="noai")


def logging_to(log, allowed=True):
    return TRAIN | {"ROBOTSTXT_RFC_AUDIT_FILE": log, "ROBOTSTXT_RFC_AUDIT_ALLOWED": allowed}


def story(scrapy, url, *logs):
    status, out, _ = scrapy("robots", "audit", "--url", url, *logs)
    return status, re.sub(r"  \S+ \S+ UTC  |run \w+ | \w{64}", "", out).splitlines()


def test_verdicts_are_checked_against_the_recorded_tdmrep_json(scrapy, web, tmp_path):
    body = reserving("/data", "/d")
    site, twin = (site_with(web, "", {TDMREP: body}) for _ in range(2))
    others = [site_with(web), site_with(web, "", {TDMREP: Reply(status=500)})]
    urls = [site.url("/data"), *(one.url("/a") for one in (site, twin, *others))]
    crawl(urls, logging_to(tmp_path / "log"))
    records = read(tmp_path / "log")
    [file] = [record for record in records if record["type"] == "tdmrep" and "body" in record]
    assert base64.b64decode(file["body"]).decode() == body
    status, out, _ = scrapy("robots", "audit", "--json", "log")
    assert (status, json.loads(out)["answers"]) == (0, 4)

    refused, allowed = ([r for r in records if r.get("url") == url][-1] for url in urls[:2])
    other_rule = {"rule": refused["rule"].replace("/data", "/d")}
    forged = [
        allowed | {"url": site.url("/data")},
        allowed | {"tdmrep": None},
        refused | other_rule | {"refusal": refused["refusal"] | {"name": "/d"}},
        {key: value for key, value in refused.items() if key != "tdmrep"},
        file | {"body": base64.b64encode(b"[]").decode()},
    ]
    assert failures(scrapy, records + forged) == [len(records) + n for n in range(1, 6)]


@pytest.mark.parametrize("mode", ["enforce", "report"])
@pytest.mark.parametrize("allowed", [True, False])
def test_audit_counts_as_the_stats_do(scrapy, web, tmp_path, mode, allowed):
    site = site_with(web, "", {"/noai": NOAI})
    lenient = site_with(web, rules("Disallow: /"), {"/noai": NOAI})
    slow = rules("Crawl-delay: 10")  # its requests outwait their copy, and are judged again
    changing = site_with(web, in_turn(slow, slow, slow + "Disallow: /p"))
    settings = logging_to(tmp_path / "log", allowed) | {
        "ROBOTSTXT_RFC_MODE": mode,
        "ROBOTSTXT_RFC_CACHE_TTL": 25,
        "ROBOTSTXT_RFC_HOSTS": {lenient.host: {"obey_rules": False}},
    }
    urls = [one.url(path) for one in (site, lenient) for path in ("/a", "/noai")]
    stats = ours(crawl([*urls, *changing.urls(5)], settings))
    summed = json.loads(scrapy("robots", "audit", "--json", "log")[1])
    assert summed["ok"]
    assert summed["requests"] == {
        "allow": stats["allowed"] if allowed else 0,
        "exempt": stats["overridden"],
        "disallow": stats.get("forbidden", 0),
        "would_disallow": stats.get("would_forbid", 0),
    }
    assert [row["count"] for row in summed["by_rule"] if row["verdict"] == "overridden"] == [1]


@pytest.mark.parametrize(("version", "allowed"), [(3, 1), (2, 1), (2, 0)])
def test_a_page_that_its_response_refused_counts_once(scrapy, web, tmp_path, version, allowed):
    site = site_with(web, "", {"/noai": NOAI})
    crawl([site.url("/a"), site.url("/noai")], logging_to(tmp_path / "log", bool(allowed)))
    records = read(tmp_path / "log")
    if version == 2:
        records = [r | {"v": 2} for r in records if r["type"] != "withdrawn"]
    stdin = "".join(json.dumps(record) + "\n" for record in records).encode()
    status, out, _ = scrapy("robots", "audit", "-", stdin=stdin)
    assert (status, f"1 dropped, 0 exempt, {allowed} recorded as allowed" in out) == (0, True)
    if withdrawn := [record for record in records if record["type"] == "withdrawn"]:
        assert failures(scrapy, records + withdrawn * 2) == [len(records) + 2]


def test_a_story_runs_over_logs_and_shows_only_what_bears_on_its_url(scrapy, web, tmp_path):
    later = "User-agent: CCBot\nDisallow: /caf"
    site = site_with(web, in_turn(rules("Allow: /"), Reply(status=503), later), {TDMREP: "[]"})
    other = site_with(web)
    for name, first in (("one", site), ("between", other), ("two", site)):
        settings = logging_to(tmp_path / name) | {"ROBOTSTXT_RFC_ALSO_OBEY": "CCBot"}
        crawl([first.url("/café?a=1"), first.url("/café"), other.url("/b")], settings)
    url = site.url("/café?a=1#top").replace("//", "//me:secret@")
    assert story(scrapy, url, "one", "between", "two") == (
        0,
        [
            "one: of spider recorder",
            "robots.txt: HTTP 200, SHA-256",
            "tdmrep.json: HTTP 200, SHA-256",
            "allowed for AcmeBot (ai-train): Allow: / (line 2)",
            "two: of spider recorder",
            "robots.txt: HTTP 200, SHA-256",
            "dropped for AcmeBot: Disallow: /caf (line 2) for CCBot",
            "All records reproduce.",
        ],
    )
    out = scrapy("robots", "audit", "--json", "--url", url, "one")[1]
    found = json.loads(out)
    assert (found["ok"], "secret" in out, '"body"' in out) == (True, False, False)
    assert [one["record"]["type"] for one in found["records"]] == ["robots", "tdmrep", "request"]
    last = found["records"][-1]
    assert read(tmp_path / "one")[last["line"] - 1] == last["record"]


def test_each_kind_of_verdict_is_put_in_words(scrapy, web, tmp_path):
    site = site_with(web, "", {"/": page("/link", robots="nofollow\x9b, nofollow")})
    lenient, reported = (site_with(web, rules("Disallow: /")) for _ in range(2))
    busy = site_with(web, "", {"/": Reply(status=429, headers={"Retry-After": 9999})})
    down = site_with(web, Reply(status=500))
    hosts = {lenient.host: {"obey_rules": False}, reported.host: {"mode": "report"}}
    exempt = Request(site.url("/own"), meta={"dont_obey_robotstxt": True})
    settings = logging_to(tmp_path / "log") | NOFOLLOW | {"ROBOTSTXT_RFC_HOSTS": hosts}
    crawl([exempt, *(one.url("/") for one in (site, lenient, reported, busy, down))], settings)
    for url, words in [
        (site.url("/own"), "exempt, by dont_obey_robotstxt"),
        (site.url("/link"), f'\\x9b, nofollow"> on {site.url("/")}'),
        (lenient.url("/"), 'by your setting "obey_rules", despite: Disallow: / (line 2)'),
        (reported.url("/"), "would be dropped (report mode) for AcmeBot: Disallow: / (line 2)"),
        (busy.url("/"), "answered HTTP 429, which paused its host for"),
        (down.url("/"), "robots.txt: unreachable (HTTP 500)"),
    ]:
        status, lines = story(scrapy, url, "log")
        assert (status, sum(words in line for line in lines)) == (0, 1), lines


def test_a_url_without_a_record_gets_its_sites_files_and_a_hint(scrapy, web, tmp_path):
    site = site_with(web)
    crawl([site.url("/a")], logging_to(tmp_path / "log", allowed=False))
    status, lines = story(scrapy, site.url("/a"), "log")
    assert (status, lines[2]) == (1, "tdmrep.json: HTTP 404, no file")
    assert lines[3].endswith("recorded only with ROBOTSTXT_RFC_AUDIT_ALLOWED.")


@pytest.mark.parametrize("log", [FROZEN / "audit-dropped.jsonl", FROZEN_2 / "audit.jsonl"])
def test_the_logs_of_earlier_releases_tell_stories(scrapy, log):
    [url, *_] = scrapy("robots", "audit", "--urls", log)[1].split()
    status, lines = story(scrapy, url, log)
    assert (status, any(line.startswith("dropped for") for line in lines)) == (0, True)


@pytest.mark.parametrize(
    "args", [["/a"], [""], ["a.test", "--urls"], ["a.test", "--html", "a.html"]]
)
def test_a_bad_url_or_option_is_refused(scrapy, args):
    status, out, err = scrapy("robots", "audit", FROZEN_2 / "audit.jsonl", "--url", *args)
    assert (status, out, err.startswith("scrapy robots: --url ")) == (2, "", True)

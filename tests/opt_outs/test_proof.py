"""Refusals in the audit log, in `audit`, in `check --purpose` and from `Robots`."""

import json
import tempfile
import time

import pytest

from scrapy_robots_rfc import Robots
from scrapy_robots_rfc._cli.audit.bodies import Bodies
from scrapy_robots_rfc._cli.audit.replay import Mismatch, Replay
from tests.harness.crawling import crawl
from tests.harness.spiders import Recorder
from tests.harness.web import Reply, rules
from tests.opt_outs.crawling import NOFOLLOW, TDMREP, TRAIN, page, reserving, site_with

ROBOTS = rules("Content-Usage: /news/ train-ai=n", "Content-Usage: /news/open train-ai=y")


def recorded(web, log, **more):
    """Crawl with one refusal of each kind."""
    pages = {
        TDMREP: reserving("/data"),
        "/meta": page(robots="noai"),
        "/header": page(X_Robots_Tag="second: noai"),
        "/image": Reply(headers={"Content-Type": "image/png", "X-Robots-Tag": "noimageai"}),
        "/": page("/link", robots="nofollow"),
    }
    site = site_with(web, ROBOTS, pages)
    opens = time.strftime("%H00", time.gmtime(time.time() + 5 * 3600))
    closed = web.site(rules(f"Visit-time: {opens}-{opens[:2]}30"))
    paths = ["/news/1", "/news/open", "/data", "/meta", "/header", "/image", "/"]
    urls = list(map(site.url, paths))
    settings = {
        "ROBOTSTXT_RFC_AUDIT_FILE": log,
        "ROBOTSTXT_RFC_AUDIT_ALLOWED": True,
        "ROBOTSTXT_RFC_OBEY_VISIT_TIME": True,
        "ROBOTSTXT_USER_AGENT": "First, Second",
    }
    crawl([*urls, closed.url("/closed")], TRAIN | NOFOLLOW | settings | more)
    return site, list(map(json.loads, log.read_text().splitlines()))


def last_for(path, records):
    return [r for r in records if r["type"] == "request" and r["url"].endswith(path)][-1]


@pytest.mark.parametrize("mode", ["enforce", "report"])
def test_each_refusal_is_recorded_with_its_text_and_reproduces(scrapy, web, tmp_path, mode):
    site, records = recorded(web, tmp_path / "log", ROBOTSTXT_RFC_MODE=mode)
    assert sum("refusal" in record for record in records) == 7
    assert last_for("/news/1", records)["refusal"] == {
        "refused": "ai-train",
        "source": "robots.txt",
        "name": "content-usage",
        "value": "/news/ train-ai=n",
        "line": 2,
    }
    [link] = [record for record in records if record.get("reason") == "nofollow"]
    assert (link["url"], link["refusal"]["page"]) == (site.url("/link"), site.url("/"))
    status, out, _ = scrapy("robots", "audit", "log")
    assert (status, out.splitlines()[-1]) == (0, "All records reproduce.")
    assert 'purpose      {"location": "/data", "tdm-reservation": 1}\n' in out


@pytest.fixture(scope="module")
def kept():
    return []


@pytest.mark.parametrize(
    ("path", "change", "in_refusal", "message"),
    [
        ("/meta", {}, {"value": "noindex"}, "does not refuse ai-train"),
        ("/meta", {"rule": "other words"}, {}, "not that of its opt-out"),
        ("/meta", {"verdict": "allow"}, {}, "not that of its opt-out"),
        ("/meta", {"purpose": ["search"]}, {}, "no purpose of the crawl"),
        ("/header", {"agents": ["First"]}, {}, "does not refuse"),
        ("/image", {}, {"image": False}, "does not refuse"),
        ("/data", {}, {"name": "/other"}, "does not refuse"),
        ("/link", {}, {"value": "follow"}, "does not refuse nofollow"),
        ("/news/1", {"line": 3}, {"line": 3}, "not the one that the recorded robots.txt"),
        ("/news/1", {"url": "/news/open"}, {}, "not the one that the recorded robots.txt"),
        ("/news/1", {"sha256": "0" * 64}, {}, "not judged by the latest"),
        ("/news/open", {"url": "/news/2"}, None, "let through, though line 2 refuses ai-train"),
        ("/closed", {}, {"limit": 86400}, "no such wait"),
    ],
)
def test_a_changed_record_does_not_reproduce(
    web, tmp_path, kept, path, change, in_refusal, message
):
    kept[:] = kept or recorded(web, tmp_path / "log")
    site, records = kept
    changed = last_for(path, records) | change
    if "url" in change:
        changed["url"] = site.url(change["url"])
    if in_refusal:
        changed["refusal"] = changed["refusal"] | in_refusal
    with tempfile.TemporaryFile() as spool:
        replay = Replay(Bodies(spool))
        for record in records:
            replay.verify(record)
        with pytest.raises(Mismatch, match=message):
            replay.verify(changed)


def test_a_damaged_refusal_is_named_and_the_rest_is_read(scrapy, web, tmp_path):
    _, records = recorded(web, tmp_path / "log")
    damage = [None, [], {}, {"refused": "hours", "at": "now", "limit": 1}, {"refused": "search"}]
    records += [last_for("/closed", records) | {"refusal": refusal} for refusal in damage]
    (tmp_path / "log").write_text("".join(json.dumps(record) + "\n" for record in records))
    status, out, _ = scrapy("robots", "audit", "log")
    assert (status, out.count("a damaged record")) == (1, len(damage))


def test_check_explains_a_purpose_from_a_file(scrapy, tmp_path):
    (tmp_path / "robots.txt").write_text(ROBOTS)
    check = ["robots", "check", "--file", "robots.txt", "/news/1", "/news/open"]
    assert scrapy(*check, "--purpose", "search", "--purpose", "AI-train")[:2] == (
        1,
        "disallow  /news/1  Content-Usage: /news/ train-ai=n (line 2) in robots.txt refuses"
        " ai-train, group *\nallow     /news/open  no rule, group *\n",
    )
    assert scrapy(*check)[0] == 0
    status, _, err = scrapy(*check, "--purpose", "training")
    assert (status, "--purpose must be one of search, ai-input" in err) == (2, True)


def test_check_lists_what_a_new_file_refuses(scrapy, tmp_path):
    (tmp_path / "old").write_text(rules("Content-Signal: /a ai-train=no"))
    (tmp_path / "new").write_text(rules("Content-Signal: ai-train=no"))
    check = ["robots", "check", "--file", "new", "--against", "old", "--purpose", "ai-train"]
    [line] = scrapy(*check, "/a", "/b")[1].splitlines()
    assert line.startswith("allow -> disallow  /b  Content-Signal: ai-train=no")


def test_check_takes_the_projects_purpose_and_reads_tdmrep_json(scrapy, web):
    site = site_with(web, ROBOTS, {TDMREP: reserving("/data", "/list")})
    broken = site_with(web, "", {TDMREP: "{}"})
    site.pages["/list"] = "\n".join([site.url("/data"), site.url("/a"), broken.url("/a")])
    check = ["robots", "check", "--json", "-s", "ROBOTSTXT_RFC_PURPOSE=mining"]
    status, out, err = scrapy(*check, "--urls", site.url("/list"))
    data, *others = map(json.loads, out.splitlines())
    assert (status, data["reason"], data["refusal"]["source"]) == (1, "purpose", "tdmrep.json")
    assert [other["allowed"] for other in others] == [True, True]
    assert site.paths == ["/robots.txt", "/list", TDMREP]
    assert f'{broken.url(TDMREP)}: HTTP 200, but it has no "tdm-reservation"' in err


def test_robots_says_what_a_site_permits(web):
    site, answers = web.site(ROBOTS + "Allow: /\nUser-agent: Friend\nAllow: /\n"), []

    class Asker(Recorder):
        async def start(self):
            robots = Robots.from_crawler(self.crawler)
            for path in ("/news/1", "/news/open", "/about"):
                answers.append(await robots.permits("ai-train", site.url(path)))
            answers.append(await robots.permits("ai-train", site.url("/news/1"), agent="Friend"))
            answers.append(await robots.permits("search", "data:,x"))
            with pytest.raises(ValueError, match="a purpose is one of") as raised:
                await robots.permits("training", "data:,x")
            answers.append(raised.type)
            return
            yield

    crawl(spider=Asker)
    assert answers == [False, True, None, False, None, ValueError]
    assert site.paths == ["/robots.txt"]

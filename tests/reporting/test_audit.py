"""Version 2 of the audit log verifies in every mode, and sums up what enforcing would cost."""

import json

import pytest

from tests.harness.crawling import crawl
from tests.harness.web import Reply, rules, wait_until

pytestmark = pytest.mark.virtual

SHUT = rules("Disallow: /shut")


def read(log):
    return [json.loads(line) for line in log.read_text().splitlines()]


def failures(scrapy, records):
    stdin = "".join(json.dumps(record) + "\n" for record in records).encode()
    result = json.loads(scrapy("robots", "audit", "--json", "-", stdin=stdin)[1])
    return [failure["line"] for failure in result["failures"]]


def test_many_reports_are_summed_up_without_allowed_records(scrapy, web, tmp_path):
    slow = web.site(rules("Disallow: /shut", "Crawl-delay: 60"))
    other, down = web.site(rules("Crawl-delay: 10")), web.site(Reply(status=500))
    settings = {"ROBOTSTXT_RFC_MODE": "report", "ROBOTSTXT_RFC_AUDIT_FILE": tmp_path / "%(name)s"}
    crawl([*slow.urls(5), *slow.urls(2, "/shut"), *other.urls(3)], settings, name="one")
    crawl([*slow.urls(3), slow.url("/shut"), down.url("/")], settings, name="two")
    status, out, _ = scrapy("robots", "audit", "one", "two")
    assert out.splitlines() == [
        "robots.txt answers: 4. Requests: 0 dropped, 0 exempt, 0 recorded as allowed."
        " Enforcing would drop 4 more.",
        "would drop  host       reason       rule",
        f"         3  {slow.host}  rule         Disallow: /shut (line 2)",
        f"         1  {down.host}  unreachable  robots.txt is unreachable",
        "would take  host       requests  Crawl-delay",
        f"     8 min  {slow.host}         8  60 s",
        f"      30 s  {other.host}         3  10 s",
        "would take  would drop  spider",
        "     5 min           2  one",
        "     3 min           2  two",
        "All records reproduce.",
    ]
    assert status == 0

    records = read(tmp_path / "one")
    last = records[-1]
    assert last["type"] == "delay"
    forged = [{"delay": 61}, {"sha256": "0"}, {"requests": "9"}, {"delay": float("nan")}]
    lines = failures(scrapy, records + [last | change for change in forged])
    assert lines == [len(records) + n for n in (1, 2, 3, 4)]


@pytest.mark.real
def test_a_killed_report_keeps_its_time(scrapy, web, launch, tmp_path):
    site, log = web.site(rules("Crawl-delay: 10"), {"/hang": Reply(after=120)}), tmp_path / "log"
    settings = {"ROBOTSTXT_RFC_MODE": "report", "ROBOTSTXT_RFC_AUDIT_FILE": log}
    run = launch([site.url("/hang"), *site.urls(110)], settings)
    wait_until(lambda: len(site.fetched) == 111)
    run.kill()
    [row] = json.loads(scrapy("robots", "audit", "--json", log)[1])["by_delay"]
    assert row == {"host": site.host, "seconds": 1010, "requests": 101, "delay": 10}


@pytest.mark.parametrize("mode", ["enforce", "report"])
def test_every_exception_verifies(scrapy, web, tmp_path, mode):
    cases = [
        (SHUT, {"obey_rules": False}),
        (rules("Disallow: /shut", "Crawl-delay: 9"), {"obey_rules": False}),
        (Reply(status=503), {"unreachable": "allow", "hold": 0}),
        (rules("Crawl-delay: 0.2"), {"max_crawl_delay": 1}),
        (rules("Crawl-delay: 9"), {"clamp_crawl_delay": True}),
        (rules("Allow: /shut", "Crawl-delay: 9"), {"obey_crawl_delay": False}),
        (SHUT, {"mode": "report"}),
    ]
    sites, log = [web.site(robots) for robots, _ in cases], tmp_path / "log"
    settings = {
        "ROBOTSTXT_RFC_MODE": mode,
        "ROBOTSTXT_RFC_AUDIT_FILE": log,
        "ROBOTSTXT_RFC_MAX_CRAWL_DELAY": 0.1,
        "ROBOTSTXT_RFC_HOSTS": {s.host: case[1] for s, case in zip(sites, cases, strict=True)},
    }
    crawl([site.url("/shut") for site in sites], settings)
    records = read(log)
    by_url = {record["url"]: record for record in records if record["type"] == "request"}
    requests = [by_url[site.url("/shut")] for site in sites]
    assert [(record["verdict"], record["reason"]) for record in requests] == [
        ("exempt", "obey_rules"),
        ("disallow", "crawl_delay"),
        ("exempt", "unreachable"),
        ("exempt", "max_crawl_delay"),
        ("exempt", "clamp_crawl_delay"),
        ("exempt", "obey_crawl_delay"),
        ("disallow", "rule"),
    ]
    assert [r.get("mode", "enforce") for r in requests] == [mode] * 6 + ["report"]
    status, out, _ = scrapy("robots", "audit", log)
    assert status == 0
    assert f"1  {sites[0].host}  obey_rules         Disallow: /shut (line 2)" in out

    forged = [
        requests[0] | {"line": 1},
        requests[0] | {"reason": "unreachable"},
        requests[0] | {"reason": "max_crawl_delay"},
        requests[0] | {"reason": "whim"},
        requests[6] | {"verdict": "exempt", "reason": "obey_rules"},
        requests[6] | {"reason": "backoff"},
        requests[6] | {"mode": "maybe"},
    ]
    assert failures(scrapy, records + forged) == [len(records) + n for n in range(1, 8)]


def test_pauses_and_drops_verify(scrapy, web, tmp_path):
    site = web.site("", {"*": Reply(status=429, headers={"Retry-After": 9999})})
    log = tmp_path / "log"
    crawl(site.urls(3), {"ROBOTSTXT_RFC_AUDIT_FILE": log, "CONCURRENT_REQUESTS": 1})
    records = read(log)
    assert [r["reason"] for r in records if r["type"] == "request"] == ["backoff"] * 3
    status, out, _ = scrapy("robots", "audit", log)
    assert (status, "3 dropped" in out, "Pauses: 1." in out) == (0, True, True)
    assert len(failures(scrapy, [r for r in records if r["type"] != "backoff"])) == 3
    [pause] = [record for record in records if record["type"] == "backoff"]
    forged = [pause | change for change in ({"status": 200}, {"host": "a.test"}, {"pause": -1})]
    assert len(failures(scrapy, records + forged)) == 3


def test_a_drop_for_another_workers_refusal_verifies(scrapy, web, tmp_path):
    site = web.site("", {"*": Reply(status=429, headers={"Retry-After": 9999})})
    shared, log = {"ROBOTSTXT_RFC_STATE_FILE": tmp_path / "state"}, tmp_path / "log"
    crawl([site.url("/first")], shared)
    result = crawl(site.urls(2), {**shared, "ROBOTSTXT_RFC_AUDIT_FILE": log})
    assert (site.fetched, result.reasons) == (["/first"], ["backoff"] * 2)
    assert [record["url"] for record in read(log) if record["type"] == "backoff"] == [None]
    assert scrapy("robots", "audit", log)[0] == 0

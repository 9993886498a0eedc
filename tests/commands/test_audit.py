"""The audit log, from the crawl that writes it to the command that verifies it."""

import base64
import hashlib
import json
import os
import threading
from pathlib import Path

import pytest
from scrapy import Request

from tests.harness.crawling import crawl
from tests.harness.web import Reply, in_turn, rules, wait_until

SHUT = rules("Disallow: /shut").encode() + b"# caf\xe9"
VERSION_1 = Path(__file__).with_name("audit-v1.jsonl")


def records(path, kind):
    return [r for r in map(json.loads, path.read_text().splitlines()) if r["type"] == kind]


def test_a_crawl_is_recorded_and_reproduces(scrapy, web, tmp_path):
    site = web.site(SHUT, {"/": '<a href="/shut">.</a>'})
    others = [SHUT, Reply(status=404), Reply(status=503), rules("Crawl-delay: 999")]
    twin, empty, down, slow = map(web.site, others)
    exempt = Request(site.url("/shut/anyway"), meta={"dont_obey_robotstxt": True})
    settings = {
        "ROBOTSTXT_RFC_AUDIT_FILE": tmp_path / "logs" / "%(name)s-%(time)s.jsonl",
        "ROBOTSTXT_RFC_AUDIT_ALLOWED": True,
        "ROBOTSTXT_RFC_HOLD": 0,
    }
    urls = [one.url("/") for one in (site, twin, empty)]
    urls += [one.url("/").replace("//", "//me:secret@") for one in (down, slow)]
    crawl([*urls, exempt], settings)
    [log] = tmp_path.glob("logs/recorder-20??-??-??T??-??-??+00-00.jsonl")
    assert "secret" not in log.read_text()

    answers = {record["origin"]: record for record in records(log, "robots")}
    digest = hashlib.sha256(SHUT).hexdigest()
    same = [answers[one.url()] for one in (site, twin)]
    assert [record["sha256"] for record in same] == [digest, digest]
    assert [base64.b64decode(record["body"]) for record in same if "body" in record] == [SHUT]
    assert answers[down.url()]["error"] == "HTTP 503"
    requests = {record["url"]: record for record in records(log, "request")}
    assert len(requests) == 7
    assert requests[site.url("/shut")] | {"time": None, "run": None} == {
        "v": 4,
        "type": "request",
        "run": None,
        "time": None,
        "url": site.url("/shut"),
        "referer": site.url("/"),
        "agent": "AcmeBot",
        "fetched_as": "acmebot",
        "verdict": "disallow",
        "reason": "rule",
        "rule": "Disallow: /shut",
        "line": 2,
        "sha256": digest,
        "max_crawl_delay": 300,
    }

    status, out, _ = scrapy("robots", "audit", log)
    assert status == 0
    assert "3 dropped, 1 exempt, 3 recorded as allowed" in out
    assert f"1  {site.host}  rule         Disallow: /shut (line 2)" in out
    blocked = [site.url("/shut"), down.url("/"), slow.url("/")]
    assert sorted(scrapy("robots", "audit", "--urls", log)[1].split()) == sorted(blocked)


def test_rules_that_change_and_allowed_requests_left_out(scrapy, web, tmp_path):
    site = web.site(in_turn("", SHUT), {"/shut1": Reply('<a href="/shut2">.</a>', after=0.4)})
    log = tmp_path / "audit.jsonl"
    crawl([site.url("/shut1")], {"ROBOTSTXT_RFC_AUDIT_FILE": log, "ROBOTSTXT_RFC_CACHE_TTL": 0.3})
    assert [record["url"] for record in records(log, "request")] == [site.url("/shut2")]
    assert len(records(log, "robots")) == 2
    assert scrapy("robots", "audit", log)[0] == 0


def test_a_version_1_log_opens(scrapy):
    status, out, _ = scrapy("robots", "audit", VERSION_1)
    assert (status, out.splitlines()[-1]) == (0, "All records reproduce.")


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        ('"https://a.test/shut"', '"https://a.test/open"', [3]),
        ('"https://a.test/shut"', '"https://b.test/shut"', [3]),
        ('"line": 2', '"line": 1', [3]),
        ('"body": "VXNl', '"body": "WXNl', [2, 3, 4]),
        ('"error": "HTTP 503"', '"error": null', [5, 6]),
        ('"robots", "run": "5f', '"robots", "run": "00', [3, 4, 6]),
        ('"exempt_hosts"', '"exempt_hosts",', [7]),
        ('"verdict": "allow", ', "", [4]),
        ('"verdict": "allow", ', "}", [4]),
    ],
)
def test_records_that_do_not_reproduce_are_named(scrapy, tmp_path, old, new, lines):
    (tmp_path / "log").write_text(VERSION_1.read_text().replace(old, new))
    status, out, _ = scrapy("robots", "audit", "log")
    assert status == 1
    assert [int(line.split(":")[1]) for line in out.splitlines() if line[:4] == "log:"] == lines


@pytest.mark.parametrize("text", ["", '{"item": 1}\n', '{"v": 5, "type": "run"}\n'])
def test_no_such_log(scrapy, tmp_path, text):
    (tmp_path / "log").write_text(text)
    assert scrapy("robots", "audit", "log")[0] == 2


def test_after_a_kill_and_another_run(scrapy, web, launch, tmp_path):
    site, log = web.site(rules("Disallow: /shut", "Crawl-delay: 250")), tmp_path / "audit.jsonl"
    settings = {"ROBOTSTXT_RFC_AUDIT_FILE": str(log)}
    worker = launch([site.url("/shut1"), site.url("/waits")], settings)
    wait_until(lambda: log.exists() and "/shut1" in log.read_text())
    worker.process.kill()
    worker.process.wait()
    with log.open("a") as file:
        file.write('{"v": 1, "type": "requ')
    crawl([site.url("/shut2")], settings)
    status, out, err = scrapy("robots", "audit", log, "--urls")
    assert (status, out.split()) == (0, [site.url("/shut1"), site.url("/shut2")])
    assert "audit.jsonl:4: skipped" in err


@pytest.mark.parametrize("path", ["", "file/log", "%(nope)s"])
def test_an_unwritable_path_stops_the_crawl(web, tmp_path, path):
    site = web.site()
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="ROBOTSTXT_RFC_AUDIT_FILE"):
        crawl([site.url("/")], {"ROBOTSTXT_RFC_AUDIT_FILE": tmp_path / path})
    assert site.hits == []


@pytest.mark.parametrize("uri", ["s3://bucket/log", Path("ftp://me:hunter2@a.test/log"), "stdout:"])
def test_a_uri_stops_the_crawl(tmp_path, monkeypatch, uri):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="must be the path of a local file") as raised:
        crawl([], {"ROBOTSTXT_RFC_AUDIT_FILE": uri})
    assert ("hunter2" in str(raised.value), os.listdir()) == (False, [])


@pytest.mark.parametrize(("name", "warnings"), [("log.jsonl.gz", 1), ("s3:gz.jsonl", 0)])
def test_a_name_that_promises_compression_gets_a_warning(tmp_path, monkeypatch, name, warnings):
    monkeypatch.chdir(tmp_path)
    logged = crawl([], {"ROBOTSTXT_RFC_AUDIT_FILE": name}).logged("WARNING")
    assert ["is plain text" in line for line in logged] == [True] * warnings
    assert json.loads(Path(name).read_text())["type"] == "run"


def test_a_later_failure_is_an_error_and_a_stat(web, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")

    def read_one_record():
        with pipe.open("rb") as file:
            file.readline()

    reader = threading.Thread(target=read_one_record)
    reader.start()
    site = web.site(lambda hit: reader.join() or SHUT)
    result = crawl(site.urls(2, "/shut"), {"ROBOTSTXT_RFC_AUDIT_FILE": pipe}, errors=True)
    assert result.reasons == ["rule", "rule"]
    assert result.stats["robotstxt/audit/errors"] == 3
    [error, _all_dropped] = result.logged("ERROR")
    assert "Cannot write to the audit log" in error

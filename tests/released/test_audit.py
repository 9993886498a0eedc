"""Audit logs of versions 1 to 3 verify, and can be appended to."""

import base64
import gzip
import hashlib
import json
import shutil

import pytest

from scrapy_robots_rfc._reporting.audit import READING
from tests.harness.crawling import crawl
from tests.harness.web import rules
from tests.released.world import FROZEN, FROZEN_2, FROZEN_3

DROPPED = ["http://down.test/", "http://shop.test/shut", "http://slow.test/"]


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("audit-dropped.jsonl", "3 dropped, 1 exempt, 0 recorded as allowed"),
        ("audit-allowed.jsonl", "6 dropped, 0 exempt, 6 recorded as allowed"),
    ],
)
def test_every_record_reproduces(scrapy, name, counts):
    status, out, _ = scrapy("robots", "audit", FROZEN / name)
    assert status == 0
    assert counts in out
    assert sorted(set(scrapy("robots", "audit", "--urls", FROZEN / name)[1].split())) == DROPPED


def test_every_record_of_version_2_reproduces(scrapy):
    status, out, _ = scrapy("robots", "audit", FROZEN_2 / "audit.jsonl")
    assert status == 0
    # One of its seven `allow` records is for a page that its own response then refused.
    assert "7 dropped, 0 exempt, 6 recorded as allowed. Enforcing would drop 1 more." in out
    assert "Pauses: 2." in out
    rows = [line.split() for line in out.splitlines()]
    assert ["4", "s", "shop.test", "2", "2", "s"] in rows  # what the delay would take
    assert [row[1] for row in rows if "purpose" in row] == ["press.test", "bare.test", "bare.test"]


def test_every_record_of_version_3_reproduces(scrapy):
    status, out, _ = scrapy("robots", "audit", FROZEN_3 / "audit.jsonl")
    assert status == 0
    assert "9 dropped, 0 exempt, 5 recorded as allowed. Enforcing would drop 1 more." in out
    assert "Disallow: /ai (line 4) for GPTBot" in out


@pytest.mark.parametrize(
    ("old", "new"), [('"value": "noai"', '"value": "all"'), ('"delay": 2.0', '"delay": 3.0')]
)
def test_a_changed_refusal_or_delay_is_found(scrapy, tmp_path, old, new):
    (tmp_path / "log").write_text((FROZEN_2 / "audit.jsonl").read_text().replace(old, new))
    assert scrapy("robots", "audit", "log")[0] == 1


def test_a_changed_verdict_is_found(scrapy, tmp_path):
    text = (FROZEN / "audit-dropped.jsonl").read_text()
    (tmp_path / "log").write_text(text.replace('shop.test/shut"', 'shop.test/open"'))
    assert scrapy("robots", "audit", "log")[0] == 1


def log_of(robots, quoted_line=None, **run):
    """Return a log in which /a was let through for ai-train, or refused by a `Content-Signal`."""
    body, head = robots.encode(), {"v": 2, "run": "r"}
    digest = hashlib.sha256(body).hexdigest()
    answer = {"origin": "http://a.test", "status": 200, "error": None, "sha256": digest}
    request = {"url": "http://a.test/a", "agent": "AcmeBot", "sha256": digest}
    request |= {"purpose": ["ai-train"], "verdict": "allow", "max_crawl_delay": 300}
    request |= dict.fromkeys(["reason", "rule", "line"])
    if quoted_line:
        quote = {"name": "content-signal", "value": "ai-train=no", "line": quoted_line}
        request |= {"verdict": "disallow", "reason": "purpose", "line": quoted_line}
        request["rule"] = "Content-Signal: ai-train=no"
        request["refusal"] = {"refused": "ai-train", "source": "robots.txt", **quote}
    records = [
        {"type": "run", **run},
        {"type": "robots", **answer, "body": base64.b64encode(body).decode()},
        {"type": "request", **request},
    ]
    return "".join(json.dumps(head | record) + "\n" for record in records)


def test_what_is_read_differently_now_gets_a_note_and_nothing_else_does(scrapy, tmp_path):
    no = "Content-Signal: ai-train=no"
    excused = [
        (rules("Content-Usage: ai=n"),),
        (rules("Content-Signals: ai-train=no"),),
        (rules("Disallow: /x", "User-agent: Other", "Disallow: /", "", no),),
        (rules("Content-Usage: ai=n", no), 3),
        (rules(no, "Content_Signal: /a ai-train=yes"), 2),
        (rules("Content-Usage: train-ai=no"),),
    ]
    wrong = [
        log_of(rules("Content-Usage: ai=n", "Disallow: /a")),
        *(log_of(*case, reading=READING) for case in excused),
    ]
    notes = [log_of(*case, **run) for case in excused for run in ({}, {"reading": 2})]
    for kind, logs in (("notes", notes), ("failures", wrong)):
        names = [f"{kind}{n}" for n in range(len(logs))]
        for name, log in zip(names, logs, strict=True):
            (tmp_path / name).write_text(log)
        status, out, _ = scrapy("robots", "audit", "--json", *names)
        assert [remark["file"] for remark in json.loads(out)[kind]] == names
        assert status == (kind == "failures")


@pytest.mark.parametrize(
    "args", ["check --file new --against log /a", "check --file log /a", "lint log"]
)
def test_a_log_is_not_taken_for_a_robots_txt(scrapy, tmp_path, args):
    (tmp_path / "new").write_text(rules("Disallow: /"))
    (tmp_path / "log").write_bytes(gzip.compress((FROZEN_2 / "audit.jsonl").read_bytes()))
    status, out, err = scrapy("robots", *args.split())
    assert (status, out, "log is an audit log" in err) == (2, "", True)


def test_a_new_run_appends(scrapy, web, tmp_path):
    site = web.site(rules("Disallow: /"))
    log = shutil.copy(FROZEN / "audit-dropped.jsonl", tmp_path / "log")
    crawl([site.url("/")], {"ROBOTSTXT_RFC_AUDIT_FILE": log})
    assert log.read_bytes().startswith((FROZEN / "audit-dropped.jsonl").read_bytes())
    status, out, _ = scrapy("robots", "audit", "--urls", log)
    assert (status, sorted(out.split())) == (0, sorted([*DROPPED, site.url("/")]))

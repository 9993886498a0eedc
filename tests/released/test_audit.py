"""Audit logs of versions 1 and 2 verify, and can be appended to."""

import shutil

import pytest

from tests.crawling import crawl
from tests.released.world import FROZEN, FROZEN_2
from tests.web import rules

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
    assert "7 dropped, 0 exempt, 7 recorded as allowed. Enforcing would drop 1 more." in out
    assert "Pauses: 2." in out
    rows = [line.split() for line in out.splitlines()]
    assert ["4", "s", "shop.test", "2", "2", "s"] in rows  # what the delay would take
    assert [row[1] for row in rows if "purpose" in row] == ["press.test", "bare.test", "bare.test"]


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


def test_a_new_run_appends(scrapy, web, tmp_path):
    site = web.site(rules("Disallow: /"))
    log = shutil.copy(FROZEN / "audit-dropped.jsonl", tmp_path / "log")
    crawl([site.url("/")], {"ROBOTSTXT_RFC_AUDIT_FILE": log})
    assert log.read_bytes().startswith((FROZEN / "audit-dropped.jsonl").read_bytes())
    status, out, _ = scrapy("robots", "audit", "--urls", log)
    assert (status, sorted(out.split())) == (0, sorted([*DROPPED, site.url("/")]))

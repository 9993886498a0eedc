"""Visiting hours beside the other options. test_visiting_hours.py has their timing."""

import time

import pytest

from tests.harness.crawling import crawl
from tests.harness.web import rules
from tests.opt_outs.crawling import TDMREP, TRAIN, ours, site_with

VISIT = {"ROBOTSTXT_RFC_OBEY_VISIT_TIME": True}
HOUR, DAY = 3600, 86400


def hours_from_now(begins, ends):
    times = (time.strftime("%H%M", time.gmtime(time.time() + HOUR * at)) for at in (begins, ends))
    return "Visit-time: " + "-".join(times)


def test_a_crawl_drops_a_closed_host_and_says_how_to_wait_for_it(web):
    line = hours_from_now(5, 6)
    closed, opened = site_with(web, rules(line)), site_with(web, rules(hours_from_now(-1, 1)))
    result = crawl(closed.urls(2) + opened.urls(1), VISIT | TRAIN)
    assert (closed.fetched, opened.fetched) == ([], [TDMREP, "/p0"])
    assert [(e.reason, e.rule, e.line) for e in result.errors] == [("crawl_delay", line, 2)] * 2
    [warning] = result.logged("WARNING")
    assert f"asks for a wait of 5 h with {line} (line 2)" in warning
    assert warning.endswith('{"max_crawl_delay": 86400}}')


def test_report_mode_counts_the_requests_outside_the_hours(web):
    site = web.site(rules(hours_from_now(5, 6)))
    result = crawl(site.urls(2), VISIT | {"ROBOTSTXT_RFC_MODE": "report"})
    assert (len(result.ok), ours(result)["would_forbid/reason/crawl_delay"]) == (2, 2)


@pytest.mark.virtual
def test_tdmrep_json_waits_for_the_hours_too(web):
    line = hours_from_now(5, 6)
    site = site_with(web, rules(line))
    patient = {"ROBOTSTXT_RFC_MAX_CRAWL_DELAY": DAY, "CLOSESPIDER_TIMEOUT": 1}
    result = crawl(site.urls(2), VISIT | TRAIN | patient)
    assert (site.paths, result.errors) == (["/robots.txt"], [])


def test_an_offline_replay_works_at_any_hour(web, tmp_path):
    site = web.site(rules(hours_from_now(5, 6)))
    cache = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path)}
    crawl(site.urls(2), cache)
    assert len(crawl(site.urls(2), cache | VISIT | {"HTTPCACHE_IGNORE_MISSING": True}).ok) == 2


@pytest.mark.virtual
def test_a_crawl_says_once_until_when_it_waits(web):
    line = hours_from_now(5, 6)
    site = web.site(rules(line))
    patient = {"ROBOTSTXT_RFC_MAX_CRAWL_DELAY": DAY, "CLOSESPIDER_TIMEOUT": 3}
    lines = crawl(site.urls(3), VISIT | patient | {"LOGSTATS_INTERVAL": 0.2}).logged("INFO")
    assert "(3, outside its visiting hours for 5 h more)" in "".join(lines)
    said = [one for one in lines if "visits" in one]
    assert [f"until {line[12:14]}:{line[14:16]} UTC" in one for one in said] == [True]

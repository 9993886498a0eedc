"""A crawl that robots.txt blocked does not look like one that went well."""

import ast
import re

import pytest
from scrapy import Request, signals
from scrapy.exceptions import DontCloseSpider

from tests.harness.crawling import crawl
from tests.harness.web import Reply, rules
from tests.verdicts.test_lookups import Maps

pytestmark = pytest.mark.virtual

THRESHOLD = "ROBOTSTXT_RFC_BLOCKED_THRESHOLD"
NO_HOLD = {"ROBOTSTXT_RFC_HOLD": 0}
CONTRACT = '''
import scrapy

class Checked(scrapy.Spider):
    name = "checked"

    def parse(self, response):
        """
        @url {}
        @returns items 0 0
        """
'''


@pytest.mark.parametrize(
    ("robots", "cause"),
    [(rules("Disallow: /"), "Disallow: / (line 2)"), (Reply(status=503), "unreachable (HTTP 503)")],
)
def test_every_request_dropped_is_one_error_that_monitors_count(web, robots, cause):
    site, at_close = web.site(robots), []

    def monitor(spider):
        at_close.append(spider.crawler.stats.get_value("log_count/ERROR"))

    result = crawl(site.urls(3), NO_HOLD, signals={signals.spider_closed: monitor})
    [error] = result.logged("ERROR")
    assert (site.host in error, cause in error, at_close) == (True, True, [1])
    assert result.stats["finish_reason"] == "finished"


@pytest.mark.parametrize(
    ("robots", "settings"),
    [
        (rules("Disallow: /"), {}),
        (rules(*(f"Disallow: /{n}*x" for n in range(5001))), {}),
        (Reply(status=503), NO_HOLD),
        (rules("Crawl-delay: 400"), {}),
        (rules("Content-Signal: ai-train=no"), {"ROBOTSTXT_RFC_PURPOSE": "ai-train"}),
        ("User-agent: GPTBot\nDisallow: /", {"ROBOTSTXT_RFC_ALSO_OBEY": ["GPTBot"]}),
    ],
    ids=["rule", "too_complex", "unreachable", "crawl_delay", "purpose", "also_obey"],
)
def test_the_errors_advice_gets_the_page(web, robots, settings):
    site = web.site(robots)
    [error] = crawl([site.url("/page")], settings).logged("ERROR")
    assert site.fetched == []
    name, value = re.search(r"(\w+) = (\{.*\})$", error).groups()
    crawl([site.url("/page")], {**settings, name: ast.literal_eval(value)})
    assert site.fetched == ["/page"]


def test_a_spiders_own_request_for_robots_txt_does_not_hide_it(web):
    site = web.site(rules("Disallow: /", "Sitemap: /map.xml"))
    result = crawl([], {THRESHOLD: 1}, Maps, sitemap_urls=[site.url("/robots.txt")])
    assert result.logged("ERROR")[0].startswith("Every request was forbidden")
    assert result.stats["finish_reason"] == "robotstxt_blocked"


def test_hosts_lost_beside_one_that_works(web):
    good, down = web.site(rules("Disallow: /shut")), web.site(Reply(status=500))
    busy = web.site("", {"*": Reply(status=429, headers={"Retry-After": 9999})})
    result = crawl([good.url("/"), good.url("/shut"), *down.urls(2), busy.url("/")], NO_HOLD)
    [error] = result.logged("ERROR")
    assert error.startswith(
        "Lost 3 request(s) on hosts that were unreachable or kept refusing:"
        f" 2 on {down.host}: robots.txt is unreachable (HTTP 500);"
        f" 1 on {busy.host}: the host refuses our requests."
    )


@pytest.mark.parametrize(
    ("shut", "lost", "settings", "reason"),
    [
        (3, 0, {THRESHOLD: 0.5}, "robotstxt_blocked"),
        (2, 0, {THRESHOLD: 0.5}, "finished"),
        (0, 1, {THRESHOLD: "0.5"}, "robotstxt_blocked"),  # a quarter of requests, half of hosts
        (0, 1, {THRESHOLD: 1}, "finished"),
        (3, 1, {THRESHOLD: 0.1, "ROBOTSTXT_RFC_MODE": "report"}, "finished"),
    ],
)
def test_the_threshold(web, shut, lost, settings, reason):
    site, down = web.site(rules("Disallow: /shut")), web.site(Reply(status=500))
    result = crawl([*site.urls(3), *site.urls(shut, "/shut"), *down.urls(lost)], NO_HOLD | settings)
    assert result.stats["finish_reason"] == reason
    assert {"/p0", "/p1", "/p2"} <= {*site.fetched}
    assert lost or result.logged("ERROR") == []


@pytest.mark.parametrize("says_so", [False, True])
def test_the_threshold_stops_no_crawl_that_has_more_to_do(web, says_so):
    site = web.site(rules("Disallow: /shut"))
    more = [site.url("/open")]

    def idle(spider):
        if more:
            spider.crawler.engine.crawl(Request(more.pop()))
            if says_so:
                raise DontCloseSpider

    result = crawl([site.url("/shut")], {THRESHOLD: 1}, signals={signals.spider_idle: idle})
    assert (site.fetched, result.stats["finish_reason"]) == (["/open"], "finished")


@pytest.mark.parametrize(("path", "status"), [("/open", 0), ("/shut", 1)])
@pytest.mark.real
def test_scrapy_check(scrapy, project, web, path, status):
    site = web.site(rules("Disallow: /shut"))
    (project / "spiders.py").write_text(CONTRACT.format(site.url(path)))
    ended, _, err = scrapy("check", errors=bool(status))
    assert (ended, "Disallow: /shut (line 2)" in err) == (status, bool(status)), err


@pytest.mark.real
def test_scrapy_check_names_a_bad_setting(scrapy, project, web):
    (project / "spiders.py").write_text(CONTRACT.format(web.site().url("/")))
    err = scrapy("check", "-s", "ROBOTSTXT_RFC_MODE=dry", errors=True)[2]
    assert "ROBOTSTXT_RFC_MODE must be one of" in err


def test_the_closing_words_do_not_rely_on_the_stats_collector(web):
    site, closed = web.site(rules("Disallow: /shut")), []
    settings = {"STATS_CLASS": "scrapy.statscollectors.DummyStatsCollector", THRESHOLD: 1}

    def monitor(reason):
        closed.append(reason)

    urls = [*site.urls(2), site.url("/shut")]
    result = crawl(urls, settings, signals={signals.spider_closed: monitor})
    assert (closed, result.logged("ERROR")) == (["finished"], [])
    assert "2 requests allowed, 1 forbidden" in result.logged("INFO")[-1]

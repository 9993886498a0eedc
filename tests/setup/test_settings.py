"""The add-on and the settings: fully on, or stopped with the cause."""

import pytest
from scrapy.downloadermiddlewares.robotstxt import RobotsTxtMiddleware as BuiltIn

from scrapy_robots_rfc import RobotsTxtMiddleware
from tests.harness.crawling import crawl
from tests.harness.spiders import Recorder
from tests.harness.web import gaps, rules

BUILT_IN = "scrapy.downloadermiddlewares.robotstxt.RobotsTxtMiddleware"


class Subclass(RobotsTxtMiddleware):
    pass


@pytest.mark.parametrize("per_spider", [False, True])
@pytest.mark.parametrize(
    ("listed", "late"),
    [
        ({}, False),
        ({BUILT_IN: None}, False),
        ({BUILT_IN: 543}, True),
        ({BuiltIn: 543}, True),
        ({RobotsTxtMiddleware: 543}, True),
        ({Subclass: 543, BUILT_IN: 100}, True),
    ],
)
@pytest.mark.virtual
def test_the_addon_takes_the_built_ins_place(web, listed, late, per_spider):
    settings = {"DOWNLOADER_MIDDLEWARES": listed, "ROBOTSTXT_OBEY": True}
    spider = type("Spider", (Recorder,), {"custom_settings": settings if per_spider else {}})
    site = web.site(rules("Disallow: /p0", "Crawl-delay: 0.1"))
    result = crawl(site.urls(2), {} if per_spider else settings, spider)
    assert site.paths == ["/robots.txt", "/p1"]
    assert gaps(site.hits)[0] >= 0.1
    active = result.crawler.engine.downloader.middleware.middlewares
    assert not any(isinstance(middleware, BuiltIn) for middleware in active)
    [at] = [n for n, one in enumerate(active) if isinstance(one, RobotsTxtMiddleware)]
    assert (at > 1) == late


def test_obey_false_switches_it_off_and_says_so(web):
    site = web.site(rules("Disallow: /"))
    result = crawl([site.url("/")], {"ROBOTSTXT_OBEY": False})
    assert site.paths == ["/"]
    assert "ROBOTSTXT_OBEY is false" in result.logged("WARNING")[0]


@pytest.mark.parametrize("obey", [{}, {"ROBOTSTXT_OBEY": True}])
def test_the_middleware_alone_stops_and_names_the_addon(web, obey):
    site = web.site()
    listed = {BUILT_IN: None, "scrapy_robots_rfc.RobotsTxtMiddleware": 100}
    with pytest.raises(ValueError, match=r"scrapy_robots_rfc\.Addon"):
        crawl([site.url("/")], {"ADDONS": {}, "DOWNLOADER_MIDDLEWARES": listed, **obey})
    assert site.hits == []


@pytest.mark.parametrize(
    ("name", "value", "accepted"),
    [
        ("ROBOTSTXT_OBEY", "perhaps", "True or False"),
        ("ROBOTSTXT_USER_AGENT", 5, "a token"),
        ("ROBOTSTXT_RFC_CACHE_TTL", 86401, "up to 86400"),
        ("ROBOTSTXT_RFC_CACHE_TTL", 0, "above 0"),
        ("ROBOTSTXT_RFC_CACHE_SIZE", 0, "1 or more"),
        ("ROBOTSTXT_RFC_CACHE_SIZE", 1.5, "whole number"),
        ("ROBOTSTXT_RFC_HOLD", -1, "seconds"),
        ("ROBOTSTXT_RFC_HOLD", "nan", "seconds"),
        ("ROBOTSTXT_RFC_MAX_CRAWL_DELAY", "5 min", "seconds"),
        ("ROBOTSTXT_RFC_OBEY_CRAWL_DELAY", "no", "True or False"),
        ("ROBOTSTXT_RFC_EXEMPT_HOSTS", ["https://a.test"], "host names"),
        ("ROBOTSTXT_RFC_EXEMPT_HOSTS", ["a.test:80"], "host names"),
        ("ROBOTSTXT_RFC_EXEMPT_HOSTS", ["*"], "host names"),
        ("ROBOTSTXT_RFC_EXEMPT_HOSTS", 7, "host names"),
        ("ROBOTSTXT_RFC_AUDIT_FILE", True, "a file path"),
        ("DOWNLOADER_MIDDLEWARES", {RobotsTxtMiddleware: None}, "ROBOTSTXT_OBEY"),
    ],
)
def test_a_bad_setting_stops_the_crawl(web, name, value, accepted):
    site = web.site()
    with pytest.raises(ValueError, match=f"{name}.*{accepted}"):
        crawl([site.url("/")], {name: value})
    assert site.hits == []


@pytest.mark.parametrize(
    ("name", "value", "warned"),
    [
        ("ROBOTSTXT_PARSER", "scrapy.robotstxt.PythonRobotParser", True),
        ("ROBOTSTXT_PARSER", "scrapy_robots_rfc.RfcRobotParser", False),
        ("ROBOTSTXT_RFC_HOLDD", 5, True),
    ],
)
def test_a_setting_without_effect_gets_a_warning(name, value, warned):
    assert [name in line for line in crawl([], {name: value}).logged("WARNING")] == [True] * warned


def test_the_parser_under_the_built_in_middleware(web):
    site = web.site("User-agent: AcmeBot\nCrawl-delay: 1\nUser-agent: b\nDisallow: /x")
    parser = {"ROBOTSTXT_PARSER": "scrapy_robots_rfc.RfcRobotParser"}
    crawl([site.url("/x")], {"ADDONS": {}, "ROBOTSTXT_OBEY": True, **parser})
    assert site.paths == ["/robots.txt"]

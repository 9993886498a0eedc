"""Outages hold, then drop."""

from urllib.parse import urlsplit

import pytest
from scrapy import Request, signals

from tests.harness.crawling import STOCK_QUEUE, crawl
from tests.harness.web import Reply, gaps, in_turn, rules

pytestmark = pytest.mark.virtual

DOWN = Reply(status=503)


@pytest.mark.parametrize("queue", [{}, STOCK_QUEUE])
def test_a_short_outage_loses_nothing(web, queue):
    site = web.site(in_turn(DOWN, DOWN, rules("Disallow: /p0")))
    result = crawl(site.urls(30), queue)
    assert site.paths[:3] == ["/robots.txt"] * 3
    assert sorted(site.paths[3:]) == sorted(f"/p{n}" for n in range(1, 30))
    first, second = gaps(site.hits[:3])
    assert first >= 0.75  # a step is shortened by up to a quarter, so that hosts spread out
    assert second >= 1.5
    assert result.reasons == ["rule"]
    assert result.stats["robotstxt/held"] == 30
    [warning] = result.logged("WARNING")
    for fact in (site.host, "HTTP 503", "120 s", "ROBOTSTXT_RFC_HOLD"):
        assert fact in warning


def test_a_server_that_comes_up_late(web):
    url = web.dead_url("/x")
    address = urlsplit(url)
    started = []

    def come_up():
        if not started:
            started.append(web.site(host=address.hostname, port=address.port))

    result = crawl([url], signals={signals.request_left_downloader: come_up})
    assert result.ok == [url]
    assert "is the port right" in result.logged("WARNING")[0]
    assert "up to 120 s" in result.logged("WARNING")[0]


def test_retry_after_is_honoured(web):
    site = web.site(in_turn(Reply("", 429, {"Retry-After": 2}), ""))
    assert crawl([site.url("/")]).ok == [site.url("/")]
    assert gaps(site.hits)[0] >= 2


def test_a_retry_after_beyond_the_hold_is_not_waited_for(web):
    site = web.site(Reply("", 503, {"Retry-After": 3600}))
    assert crawl(site.urls(2)).reasons == ["unreachable"] * 2
    assert site.paths == ["/robots.txt"]


@pytest.mark.parametrize("queue", [{}, STOCK_QUEUE])
def test_a_long_outage_drops_each_request_once_and_later_ones_at_once(web, queue):
    site = web.site(DOWN)
    late = web.site("", {"/": Reply(f'<a href="{site.url("/late")}">.</a>', after=3)})
    result = crawl([*site.urls(20), late.url("/")], {"ROBOTSTXT_RFC_HOLD": 1.5, **queue})
    assert result.reasons == ["unreachable"] * 21
    assert set(site.paths) == {"/robots.txt"}
    assert 2 <= len(site.hits) <= 3
    assert site.hits[-1].time - site.hits[0].time >= 1.5
    assert len(result.logged("WARNING")) == 1


def test_the_origin_is_tried_again_after_its_rest(web):
    site = web.site(in_turn(DOWN, ""))
    late = web.site("", {"/": Reply(f'<a href="{site.url("/late")}">.</a>', after=6)})
    result = crawl([site.url("/early"), late.url("/")], {"ROBOTSTXT_RFC_HOLD": 0})
    assert (result.reasons, site.fetched) == (["unreachable"], ["/late"])


def test_an_outage_on_one_port_does_not_hold_another(web):
    up = web.site()
    down = web.site(lambda hit: "" if len(up.fetched) == 5 else DOWN, host=up.host)
    assert len(crawl([*down.urls(5), *up.urls(5)], {"ROBOTSTXT_RFC_HOLD": 30}).ok) == 10


def test_a_waiting_crawl_says_so(web):
    down, slow = web.site(DOWN), web.site(rules("Crawl-delay: 100"))
    settings = {"LOGSTATS_INTERVAL": 0.5, "CLOSESPIDER_TIMEOUT": 3}
    lines = crawl([*down.urls(4), *slow.urls(7)], settings).logged("INFO")
    waiting = [line for line in lines if line.startswith("Only waiting, with 11 request(s)")]
    assert len(waiting) >= 2
    assert f"{slow.host} (7, Crawl-delay 100 s, about 12 min left)" in waiting[-1]
    assert f"{down.host} (4, robots.txt unreachable, held up to" in waiting[-1]


@pytest.mark.parametrize("queue", [{}, STOCK_QUEUE])
def test_one_dead_proxy_fails_only_its_own_request(web, queue):
    proxies = [web.dead_url(), web.dead_url(), *[web.site().url()] * 4]
    requests = [Request(f"http://a.test/{n}", meta={"proxy": one}) for n, one in enumerate(proxies)]
    result = crawl(requests, {"RETRY_ENABLED": False, **queue})
    assert sorted(result.ok) == [f"http://a.test/{n}" for n in range(2, 6)]
    assert "through a proxy" in result.logged("WARNING")[0]

"""A response that comes from another URL than its request's."""

import asyncio

import pytest
from scrapy import Request
from scrapy.utils.defer import maybe_deferred_to_future

from scrapy_robots_rfc._scrapy.engine import Engine
from tests.harness.crawling import crawl
from tests.harness.spiders import Recorder
from tests.harness.web import HANG, Reply, in_turn


def test_a_cancellation_as_its_verdict_begins_leaves_nothing_held(web, monkeypatch):
    site, downloads, ends, keep_active = web.site(), [], [], Engine.keep_active

    def cancel_next(engine, request):
        keep_active(engine, request)
        asyncio.get_running_loop().call_soon(downloads[0].cancel)

    class Moves:
        def process_response(self, request, response):
            return response.replace(url=site.url("/b")) if request.url.endswith("/a") else response

    class Cancels(Recorder):
        async def parse(self, response):
            downloads.append(self.crawler.engine.downloader.fetch(Request(site.url("/a"))))
            await maybe_deferred_to_future(downloads[0].addErrback(ends.append))

    monkeypatch.setattr(Engine, "keep_active", cancel_next)
    settings = {"DOWNLOADER_MIDDLEWARES": {Moves: 725}, "CLOSESPIDER_TIMEOUT": 20}
    result = crawl([site.url("/")], settings, Cancels)
    assert [type(end.value).__name__ for end in ends] == ["CancelledError"]
    assert result.stats["finish_reason"] == "finished"


def moving_to(url):
    """Return the settings of a stack that follows every page's redirect to `url` by itself."""

    class Moves:
        def process_response(self, request, response):
            return response if request.url.endswith("/robots.txt") else response.replace(url=url)

    return {"DOWNLOADER_MIDDLEWARES": {Moves: 725}}


@pytest.mark.virtual
def test_the_crawl_stays_open_while_its_verdict_waits_out_an_outage(web):
    site, target = web.site(), web.site(in_turn(*[Reply("", 503)] * 5, ""))
    result = crawl([site.url("/a")], moving_to(target.url("/b")))
    assert [response.url for response in result.responses] == [target.url("/b")]


@pytest.mark.virtual
@pytest.mark.parametrize(("method", "sent"), [("GET", 2), ("POST", 1)])
def test_a_stop_during_its_verdict_repeats_only_what_is_safe(web, tmp_path, method, sent):
    site, target = web.site(), web.site(in_turn(HANG, ""))
    settings = moving_to(target.url("/b")) | {"JOBDIR": str(tmp_path)}
    first = crawl([Request(site.url("/a"), method=method)], settings | {"CLOSESPIDER_TIMEOUT": 5})
    second = crawl([], settings)
    assert site.paths.count("/a") == sent
    assert (first.ok + second.ok, first.errors) == ([target.url("/b")], [])

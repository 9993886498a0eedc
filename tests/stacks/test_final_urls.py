"""A response that comes from another URL than its request's."""

import asyncio

from scrapy import Request
from scrapy.utils.defer import maybe_deferred_to_future

from scrapy_robots_rfc._scrapy.engine import Engine
from tests.crawling import crawl
from tests.spiders import Recorder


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

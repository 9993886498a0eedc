"""Scrapy's non-public parts are where `internals` expects them, and are used nowhere else."""

import re
from pathlib import Path

from scrapy import Request

import scrapy_robots_rfc
from scrapy_robots_rfc._crawl.internals import Engine, proxy_meta
from tests.crawling import crawl
from tests.spiders import Recorder


def test_the_engine_and_downloader(web):
    site, checked = web.site(), []

    class Spider(Recorder):
        def parse(self, response):
            engine = Engine(self.crawler)
            slot = self.crawler.engine.downloader.slots[site.host]
            assert not engine.closing
            assert engine.slot_key(response.request) == site.host
            assert (engine.has_slot(site.host), engine.slot_load(site.host)) == (True, 0)
            assert not engine.is_downloading(response.request)
            undo = engine.raise_slot_delay(site.host, 5)
            assert slot.download_delay() == 5
            undo()
            assert slot.download_delay() == 0
            assert engine.slot_delay(site.host) == 0
            engine.skip_slot_delay(site.host)
            engine.empty_slot(site.host, ValueError)
            assert (slot.lastseen, slot.latercall, len(slot.queue)) == (0, None, 0)
            engine.add_seats(1)
            assert engine.seats == 8
            engine.wake()
            checked.append(True)

    result = crawl([site.url("/")], {"CONCURRENT_REQUESTS": 7}, Spider)
    assert checked == [True]
    assert Engine(result.crawler).closing


def test_proxy_meta(web, monkeypatch):
    proxy = web.site()
    given = Request("http://a.test/", meta={"proxy": proxy.url().replace("//", "//u:p@")})
    [response] = crawl([given]).responses
    assert proxy_meta(response.request) == {"proxy": proxy.url(), "_auth_proxy": proxy.url()}
    monkeypatch.setenv("http_proxy", proxy.url())
    [response] = crawl(["http://b.test/"]).responses
    assert proxy_meta(response.request) == {}
    assert "http://b.test/robots.txt" in proxy.paths


def test_one_module_holds_them_all():
    private = re.compile(r"engine\._slot|\.downloader\.|pqueues|curprio|_auth_proxy|scrapy\.core")
    sources = Path(scrapy_robots_rfc.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if private.search(path.read_text())] == ["internals.py"]

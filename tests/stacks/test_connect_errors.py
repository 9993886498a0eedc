"""What a failed connection is put down to, on handlers that call every such failure a refusal."""

import os
import threading
from contextlib import suppress

import pytest
from scrapy import Request

from tests.harness.crawling import crawl
from tests.stacks.helpers import NO_HOLD, SHUT, needs
from tests.stacks.test_handlers import WITH_REACTOR, WITHOUT, both

IMPERSONATE = pytest.param(
    {"DOWNLOAD_HANDLERS": {"http": "scrapy_impersonate.ImpersonateDownloadHandler"}},
    marks=needs("scrapy_impersonate"),
    id="impersonate",
)


class Hog:
    """Takes every free descriptor as the request for `HOG_AT` leaves, for `HOG_SECONDS`."""

    @classmethod
    def from_crawler(cls, crawler):
        hog = cls()
        hog.settings, hog.taken = crawler.settings, []
        return hog

    def process_request(self, request):
        request.meta["impersonate"] = "chrome"
        if request.url == self.settings["HOG_AT"] and not self.taken:
            with suppress(OSError):
                while True:
                    self.taken.append(os.dup(2))
            timer = threading.Timer(self.settings["HOG_SECONDS"], self.give_back)
            timer.daemon = True
            timer.start()

    def give_back(self):
        for descriptor in self.taken:
            os.close(descriptor)


def starved(launch, web, seconds, settings):
    """Crawl a site that the first one links to, so that the handler has done its imports."""
    site = web.site(SHUT)
    first = web.site("", {"/": "".join(f'<a href="{url}">.</a>' for url in both(site))})
    hog = {"HOG_AT": site.url("/robots.txt"), "HOG_SECONDS": seconds}
    settings = {"DOWNLOADER_MIDDLEWARES": {f"{__name__}.Hog": 950}, **hog, **NO_HOLD, **settings}
    return site, launch([first.url("/")], settings, open_files=128)


@pytest.mark.parametrize("settings", [WITH_REACTOR[0], *WITHOUT, IMPERSONATE])
def test_running_out_of_descriptors_is_waited_out(web, launch, settings):
    site, process = starved(launch, web, 2, settings)
    assert process.finish()["failed"] == {site.url("/shut"): "rule"}
    assert site.fetched == ["/open"]
    [warning] = [line for line in process.logged("WARNING") if "robots" in line]
    assert "ulimit -n" in warning
    assert "is unreachable" not in process.log


def test_a_lasting_shortage_opens_no_site(web, launch):
    # The robots.txt of the site that links to this one has to arrive within the time-out.
    settings = {"ROBOTSTXT_RFC_TIMEOUT": 2, "ROBOTSTXT_RFC_UNREACHABLE": "allow"}
    site, process = starved(launch, web, 100, {**settings, "RETRY_ENABLED": False})
    failed = process.finish(errors=True)["failed"]
    assert ["Too many open files" in failed[url] for url in both(site)] == [True, True]
    assert "ulimit -n" in process.logged("ERROR")[0]
    assert "is unreachable" not in process.log


@pytest.mark.parametrize("settings", WITH_REACTOR)
def test_only_a_refusal_is_said_to_be_one(web, settings):
    site, proxy = web.site(), web.site()

    class Unauthorised(proxy.RequestHandlerClass):
        def do_CONNECT(self):
            self.send_error(407)

    class HangsUp(site.RequestHandlerClass):
        def handle(self):
            self.request.recv(65536)
            self.request.sendall(self.server.pages["greeting"])

    proxy.RequestHandlerClass = Unauthorised
    no_tls = [web.site(pages={"greeting": said}) for said in (b"", b"HTTP/1.1 400 What\r\n\r\n")]
    for one in no_tls:
        one.RequestHandlerClass = HangsUp
    dead, urls = web.dead_url(), [one.url("/").replace("http", "https") for one in no_tls]
    proxied = Request(site.url("/").replace("http", "https"), meta={"proxy": proxy.url()})
    # Scrapy 2.15's httpx handler logs that it ignores the proxy.
    result = crawl([dead, *urls, proxied], {**settings, "ROBOTSTXT_RFC_HOLD": 1}, errors=True)
    assert result.reasons == ["unreachable"] * 4
    [blamed] = [line for line in result.logged("WARNING") if "Nothing listens" in line]
    assert dead in blamed

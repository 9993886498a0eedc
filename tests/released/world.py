"""The sites and the spider behind the frozen files.

Stored URLs cannot hold a port that changes, so one loopback proxy plays every named site.
"""

import json
import shutil
from pathlib import Path
from urllib.parse import urlsplit

from scrapy import Request, version_info
from scrapy.exceptions import CannotResolveHostError

from tests.harness.spiders import Recorder
from tests.harness.web import Reply

FROZEN = Path(__file__).with_name("frozen")
FROZEN_2 = FROZEN / "f58dcb1"  # the second release
FROZEN_3 = FROZEN / "508db3d"  # the third
SHOP_RULES = b"User-agent: *\r\nDisallow: /shut\r\nCrawl-delay: 2\r\n# caf\xe9\r\n"
JOB_HOSTS = ["shop.test", "news.test", "down.test", "hung.test"]
JOB_STARTS = [f"http://{host}/start{n}" for host in JOB_HOSTS for n in range(3)]
JOB_LINKS = [
    f"http://shop.test/{path}" for path in ("link", "shut", "urgent", "item", "slot", "shut/exempt")
]
JOB_RETRY = "http://busy.test/retry"  # in the second release's job: refused once, and waiting
JOB_ORDERS = ["http://news.test/order", "http://till.test/order"]  # POSTs: queued, and on the wire
EVIDENCE_ROBOTS = {
    "shop.test": "User-agent: *\nAllow: /a\nContent-Signal: ai-train=yes\n",
    "bare.test": Reply(status=404),
    "deny.test": Reply(status=403),
}
EVIDENCE_URLS = [f"http://{host}/a" for host in EVIDENCE_ROBOTS]


def paused_job(folder, release=FROZEN):
    """Copy the frozen job that this Scrapy can read: its own requests.seen has two formats."""
    name = "job-scrapy-2.19" if version_info >= (2, 19) else "job-scrapy-2.15"
    return shutil.copytree(release / name, folder / "job")


class ViaProxy:
    def __init__(self, proxy):
        self.proxy = proxy

    @classmethod
    def from_crawler(cls, crawler):
        return cls(crawler.settings["TEST_PROXY"])

    def process_request(self, request):
        if request.url.startswith("http:"):
            request.meta["proxy"] = self.proxy


class NoSuchName:
    """A download handler for a machine whose DNS is broken."""

    lazy = False

    async def download_request(self, request):
        raise CannotResolveHostError("DNS lookup failed")

    async def close(self):
        pass


class Disguise:
    """Sets a User-Agent after the verdict, as a rotating middleware does."""

    def process_request(self, request):
        request.headers["User-Agent"] = "Disguise/1"


def named_sites(web, robots, *middlewares):
    """Serve `robots` by host name. Return the server, and the settings that lead to it."""
    proxy = web.site(lambda hit: robots[urlsplit(hit.path).hostname])
    paths = [f"{__name__}.{cls.__name__}" for cls in (ViaProxy, *middlewares)]
    positions = {path: 740 + n for n, path in enumerate(paths)}
    return proxy, {"TEST_PROXY": proxy.url(), "DOWNLOADER_MIDDLEWARES": positions}


def pages(proxy):
    return [url for url in proxy.paths if not url.endswith("/robots.txt")]


class Shopper(Recorder):
    """From the seed page, asks for one request of each kind that a job can hold."""

    def parse(self, response, **kwargs):
        self.responses.append(response)
        if response.url != "http://seed.test/":
            return
        for path, options in {
            "link": {},
            "shut": {},
            "urgent": {"priority": 5},
            "item": {"cb_kwargs": {"price": 3}, "meta": {"colour": "red"}},
            "slot": {"meta": {"download_slot": "own slot"}},
            "shut/exempt": {"meta": {"dont_obey_robotstxt": True}},
        }.items():
            yield Request(f"http://shop.test/{path}", self.parse, errback=self.failed, **options)


class Buyer(Shopper):
    async def start(self):
        async for request in super().start():
            yield request
        for url in JOB_ORDERS:
            yield Request(url, self.parse, "POST", body=b"n=1", errback=self.failed, priority=-1)


class Witness(Recorder):
    """Writes each response's evidence to the file `out`."""

    def parse(self, response, **kwargs):
        from scrapy_robots_rfc import evidence  # of the release that this process has loaded

        with Path(self.out).open("a") as file:
            print(json.dumps(evidence(response)), file=file)

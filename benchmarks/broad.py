"""A broad crawl of a web with dead and slow hosts, by real Scrapy on a virtual clock.

Each side runs in a process of its own, so that its memory can be read. With PYTHONPATH set to
another checkout, this measures that checkout's add-on.
"""

# ruff: noqa: E402  (the reactor and the virtual clock must be in place before the add-on loads)

import argparse
import json
import random
import resource
import subprocess
import sys
import time
from collections import deque

from scrapy.utils.reactor import install_reactor

install_reactor("twisted.internet.asyncioreactor.AsyncioSelectorReactor")

import cases  # noqa: F401  (puts the tests on the path)

from tests.harness import clock, loopback

clock.install()
loopback.confine()

from scrapy.crawler import CrawlerRunner

from tests.harness import pairs, reactor, spiders
from tests.harness import virtual_web as web
from tests.harness.network import Network
from tests.harness.web import Reply

MIXES = {  # of each hundred hosts; these are assumptions, and no survey's figures
    "web": {
        "healthy": 80,
        "slow server": 4,
        "no such name": 6,
        "slow name": 3,
        "refuses connections": 3,
        "TLS error": 3,
        "hangs": 1,
    },
    "slow-names": {"healthy": 92, "no such name": 4, "slow name": 4},
}
PAGES = 2  # on each host; the first leads to the second


class Handler(web.Handler):
    """Counts the downloads."""

    sent = in_flight = most_in_flight = 0

    async def download_request(self, request):
        Handler.sent += 1
        Handler.in_flight += 1
        Handler.most_in_flight = max(Handler.most_in_flight, Handler.in_flight)
        try:
            return await super().download_request(request)
        finally:
            Handler.in_flight -= 1


class Tally:
    """Stands in for a `Side`, and keeps no record whose memory would count as the crawl's."""

    pages = 0
    last_page_at = 0.0

    def note(self, crawler, url, end):
        if end == "ok":
            self.pages += 1
            self.last_page_at = time.monotonic()


def build(hosts, mix):
    """Set up the web. Return its hosts' names, and how many pages can be had."""
    rng = random.Random(1)
    names = [f"host{n}.com" for n in range(hosts)]
    kinds = dict(zip(names, rng.choices(list(mix), list(mix.values()), k=hosts), strict=True))
    sites = web.VirtualWeb()
    sites.downloads = deque(maxlen=0)
    sites.network = Network(name for name in names if kinds[name] == "slow name")
    for name, kind in kinds.items():
        reply = {
            "healthy": Reply(after=rng.uniform(0.05, 1)),
            "slow server": Reply(after=rng.uniform(5, 40)),
            "refuses connections": web.REFUSED,
            "TLS error": web.TLS_ERROR,
            "hangs": Reply(after=1000),
        }.get(kind)
        if reply:
            sites.site(reply, {"*": reply}, name, latency=0.05).hits = sites.downloads
    return names, PAGES * sum(kind in ("healthy", "slow server") for kind in kinds.values())


def measure(hosts, mix, is_ours):
    reactor.LONGEST_VIRTUAL_CRAWL = 1_000_000
    settings = spiders.SETTINGS | {"DOWNLOAD_HANDLERS": {"http": Handler}, "LOG_ENABLED": False}
    runner = CrawlerRunner(settings | {"CONCURRENT_ITEMS": 1} | ({} if is_ours else pairs.STOCK))
    tally = Tally()
    with clock.virtual_time():
        names, possible = build(hosts, MIXES[mix])
        targets = (pairs.chain([f"http://{name}/{n}" for n in range(PAGES)]) for name in names)
        began = time.monotonic()
        reactor.on_reactor(lambda: runner.crawl(pairs.Walker, targets=targets, side=tally))
        seconds = time.monotonic() - began
        web.current.close()
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return {
        "pages": f"{tally.pages} of {possible}",
        "seconds": round(seconds),
        "last page at": round(tally.last_page_at - began),
        "requests": Handler.sent,
        "most in flight": Handler.most_in_flight,
        "MiB": usage.ru_maxrss // 1024,
        "CPU seconds": round(usage.ru_utime + usage.ru_stime),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hosts", nargs="*", type=int, default=[3000, 30_000])
    parser.add_argument("--mix", choices=MIXES, default="web")
    parser.add_argument("--side", choices=["stock", "ours"], help="run one side, and print JSON")
    options = parser.parse_args()
    if options.side:
        print(json.dumps(measure(options.hosts[0], options.mix, options.side == "ours")))
        return
    for hosts in options.hosts:
        print(f"{hosts} hosts, in each hundred: {MIXES[options.mix]}", flush=True)
        for side in ("stock", "ours"):
            command = [sys.executable, __file__, str(hosts), "--mix", options.mix, "--side", side]
            figures = json.loads(subprocess.check_output(command))
            line = ", ".join(f"{name} {value}" for name, value in figures.items())
            print(f"  {side:5}  {line}", flush=True)


if __name__ == "__main__":
    main()

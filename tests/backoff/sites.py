"""Pages that ask a crawler to slow down, and what a site saw afterwards."""

import threading
import time
from email.utils import formatdate

from tests.harness.web import Reply, in_turn

# Nothing else is in flight at a refusal, and the other requests are queued in the slot.
# With no delay at all, Scrapy's slot can send its whole queue at once, whatever its concurrency.
ONE_AT_A_TIME = {"CONCURRENT_REQUESTS_PER_DOMAIN": 1, "DOWNLOAD_DELAY": 0.02}


def refusal(retry_after=None, status=429, after=0):
    headers = {} if retry_after is None else {"Retry-After": retry_after}
    return Reply("slow down", status, headers, after)


def dated_refusal(seconds, clock_error=0):
    now = int(time.time() + clock_error)
    dates = {"Date": now, "Retry-After": now + seconds}
    return Reply("", 429, {name: formatdate(at, usegmt=True) for name, at in dates.items()})


def refusing(web, *replies, robots="", host=None):
    """Return a site whose pages give these replies, in this order, and then work."""
    return web.site(robots, {"*": in_turn(*replies, "ok")}, host)


def page_hits(site):
    return [hit for hit in site.hits if hit.path != "/robots.txt"]


def first_pause(site):
    """Return the seconds between the first page and the next request of any kind."""
    first = page_hits(site)[0]
    return site.hits[site.hits.index(first) + 1].time - first.time


class Outage:
    """Gives `reply` for `seconds` from the first request, and keeps the hits that got it."""

    def __init__(self, seconds, reply, page=lambda hit: "ok"):
        self._seconds, self._reply, self._page, self.refused = seconds, reply, page, []

    def __call__(self, hit):
        if self.refused and hit.time - self.refused[0].time > self._seconds:
            return self._page(hit)
        self.refused.append(hit)
        return self._reply


class TokenBucket:
    """Allows `rate` requests a second, in bursts of as many, and sends no Retry-After."""

    def __init__(self, rate, latency=0.02):
        self._rate = self._tokens = rate
        self._latency, self._filled, self._lock = latency, time.monotonic(), threading.Lock()
        self.served, self.refused = [], []

    def __call__(self, hit):
        with self._lock:
            now = time.monotonic()
            self._tokens = min(self._tokens + (now - self._filled) * self._rate, self._rate)
            self._filled = now
            if self._tokens < 1:
                self.refused.append(hit)
                return refusal(after=self._latency)
            self._tokens -= 1
            self.served.append(hit)
            return Reply(after=self._latency)

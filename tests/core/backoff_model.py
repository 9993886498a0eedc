"""One host's crawl on the back-off logic alone, which is quick enough for hundreds of seeds.

tests/virtual/test_backoff.py plays the same sites with real Scrapy.
"""

import heapq
import random
from collections import Counter, deque
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import count
from math import inf

from scrapy_robots_rfc._core.backoff import Backoff, Refusal
from scrapy_robots_rfc._core.options import Options

RETRY_TIMES = 2


def luck(*key):
    """Return a number from 0 to 1 that depends on the key alone."""
    return int.from_bytes(blake2b(repr(key).encode(), digest_size=4).digest(), "big") / 2**32


def flaky(share, seed):
    """The same tries of a page are refused in every crawl, so that crawls can be compared."""
    tries = Counter()

    def refuses(page, now):
        tries[page] += 1
        return luck(seed, page, tries[page]) < share

    return refuses


def broken(share, seed):
    return lambda page, now: luck(seed, page) < share


def token_bucket(rate, burst):
    tokens, filled = burst, -inf

    def refuses(page, now):
        nonlocal tokens, filled
        tokens, filled = min(tokens + (now - filled) * rate, burst), now
        if tokens < 1:
            return True
        tokens -= 1
        return False

    return refuses


def fixed_window(quota, seconds):
    served = Counter()

    def refuses(page, now):
        served[now // seconds] += 1
        return served[now // seconds] > quota

    return refuses


def sliding_window(quota, seconds):
    served = deque([-inf] * quota, quota)

    def refuses(page, now):
        if now - served[0] < seconds:
            return True
        served.append(now)
        return False

    return refuses


def flapping(up, down, seed):
    """Work and refuse everything by turns, each for a half to one and a half times so long."""
    rng, is_down, until = random.Random(seed), True, None

    def refuses(page, now):
        nonlocal is_down, until
        until = now if until is None else until
        while now >= until:
            is_down = not is_down
            until += (down if is_down else up) * rng.uniform(0.5, 1.5)
        return is_down

    return refuses


def broken_section(seed):
    """Four in five of the pages from 200 to 600 are broken."""
    return lambda page, now: 200 < page < 600 and luck(seed, page) < 0.8


def outage(begins, seconds):
    """Refuse everything for a time, which begins that long after the first request."""
    first = inf

    def refuses(page, now):
        nonlocal first
        first = min(first, now)
        return begins <= now - first < begins + seconds

    return refuses


def either(first, second):
    """A request that the first lets through may still be refused by the second."""
    return lambda page, now: first(page, now) or second(page, now)


@dataclass
class Outcome:
    pages: int = 0
    dropped: int = 0
    seconds: float = 0.0
    sent: int = 0
    refused: list = field(default_factory=list)  # when each was sent, and when it came back


def crawl(
    refuses,
    pages,
    seed=0,
    stock=False,
    chain=False,
    concurrency=16,
    delay=0.0,
    hang=0.0,
    trip=0.16,
    work=0.0,
):
    """A round trip takes `trip` seconds. For odd seeds it varies, and for even ones it is exact.

    A refusal takes `hang` seconds more, as a gateway's 504 does, and a page about `work` more.
    """
    rng, order, options, backoff, out = (
        random.Random(seed),
        count(),
        Options(),
        Backoff(),
        Outcome(),
    )
    began = now = rng.uniform(0, 1000)
    queue = [(0, page, page, 0) for page in range(1 if chain else pages)]  # the last is its retries
    events, in_flight, last_sent, probe = [], 0, -inf, None

    def one_way():
        return trip / 2 * (rng.uniform(0.5, 1.5) if seed % 2 else 1)

    while queue or in_flight:
        due = inf
        if queue and now < backoff.dropping_until:
            out.dropped += len(queue)
            queue.clear()
            continue
        if queue and in_flight < concurrency and probe is None:
            due = max(backoff.not_before(last_sent), last_sent + delay)
        if events and events[0][0] <= max(due, now):
            now, _, request, sent, refused = heapq.heappop(events)
        elif due > now:
            now = due
            continue
        else:
            request, last_sent = heapq.heappop(queue), now
            now += 1e-6
            probe = request if backoff.probing else None
            heapq.heappush(events, (now + one_way(), next(order), request, now, None))
            in_flight, out.sent = in_flight + 1, out.sent + 1
            continue
        rank, _, page, retries = request
        if refused is None:  # it has reached the site
            refused = refuses(page, now)
            back = now + one_way() + hang * refused
            if work and not refused:
                back += work * rng.uniform(0.5, 1.5)
            heapq.heappush(events, (back, next(order), request, sent, refused))
            continue
        in_flight, probe = in_flight - 1, None if probe is request else probe
        if refused:
            out.refused.append((sent, now))
            refusal = Refusal(page, 503, sent)
            setback = None if stock else backoff.refused(now, refusal, options, delay)
            retries += setback.retries_used if setback else 1
            if retries <= RETRY_TIMES:
                rank += 1000 if setback and setback.goes_last else 1
                heapq.heappush(queue, (rank, -next(order), page, retries))
                continue
        else:
            out.pages += 1
            backoff.answered(now, page, sent)
        if chain and page + 1 < pages:
            queue.append((0, 0, page + 1, 0))
    out.seconds = now - began
    return out

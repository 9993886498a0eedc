"""Ways in which a site fails. Each gives a `refuses(path, now)` for the site to call."""

import random
from collections import Counter, deque
from hashlib import blake2b
from math import inf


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
    """Four in five of the pages from /200 to /600 are broken."""
    return lambda page, now: 200 < int(page[1:]) < 600 and luck(seed, page) < 0.8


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

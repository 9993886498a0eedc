"""Delays, outages, redirects, retries and evictions at once, judged by the servers' logs."""

import random
from collections import Counter

import pytest
from scrapy import Request

from tests.harness.crawling import STOCK_QUEUE, crawl
from tests.harness.marks import slow
from tests.harness.web import Reply, gaps, in_turn, redirect, rules


@pytest.mark.virtual
@pytest.mark.parametrize(
    ("seed", "queue"),
    [
        pytest.param(1, {}, marks=[pytest.mark.real, pytest.mark.slow]),
        (2, {}),
        slow(3, STOCK_QUEUE),
    ],
)
def test_soak(web, seed, queue):
    rng = random.Random(seed)
    sites = [web.site() for _ in range(40)]
    delays, dead, requests, expected = {}, set(sites[:3]), [], {}
    for site in sites:
        delays[site] = rng.choice([0, 0, 0.05, 0.1, 0.2])
        text = rules("Disallow: /shut", f"Crawl-delay: {delays[site]}")
        good, down = Reply(text, after=rng.choice([0, 0, 0.3])), Reply(status=503)
        replies = rng.choice([[good], [good], [down, good], [good, down, good]])
        site.pages["/robots.txt"] = down if site in dead else in_turn(*replies)
    for site in sites:
        for _ in range(10):
            name = len(requests)
            path = f"/{rng.choice(['open', 'open', 'open', 'shut'])}{name}"
            ends_at = rng.choice([site, site, rng.choice(sites)])
            if rng.random() < 0.2:
                ends_at.pages[path] = in_turn(Reply(status=503), "ok")
            start = path
            if ends_at is not site:
                start = f"/hop{name}"
                site.pages[start] = redirect(ends_at.url(path))
            requests.append(Request(site.url(start), priority=rng.randrange(3), meta={"n": name}))
            lost = {site, ends_at} & dead
            expected[name] = "unreachable" if lost else "rule" if "shut" in path else "ok"
    rng.shuffle(requests)
    short_holds = {site.host: {"hold": 2} for site in dead}
    settings = {"ROBOTSTXT_RFC_CACHE_SIZE": 8, "ROBOTSTXT_RFC_HOSTS": short_holds, **queue}
    spider = crawl(requests, settings).crawler.spider

    ends = [(response.meta["n"], "ok") for response in spider.responses]
    ends += [(failure.request.meta["n"], failure.value.reason) for failure in spider.failures]
    assert sorted(ends) == sorted(expected.items())
    assert sum(site.paths.count("/robots.txt") > 3 for site in sites if site not in dead) > 0
    for site in sites:
        assert not [path for path in site.fetched if "shut" in path or site in dead]
        if site not in dead:  # a dead site never gets to state its delay
            assert min(gaps(site.hits), default=1) >= delays[site]
        for path, times in Counter(site.fetched).items():
            assert times == (2 if callable(site.pages.get(path)) else 1)

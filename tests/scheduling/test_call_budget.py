"""An allowed page and a healthy host take a short path, which keeps them as cheap as stock."""

import gc
import sys
from collections import Counter
from inspect import CO_COROUTINE, CO_GENERATOR
from pathlib import Path

import pytest

import scrapy_robots_rfc
from scrapy_robots_rfc._fetch.records import Ask, Hop
from scrapy_robots_rfc._pacing.hosts import Waiter
from tests.harness.crawling import crawl
from tests.harness.web import rules

pytestmark = pytest.mark.virtual

PACKAGE = str(Path(scrapy_robots_rfc.__file__).parent)


def calls_in_a_crawl(web, pages, hosts=1):
    """Count the calls of each of our functions. To resume a coroutine is no call."""
    sites = web.sites(hosts, rules("Disallow: /private", "Allow: /p", "Disallow: /*.pdf$"))
    urls = [url for site in sites for url in site.urls(pages)]
    calls = Counter()
    begun = set()

    def note(frame, event, _):
        code = frame.f_code
        if event == "call" and code.co_filename.startswith(PACKAGE) and frame not in begun:
            calls[code.co_filename.removeprefix(PACKAGE), code.co_name] += 1
            if code.co_flags & (CO_COROUTINE | CO_GENERATOR):
                begun.add(frame)

    sys.setprofile(note)
    try:
        result = crawl(urls, {"CONCURRENT_ITEMS": 1})
    finally:
        sys.setprofile(None)
    assert len(result.ok) == len(urls)
    return calls


def test_a_plain_page_makes_at_most_71_calls(web):
    few, many = calls_in_a_crawl(web, 20), calls_in_a_crawl(web, 70)
    each = {where: count / 50 for where, count in (many - few).items() if count >= 10}
    files = {file for file, _ in each}
    print(f"{sum(each.values()):.1f} calls in {len(files)} files", *sorted(each.items()), sep="\n")
    assert 20 < round(sum(each.values())) <= 71


def test_a_new_host_with_one_page_keeps_to_its_budget(web):
    """A task or a timer of the event loop costs as much as dozens of calls."""
    few = calls_in_a_crawl(web, 1, hosts=10)  # first, since a process does some things only once
    extra = calls_in_a_crawl(web, 1, hosts=30) - few
    each = {where: count / 20 for where, count in extra.items() if count >= 4}
    print(f"{sum(each.values()):.1f} calls", *sorted(each.items()), sep="\n")
    assert each["/_clock.py", "start"] == 2  # the fetch, and its download
    assert round(each["/_clock.py", "call_later"]) == 3
    assert 100 < round(sum(each.values())) <= 385


@pytest.mark.parametrize("robots", ["", "User-agent: *\nCrawl-delay: 1"], ids=["plain", "delayed"])
def test_a_request_leaves_nothing_for_the_garbage_collector(web, caplog, robots):
    """What only the collector can free stays in memory, and slows each of its passes."""
    caplog.set_level("INFO", "scrapy.core.engine")  # its records would hold each request
    sites = web.sites(40, robots)
    urls = [url for site in sites for url in site.urls(2)]
    kinds = Waiter, Hop, Ask
    # What an earlier test's crawl still holds could be let go during this one, so we hold it too.
    earlier = [one for one in gc.get_objects() if issubclass(type(one), kinds)]
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        result = crawl(urls)
        for hits in web.downloads, *(site.hits for site in sites):
            hits.clear()  # they hold our requests too
        gc.collect()
        left = sum(isinstance(one, kinds) for one in gc.garbage)
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        earlier.clear()
    assert (len(result.ok), left) == (80, 0)

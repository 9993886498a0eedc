"""The real scrapy-rotating-proxies, which takes most statuses for a ban of its proxy."""

import pytest

from tests.harness.crawling import crawl
from tests.harness.web import Reply, in_turn
from tests.stacks.helpers import needs

pytestmark = [needs("rotating_proxies"), pytest.mark.virtual]

SETTINGS = {
    "DOWNLOADER_MIDDLEWARES": {
        "rotating_proxies.middlewares.RotatingProxyMiddleware": 610,
        "rotating_proxies.middlewares.BanDetectionMiddleware": 620,
    },
    "ROBOTSTXT_RFC_PURPOSE": "mining",
}


def crawl_through_proxies(web, robots, tdmrep):
    """Crawl one page through 8 proxies. Return the result, and how many requests they passed on."""
    proxies = web.sites(8, robots, {"/.well-known/tdmrep.json": tdmrep})
    settings = {**SETTINGS, "ROTATING_PROXY_LIST": [proxy.url() for proxy in proxies]}
    return crawl(["http://site.test/"], settings), sum(len(proxy.hits) for proxy in proxies)


@pytest.mark.parametrize(
    ("robots", "tdmrep", "tries"), [(404, 404, 1), (200, 403, 3), (410, 410, 1)]
)
def test_a_missing_file_marks_no_proxy_dead(web, robots, tdmrep, tries):
    result, requests = crawl_through_proxies(web, Reply("", robots), Reply("", tdmrep))
    assert (len(result.ok), requests, result.stats.get("proxies/dead", 0)) == (1, 2 + tries, 0)


def test_a_refused_robots_txt_is_tried_through_another_proxy(web):
    robots = in_turn(Reply("no", 403), "User-agent: *\nDisallow: /")
    result, _ = crawl_through_proxies(web, robots, Reply("", 404))
    assert (result.reasons, result.stats["proxies/dead"]) == (["rule"], 1)


def test_a_redirect_to_a_private_address_marks_no_proxy_dead(web):
    robots = Reply("", 302, {"Location": "http://127.0.0.99/robots.txt"})
    result, requests = crawl_through_proxies(web, robots, Reply("", 404))
    assert (len(result.ok), requests, result.stats.get("proxies/dead", 0)) == (1, 3, 0)

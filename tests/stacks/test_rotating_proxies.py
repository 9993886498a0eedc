"""The real scrapy-rotating-proxies, which takes most statuses for a ban of its proxy."""

import pytest

from tests.crawling import crawl
from tests.stacks.helpers import needs
from tests.web import Reply

pytestmark = [needs("rotating_proxies"), pytest.mark.virtual]

SETTINGS = {
    "ROTATING_PROXY_LIST": [f"127.0.1.{n}:8000" for n in range(1, 9)],
    "DOWNLOADER_MIDDLEWARES": {
        "rotating_proxies.middlewares.RotatingProxyMiddleware": 610,
        "rotating_proxies.middlewares.BanDetectionMiddleware": 620,
    },
    "ROBOTSTXT_RFC_PURPOSE": "mining",
}


@pytest.mark.parametrize(("robots", "tdmrep"), [(404, 404), (200, 403), (410, 410)])
def test_a_missing_file_marks_no_proxy_dead(web, robots, tdmrep):
    site = web.site(Reply("", robots), {"/.well-known/tdmrep.json": Reply("", tdmrep)})
    result = crawl([site.url("/")], SETTINGS)
    assert (len(result.ok), len(site.hits), result.stats.get("proxies/dead", 0)) == (1, 3, 0)


def test_a_refused_robots_txt_is_tried_through_another_proxy(web):
    site = web.site(
        lambda hit: Reply("no", 403) if len(site.hits) < 2 else "User-agent: *\nDisallow: /"
    )
    result = crawl([site.url("/")], SETTINGS)
    assert (result.reasons, result.stats["proxies/dead"]) == (["rule"], 1)

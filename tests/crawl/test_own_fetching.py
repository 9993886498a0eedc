"""A middleware that fetches pages itself is not paced, and the crawl does not claim that it is."""

import pytest
from scrapy.http import HtmlResponse

from tests.crawling import crawl
from tests.usage.crawling import TRAIN, site_with
from tests.web import gaps, rules

pytestmark = pytest.mark.virtual
DELAY = rules("Crawl-delay: 5")


class Browser:
    """Answers for some pages as the middlewares for Selenium do, with a body and no headers."""

    def process_request(self, request):
        return HtmlResponse(request.url, body=b"Hi") if "/rendered" in request.url else None


BROWSER = {"DOWNLOADER_MIDDLEWARES": {Browser: 800}}


def counts(result):
    return [
        result.stats.get(f"robotstxt/crawl_delay/{key}") for key in ("hosts", "hosts_not_paced")
    ]


def test_it_is_said_once_and_its_hosts_are_counted_apart(web):
    paced, *others = [web.site(DELAY) for _ in range(3)]
    rendered = [url for site in others for url in site.urls(3, "/rendered")]
    result = crawl([*paced.urls(2), *rendered], BROWSER)
    [warning] = result.logged("WARNING")
    assert "the Crawl-delay of 5 s is not kept" in warning
    assert (counts(result), len(result.ok)) == ([1, 2], 8)
    assert min(gaps(paced.hits)) >= 5


def test_nothing_is_said_of_a_host_without_a_delay_or_of_httpcache(web, tmp_path):
    urls = [*web.site(DELAY).urls(2), web.site().url("/rendered")]
    for _ in range(2):
        result = crawl(urls, BROWSER | {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path)})
        assert (result.logged("WARNING"), counts(result)[1]) == ([], None)
    assert result.stats["httpcache/hit"] >= 2


def test_with_a_purpose_its_missing_headers_are_named_once(web):
    [warning] = crawl(site_with(web).urls(3, "/rendered"), BROWSER | TRAIN).logged("WARNING")
    assert "came without the site's headers" in warning

"""Sitemaps are not content: no purpose or `nofollow` keeps a SitemapSpider from reading one."""

import pytest
from scrapy import Request
from scrapy.spiders import SitemapSpider

from tests.harness.crawling import crawl
from tests.harness.web import Reply, rules
from tests.opt_outs.crawling import NOFOLLOW, TDMREP, TRAIN, page, pages_of, site_with

XHTML = 'xmlns:xhtml="http://www.w3.org/1999/xhtml"'
OPEN_ONLY = '[{"location": "/open", "tdm-reservation": 0}, {"tdm-reservation": 1}]'


class Mapped(SitemapSpider):
    name = "mapped"

    def __init__(self, targets):
        super().__init__(sitemap_urls=targets, responses=[])

    def parse(self, response):
        self.responses.append(response)


def mapped_site(web, robots="", tdmrep="[]", says="all"):
    site = site_with(web, rules(robots, "Sitemap: /index.xml"), {TDMREP: tdmrep})
    headers = {"Content-Type": "application/xml", "X-Robots-Tag": says}
    entries = "".join(
        f'<url><loc>{url}</loc><xhtml:link rel="alternate" hreflang="en" href="{url}"/></url>'
        for url in map(site.url, ["/open", "/kept"])
    )
    index = f"<sitemapindex><sitemap><loc>{site.url('/map.xml')}</loc></sitemap></sitemapindex>"
    site.pages["/index.xml"] = Reply(index, headers=headers)
    site.pages["/map.xml"] = Reply(f"<urlset {XHTML}>{entries}</urlset>", headers=headers)
    site.pages["/kept"] = page(X_Robots_Tag=says)
    return site


@pytest.mark.virtual
@pytest.mark.parametrize(
    ("opt_out", "is_fetched"),
    [
        ({"robots": "Content-Usage: train-ai=n\nContent-Usage: /open train-ai=y"}, False),
        ({"tdmrep": OPEN_ONLY}, False),
        ({"says": "noai, noindex, nofollow"}, True),
    ],
)
def test_sitemaps_are_read_and_their_pages_are_judged(web, opt_out, is_fetched):
    site = mapped_site(web, **opt_out)
    result = crawl([site.url("/robots.txt")], TRAIN | NOFOLLOW, Mapped)
    assert result.ok == [site.url("/open")]
    assert pages_of(site) == ["/index.xml", *["/kept"] * is_fetched, "/map.xml", "/open"]
    assert result.stats["robotstxt/forbidden"] == 1


@pytest.mark.virtual
def test_the_rules_still_hold_for_a_sitemap(web):
    site = mapped_site(web, "Disallow: /map")
    crawl([site.url("/index.xml")], TRAIN, Mapped)
    assert pages_of(site) == ["/index.xml"]


def test_its_audit_log_reproduces_and_names_its_reading(scrapy, web, tmp_path):
    site, log = mapped_site(web, "Content-Usage: ai=n"), tmp_path / "log"
    audit = {"ROBOTSTXT_RFC_AUDIT_FILE": log, "ROBOTSTXT_RFC_AUDIT_ALLOWED": True}
    crawl([site.url("/index.xml")], TRAIN | audit, Mapped)
    status, out, _ = scrapy("robots", "audit", log)
    assert (status, out.splitlines()[-1]) == (0, "All records reproduce.")
    assert "2 dropped, 0 exempt, 2 recorded as allowed" in out
    # Had these been pages, it would be no excuse that an earlier release did not read the line.
    allowed = '"verdict": "allow"'
    log.write_text(log.read_text().replace(allowed, f'"purpose": ["ai-train"], {allowed}'))
    assert scrapy("robots", "audit", log)[0] == 1


class OwnCallback(Mapped):
    """Looks at each sitemap before it passes it on, as spiders do to add headers or meta."""

    async def start(self):
        yield Request(self.sitemap_urls[0], self.look)

    def look(self, response):
        for request in self._parse_sitemap(response):
            yield request.replace(callback=self.look) if ".xml" in request.url else request


@pytest.mark.virtual
@pytest.mark.parametrize("path", ["/post-sitemap2.xml?page=1", "/Sitemaps/1.xml.gz"])
def test_a_callback_of_the_spiders_own_reads_them_too(web, path):
    site = mapped_site(web, tdmrep=OPEN_ONLY)
    site.pages[path] = site.pages["/map.xml"]
    site.pages["/index.xml"].body = site.pages["/index.xml"].body.replace("/map.xml", path)
    assert crawl([site.url("/index.xml")], TRAIN, OwnCallback).ok == [site.url("/open")]
    assert pages_of(site) == sorted(["/index.xml", path, "/open"])
    assert crawl([site.url(path)], TRAIN).reasons == ["purpose"]

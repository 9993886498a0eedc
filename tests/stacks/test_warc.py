"""The recipe in docs/datasets.md writes the pages that were let through, and no others."""

import gzip
import json

import pytest
from scrapy import signals
from scrapy.spiders import SitemapSpider

from tests.harness.crawling import crawl
from tests.harness.web import Reply, redirect, rules
from tests.opt_outs.crawling import TDMREP, TRAIN, page
from tests.stacks.helpers import needs
from tests.test_docs import blocks, run

pytestmark = needs("warcio")


@pytest.mark.parametrize("mode", ["enforce", "report"])
def test_the_archive_has_no_refused_page_and_no_made_up_robots_txt(
    web, tmp_path, monkeypatch, mode
):
    from warcio import ArchiveIterator

    monkeypatch.chdir(tmp_path)
    pages = {
        TDMREP: page(robots="noai"),
        "/zipped": Reply(gzip.compress(b"text" * 99), headers={"Content-Encoding": "gzip"}),
        "/moved": redirect("/open"),
        "/meta": page(robots="noai"),
        "/header": page(TDM_Reservation="1"),
    }
    site, downloaded = web.site("", pages), []
    listed = "".join(f"<url><loc>{site.url(path)}</loc></url>" for path in list(pages)[1:])
    site.pages["/map.xml"] = Reply(f"<urlset>{listed}</urlset>", 200, {"Content-Type": "text/xml"})
    site.pages["/robots.txt"] = rules(f"Sitemap: {site.url('/map.xml')}")

    class Mapped(SitemapSpider):
        name = "mapped"
        sitemap_urls = (site.url("/robots.txt"),)

        def parse(self, response):
            pass

    def note(response):
        downloaded.append(response.url)

    [code] = [code for code in blocks("docs/datasets.md", "python") if "warcio" in code]
    settings = TRAIN | {"EXTENSIONS": {run(code)["WriteWarc"]: 1}, "ROBOTSTXT_RFC_MODE": mode}
    crawl([], settings, Mapped, {signals.response_downloaded: note})
    assert site.url("/meta") in downloaded

    stored = []
    with (tmp_path / "pages.warc.gz").open("rb") as file:
        for record in ArchiveIterator(file, check_digests="raise"):
            found = json.loads(record.rec_headers["Robots-Evidence"])
            assert found["url"] == record.rec_headers["WARC-Target-URI"]
            stored.append((found["url"], record.content_stream().read()))
    assert sorted(stored) == [
        (site.url("/map.xml"), site.pages["/map.xml"].body.encode()),
        (site.url("/open"), b"ok"),
        (site.url("/zipped"), b"text" * 99),
    ]

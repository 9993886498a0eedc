"""Switching these features on, and what they cost while they are off."""

import subprocess
import sys

import pytest

from tests.harness.crawling import ROOT, crawl
from tests.harness.spiders import Recorder
from tests.harness.web import rules
from tests.opt_outs.crawling import NOFOLLOW, TDMREP, TRAIN, page, reserving

CRAWL = """
import sys
from scrapy.crawler import CrawlerProcess
from tests.harness.spiders import SETTINGS, Recorder
process = CrawlerProcess(SETTINGS)
process.crawl(Recorder, targets=sys.argv[1:])
process.start()
optional = ("http_sf", "redis", "scrapy_robots_rfc._usage.", "scrapy_robots_rfc._crawl.evidence")
print([name for name in sys.modules if name.startswith(optional)])
"""


def wishful(web):
    robots = rules("Content-Usage: train-ai=n", "Visit-time: 0000-0001")
    return web.site(robots, {"/": page("/x", robots="none, noai"), TDMREP: reserving("/")})


def test_while_off_the_requests_are_the_same_and_nothing_is_loaded(web):
    site = wishful(web)
    command = [sys.executable, "-c", CRAWL, site.url("/")]
    assert subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout == "[]\n"
    assert site.paths == ["/robots.txt", "/", "/x"]


def test_while_off_no_page_is_parsed_and_no_meta_is_added(web):
    class Keeper(Recorder):
        def parse(self, response):
            self.responses.append(response)

    site = wishful(web)
    [response] = crawl([site.url("/")], spider=Keeper).responses
    assert response._cached_selector is None
    assert [key for key in response.meta if "robotstxt" in key] == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ROBOTSTXT_RFC_PURPOSE": "training"}, "PURPOSE must be one of search, ai-input,"),
        ({"ROBOTSTXT_RFC_PURPOSE": True}, "PURPOSE must be one or a list of search,"),
        ({"ROBOTSTXT_RFC_HOSTS": {"a.test": {"purpose": ["ai"]}}}, r"\['purpose'\] must be one"),
        ({"ROBOTSTXT_RFC_OBEY_NOFOLLOW": "maybe"}, "NOFOLLOW must be True or False"),
        (
            NOFOLLOW
            | {
                "SPIDER_MIDDLEWARES": {
                    "scrapy_robots_rfc._crawl.usage_middlewares.NofollowMiddleware": None
                }
            },
            "OBEY_NOFOLLOW needs",
        ),
    ],
)
def test_a_bad_setting_stops_the_crawl(settings, message):
    with pytest.raises(ValueError, match=message):
        crawl([], settings)


def test_a_purpose_that_a_later_addon_sets_is_not_ignored_in_silence():
    class Later:
        def update_settings(self, settings):
            settings.setdict(TRAIN, "addon")

    with pytest.raises(ValueError, match=r"PURPOSE needs .* a higher number"):
        crawl([], {"ADDONS": {"scrapy_robots_rfc.Addon": 100, Later: 200}})

"""The spider that tests crawl with."""

import re

import scrapy
from scrapy.core import scraper

SETTINGS = {
    "ADDONS": {"scrapy_robots_rfc.Addon": 100},
    "USER_AGENT": "AcmeBot/1.0",
    "REMOTE_CONTROL_ENABLED": False,
    "TELNETCONSOLE_ENABLED": False,
}
# Scrapy 2.15 sleeps this long before each callback, and again before a pipeline asks for a file.
# A faster site is crawled on meanwhile, with the add-on or without.
SCRAPYS_SLEEP = 0.1 if hasattr(scraper, "_defer_sleep_async") else 0
# The closing errors of a crawl that lost requests, which many tests bring about on purpose.
LOSS = re.compile(
    r"Every request was forbidden by robots\.txt, |Lost \d+ request\(s\) on hosts that "
)


def with_defaults(settings):
    """Scrapy starts CONCURRENT_ITEMS tasks for each response, which would be half of a crawl's CPU.

    Only a pipeline can keep such a task busy, so a crawl that has one keeps Scrapy's 100.
    """
    few_tasks = {} if "ITEM_PIPELINES" in settings else {"CONCURRENT_ITEMS": 2}
    return SETTINGS | few_tasks | settings


class Recorder(scrapy.Spider):
    """Requests `targets`, follows links, and keeps how each request ended."""

    name = "recorder"

    def __init__(self, targets=(), **kwargs):
        super().__init__(**kwargs)
        self.targets, self.responses, self.failures = targets, [], []

    async def start(self):
        for target in self.targets:
            request = scrapy.Request(target) if isinstance(target, str) else target
            yield request.replace(callback=self.parse, errback=self.failed)

    def parse(self, response, **kwargs):
        self.responses.append(response)
        if isinstance(response, scrapy.http.TextResponse) and b"<" in response.body:
            yield from response.follow_all(css="a", errback=self.failed)
            for source in response.css("img::attr(src)").getall():
                yield {"file_urls": [response.urljoin(source)]}

    def failed(self, failure):
        self.failures.append(failure)

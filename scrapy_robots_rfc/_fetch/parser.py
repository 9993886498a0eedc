"""The engine behind Scrapy's `ROBOTSTXT_PARSER` interface."""

from __future__ import annotations

from typing import TYPE_CHECKING

from scrapy.robotstxt import RobotParser

from .._rfc.robots import RobotsTxt

if TYPE_CHECKING:
    from scrapy.crawler import Crawler
    from typing_extensions import Self


class RfcRobotParser(RobotParser):
    """RFC 9309 matching alone, without the add-on's fetching, waiting and pacing."""

    def __init__(self, robots: RobotsTxt) -> None:
        self._robots = robots

    @classmethod
    def from_crawler(cls, crawler: Crawler | None, robotstxt_body: bytes) -> Self:
        return cls(RobotsTxt.parse(robotstxt_body))

    def allowed(self, url: str | bytes, user_agent: str | bytes) -> bool:
        return self._robots.policy(user_agent or "*").allows(url)

    def crawl_delay(self, user_agent: str | bytes) -> float | None:
        return self._robots.policy(user_agent or "*").crawl_delay

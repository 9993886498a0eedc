"""The crawl's log and stats, and the words that several reports share."""

from __future__ import annotations

import json
import logging
from collections import Counter
from typing import TYPE_CHECKING

from ..._core.decision import DELAY_OVERRIDES
from ..._core.text import printable, public_url
from ..._rfc.matcher import WILDCARD_LIMIT
from ..config import PREFIX

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

logger = logging.getLogger("scrapy_robots_rfc")

_DELAY_REASONS = ("crawl_delay", *DELAY_OVERRIDES)


class Output:
    """Writes to our logger, and to the stats under `robotstxt/`."""

    def __init__(self, crawler: Crawler) -> None:
        assert crawler.stats
        self._crawler = crawler
        self._stats = crawler.stats
        # A stats collector may keep nothing, or add up several runs and workers.
        self._totals: Counter[str] = Counter()
        self._add = crawler.stats.inc_value  # looking it up is slow, and each request is counted

    def log(self, level: int, message: str, *args: object, error: Exception | None = None) -> None:
        logger.log(level, message, *args, exc_info=error, extra={"spider": self._crawler.spider})

    def count(self, key: str, by: int = 1) -> None:
        self._totals[key] += by
        self._add("robotstxt/" + key, by)

    def count_most(self, key: str, value: float) -> None:
        self._stats.max_value("robotstxt/" + key, value)

    def total(self, key: str) -> int:
        return self._totals[key]


def cause_of(reason: str, rule: str | None, line: int | None) -> str:
    """Say in a few words why a URL was refused."""
    if rule is not None and reason not in DELAY_OVERRIDES:
        return printable(rule, 200) + ("" if line is None else f" (line {line})")
    return {
        "backoff": "the host refuses our requests",
        **dict.fromkeys(_DELAY_REASONS, f"Crawl-delay is above {PREFIX}MAX_CRAWL_DELAY"),
        # An exception for the rules names the rule that it skips, unless there are too many.
        **dict.fromkeys(
            ("too_complex", "obey_rules"), f"the rules hold more than {WILDCARD_LIMIT} wildcards"
        ),
        "unreachable": "robots.txt is unreachable",
    }.get(reason, printable(reason, 40))


def shown(url: str) -> str:
    return printable(public_url(url), 500)


def about(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def setting_for(host: str, **changes: object) -> str:
    """Spell out an exception for one host, as it would stand in settings.py."""
    inner = ", ".join(
        f'"{key}": {json.dumps(value) if isinstance(value, str) else value}'
        for key, value in changes.items()
    )
    return f"{PREFIX}HOSTS = {{{json.dumps(host)}: {{{inner}}}}}"

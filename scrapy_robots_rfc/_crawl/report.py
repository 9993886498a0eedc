"""Telling the user what happened: stats, log lines and the closing summary."""

from __future__ import annotations

import logging
from collections import Counter
from typing import TYPE_CHECKING

from cachetools import LRUCache

from .._rfc.answers import Answer
from .._rfc.display import printable, public_url
from .._rfc.freshness import Entry
from .._rfc.matcher import WILDCARD_LIMIT
from .._rfc.origins import Origin
from .._rfc.rulings import Ruling
from .config import PREFIX, Config
from .forbidden import RobotsForbidden

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

logger = logging.getLogger("scrapy_robots_rfc")

_HOSTS_IN_STATS = 100
_CAUSES_KEPT = 1000
_CAUSES_SHOWN = 10
_REMEMBERED = 100_000


def cause_of(reason: str, rule: str | None, line: int | None) -> str:
    """Say in a few words why a URL was refused."""
    if rule is not None:
        return f"{printable(rule, 200)} (line {line})"
    return {
        "crawl_delay": f"Crawl-delay is above {PREFIX}MAX_CRAWL_DELAY",
        "too_complex": f"the rules hold more than {WILDCARD_LIMIT} wildcards",
        "unreachable": "robots.txt is unreachable",
    }.get(reason, printable(reason, 40))


class Report:
    def __init__(self, crawler: Crawler, config: Config) -> None:
        assert crawler.stats
        self._crawler = crawler
        self._stats = crawler.stats
        self._config = config
        self._said: LRUCache[int, bool] = LRUCache(_REMEMBERED)
        self._named_hosts: set[str] = set()
        self._causes: Counter[tuple[str, str]] = Counter()
        self._samples: dict[tuple[str, str], str] = {}
        self._abandoned_sample = ""

    def log(self, level: int, message: str, *args: object) -> None:
        logger.log(level, message, *args, extra={"spider": self._crawler.spider})

    def count(self, key: str, by: int = 1) -> None:
        self._stats.inc_value(f"robotstxt/{key}", by)

    def _total(self, key: str) -> int:
        return int(self._stats.get_value(f"robotstxt/{key}", 0))

    def _first(self, *subject: str) -> bool:
        key = hash(subject)
        first = not self._said.get(key)
        self._said[key] = True
        return first

    def answer(self, origin: Origin, answer: Answer, entry: Entry) -> None:
        if answer.source == "site":
            self.count("request_count")
            if answer.status is not None:
                self.count("response_count")
                self.count(f"response_status_count/{answer.status}")
            elif answer.error:
                self.count(f"exception_count/{type(answer.error)}")
        if not entry.robots:
            return
        if answer.problem and entry.outage and entry.outage.attempts == 1:
            message = "%s is unreachable (%s). Using the last good copy."
            self.log(logging.WARNING, message, origin.robots_url, answer.problem)
        if entry.robots.truncated and self._first("cut", origin.name):
            message = "%s is longer than 2 MiB. Only the lines before that limit are read."
            self.log(logging.WARNING, message, origin.robots_url)

    def hold(self, origin: Origin, entry: Entry, now: float) -> None:
        assert entry.outage
        self.log(
            logging.WARNING,
            "%s is unreachable (%s). Holding its requests for up to %g s while trying again"
            " (%sHOLD).",
            origin.robots_url,
            entry.outage.problem,
            round(max(entry.outage.hold_ends(self._config.hold) - now, 0), 1),
            PREFIX,
        )

    def outage_over(self, origin: Origin, entry: Entry, held: bool, now: float) -> None:
        if entry.robots:
            self.log(logging.INFO, "%s answers again.", origin.robots_url)
            return
        assert entry.outage
        self.log(
            logging.INFO if held else logging.WARNING,  # an outage gets one warning
            "%s is unreachable (%s). Dropping its requests until the next attempt in %.0f s,"
            " which is later than %sHOLD (%g) lets them wait.",
            origin.robots_url,
            entry.outage.problem,
            entry.until - now,
            PREFIX,
            self._config.hold,
        )

    def delay(self, host: str, asked: float, kept: float) -> None:
        self._stats.max_value("robotstxt/crawl_delay/max", kept)
        if self._first("delay", host):
            self.count("crawl_delay/hosts")
            self.log(logging.DEBUG, "Keeping a Crawl-delay of %g s for %s", kept, host)
        if kept < asked and self._first("clamp", host):
            message = "%s asks for a Crawl-delay of %g s. Keeping %g s (%sCLAMP_CRAWL_DELAY)."
            self.log(logging.WARNING, message, host, asked, kept, PREFIX)

    def forbidden(self, origin: Origin, ruling: Ruling, error: RobotsForbidden) -> None:
        host = origin.host
        if len(self._named_hosts) < _HOSTS_IN_STATS:
            self._named_hosts.add(host)
        self.count("forbidden")
        self.count(f"forbidden/reason/{error.reason}")
        self.count(f"forbidden/host/{host if host in self._named_hosts else 'other'}")

        url = printable(public_url(ruling.url), 500)
        cause = cause_of(error.reason, error.rule, error.line)
        self.log(logging.DEBUG, "Forbidden by robots.txt: <%s>: %s", url, cause)
        self._tally((host, cause), url)

        if error.reason == "crawl_delay" and self._first("slow", host):
            self.log(
                logging.WARNING,
                "%s asks for a Crawl-delay of %g s, more than %sMAX_CRAWL_DELAY (%g). Dropping"
                " its requests. Raise that limit, or set %sCLAMP_CRAWL_DELAY to crawl at it.",
                *(host, ruling.crawl_delay, PREFIX, self._config.max_crawl_delay, PREFIX),
            )
        elif error.reason == "too_complex" and self._first("complex", origin.name):
            message = "%s is past the limit of %d wildcards for one agent. Dropping its requests."
            self.log(logging.WARNING, message, origin.robots_url, WILDCARD_LIMIT)

    def _tally(self, key: tuple[str, str], url: str) -> None:
        self._causes[key] += 1
        self._samples.setdefault(key, url)
        if len(self._causes) > 2 * _CAUSES_KEPT:
            self._causes = Counter(dict(self._causes.most_common(_CAUSES_KEPT)))
            self._samples = {key: self._samples[key] for key in self._causes}

    def abandoned(self, url: str) -> None:
        self.count("abandoned")
        self._abandoned_sample = printable(public_url(url), 500)

    def summary(self) -> None:
        forbidden, allowed = self._total("forbidden"), self._total("allowed")
        top = self._causes.most_common(_CAUSES_SHOWN)
        rows = [f"\n{n:8} {key[0]}: {key[1]}, such as {self._samples[key]}" for key, n in top]
        message = "robots.txt: %d requests allowed, %d forbidden.%s"
        self.log(logging.INFO, message, allowed, forbidden, "".join(rows))
        if top and not allowed and not self._total("exempt"):
            message = "Every request was forbidden by robots.txt, most of them on %s: %s"
            self.log(logging.WARNING, message, *top[0][0])
        if abandoned := self._total("abandoned"):
            self.log(
                logging.WARNING,
                "The crawl closed while %d media or other direct downloads waited under"
                " robots.txt, such as %s. They failed, so their items lack those files.",
                *(abandoned, self._abandoned_sample),
            )

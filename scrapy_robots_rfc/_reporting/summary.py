"""What a crawl lost, by host and cause: its closing summary, its errors and its finish reason."""

import logging
import sys
from collections.abc import Callable

from cachetools import LRUCache
from scrapy.exceptions import CloseSpider

from .._admission.events import Listener
from .._admission.rulings import Ruling
from .._admission.trips import Trip
from .._backoff.blame import Backoff, Blame, Failure
from .._backoff.pauses import Setback
from .._core.copies import DAY
from .._core.decision import TEMPORARY_REASONS, Decision
from .._fetch.logins import LOADED_BY
from .reasons import reason_named
from .stats import Stats
from .tally import Cause, Tally
from .words import Say, max_delay_for, setting_for, shown

CAUSES_KEPT = 1000
_CAUSES_SHOWN = 10
_OUTAGES_SHOWN = 3
_DOWN_HOSTS_KEPT = 10_000


def rows_of(causes: Tally[Cause]) -> str:
    """Return a line for each of the largest causes, with its sample URL."""
    top = causes.top(_CAUSES_SHOWN)
    rows = [
        f"\n{count:8} {cause.host}: {cause.text}, such as {shown(causes.samples[cause])}"
        for cause, count in top
    ]
    if rest := causes.total - sum(count for _, count in top):
        rows.append(f"\n{rest:8} on other hosts or by other rules")
    return "".join(rows)


class Summary(Listener):
    """Says at the end what became of the crawl's requests."""

    def __init__(
        self, say: Say, stats: Stats, stored_pause: Callable[[str], str | None] | None
    ) -> None:
        """`stored_pause` explains a host's pause, if that came from the store."""
        self._stored_pause = stored_pause
        self._say = say
        self._stats = stats
        self._dropped: Tally[Cause] = Tally(CAUSES_KEPT)
        self._outages: Tally[Cause] = Tally(CAUSES_KEPT)
        self._aborted: Tally[Cause] = Tally(CAUSES_KEPT)  # what pages would load in a browser
        # For each host, how many pages used up their retries while it seemed to be down.
        self._failed: LRUCache[str, tuple[Backoff, int]] = LRUCache(_DOWN_HOSTS_KEPT)
        # For each host, a Retry-After that was above the maximum and so dropped its requests.
        self._long_pauses: LRUCache[str, float] = LRUCache(_DOWN_HOSTS_KEPT)
        # The hosts for whose robots.txt a downloader middleware would not pass our request on.
        self._swallowed: LRUCache[str, None] = LRUCache(_DOWN_HOSTS_KEPT)
        self._longest_delay = 0.0
        self._abandoned_sample = ""

    @property
    def share_dropped(self) -> float:
        totals = self._stats.totals
        passed = sum(totals[key] for key in ("allowed", "exempt", "overridden", "would_forbid"))
        passed = max(passed - self._stats.passed_for_robots_txt - totals["browser/passed"], 0)
        # Nofollow links are left out. They are counted before the duplicate filter, and their
        # pages may all have been reached through other links.
        dropped = self._dropped.total - totals["forbidden/reason/nofollow"]
        return dropped / (dropped + passed) if dropped else 0.0

    def down_hosts(self) -> dict[str, int]:
        """Return the hosts that still fail every page, and how many pages each has failed."""
        return {host: pages for host, (backoff, pages) in self._failed.items() if backoff.is_down}

    def blocked(self, trip: Trip, decision: Decision) -> None:
        if decision.outcome != "forbidden":
            return
        if LOADED_BY in trip.request.meta:
            self._aborted.add(Cause.of(trip, decision), sample=trip.url)
            return
        self._dropped.add(cause := Cause.of(trip, decision), sample=trip.url)
        if decision.reason in TEMPORARY_REASONS:
            self._outages.add(cause)
            if (outage := trip.ruling.outage) and outage.is_swallowed:
                self._swallowed[cause.host] = None
        elif decision.reason == "crawl_delay":
            # If visiting hours are the cause, a limit of one day is enough to wait for any of them.
            asked = DAY if decision.grounds else decision.crawl_delay or 0
            self._longest_delay = max(self._longest_delay, asked)

    def paused(self, trip: Trip, failure: Failure, setback: Setback) -> None:
        if setback.dropping and failure.asked > trip.host.options.max_crawl_delay:
            self._long_pauses[trip.host.name] = min(failure.asked, DAY)

    def blamed(self, trip: Trip, blame: Blame, is_retried: bool) -> None:
        backoff = trip.host.backoff
        if backoff and backoff.is_down and not is_retried:
            _, pages = self._failed.get(trip.host.name, (backoff, 0))
            self._failed[trip.host.name] = backoff, pages + 1

    def abandoned(self, trip: Trip) -> None:
        self._abandoned_sample = shown(trip.url)

    def closing(self, has_sent_page: bool) -> None:
        """Log errors before `spider_closed`, at which Scrapy stops counting `log_count/ERROR`."""
        for host, pages in self.down_hosts().items():
            self._outages.add(Cause(host, "backoff"), pages)
        # If back-off dropped most of the requests, robots.txt is not to blame.
        has_only_drops = self.share_dropped == 1 and not has_sent_page
        everything = has_only_drops and self._dropped.top(1)[0][0].reason != "backoff"
        if everything:
            [(cause, _)] = self._dropped.top(1)
            message = "Every request was forbidden by robots.txt, most of them on %s: %s. %s"
            self._say(logging.ERROR, message, cause.host, cause.text, self._advice_for(cause))
        outages = self._outages.top(_OUTAGES_SHOWN + 1)
        if outages and not (everything and outages == self._dropped.top(1)):
            rows = [f"{count} on {cause.host}: {cause.text}" for cause, count in outages]
            self._say(
                logging.ERROR,
                "Lost %d request(s) on hosts that were unreachable or kept refusing: %s. %s",
                self._outages.total,
                "; ".join(rows[:_OUTAGES_SHOWN] + ["and more"] * (len(rows) > _OUTAGES_SHOWN)),
                self._advice_for(outages[0][0]),
            )

    def closed(self) -> None:
        totals = self._stats.totals
        counts = f"{totals['allowed']} requests allowed, {totals['forbidden']} forbidden"
        if overridden := totals["overridden"]:
            counts += f", {overridden} let through by your settings"
        if reported := totals["would_forbid"]:
            counts += f", {reported} only reported"
        self._say(logging.INFO, "robots.txt: %s.%s", counts, rows_of(self._dropped))
        if aborted := self._aborted.total:
            message = "%d of the forbidden requests were what pages load in a browser.%s"
            self._say(logging.INFO, message, aborted, rows_of(self._aborted))
        if denied := totals["denied_hosts"]:
            self._say(
                logging.INFO,
                "%d host(s) answered the request for robots.txt with 401, 402, 403 or a bot"
                " challenge, and were crawled without rules.",
                denied,
            )
        if abandoned := totals["abandoned"]:
            self._say(
                logging.WARNING,
                "The crawl closed while a downloader middleware still held %d download(s) that no"
                " later run can send, such as %s. They failed, so items may lack those files.",
                *(abandoned, self._abandoned_sample),
            )
        if kept := totals["kept"]:
            message = "Kept %d dropped request(s) in JOBDIR. Run the job again to try them."
            self._say(logging.WARNING, message, kept)
        if unloadable := totals["unloadable"]:
            self._say(logging.ERROR, "%d stored request(s) could not be loaded.", unloadable)

    def _advice_for(self, cause: Cause) -> str:
        """Return the reason's usual advice, unless this crawl has learnt something more exact."""
        host = cause.host
        if cause.reason == "unreachable" and host in self._swallowed:
            return (
                "Have that middleware pass requests with meta['dont_obey_robotstxt'], or name the"
                " meta keys that it needs in ROBOTSTXT_RFC_INHERIT_META."
            )
        if cause.reason == "backoff":
            if self._stored_pause and (explanation := self._stored_pause(host)):
                return explanation
            if pause := self._long_pauses.get(host):
                return "To wait as long as it asks: " + max_delay_for(host, pause)
        if cause.rule_of:
            return "To obey only your own group there: " + setting_for(host, also_obey=[])
        if cause.reason == "crawl_delay":
            return "To crawl it as slowly as it asks: " + max_delay_for(host, self._longest_delay)
        return reason_named(cause.reason).advice_for(host)


class BlockedThreshold(Listener):
    """Gives a crawl that lost too much a finish reason of its own.

    It counts hosts as well as requests, since a host that is lost may have had only one request.
    """

    def __init__(self, share: float, summary: Summary) -> None:
        self._share = share
        self._summary = summary
        self._hosts: set[int] = set()  # hashes, which take less memory than names
        self._lost: set[int] = set()

    def counted(self, trip: Trip, ruling: Ruling) -> None:
        if LOADED_BY not in trip.request.meta:
            self._hosts.add(hash(trip.host.name))

    def blocked(self, trip: Trip, decision: Decision) -> None:
        is_lost = decision.outcome == "forbidden" and decision.reason in TEMPORARY_REASONS
        if is_lost and LOADED_BY not in trip.request.meta:
            self._lost.add(hash(trip.host.name))

    def spider_idle(self) -> None:
        """Close the crawl if it lost too much. Scrapy obeys only if nothing else keeps it going."""
        lost = self._lost.union(map(hash, self._summary.down_hosts()))
        if max(self._summary.share_dropped, len(lost) / (len(self._hosts) or 1)) >= self._share:
            raise CloseSpider("robotstxt_blocked")


class ContractNotes(Listener):
    """Says why a request was dropped under `scrapy check`, which switches the log off."""

    def blocked(self, trip: Trip, decision: Decision) -> None:
        if decision.outcome == "forbidden":
            cause = Cause.of(trip, decision).text
            print(f"Forbidden by robots.txt: <{shown(trip.url)}>: {cause}", file=sys.stderr)

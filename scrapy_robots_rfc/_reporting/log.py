"""The log lines of a running crawl. A line that drops a host ends with the setting to change."""

from __future__ import annotations

import logging
import math
import time
from typing import TYPE_CHECKING

from scrapy.utils.misc import load_object

from .._admission.events import Listener
from .._admission.forbidden import RobotsForbidden
from .._admission.rulings import Ruling
from .._admission.trips import RobotsCopy, Trip
from .._backoff.blame import PAGES_TO_GIVE_UP, Failure
from .._backoff.patience import Uplink
from .._backoff.pauses import Setback
from .._clock import Clock
from .._core.answers import Answer
from .._core.copies import DAY, Copy
from .._core.decision import Decision
from .._core.once import Once
from .._core.options import PREFIX, Options
from .._core.text import describe
from .._fetch.logins import LOADED_BY
from .._fetch.records import Fetch
from .._optouts.hours import TooSlow
from .._pacing.hosts import Host
from .._rfc.matcher import WILDCARD_LIMIT
from .._stacks.base import LoadTerms
from .._stores.protocol import Store, StoreError
from .reasons import cause_of
from .words import Say, about, max_delay_for, setting_for, shown

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

logger = logging.getLogger("scrapy_robots_rfc")


def _is_only_for_loads(fetch: Fetch) -> bool:
    """Whether only a browser's scripts and images need a file, so that no request is held."""
    return all(LOADED_BY in waiter.request.meta for waiter in (fetch.cause, *fetch.waiters))


class Log(Listener):
    """Says what a user may want to act on, once for each subject."""

    def __init__(self, crawler: Crawler, clock: Clock) -> None:
        self._crawler = crawler
        self._clock = clock
        self._first = Once().is_first

    def say(self, level: int, message: str, *args: object, error: Exception | None = None) -> None:
        logger.log(level, message, *args, exc_info=error, extra={"spider": self._crawler.spider})

    def opened(self, tokens: tuple[str, ...], options: Options, has_our_queue: bool) -> None:
        verb = "Obeying" if options.enforces else "Reading"
        self.say(logging.INFO, "%s robots.txt (RFC 9309) as %s", verb, ", ".join(tokens))
        if not has_our_queue:
            self.say(
                logging.INFO,
                "Your own scheduler or priority queue is in use, so requests for a delayed host"
                " wait in memory. Rules and delays still hold, but many waiting requests can hold"
                " up other hosts.",
            )
            scheduler = load_object(self._crawler.settings["SCHEDULER"])
            if any(base.__module__.startswith("scrapy_redis.") for base in scheduler.__mro__):
                self.say(
                    logging.WARNING,
                    "This queue of scrapy-redis does not keep hosts apart, so a delayed host's"
                    " backlog holds up the other hosts, and a kill loses requests. To avoid"
                    ' both: SCHEDULER_QUEUE_CLASS = "scrapy_robots_rfc.RedisHostQueue"',
                )

    # Fetching robots.txt

    def answered(self, fetch: Fetch, answer: Answer, copy: RobotsCopy) -> None:
        if copy.file is None:
            return
        url = fetch.origin.robots_url
        if answer.source == "file" and self._first("local", url):
            message = "%s is not fetched. Judging by the local file %s instead (robots_file)."
            self.say(logging.WARNING, message, url, answer.url)
        if answer.problem and copy.outage and copy.outage.attempts == 1:
            message = "%s is unreachable (%s). Using the last good copy."
            self.say(logging.WARNING, message, url, answer.problem)
        if answer.is_denial and self._first("denial", url):
            what = f"HTTP {answer.status}" + " (a bot challenge)" * answer.is_challenge
            message = "%s answers %s, which counts as having no rules. Asking again in %.0f s."
            self.say(logging.INFO, message, url, what, copy.until - self._clock.now())
        elif answer.status and 300 <= answer.status < 400 and not answer.problem:
            message = "%s gives a redirect that is not followed, which counts as having no rules."
            self.say(logging.INFO, message, url)
        if copy.file.truncated and self._first("cut", url):
            message = "%s is longer than 2 MiB. Only the lines before that limit are read."
            self.say(logging.WARNING, message, url)

    def holding(self, fetch: Fetch, copy: RobotsCopy) -> None:
        assert copy.outage
        if _is_only_for_loads(fetch):
            return
        if not fetch.hold:  # it only makes a few quick attempts
            return
        closed = copy.outage.is_port_closed
        self.say(
            logging.WARNING,
            "%s is unreachable (%s).%s Holding its requests for up to %g s while trying again"
            " (%sHOLD).",
            fetch.origin.robots_url,
            copy.outage.problem,
            " Nothing listens there: is the port right, and the server running?" if closed else "",
            round(max(copy.outage.hold_ends - self._clock.now(), 0), 1),
            PREFIX,
        )

    def settled(self, fetch: Fetch) -> None:
        copy = fetch.result
        url = fetch.origin.robots_url
        held = fetch.hold_ends is not None
        if not isinstance(copy, Copy):
            return
        if copy.file is not None or not copy.outage:
            if held:
                self.say(logging.INFO, "%s answers again.", url)
            return
        if _is_only_for_loads(fetch):
            self.say(logging.DEBUG, "%s is unreachable (%s).", url, copy.outage.problem)
            return
        # `holding` has already warned of a held outage, and in report mode an outage drops nothing.
        level = logging.INFO if held or not fetch.options.enforces else logging.WARNING
        if fetch.options.allows_unreachable or not fetch.options.enforces:
            message = "%s is unreachable (%s). Crawling on without its rules."
            self.say(level, message, url, copy.outage.problem)
            return
        if copy.until <= self._clock.now():
            message = "%s is unreachable (%s), so the request is dropped. To send it anyway: %s"
            advice = setting_for(fetch.cause.host.name, unreachable="allow")
            self.say(logging.WARNING, message, url, copy.outage.problem, advice)
            return
        self.say(
            level,
            "%s is unreachable (%s). Dropping its requests until the next attempt in %.0f s,"
            " because %sHOLD (%g) does not let them wait that long. To crawl it without its rules:"
            " %s",
            *(url, copy.outage.problem, copy.until - self._clock.now(), PREFIX, fetch.hold),
            setting_for(fetch.cause.host.name, unreachable="allow"),
        )

    def short_of_sockets(self, message: str, is_fatal: bool) -> None:
        if self._first("sockets", is_fatal):
            self.say(logging.ERROR if is_fatal else logging.WARNING, "%s", message)

    # Verdicts and pace

    def blocked(self, trip: Trip, decision: Decision) -> None:
        host = trip.host
        reason = decision.reason or ""
        asked = decision.crawl_delay or 0
        if logger.isEnabledFor(logging.DEBUG):
            verdict = decision.verdict()
            what = "Forbidden" if decision.outcome == "forbidden" else "Would be forbidden"
            cause = cause_of(reason, verdict.rule, verdict.line, decision.rule_of)
            self.say(logging.DEBUG, "%s by robots.txt: <%s>: %s", what, shown(decision.url), cause)
        if decision.outcome != "forbidden" or decision.grounds or decision.rule_of:
            return
        if reason == "crawl_delay" and self._first("slow", host.name):
            self.say(
                logging.WARNING,
                "%s asks for a Crawl-delay of %g s, more than %sMAX_CRAWL_DELAY (%g). Dropping its"
                " requests. To crawl it at that maximum, set %sCLAMP_CRAWL_DELAY. To crawl it as"
                " slowly as it asks: %s",
                *(host.name, asked, PREFIX, host.options.max_crawl_delay, PREFIX),
                max_delay_for(host.name, asked),
            )
        elif reason == "too_complex" and self._first("complex", trip.origin.name):
            self.say(
                logging.WARNING,
                "%s is past the limit of %d wildcards for one agent. Dropping its requests."
                " To crawl it without its rules: %s",
                *(trip.origin.robots_url, WILDCARD_LIMIT, setting_for(host.name, obey_rules=False)),
            )

    def delay_changed(self, host: Host) -> None:
        self.say(logging.DEBUG, "Keeping a Crawl-delay of %g s for %s", host.delay, host.name)

    def not_paced(self, trip: Trip) -> None:
        if self._first("not paced"):
            self.say(
                logging.WARNING,
                "A downloader middleware that comes before ours has fetched %s itself, so"
                " neither the rules nor the Crawl-delay of %g s were kept. Give it a higher number"
                " in DOWNLOADER_MIDDLEWARES than robots.txt's, which is 100 by default. This"
                " warning is not repeated, but robotstxt/crawl_delay/hosts_not_paced counts such"
                " hosts.",
                *(shown(trip.url), trip.host.delay),
            )

    def paused(self, trip: Trip, failure: Failure, setback: Setback) -> None:
        host = trip.host.name
        options = trip.host.options
        what = f"answers {failure.status}" if failure.status else "does not respond"
        if (
            setback.dropping
            and failure.asked > options.max_crawl_delay
            and not options.clamp_crawl_delay
        ):
            self.say(
                logging.WARNING,
                "%s %s and asks for a pause of %.0f s (%s), which is longer than we wait"
                " (%sMAX_CRAWL_DELAY). Dropping its requests for %.0f s. To wait instead: %s",
                *(host, what, failure.asked, failure.said, PREFIX, setback.dropping),
                max_delay_for(host, failure.asked),
            )
        elif setback.dropping:
            self.say(
                logging.WARNING,
                "%s still %s after our wait (%sHOLD is %g), and has failed %d URLs in a row."
                " Dropping its requests for %.0f s. To wait longer: %s",
                *(host, what, PREFIX, options.hold, PAGES_TO_GIVE_UP, setback.dropping),
                setting_for(host, hold=math.ceil(max(5 * options.hold, 600))),
            )
        elif setback.is_new_episode:
            header = f" ({failure.said})" if failure.asked else ""
            self.say(
                logging.INFO,
                "%s %s. Pausing it for %.3g s%s, and going slower for as long as that helps"
                " (%sBACKOFF_CODES).",
                *(host, what, setback.pause, header, PREFIX),
            )

    def challenged(self, trip: Trip) -> None:
        if self._first("challenge", trip.host.name):
            self.say(
                logging.WARNING,
                "%s answers with a bot challenge in place of its page. This warning is not repeated"
                " for that host, but robotstxt/challenges counts such pages.",
                shown(trip.url),
            )

    def uplink_changed(self, uplink: Uplink, seconds: float) -> None:
        if uplink is Uplink.AWAY:
            self.say(
                logging.WARNING,
                "No host responds, so the fault seems to be in our own network, DNS or proxy."
                " Waiting for up to %g s, and testing with a few requests (%sHOLD).",
                *(seconds, PREFIX),
            )
        elif uplink is Uplink.LOST:
            message = "No host has responded for %g s. Requests that fail are no longer held."
            self.say(logging.ERROR, message, seconds)
        else:
            self.say(logging.INFO, "Hosts respond again.")

    def resolver_changed(self, is_working: bool) -> None:
        if is_working:
            self.say(logging.INFO, "Host names resolve again.")
        else:
            self.say(
                logging.WARNING,
                "A host name that has worked no longer resolves, so our DNS seems to be away."
                " Requests to new hosts wait for it (%sHOLD).",
                PREFIX,
            )

    # Visiting hours and opt-outs

    def outside_hours(self, trip: Trip) -> None:
        opens = round(trip.not_before)
        if self._first("closed", trip.host.name, opens):
            message = "%s asks for no visits until %s UTC. Its requests wait (%sOBEY_VISIT_TIME)."
            clock_time = time.strftime("%H:%M", time.gmtime(opens))
            self.say(logging.INFO, message, trip.host.name, clock_time, PREFIX)

    def hours_too_slow(self, trip: Trip, asked: TooSlow) -> None:
        host = trip.host.name
        if trip.host.options.enforces and self._first("hours", host):
            self.say(
                logging.WARNING,
                "%s asks for a wait of %s with %s, more than %sMAX_CRAWL_DELAY (%g). Dropping its"
                " requests until the wait is shorter. To wait instead: %s",
                *(host, about(asked.seconds), cause_of("", asked.rule, asked.line)),
                *(PREFIX, asked.limit),
                max_delay_for(host, max(asked.seconds, DAY)),
            )

    def came_without_headers(self, trip: Trip) -> None:
        if self._first("no headers"):
            self.say(
                logging.WARNING,
                "%s came without the site's headers. In such responses, opt-outs like X-Robots-Tag"
                " and tdm-reservation are seen only as meta tags. This warning is not repeated.",
                shown(trip.url),
            )

    # Browsers and APIs

    def load_aborted(
        self, trip: Trip, page_url: str, error: RobotsForbidden, is_document: bool, terms: LoadTerms
    ) -> None:
        host = trip.host.name
        # For a document, the page's errback gets the error.
        if not is_document and error.reason == "rule" and self._first("load", host):
            self.say(
                logging.WARNING,
                "Kept %s from loading %s in the browser, so the page may lack content: %s. This is"
                " said once for each host. To ignore that host's rules: %s. To let pages load"
                " anything: %s = None",
                shown(page_url),
                shown(trip.url),
                cause_of(error.reason, error.rule, error.line, error.rule_of),
                setting_for(host, obey_rules=False),
                terms.setting,
            )

    def stack_warned(self, message: str) -> None:
        self.say(logging.WARNING, "%s", message)

    # Faults

    def store_failed(self, store: Store, error: Exception, first: bool) -> None:
        if first:
            is_our_bug = not isinstance(error, StoreError)
            self.say(
                logging.ERROR if is_our_bug else logging.WARNING,
                "Lost %s (%s). Until it is back, this process keeps robots.txt copies and each"
                " host's delay and pauses to itself, so several processes may together be too fast"
                " for a site.",
                *(store.name, describe(error) if is_our_bug else error),
                error=error if is_our_bug else None,
            )

    def store_is_back(self, store: Store) -> None:
        self.say(logging.INFO, "%s is back.", store.name[:1].upper() + store.name[1:])

    def crashed(self, url: str, error: Exception) -> None:
        message = (
            "Error in scrapy_robots_rfc while serving %s. The requests that waited for it fail."
        )
        self.say(logging.ERROR, message, shown(url), error=error)


class ClampWarning(Listener):
    """Says that a host is crawled faster than it asks. Only a crawl that clamps delays has this."""

    def __init__(self, say: Say) -> None:
        self._say = say
        self._first = Once().is_first

    def judged(self, trip: Trip, ruling: Ruling, copy: RobotsCopy | None) -> None:
        if (decision := ruling.decision) is None:
            return
        host = trip.host
        asked = decision.crawl_delay or 0
        if 0 < decision.delay < asked and host.options.enforces and self._first(host.name):
            message = "%s asks for a Crawl-delay of %g s. Keeping %g s (%sCLAMP_CRAWL_DELAY)."
            self._say(logging.WARNING, message, host.name, asked, decision.delay, PREFIX)

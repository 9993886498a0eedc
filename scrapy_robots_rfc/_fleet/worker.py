"""One crawl's dealings with a job in Redis.

Theory of operation
-------------------

Redis has a queue for each host, kept in one part for each of its origins. It orders the hosts by
when they are *due*.

A request is only *lent* to a worker. Redis keeps it until the worker reports that its callback has
ended, by when its links, redirect or retry are stored. If the worker's lease runs out first,
another worker puts the request back. So a kill loses nothing, and may fetch a few pages twice.

A worker that takes a request *holds* its host, which then gives out no more. It *releases* the host
once that request has stopped waiting, as lanes.py decides for the queue of a single crawl. So one
request waits out a robots.txt, an outage or a pause, and the rest stay in Redis. A host that is
released as *unpaced* gives out any number of requests, until one of them has to wait. A request
that waits for robots.txt holds only its origin, so a dead port does not stop the host's others.

A release says when the host is next due, which the worker reads from the host's pace. That time is
only a hint for ordering hosts. A request still needs its turn, so a wrong hint breaks no delay.

scrapy-redis calls its queue synchronously, so each call to Redis blocks the event loop. A push is
one call. All else is saved up for an *exchange*, which reports on earlier requests and takes as
many new ones as the downloader has places for. While no host can be due, a pop makes no call.
"""

from __future__ import annotations

import logging
from collections import Counter, deque
from contextlib import suppress
from dataclasses import replace
from math import inf

from redis import RedisError
from scrapy import Request, Spider, signals
from scrapy.exceptions import DontCloseSpider
from scrapy_redis.spiders import RedisMixin  # type: ignore[import-untyped]

from .._admission.requests import is_handed_back
from .._admission.trips import Trip
from .._clock import Cancel
from .._core.options import PREFIX
from .._core.text import describe
from .._crawl.parts import Parts
from .._reporting.words import about, shown
from .._rfc.origins import Origin
from .job import Job, Release, Reply, Report, Taken

_SOONEST, _LATEST = 0.2, 1.0  # from an exchange that left no host due until the next one
# A host is due this long before its turn, so that its request is ready in a worker by then.
_AHEAD = 0.8
_MOST_AT_ONCE = 64
_BUSIEST_HOSTS = 16
_FIRST_LINE_AFTER, _LINE_EVERY = 5.0, 60.0
_FAULTS_LOGGED = 20


class Worker:
    """Owns the requests that are lent to one crawl, and the hosts that it holds."""

    def __init__(self, job: Job, spider: Spider, parts: Parts) -> None:
        self._job = job
        self._spider = spider
        self._parts = parts
        self._engine = parts.engine
        self._clock = parts.clock
        self._say = parts.log.say
        self._control = parts.admission.queue_control
        self.size = 0  # of the job, as Redis last told it

        self._ready: deque[tuple[Request, Taken]] = deque()  # lent, and not yet popped
        self._lent: dict[Request, Taken] = {}
        self._held: dict[str, int] = {}  # by host, with its backlog
        self._to_review: dict[str, int] = {}  # the same for hosts whose request was just popped
        self._report = Report()
        self._releases: dict[str, Release | None] = {}  # as in a report, but due on our clock

        self._exchanged_at = self._ask_at = -inf
        self._feed_at = -inf if isinstance(spider, RedisMixin) else inf
        self._tick_at = self._say_waiting_at = inf
        self._cancel_tick: Cancel | None = None
        self._has_old_requests = self._is_open = self._is_away = False
        self._size_before_outage: int | None = None  # None again once all is stored
        # What the scheduler was given while Redis was away, and whether it is yet to be filtered.
        self._unstored: deque[tuple[Request, bool]] = deque()

        self._control.queues.append(self)
        self._engine.follow_requests(self._done)
        self._store = self._engine.intercept_scheduler(self._enqueue)
        spider.crawler.signals.connect(self._opened, signals.spider_opened)
        spider.crawler.signals.connect(self._closed, signals.spider_closed)

    # What the scheduler calls

    def __len__(self) -> int:
        """The crawl closes at 0, so any other answer may be a moment old."""
        is_stale = self._report.done or self._clock.now() > self._exchanged_at + _SOONEST
        if self.size <= len(self._report.done) and is_stale and not self._is_away:
            self._exchange()
        return max(self.size + len(self._unstored), self._is_away)

    def push(self, request: Request) -> None:
        due_in = self._job.push(request)
        self.size += 1
        self._ask_by(self._clock.now() + due_in)

    def pop(self) -> Request | None:
        self._review_popped()
        is_time = not (self._ready or self._is_away) and self._clock.now() >= self._ask_at
        if is_time and (wanted := self._free_places()):
            self._exchange(wanted)
        if not self._ready:
            return None
        request, taken = self._ready.popleft()
        self._to_review[taken.host] = taken.backlog
        self._engine.just_popped = request
        return request

    def clear(self) -> None:
        self._unstored.clear()
        self._job.clear()
        self.size = 0

    # What lanes.py asks of any queue

    def choose(self) -> bool:
        return bool(self._ready or self._to_review) or self._clock.now() >= self._ask_at

    def wake(self, host: str, only_the_best: bool) -> bool:
        self._review(host)
        return self._clock.now() >= self._ask_at

    def backlog(self, host: str, origin: Origin | None = None) -> int:
        return self._held.get(host, 0)

    # Holding and releasing hosts

    def _review_popped(self) -> None:
        while self._to_review:
            self._review(*self._to_review.popitem())

    def _review(self, name: str, backlog: int | None = None) -> None:
        """Hold a host while a request waits for it, and otherwise release it."""
        now, origins = self._clock.now(), self._control.waiting_origins(name)
        if origins is None:
            if backlog is not None or name not in self._held:
                self._held[name] = backlog or 0
            self._releases[name] = None
            return
        host, held = self._parts.hosts.get(name), self._held.pop(name, None)
        if origins:
            self._held[name] = backlog or held or 0
        is_paced = host.is_paced() and not host.is_given_up()
        if held is not None or origins or is_paced:
            # If the request is still in the downloader, it has the turn and its delay is to come.
            wait = (host.delay if host.users else host.delay_left()) if is_paced else 0.0
            due = now + max(wait - _AHEAD, 0.0)
            self._releases[name] = Release(due, not (is_paced or origins), origins)
            # An exchange blocks, so within a short delay it should not hold up the request itself.
            self._ask_by(max(due, now + wait / 2))

    def _done(self, request: Request) -> None:
        if taken := self._lent.pop(request, None):
            self._report.done.append(taken.id)
            self._tick_by(self._clock.now() + _SOONEST)

    # Exchanges

    def _free_places(self) -> int:
        if not self._control.may_start_fetch():  # any request may be the first of its origin
            return 0
        admission = self._parts.admission
        busy = len(admission.trips) - len(admission.room.inside)
        limit = self._engine.concurrency
        return min(max(limit - busy, 1), _MOST_AT_ONCE) if limit else _MOST_AT_ONCE

    def _exchange(self, wanted: int = 0) -> None:
        now, report = self._clock.now(), self._report
        hosts = {
            name: release and release._replace(due=max(release.due - now, 0) * 1000)
            for name, release in self._releases.items()
        }
        report = replace(report, hosts=hosts, has=len(self._lent))
        if wanted:
            trips = self._parts.admission.places.holders
            downloads = Counter(trip.host.name for trip in trips if isinstance(trip, Trip))
            report.wanted, report.downloads = wanted, dict(downloads.most_common(_BUSIEST_HOSTS))
        try:
            reply = self._job.exchange(report)
        except RedisError as error:  # the report is kept for the next exchange
            self._failed(error)
            return
        self._report, self._releases = Report(), {}
        self._read(reply, wanted)

    def _read(self, reply: Reply, wanted: int) -> None:
        now = self._exchanged_at = self._clock.now()
        self.size, self._has_old_requests = reply.size, reply.to_take_over > 0
        if reply.lent:  # the reply that brought some of these was lost
            self._report.returned += set(reply.lent) - {one.id for one in self._lent.values()}
        for taken in reply.taken:
            self._load(taken)
        self._ask_at = now + (reply.due_in and min(max(reply.due_in, _SOONEST), _LATEST))
        if self._needs_start_urls():
            self._tick_by(now)
        if wanted and not (self._ready or reply.due_in):
            self._engine.wake()  # the hosts that were tried had no requests left, but more are due
        self._tick_by(self._ask_at if reply.due_in else now + _LATEST)
        if self._lent or not reply.size:
            self._say_waiting_at = now + _FIRST_LINE_AFTER
        elif wanted and now >= self._say_waiting_at:
            self._say_waiting_at = now + _LINE_EVERY
            until = f"a host is due in {about(reply.due_in)}"
            why = until if reply.due_in < inf else "other workers hold them or their hosts"
            self._say(logging.INFO, "Only waiting, with %d request(s) in Redis: %s", self.size, why)

    def _load(self, taken: Taken) -> None:
        if taken.is_held:
            self._held[taken.host] = taken.backlog
        try:
            request = self._job.load(taken.data)
        except Exception as error:
            self._report.unloadable.append(taken.id)
            self._to_review[taken.host] = taken.backlog
            self._cannot_load(error)
        else:
            self._lent[request] = taken = taken._replace(data=b"")
            self._ready.append((request, taken))

    def _cannot_load(self, error: Exception) -> None:
        self._parts.stats.count("unloadable")
        if self._parts.stats.totals["unloadable"] <= _FAULTS_LOGGED:
            message = "Cannot load a request from Redis (%s). It stays there for the next run."
            self._say(logging.ERROR, message, describe(error))

    # The timer, which renews the lease and looks for hosts that have become due

    def _ask_by(self, time: float) -> None:
        if time < self._ask_at:
            self._ask_at = time
        # If the time has come, the engine pops before the timer fires, unless it is busy.
        now = self._clock.now()
        self._tick_by(time if time > now else now + _SOONEST)

    def _tick_by(self, time: float) -> None:
        if self._is_open and time < self._tick_at:
            if self._cancel_tick:
                self._cancel_tick()
            self._tick_at = time
            self._cancel_tick = self._clock.call_later(time - self._clock.now(), self._tick)

    def _tick(self) -> None:
        self._tick_at, self._cancel_tick = inf, None
        try:
            self._catch_up()
            if not self._is_away:
                self._keep_in_touch()
        except RedisError as error:
            self._failed(error)
        finally:
            self._tick_by(self._clock.now() + _LATEST)
            self._engine.wake()

    def _keep_in_touch(self) -> None:
        if has_moved := self._has_old_requests and self._job.take_over(self._cannot_load):
            self._tick_by(self._clock.now())
        self._review_popped()
        if self._clock.now() >= self._exchanged_at + _SOONEST or has_moved:
            self._ask_at = -inf
            has_places = not self._ready and self._engine.wants_requests()
            self._exchange(self._free_places() if has_places else 0)
        else:
            self._tick_by(self._exchanged_at + _SOONEST)
        if self._needs_start_urls():
            self._read_start_urls()

    def _needs_start_urls(self) -> bool:
        """A RedisSpider reads them once the job is empty, which one slow host puts off for long."""
        is_time = self._feed_at <= self._clock.now() < self._ask_at
        return is_time and self.size > 0 and not self._parts.admission.is_closing

    def _read_start_urls(self) -> None:
        size, self._feed_at = self.size, self._clock.now() + _LATEST
        with suppress(DontCloseSpider):
            RedisMixin.spider_idle(self._spider)  # a subclass's may take the job for finished
        if self.size > size:
            self._feed_at = -inf
            self._tick_by(self._clock.now())

    # While Redis is away

    def _enqueue(self, request: Request) -> bool:
        """Stand in front of the scheduler, whose duplicate filter fails before a push can."""
        if request in self._lent and is_handed_back(request):  # Redis still has it
            taken = self._lent.pop(request)
            self._report.returned.append(taken.id)
            self._review(taken.host, taken.backlog + 1)
        elif self._is_away or self._unstored:
            self._unstored.append((request, True))
        else:
            try:
                return self._store(request)
            except RedisError as error:
                self._unstored.append((request, False))  # the filter may have noted it already
                self._failed(error)
        return True

    def _failed(self, error: RedisError) -> None:
        if not self._is_open:
            raise error
        if self._size_before_outage is None:
            self._size_before_outage = self.size
            self._say(
                logging.WARNING,
                "Cannot use the queue in Redis (%s). Until it is back, this worker keeps new"
                " requests in memory.",
                describe(error),
            )
        self._is_away = True

    def _catch_up(self) -> None:
        """Store the requests that were kept, before the pages that led to them count as done."""
        if self._is_away:
            self.size, self._is_away = self._job.exchange(Report()).size, False
            if self.size * 2 < (self._size_before_outage or 0):
                self._say(
                    logging.ERROR,
                    "Redis has come back with %d of the job's %d request(s). Unless other workers"
                    " have finished the rest, they are lost. Switch on the server's appendonly.",
                    self.size,
                    self._size_before_outage,
                )
                self._size_before_outage = 0
        while self._unstored:
            request, is_unfiltered = self._unstored[0]
            try:
                (self._store if is_unfiltered else self.push)(request)
            except RedisError:  # a server that is full still gives requests out, which frees it
                self._unstored[0] = request, False
                return
            except Exception as error:
                message = "Cannot store %s in Redis (%s). It is lost."
                self._say(logging.ERROR, message, shown(request.url), describe(error))
            self._unstored.popleft()
        if self._size_before_outage is not None:
            self._size_before_outage = None
            self._say(logging.INFO, "The queue in Redis is back, with %d request(s).", self.size)

    # Opening and closing

    def _opened(self) -> None:
        if not self._parts.hosts.store:
            self._say(
                logging.WARNING,
                "The workers share RedisHostQueue but not their delays, so each fetches"
                " robots.txt, and together they may break a Crawl-delay. Set %sREDIS_URL.",
                PREFIX,
            )
        self._is_open, self._say_waiting_at = True, self._clock.now() + _FIRST_LINE_AFTER
        self._tick_by(self._clock.now())
        self._job.retry_unloadable()
        self._job.fails_at_restart = True
        self._exchanged_at = self._ask_at = -inf

    def _closed(self) -> None:
        self._is_open, self._report.leaves, self._job.fails_at_restart = False, True, False
        if self._cancel_tick:
            self._cancel_tick()
        with suppress(RedisError):  # other workers take over what was lent, once its lease ends
            self._catch_up()
            self._exchange()
        if self._unstored:
            self._parts.stats.count("unstored", len(self._unstored))
            self._say(
                logging.ERROR,
                "Closing with %d request(s) that Redis could not store: %s",
                len(self._unstored),
                " ".join(shown(request.url) for request, _ in self._unstored),
            )

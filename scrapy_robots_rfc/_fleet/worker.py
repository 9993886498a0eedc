"""A crawl as one worker of a job in Redis.

Theory of operation
-------------------

Redis has a queue for each host, kept in one part for each of its origins. It orders the hosts by
when they are *due*.

A request is only *lent* to a worker. Redis keeps it until the worker reports that its callback has
ended, by when its links, redirect or retry are stored. If the worker's lease runs out first,
another worker puts the request back. So a kill loses nothing, and may fetch a few pages twice.

Some requests must not go back. Before a POST leaves, its loan is *marked*, or else it does not
leave. So is a page whose callback, pipeline or middleware makes a POST. Redis *sets aside* a dead
worker's marked requests, and one that crashes its workers (suspects.py), until the user puts them
back.

A worker that takes a request *reserves* its host, which then gives out no more. It *releases* the
host once that request has stopped waiting, which `QueueControl` (_admission/lanes.py) tells it. So
one request waits out a robots.txt, an outage or a pause, and the rest stay in Redis. A host that is
released as *unpaced* gives out any number of requests, until one of them has to wait. A request
that waits for robots.txt reserves only its origin, so a dead port does not stop the host's others.

A failure with no response may be a worker's own, so each worker waits it out for itself. To spare
the job one such wait after another, a worker that has *given up* an origin may take its requests
even while another worker has reserved it.

A release says when the host is next due, which the worker reads from the host's pace. That time is
only a hint for ordering hosts. A request still needs its turn, so a wrong hint breaks no delay.

scrapy-redis calls its queue synchronously, so each call to Redis blocks the event loop. A push is
one call. All else is saved up for an *exchange*, which reports on earlier requests and takes as
many new ones as the downloader has places for. While no host can be due, a pop makes no call.
"""

from __future__ import annotations

import logging
from collections import deque
from contextlib import suppress
from dataclasses import replace
from math import inf

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry
from scrapy import Request, Spider, signals
from scrapy.exceptions import DontCloseSpider
from scrapy_redis.spiders import RedisMixin  # type: ignore[import-untyped]

from .._admission.forbidden import RobotsForbidden, request_forbidden
from .._admission.requests import is_handed_back, is_put_back, site_of
from .._admission.trips import Trip
from .._clock import Cancel
from .._core.errors import HandBack
from .._core.options import PREFIX
from .._core.text import describe
from .._crawl.port import QueuePort
from .._crawl.queue import SMALL_QUEUE, START
from .._reporting.words import about, shown
from .._rfc.origins import Origin
from .aside import EXPLANATIONS, MADE_UNSAFE, SENT, SetAside
from .job import Job, Release, Reply, Report, Taken
from .script import ALONE_AFTER
from .suspects import Suspects
from .unstored import Unstored

# While no host is due, exchanges are between these many seconds apart.
_SHORTEST_GAP = 0.2
_LONGEST_GAP = 1.0
# A host is due this long before its turn, so that its request is ready in a worker by then.
_DUE_EARLY = 0.8
_MOST_AT_ONCE = 64  # requests that one exchange takes
_BUSIEST_HOSTS = 16  # how many a report names, so that Redis gives out other hosts' requests first
# For a worker that gets no request
_LOG_WAITING_AFTER = 5.0
_LOG_WAITING_EVERY = 60.0
_MOST_LOAD_ERRORS_LOGGED = 20


class Worker:
    """Owns the requests that are lent to one crawl, and the hosts that it has reserved."""

    def __init__(self, job: Job, spider: Spider, crawl: QueuePort) -> None:
        self._job = job
        self._is_safe = job.repeats.is_safe
        self._spider = spider
        self._crawl = crawl
        self._engine = crawl.engine
        self._clock = crawl.clock
        self._say = crawl.say
        self._control = crawl.control
        self.size = 0  # of the job, as Redis last told it

        self._ready: deque[tuple[Request, Taken]] = deque()  # lent, and not yet popped
        self._lent: dict[Request, Taken] = {}
        self._marks: dict[str, str] = {}  # of lent requests, by id
        # The hosts that we have reserved, each with its backlog
        self._reserved: dict[str, int] = {}
        # Hosts whose request was just popped. Only once that is in the downloader can we tell
        # whether it waits, so they are reserved or released at the next pop or tick.
        self._just_popped: dict[str, int] = {}
        self._report = Report()  # for the next exchange
        # The origins whose last request we dropped as unreachable, each with its host.
        self._given_up: dict[str, str] = {}

        self._exchanged_at = -inf
        self._ask_at = -inf  # from when it is worth asking Redis for requests
        self._read_start_urls_at = -inf if isinstance(spider, RedisMixin) else inf
        self._tick_at = self._log_waiting_at = inf
        self._cancel_tick: Cancel | None = None
        self._must_take_over = self._is_open = self._redis_is_away = False
        self._size_before_outage: int | None = None  # the job's, until `_unstored` is empty again
        self._suspects = Suspects(self._clock.now)
        self._clients = [job.server]  # and the others that scrapy-redis has, once it is open

        self._control.add_shared_queue(self)
        self._engine.follow_requests(self._done)
        filter_and_push = self._engine.intercept_scheduler(self._enqueue)
        self._scheduler = getattr(filter_and_push, "__self__", None)
        self._unstored = Unstored(job, filter_and_push, self.push)
        spider.crawler.signals.connect(self._dropped, request_forbidden)
        spider.crawler.signals.connect(self._opened, signals.spider_opened)
        spider.crawler.signals.connect(self._closed, signals.spider_closed)

    # What the scheduler calls

    def __len__(self) -> int:
        """Return the job's size. The crawl closes at 0, so only then do we ask Redis to be sure."""
        is_stale = self._report.done or self._clock.now() > self._exchanged_at + _SHORTEST_GAP
        if self.size <= len(self._report.done) and is_stale and not self._redis_is_away:
            self._exchange()
        # While Redis is away we cannot know that the job is done, so the crawl must stay open.
        return max(self.size + len(self._unstored), 1 if self._redis_is_away else 0)

    def push(self, request: Request) -> None:
        if not self._is_safe(request):
            self._mark_parent(request)
        due_in = self._job.push(request)
        self.size += 1
        if self.size > SMALL_QUEUE and request.meta.get(START):
            self._control.start_yielded(has_backlog=due_in > 0)
        self._ask_by(self._clock.now() + due_in)

    def pop(self) -> Request | None:
        self._reserve_or_release_popped()
        is_time = not (self._ready or self._redis_is_away) and self._clock.now() >= self._ask_at
        if is_time and (wanted := self._free_places()):
            self._exchange(wanted)
        if not self._ready:
            return None
        request, taken = self._ready.popleft()
        self._just_popped[taken.host] = taken.backlog
        self._engine.just_popped = request
        if self._control.start_bound.in_a_row and request.meta.get(START):
            self._control.start_bound.left_queue()
        return request

    def clear(self) -> None:
        self._unstored.clear()
        self._job.clear()
        self.size = 0

    # What `QueueControl` asks of any queue

    def choose(self) -> bool:
        """Whether a pop might give a request now."""
        return bool(self._ready or self._just_popped) or self._clock.now() >= self._ask_at

    def wake(self, host: str, only_the_best: bool) -> bool:
        """Note that a host's request has moved on. Return whether a pop is now worth trying."""
        self._reserve_or_release(host)
        return self._clock.now() >= self._ask_at

    def backlog(self, host: str, origin: Origin | None = None) -> int:
        return self._reserved.get(host, 0)

    # Reserving and releasing hosts

    def _reserve_or_release_popped(self) -> None:
        while self._just_popped:
            self._reserve_or_release(*self._just_popped.popitem())

    def _reserve_or_release(self, name: str, backlog: int | None = None) -> None:
        """Reserve a host while a request waits for it, and otherwise release it."""
        now = self._clock.now()
        origins = self._control.waiting_origins(name)
        if origins is None:  # the whole host waits, and not just some of its origins
            if backlog is not None or name not in self._reserved:
                self._reserved[name] = backlog or 0
            self._report.hosts[name] = None
            return
        host = self._crawl.host_named(name)
        reserved = self._reserved.pop(name, None)
        if origins:
            self._reserved[name] = backlog or reserved or 0
        is_paced = host.is_paced() and not host.is_given_up()
        if reserved is not None or origins or is_paced:
            # While one of the host's requests is in the downloader, a whole delay is yet to come.
            wait = (host.delay if host.users else host.delay_left()) if is_paced else 0.0
            due = now + max(wait - _DUE_EARLY, 0.0)
            self._report.hosts[name] = Release(due, not (is_paced or origins), origins)
            # With a short delay the host is due at once. But an exchange blocks the event loop,
            # so it waits for half the delay and lets the current request leave first.
            self._ask_by(max(due, now + wait / 2))

    def _done(self, request: Request) -> None:
        if taken := self._lent.pop(request, None):
            self._suspects.discard(request)
            self._marks.pop(taken.id, None)
            self._report.done.append(taken.id)
            self._tick_by(self._clock.now() + _SHORTEST_GAP)

    def _dropped(self, request: Request, error: RobotsForbidden) -> None:
        taken = self._lent.get(request)
        origin = site_of(request)
        if taken and origin and error.reason == "unreachable":
            self._given_up[origin.name] = taken.host
            self._ask_by(self._clock.now())

    # What must not be repeated

    def before_sending(self, trip: Trip) -> None:
        """Mark a request that is about to leave, if it needs that, or raise `HandBack`."""
        request = (trip.outer or trip).request
        is_safe = self._is_safe(trip.request)
        if (taken := self._lent.get(request)) is None:
            if not is_safe:
                self._mark_pages_at_work()
            return
        if not self._suspects.ends_wait(request) and is_safe:
            return
        if taken.id in self._report.waiting:
            self._report.waiting.remove(taken.id)
        try:
            if not self._redis_is_away and self._job.mark([taken.id], "" if is_safe else SENT):
                if not is_safe:
                    self._marks[taken.id] = SENT
                return
        except RedisError as error:
            self._note_outage(error)
        raise HandBack

    def _mark_parent(self, request: Request) -> None:
        """Mark the page whose callback has made a POST, since to repeat it would make another.

        Scrapy does not say which page that is. If the Referer does not either, it may be any. The
        meta cannot rule a callback out, since callbacks often copy that of their response.
        """
        if request.meta.get("is_start_request") and not request.meta.get("depth"):
            return
        pages = [page for page in self._engine.requests_in_scraper() if page in self._lent]
        referer = (request.headers.get("Referer") or b"").decode("latin-1")
        parents = [page for page in pages if page.url == referer]
        if not (parents or self._succeeds_a_post(request)):
            parents = pages
        if ids := [self._lent[page].id for page in parents if self._is_safe(page)]:
            self._job.mark(ids, MADE_UNSAFE)
            self._marks.update(dict.fromkeys(ids, MADE_UNSAFE))

    def _mark_pages_at_work(self) -> None:
        """Mark each page for which a pipeline or a middleware may be sending a POST directly.

        No queue could take that POST back, so it leaves even while Redis is away.
        """
        pages = *self._engine.requests_in_scraper(), *self._crawl.in_middlewares()
        lent = [self._lent[page].id for page in pages if page in self._lent]
        ids = [id_ for id_ in lent if id_ not in self._marks]
        self._marks.update(dict.fromkeys(ids, MADE_UNSAFE))
        if ids and not self._redis_is_away:
            try:
                self._job.mark(ids, MADE_UNSAFE)
            except RedisError as error:
                self._note_outage(error)

    def _mark_again(self) -> None:
        """Write our marks after an outage, in which Redis may have missed or lost some."""
        for mark in set(self._marks.values()):
            self._job.mark([id_ for id_, its in self._marks.items() if its == mark], mark)

    def _succeeds_a_post(self, request: Request) -> bool:
        """Whether a request is the retry or the redirect of a POST that this worker has."""
        urls = request.url, *request.meta.get("redirect_urls", ())[-1:]
        return any(
            one.url in urls and one.body == request.body and one.method == request.method
            for one in self._lent
        )

    def _make_room_for_suspect(self) -> None:
        """Hand back the requests that wait for their hosts. Start the suspect once it is alone."""
        self._crawl.hand_back_waiting()
        has_others = len(self._lent) > 1 or bool(self._report.returned)
        if request := self._suspects.start_alone(has_others):
            self._ready.append((request, self._lent[request]))
            self._engine.wake()

    def _log_set_aside(self, request: SetAside) -> None:
        self._crawl.count("set_aside")
        self._say(
            logging.ERROR,
            "Set aside <%s %s>, because %s. To send it: scrapy robots state --put-back %s",
            *(request.method, shown(request.url), EXPLANATIONS[request.reason], request.id),
        )

    # Exchanges

    def _free_places(self) -> int:
        if self._suspects.needs_whole_worker:
            return 0
        if not self._control.may_start_fetch():  # any request may be the first of its origin
            return 0
        busy = self._crawl.busy()
        limit = self._engine.concurrency()
        return min(max(limit - busy, 1), _MOST_AT_ONCE) if limit else _MOST_AT_ONCE

    def _exchange(self, wanted: int = 0) -> None:
        for request in self._suspects.newly_waiting(self._crawl.is_waiting):
            self._report.waiting.append(self._lent[request].id)
        report = replace(self._report, now=self._clock.now(), in_progress=len(self._lent))
        report.logs = self._is_open or report.is_leaving
        if wanted:
            downloads = self._crawl.downloads_by_host()
            report.wanted = wanted
            report.downloads = dict(downloads.most_common(_BUSIEST_HOSTS))
            report.given_up = self._given_up
        try:
            reply = self._job.exchange(report)
        except RedisError as error:  # the report is kept for the next exchange
            self._note_outage(error)
            return
        self._report = Report()
        if wanted:  # each batch has to be dropped too, before we ask for another
            self._given_up = {}
        self._read_reply(reply, wanted)

    def _read_reply(self, reply: Reply, wanted: int) -> None:
        now = self._exchanged_at = self._clock.now()
        self.size = reply.size
        self._must_take_over = reply.to_take_over > 0
        if reply.all_lent:  # an earlier reply was lost, so we give back the requests in it
            self._report.returned += set(reply.all_lent) - {one.id for one in self._lent.values()}
        for request in reply.set_aside:
            self._log_set_aside(request)
        alone = next((taken for taken in reply.taken if taken.deaths >= ALONE_AFTER), None)
        for taken in reply.taken:
            if alone in (None, taken):
                self._load(taken)
            else:
                self._report.returned.append(taken.id)
        if self._suspects.is_making_room:
            self._make_room_for_suspect()
        gap = min(max(reply.due_in, _SHORTEST_GAP), _LONGEST_GAP)
        self._ask_at = now + gap if reply.due_in else now
        if self._needs_start_urls():
            self._tick_by(now)
        if self._report.returned:
            self._tick_by(now + _SHORTEST_GAP)
        if wanted and not (self._ready or reply.due_in):
            self._engine.wake()  # the hosts that were tried had no requests left, but more are due
        self._tick_by(self._ask_at if reply.due_in else now + _LONGEST_GAP)
        self._log_if_only_waiting(reply, wanted, now)

    def _log_if_only_waiting(self, reply: Reply, wanted: int, now: float) -> None:
        if self._lent or not reply.size:
            self._log_waiting_at = now + _LOG_WAITING_AFTER
        elif wanted and now >= self._log_waiting_at:
            self._log_waiting_at = now + _LOG_WAITING_EVERY
            until = f"a host is due in {about(reply.due_in)}"
            why = until if reply.due_in < inf else "other workers have them or their hosts"
            self._say(logging.INFO, "Only waiting, with %d request(s) in Redis: %s", self.size, why)

    def _load(self, taken: Taken) -> None:
        if taken.is_reserved:
            self._reserved[taken.host] = taken.backlog
        if taken.deaths and any(one.id == taken.id for one in self._lent.values()):
            # This worker was taken for dead, and still has the request.
            self._just_popped[taken.host] = taken.backlog
            return
        try:
            request = self._job.load(taken.data)
        except Exception as error:
            self._report.unloadable.append(taken.id)
            self._just_popped[taken.host] = taken.backlog
            self._cannot_load(error)
            return
        if taken.deaths < 0 and not self._is_safe(request):
            self._report.maybe_sent.append(taken.id)
            self._just_popped[taken.host] = taken.backlog
            return
        self._lent[request] = taken = taken._replace(data=b"")
        if taken.deaths:
            self._suspects.add(request, alone=taken.deaths >= ALONE_AFTER)
        if taken.deaths < ALONE_AFTER:
            self._ready.append((request, taken))

    def _cannot_load(self, error: Exception) -> None:
        if self._crawl.count("unloadable") <= _MOST_LOAD_ERRORS_LOGGED:
            message = "Cannot load a request from Redis (%s). It stays there for the next run."
            self._say(logging.ERROR, message, describe(error))

    # The timer, which renews the lease and looks for hosts that have become due

    def _ask_by(self, time: float) -> None:
        """Ask Redis for requests no later than at this time."""
        self._ask_at = min(self._ask_at, time)
        # If the time has come already, the engine's next pop asks. The timer is then only for an
        # engine that is too busy to pop.
        now = self._clock.now()
        self._tick_by(time if time > now else now + _SHORTEST_GAP)

    def _tick_by(self, time: float) -> None:
        if self._is_open and time < self._tick_at:
            if self._cancel_tick:
                self._cancel_tick()
            self._tick_at = time
            self._cancel_tick = self._clock.call_later(time - self._clock.now(), self._tick)

    def _tick(self) -> None:
        self._tick_at = inf
        self._cancel_tick = None
        try:
            self._recover_from_outage()
            if not self._redis_is_away:
                self._take_over_and_exchange()
                if self._needs_start_urls():
                    self._read_start_urls()
        except RedisError as error:
            self._note_outage(error)
        finally:
            self._tick_by(self._clock.now() + _LONGEST_GAP)
            self._engine.wake()

    def _take_over_and_exchange(self) -> None:
        if has_moved := self._must_take_over and self._job.take_over(self._cannot_load):
            self._tick_by(self._clock.now())
        self._reserve_or_release_popped()
        if self._clock.now() >= self._exchanged_at + _SHORTEST_GAP or has_moved:
            self._ask_at = -inf
            has_places = not self._ready and self._engine.wants_requests()
            self._exchange(self._free_places() if has_places else 0)
        else:
            self._tick_by(self._exchanged_at + _SHORTEST_GAP)

    def _needs_start_urls(self) -> bool:
        """Whether a RedisSpider should read more start URLs, because no host is due.

        By itself it would read them only once the job is empty, which one slow host can put off.
        """
        is_time = self._read_start_urls_at <= self._clock.now() < self._ask_at
        return is_time and self.size > 0 and not self._crawl.is_closing

    def _read_start_urls(self) -> None:
        size = self.size
        self._read_start_urls_at = self._clock.now() + _LONGEST_GAP
        with suppress(DontCloseSpider):
            # Not the spider's own method, since an override may take the call for the job's end.
            RedisMixin.spider_idle(self._spider)
        if self.size > size:
            self._read_start_urls_at = -inf
            self._tick_by(self._clock.now())

    # While Redis is away

    def _enqueue(self, request: Request) -> bool:
        """Take a request in place of the scheduler's `enqueue_request`.

        That method asks the duplicate filter in Redis before it calls `push`. So in an outage it
        would raise, and `push` would never get the chance to keep the request.
        """
        # A request with a new priority is stored anew, as a retry is. A POST keeps its old place,
        # since a kill could otherwise leave the job with two of it.
        has_moved = is_put_back(request) and self._is_safe(request)
        if request in self._lent and is_handed_back(request) and not has_moved:
            # Redis still has the stored one.
            taken = self._lent.pop(request)
            self._suspects.discard(request)
            self._marks.pop(taken.id, None)
            self._report.returned.append(taken.id)
            self._reserve_or_release(taken.host, taken.backlog + 1)
        elif self._redis_is_away or self._unstored:
            self._unstored.add(request)
        else:
            if not self.size:  # if this is a duplicate, another worker has just begun the job
                self._exchanged_at = -inf
            self._unstored.add(request)
            try:
                return self._unstored.store_first()
            except RedisError as error:
                self._note_outage(error)
        return True

    def _note_outage(self, error: RedisError) -> None:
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
        self._redis_is_away = True
        self._disconnect()

    def _disconnect(self) -> None:
        """After a failover the old primary still replies, but its name leads to the new one."""
        for client in self._clients:
            if isinstance(client, Redis):
                client.connection_pool.disconnect(inuse_connections=False)

    def _recover_from_outage(self) -> None:
        """Store the requests that were kept, before the pages that led to them count as done."""
        if self._redis_is_away:
            self._mark_again()
            self.size = self._job.size()
            self._redis_is_away = False
            if self.size * 2 < (self._size_before_outage or 0):
                self._say(
                    logging.ERROR,
                    "Redis has come back with %d of the job's %d request(s). Unless other workers"
                    " have finished the rest, they are lost. Switch on the server's appendonly.",
                    self.size,
                    self._size_before_outage,
                )
                self._size_before_outage = 0  # so that this is logged only once
        while self._unstored:
            request = self._unstored.first()
            try:
                self._unstored.store_first()
            except RedisError:
                # The server may only be full. We go on taking requests, which frees its memory.
                self._disconnect()
                return
            except Exception as error:
                message = "Cannot store %s in Redis (%s). It is lost."
                self._say(logging.ERROR, message, shown(request.url), describe(error))
        if self._size_before_outage is not None:
            self._size_before_outage = None
            self._say(logging.INFO, "The queue in Redis is back, with %d request(s).", self.size)

    # Opening and closing

    def _opened(self) -> None:
        if not self._crawl.has_store:
            self._say(
                logging.WARNING,
                "The workers share RedisHostQueue but not their delays, so each fetches"
                " robots.txt, and together they may break a Crawl-delay. Set %sREDIS_URL.",
                PREFIX,
            )
        if policy := self._job.eviction_policy():
            message = (
                "The queue's Redis has the maxmemory-policy %s. Once it is full it may drop the"
                " job's requests. Set it to noeviction."
            )
            self._say(logging.WARNING, message, policy)
        if set_aside := self._job.count_set_aside():
            message = "The job has %d request(s) set aside. To list them: scrapy robots state"
            self._say(logging.WARNING, message, set_aside)
        filter_client = getattr(getattr(self._scheduler, "df", None), "server", None)
        self._clients += filter_client, getattr(self._spider, "server", None)
        if isinstance(filter_client, Redis):
            # After a time-out the client would add the fingerprint again, find it there, and so
            # take a new link for a duplicate. We must see that error.
            filter_client.set_retry(Retry(NoBackoff(), 0))
        self._is_open = True
        self._log_waiting_at = self._clock.now() + _LOG_WAITING_AFTER
        self._tick_by(self._clock.now())
        self._job.retry_unloadable()
        self._job.raises_after_restart = True
        self._exchanged_at = self._ask_at = -inf

    def _closed(self) -> None:
        self._is_open = self._job.raises_after_restart = False
        self._report.is_leaving = True
        if self._cancel_tick:
            self._cancel_tick()
        with suppress(RedisError):  # other workers take over what was lent, once its lease ends
            self._recover_from_outage()
            self._exchange()
        if self._unstored:
            self._crawl.count("unstored", len(self._unstored))
            self._say(
                logging.ERROR,
                "Closing with %d request(s) that Redis could not store: %s",
                len(self._unstored),
                " ".join(shown(request.url) for request in self._unstored.requests()),
            )

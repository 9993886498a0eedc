"""Keeping the copies of one kind of file current, in memory and in the store.

One fetch serves all the requests of one agent that wait for a file. It belongs to none of them, and
stops once the last has gone. A request of another agent waits for its end, and then starts its own.
With a store, one worker asks the site and the others of its agent read the answer.

The request that starts a fetch is its cause. While the file is unreachable, the fetch makes more
attempts and its requests keep waiting, for a time that is called the hold.
"""

from __future__ import annotations

import hashlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from math import inf
from typing import Generic, NamedTuple, Protocol

from scrapy import Request

from .._clock import Sleeper
from .._core.answers import DENIALS, Answer, has_any_rule, is_html
from .._core.copies import (
    DAY,
    LEAST_TURNS,
    Address,
    Cache,
    Copy,
    File,
    Outage,
    Provenance,
    lifetime,
)
from .._core.errors import Closing, GivenUp, InternalError, Interruption, PrivateAddress
from .._pacing.hosts import Hosts, Waiter
from .._rfc.internal import has_prepared_rules, prepare_others, prepare_rules, text_of
from .._rfc.origins import Origin, origin_of
from .._rfc.robots import RobotsTxt
from .._stores.protocol import Found, StoredCopy, StoredOutage
from .attempts import Attempts
from .logins import logins_in, may_share_login
from .records import LIKE_ROBOTS_TXT, Fetch, FetchListener
from .refreshes import Refresh

LARGEST_ON_THE_LOOP = 64 * 1024  # a larger file is read in a thread
_LARGEST_SHARED = 16 * 1024  # hosts that serve the same file up to this size share one parsed copy

# The seconds between looks at the store, while another worker fetches the file
_FIRST_POLL = 0.02
_SLOWEST_POLL = 0.5
_SAME_TIME = 0.1  # a time that comes back from the store may have moved by this much


class Terms(NamedTuple):
    """How a crawler treats its copies."""

    ttl: float
    # A command waits out no outage. It tells the store of none, which would end the others' hold.
    asks_once: bool


class Dependent(Protocol):
    """A part of the crawl that acts on how the fetches of robots.txt go."""

    def attempt_ended(self, fetch: Fetch, answer: Answer, copy: Copy[RobotsTxt]) -> None: ...
    def fetch_ended(self, fetch: Fetch) -> None: ...


# Is awaited with the old copy, the new one, and whether this crawler fetched that itself.
Compare = Callable[[Fetch, Copy[RobotsTxt], Copy[RobotsTxt], bool], Awaitable[None]]


class Files(Generic[File]):
    """One crawler's copies of one kind of file, and the fetches that are running for them."""

    may_be_local = False  # whether the option `robots_file` stands in for it
    is_optional = False  # whether pages go on without it, once we have given up on it
    _likeness = LIKE_ROBOTS_TXT

    def __init__(
        self,
        cache: Cache[File],
        fetches: dict[str, Fetch],
        hosts: Hosts,
        attempts: Attempts,
        listener: FetchListener,
        terms: Terms,
    ) -> None:
        self._hosts = hosts
        self._clock = hosts.clock
        self._attempts = attempts
        self._listener = listener
        self._ttl = terms.ttl
        self._asks_once = terms.asks_once
        self.cache = cache
        self.fetches = fetches  # by the name of their address
        self._running = 0
        self._closer = Sleeper(self._clock)
        self._holds = attempts.holds
        self._refreshes: dict[Fetch, Refresh] = {}

    # What differs between the kinds of file

    def _parse(self, body: bytes | None) -> tuple[File, str | None]:
        """Return the file and its digest. `body` is None if the site has no such file."""
        raise NotImplementedError

    def _ask(self, fetch: Fetch, timeout: float) -> Awaitable[Answer]:
        return self._attempts.make(fetch, fetch.url, timeout)

    async def _weigh(self, answer: Answer, copy: Copy[File]) -> Answer:
        """Return what an answer amounts to, in view of the copy that it would replace."""
        return answer

    def _is_waited_for(self, answer: Answer) -> bool:
        """Whether a failure may be an outage. Any other gets only a few quick attempts."""
        return True

    async def _learn_delay(self, fetch: Fetch, file: File, copy: Copy[File]) -> None:
        """Tell the host of a file's delay, before anything else can leave for it."""

    async def _announce(self, fetch: Fetch, file: File) -> None:
        """Tell the user's code of a new file."""

    async def _replaced(self, fetch: Fetch, old: Copy[File], new: Copy[File], by_us: bool) -> None:
        """Look at a new copy before any request is judged by it."""

    def _fetch_ended(self, fetch: Fetch) -> None:
        self._listener.settled(fetch)

    # What the crawl calls

    async def wait_for(
        self,
        waiter: Waiter,
        live: bool = False,
        address: Address | None = None,
        named_by: Origin | None = None,
    ) -> Copy[File]:
        """Fetch a request's copy. `live` rules out one that is good only for an offline replay.

        Without an `address`, the file is the robots.txt of the request's origin. `named_by` is the
        site that has sent us to that origin, if the spider has not.
        """
        address = address or waiter.origin
        named_by = named_by or waiter.origin
        while True:
            if waiter.stopped:
                raise waiter.stopped
            fetch = self.fetches.get(address.name)
            if fetch is None or fetch.stopped:
                options = waiter.host.options
                waits_out_outage = options.enforces and options.needs_rules and not self._asks_once
                hold = options.hold if waits_out_outage else 0.0
                fetch = Fetch(self._clock, waiter, hold, address, named_by, self._likeness)
                self.fetches[address.name] = fetch
                self._running += 1
                self._clock.start(self._run(fetch, self._attempts.is_replay and not live))
            fetch.waiters[waiter] = named_by
            fetch.most_waiters = max(fetch.most_waiters, len(fetch.waiters))
            try:
                while not (result := fetch.result or fetch.stand_in):
                    await waiter.sleep()
            finally:
                del fetch.waiters[waiter]
                if not (fetch.waiters or fetch.result or fetch.stand_in):
                    fetch.stop(Closing())
            if isinstance(result, PrivateAddress) and fetch.named_by != named_by:
                continue  # another site may not send us there, but this one may be private
            if isinstance(result, Interruption):
                # Each waiter gets an error of its own, since a shared one would gather tracebacks.
                raise type(result)(*result.args)
            if fetch.agent == waiter.agent and not (live and result.replayed):
                return result

    def drop_made_up(self, page: Waiter, address: Address) -> None:
        """Have the file fetched by the route of a page that no middleware has fetched itself."""
        copy = self.cache.peek(address, page.agent)
        if copy is None or copy.is_made_up:
            self.cache.keep(address, page.agent, Copy(routed_page=page.request))

    async def close(self) -> None:
        while self._running:
            await self._closer.sleep()

    # One fetch

    async def _run(self, fetch: Fetch, is_replay: bool) -> None:
        url = fetch.url
        try:
            try:
                if self.may_be_local and (local := fetch.options.robots_file):
                    copy = await self._read_local(fetch, local)
                else:
                    copy = await (self._replay if is_replay else self._try_within_hold)(fetch)
            finally:  # before the announcement, whose receivers may ask about this origin
                if self.fetches.get(fetch.address.name) is fetch:
                    del self.fetches[fetch.address.name]
                if refresh := self._refreshes.pop(fetch, None):
                    refresh.cancel()
                    fetch.stand_in = None
            if fetch.has_new_file and copy.file is not None:
                await self._announce(fetch, copy.file)
            fetch.result = copy
        except Interruption as interruption:
            fetch.result = interruption
        except Exception as error:
            fetch.result = InternalError(f"could not get {url}: see the log")
            self._listener.crashed(url, error)
        finally:
            fetch.result = fetch.result or Closing()
            self._holds.ended(
                fetch, isinstance(fetch.result, Copy) and fetch.result.file is not None
            )
            self._running -= 1
            for sleeper in (*fetch.waiters, self._closer):
                sleeper.wake()
        self._fetch_ended(fetch)

    async def _read_local(self, fetch: Fetch, local: Answer) -> Copy[File]:
        """The user's own file stands in for the site's. No store or HTTPCACHE learns of it."""
        copy = await self._read(local, self._clock.now())
        assert copy.file
        await self._learn_delay(fetch, copy.file, copy)
        self._tell(fetch, local, copy)
        self.cache.keep(fetch.address, fetch.agent, copy)
        return copy

    async def _replay(self, fetch: Fetch) -> Copy[File]:
        """Nothing reaches the site in an offline replay, so a cache miss must not block it."""
        url = fetch.url
        answer = await self._attempts.from_httpcache(fetch, url) or Answer(url, source="httpcache")
        copy = await self._read(answer, self._clock.now())
        copy.replayed = True
        self._tell(fetch, answer, copy)
        self.cache.keep(fetch.address, fetch.agent, copy)
        return copy

    async def _try_within_hold(self, fetch: Fetch) -> Copy[File]:
        """Try until there is a file, or until the hold is over (RFC 9309 2.3.1.4)."""
        # The cache may drop the origin while we wait, so the copy is carried along.
        copy = self.cache.peek(fetch.address, fetch.agent)
        if copy is None or copy.replayed:
            copy = Copy()
        if isinstance(copy.routed_page, Request):
            fetch.routed_page = copy.routed_page
        while True:
            await self._holds.before_attempt(fetch, copy)
            if self._hosts.store and copy.has_new_login:
                copy, answer = await self._attempt(fetch, copy)
                if not (answer.problem or answer.is_denial):
                    self._save(fetch, copy, answer)
            elif self._hosts.store:
                copy = await self._renew_through_store(fetch, copy)
            elif await self._is_due(fetch, copy):
                copy, _ = await self._attempt(fetch, copy)
            copy.routed_page = fetch.routed_page
            self.cache.keep(fetch.address, fetch.agent, copy)
            if not (copy.outage and copy.is_held):
                return copy
            if fetch.hold_ends is None:
                self._listener.holding(fetch, copy)
            fetch.hold_ends = copy.outage.hold_ends
            await self._holds.until_next_attempt(fetch, copy)

    async def _is_due(self, fetch: Fetch, copy: Copy[File]) -> bool:
        if copy.file is not None:  # even a stale file says how long to wait before asking
            await self._learn_delay(fetch, copy.file, copy)
        is_due = copy.until <= self._clock.now()
        outage = copy.outage
        has_hung = self.is_optional and outage and outage.is_given_up and outage.timeouts
        may_go_on = copy.file is not None or has_hung
        if is_due and may_go_on and not (copy.has_new_login or fetch in self._refreshes):
            self._refreshes[fetch] = Refresh(self._clock, self.cache, fetch, copy)
        return is_due

    async def _attempt(self, fetch: Fetch, copy: Copy[File]) -> tuple[Copy[File], Answer]:
        old = copy
        began = self._clock.now()
        timeout = self._holds.timeout_for(fetch, copy, self.is_optional)
        if fetch.hold_ends is not None:
            # The waiters take turns as the cause, so that one dead proxy cannot fail them all.
            fetch.retries += 1
            if waiters := [one for one in fetch.waiters if one.agent == fetch.agent]:
                fetch.change_cause(waiters[fetch.retries % len(waiters)])
        try:
            answer = await self._answer(fetch, timeout)
            self._holds.note(fetch, answer, copy, began)
            answer = await self._weigh(answer, copy)
            if answer.is_made_up and answer.body:  # it may be a token, and must reach no log
                answer = answer._replace(body=b"")
            if answer.problem:
                copy = await self._after_failure(fetch, copy, answer, began)
            else:
                copy = await self._read(answer, self._clock.now())
                copy.logins = answer.logins | old.logins if old.has_new_login else answer.logins
            if copy.file is not None:
                await self._learn_delay(fetch, copy.file, copy)
        finally:
            fetch.give_back_turn()
        if copy.file is not None and copy.outage:
            # Pages go on by the old file. If attempts came sooner than the host's delay, they would
            # take every turn and leave none for those pages.
            copy.until += fetch.cause.host.delay
        elif answer.max_age is not None and fetch.cause.host.delay and not answer.problem:
            answer = answer._replace(
                max_age=max(answer.max_age, LEAST_TURNS * fetch.cause.host.delay)
            )
            copy.until = copy.fetched + lifetime(self._ttl, answer.max_age)
        self._tell(fetch, answer, copy)
        if not answer.problem:
            await self._replaced(fetch, old, copy, True)
        return copy, answer

    async def _answer(self, fetch: Fetch, timeout: float) -> Answer:
        try:
            answer = await self._ask(fetch, timeout)
        except GivenUp:
            if fetch.cause.host.is_given_up():
                raise
            problem = "it redirects to a host that refuses us"
            answer = Answer(fetch.url, problem=problem)
        return answer

    async def _after_failure(
        self, fetch: Fetch, copy: Copy[File], answer: Answer, began: float
    ) -> Copy[File]:
        url = fetch.url
        if copy.file is None and (cached := await self._attempts.from_httpcache(fetch, url)):
            copy = replace(await self._read(cached, began), fetched=-inf)
            self._tell(fetch, cached, copy)
        fetch.is_outage |= self._is_waited_for(answer)
        return self._holds.after_failure(fetch, copy, answer, began)

    async def _read(self, answer: Answer, fetched: float) -> Copy[File]:
        if len(answer.body or b"") > LARGEST_ON_THE_LOOP:
            file, digest = await self._clock.in_thread(partial(self._parse, answer.body))
        else:
            file, digest = self._parse(answer.body)
        until = fetched + lifetime(self._ttl, answer.max_age)
        sent: float | None = self._clock.utc() - self._clock.now() + fetched
        if answer.source in ("httpcache", "file"):  # for these, `fetched` is when we read them
            sent = answer.date if 0 <= (answer.date or 0) < self._clock.utc() + DAY else None
        provenance = Provenance(
            digest, sent, answer.status, answer.source, answer.is_denial, answer.is_made_up
        )
        return Copy(until, file, digest, fetched, provenance=provenance)

    def _tell(self, fetch: Fetch, answer: Answer, copy: Copy[File]) -> None:
        fetch.has_new_file |= not answer.problem
        self._listener.answered(fetch, answer, copy)

    # The store

    async def _renew_through_store(self, fetch: Fetch, copy: Copy[File]) -> Copy[File]:
        """Return a current copy, from an attempt of our own or of another worker's."""
        store = self._hosts.store
        poll_in = _FIRST_POLL
        assert store
        # An attempt that gets no response is not shared, so workers that waited for each other
        # would try a hanging site one after another. A host with a delay has to be asked that way.
        has_failed_alone = copy.outage is not None and copy.outage.error is not None
        wait_until = self._clock.now() + (0 if has_failed_alone else fetch.options.timeout)
        while True:
            claim = store.look_up(fetch.key, self._ttl, fetch.wake)
            try:
                while claim.pending:
                    await fetch.sleep()
                fetch.found = claim.found
                if found := claim.found:
                    copy = await self._newest(fetch, copy, found, store.store.kind)
                if not await self._is_due(fetch, copy):
                    return copy
                is_late = self._clock.now() >= wait_until and not fetch.cause.host.delay
                # In report mode, a request waits only for the attempt that it started.
                if not found or found.claimed or is_late or not fetch.options.enforces:
                    copy, answer = await self._attempt(fetch, copy)
                    self._save(fetch, copy, answer)
                    return copy
                await fetch.sleep(poll_in)
                poll_in = min(poll_in * 1.5, _SLOWEST_POLL)
            finally:
                store.release_claim(claim)

    async def _newest(self, fetch: Fetch, copy: Copy[File], found: Found, kind: str) -> Copy[File]:
        old = copy
        now = self._clock.now()
        news = []
        if found.copy:
            stored = await self._read(found.copy.answer, now - found.copy.age)
            has_changed = stored.fetched > copy.fetched and stored.digest != copy.digest
            if copy.file is None or stored.until > now or has_changed:
                copy = stored
                news.append(found.copy.answer)
        # An outage that this crawler has seen for itself comes with its error, so it is kept.
        if (outage := found.outage) and now + outage.retry_in > copy.until + _SAME_TIME:
            since = now - outage.age
            told = Answer(fetch.url, outage.status, problem=outage.problem, source=kind)
            due = now + outage.retry_in
            fetch.is_outage |= self._is_waited_for(told)
            seen = Outage(since, outage.attempts, outage.problem)
            copy = replace(
                copy, until=due, outage=self._holds.told_by_store(fetch, told, seen, due)
            )
            news.append(told)
        for answer in news:
            self._tell(fetch, answer, copy)
        if copy.file is not old.file:
            await self._replaced(fetch, old, copy, False)
        return copy

    def _save(self, fetch: Fetch, copy: Copy[File], answer: Answer) -> None:
        store = self._hosts.store
        now = self._clock.now()
        outage = copy.outage
        assert store
        if answer.is_made_up:  # another worker or run would take it for the site's
            return
        if outage is None:
            store.save_copy(fetch.key, StoredCopy(answer, now - copy.fetched))
        # Only what the site itself said is shared. This job's DNS, network or proxy may be broken
        # while that of the others works.
        elif answer.status is None or answer.may_be_our_side:
            return
        # A worker in report mode holds nothing, so its giving up must not end the others' hold.
        elif (
            fetch.options.enforces
            and fetch.options.needs_rules
            and not self._asks_once
            and not self._holds.is_attended
        ):
            times = now - outage.since, copy.until - now
            stored = StoredOutage(*times, outage.attempts, outage.problem, answer.status)
            store.save_outage(fetch.key, stored)


def _parse_robots(body: bytes | None) -> tuple[RobotsTxt, str | None]:
    return RobotsTxt.parse(body or b""), None if body is None else hashlib.sha256(body).hexdigest()


# Platforms serve the same bytes on thousands of hosts, which then share one parsed file.
_parse_shared_robots = lru_cache(maxsize=256)(_parse_robots)


def parse_robots(body: bytes | None) -> tuple[RobotsTxt, str | None]:
    is_small = len(body or b"") <= _LARGEST_SHARED
    return _parse_shared_robots(body) if is_small else _parse_robots(body)


class RobotsFiles(Files[RobotsTxt]):
    """The copies of robots.txt."""

    may_be_local = True

    def __init__(
        self,
        cache: Cache[RobotsTxt],
        fetches: dict[str, Fetch],
        hosts: Hosts,
        attempts: Attempts,
        listener: FetchListener,
        terms: Terms,
        dependents: Sequence[Dependent],
        compare: Compare,
    ) -> None:
        super().__init__(cache, fetches, hosts, attempts, listener, terms)
        self._dependents = dependents
        self._compare = compare

    async def prepare(self, origin: Origin, copy: Copy[RobotsTxt], tokens: tuple[str, ...]) -> None:
        """Read an agent's rules without stalling the event loop, and count their memory."""
        if (robots := copy.file) is not None:
            is_large = len(text_of(robots)) > LARGEST_ON_THE_LOOP
            if is_large and not has_prepared_rules(robots, tokens):
                await self._clock.in_thread(partial(prepare_rules, robots, tokens))
            robots.policy(tokens)
            options = self._hosts.options.of(origin.host)
            if options.also_obey and not copy.prepared_for:  # they are the same for every agent
                read = partial(prepare_others, robots, options.also_obey, options.purpose)
                await self._clock.in_thread(read) if is_large else read()
            self.cache.recount(origin, copy)
        copy.prepared_for = tokens

    def is_in_doubt(self, page: Waiter, basis: Provenance) -> bool:
        """Whether a page needs a new verdict, as it may after a denial or a made-up answer.

        The site may have turned us away only because the fetch's cause had no login yet. So a page
        with a kind of login that the site has not seen from us ends that copy's life.
        """
        if basis.is_made_up:
            self.drop_made_up(page, page.origin)
            return True
        if basis.status not in DENIALS:
            return False
        logins = logins_in(page.request)
        if basis.status != 401:  # a site that shows robots.txt to nobody may still set cookies
            logins -= {"cookie"}
        is_at_home = may_share_login(page.request, origin_of(page.url))
        if not (logins and is_at_home):
            return False
        now = self._clock.now()
        copy = self.cache.peek(page.origin, page.agent)
        if copy is None or copy.provenance is not basis:
            return True
        if not (logins <= copy.logins or copy.outage or copy.replayed):
            copy.logins |= logins
            copy.has_new_login = True
            copy.until = now
        return copy.until <= now

    async def _weigh(self, answer: Answer, copy: Copy[RobotsTxt]) -> Answer:
        now = self._clock.now()
        if answer.is_denial:
            return copy.after_denial(answer, now)
        if copy.file is not None and is_html(answer.body) and has_any_rule(copy.file):
            page = (await self._read(answer, now)).file
            if page is not None and not has_any_rule(page):  # such as an unmarked bot challenge
                problem = f"HTTP {answer.status}, an HTML page with no rules"
                answer = copy.outlast(answer, problem, now) or answer
        return answer

    def _parse(self, body: bytes | None) -> tuple[RobotsTxt, str | None]:
        return parse_robots(body)

    async def _learn_delay(self, fetch: Fetch, file: RobotsTxt, copy: Copy[RobotsTxt]) -> None:
        cause = fetch.cause
        await self.prepare(fetch.origin, copy, cause.tokens)
        delay = fetch.options.delay_for(file.policy(cause.tokens).crawl_delay)
        cause.host.learn_delay(f"{fetch.origin.name} {fetch.agent}", copy.digest, delay)

    async def _announce(self, fetch: Fetch, file: RobotsTxt) -> None:
        await self._attempts.send_robots_parsed(fetch, file)

    async def _replaced(
        self, fetch: Fetch, old: Copy[RobotsTxt], new: Copy[RobotsTxt], by_us: bool
    ) -> None:
        await self._compare(fetch, old, new, by_us)

    def _tell(self, fetch: Fetch, answer: Answer, copy: Copy[RobotsTxt]) -> None:
        for dependent in self._dependents:
            dependent.attempt_ended(fetch, answer, copy)
        super()._tell(fetch, answer, copy)

    def _fetch_ended(self, fetch: Fetch) -> None:
        for dependent in self._dependents:
            dependent.fetch_ended(fetch)
        super()._fetch_ended(fetch)

"""The way through the downloader of our own request for robots.txt or tdmrep.json.

It needs no verdict, but keeps the pace of each host that it is sent to. It does not count against
CONCURRENT_REQUESTS, so that hosts which hang stall no page. Instead it has two limits: the
process's sockets, and CONCURRENT_REQUESTS for each server. Its time-out starts after those waits.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import count
from math import inf
from operator import contains
from typing import Any, TypeVar

from scrapy import Request
from scrapy.exceptions import CannotResolveHostError, DownloadTimeoutError, IgnoreRequest
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached
from twisted.internet import error as twisted_error
from twisted.internet.defer import Deferred, fail
from twisted.python.failure import Failure

from .._clock import Cancel, Task
from .._core import answers, bodies
from .._core.bodies import BadBody
from .._core.errors import InternalError, Interruption, PrivateAddress, Recalled
from .._core.headers import is_challenge
from .._pacing.hosts import FILE, Hosts, Waiter
from .._pacing.limits import NewNames, Places, Sockets
from .._rfc.lines import SIZE_LIMIT
from .._rfc.origins import Origin, host_named, origin_at, origin_of
from .._scrapy import names
from .._scrapy.downloader import Download, Enter
from .._scrapy.engine import Engine, is_resolved
from .._scrapy.middlewares import ChainPosition, Middlewares, Step
from .._stacks.proxies import proxy_error_in, spare_proxy
from .._stacks.relays import carries, is_request_for
from .domains import domain_of, public_suffixes
from .logins import logins_in
from .private import check_target, leads_to_internal_host, send_to_checked
from .records import ASK, HOP, Ask, FetchListener, Hop
from .requests import FileRequests

T = TypeVar("T")

_TIMEOUT_LAG = 0.25  # ours comes this much after the handler's own, which cleans up better
_STOP_LAG = 1.0  # how long another middleware may keep a request that we no longer want
_FIRST_LOOK = 1.0  # a request that middlewares have kept for so long may be waiting in line there
_MOST_PASSES = 10  # a middleware may put a request aside by returning it again and again


def is_timeout(error: BaseException) -> bool:
    return isinstance(error, (DownloadTimeoutError, TimeoutError, twisted_error.TimeoutError))


class NotCached(IgnoreRequest, ConnectionError):
    """Stops a request that only HTTPCACHE may answer.

    It is a `ConnectionError`, since after one HTTPCACHE answers even with a stale response.
    """


@dataclass(eq=False)
class Swallowed(Exception):
    """A middleware has replaced, kept or rejected our request."""

    error: BaseException  # what to report, if asking again does not help
    step: Step | None = None  # the step that did it, if we may ask without it
    was_on_the_way_out: bool = True
    was_stuck: bool = False
    detour: Request | None = None  # what it gave in place of our request
    awaited: Request | None = None  # a request that it waits for, and which waits for our file
    response: Response | None = None  # the site's own, if it had already answered
    may_change: bool = False  # the middleware may get a better response, as with a new token


class _Download(Waiter):
    """One of our requests, from entering the downloader to leaving it."""

    is_for_a_file = True
    hop: Hop
    ask: Ask
    progress: ChainPosition
    on_stop: Callable[[_Download, Exception], None]
    on_deadlock: Callable[[_Download], None]
    deferred: Deferred[Any] | None = None  # what the engine waits for, until it has left
    in_chain: Deferred[Any] | None = None  # its way through the middlewares
    in_middlewares_since: float | None = None  # None while it is in our hands
    error: Exception | None = None  # the network's, as we gave it to the middlewares
    response: Response | None = None  # as we gave it to the middlewares
    cancel_timer: Cancel | None = None
    awaited: Request | None = None
    ahead: set[object] | None = None  # the requests behind which it may be waiting in a middleware

    def stop(self, error: Exception) -> None:
        super().stop(error)
        self.on_stop(self, error)


# Set while other middlewares work on one of our requests, and in whatever they await.
_CURRENT: ContextVar[_Download | None] = ContextVar("robotstxt_rfc_download", default=None)


def is_asking_from_within(origin: Origin) -> bool:
    """Whether the caller is a middleware that keeps our own request for this origin's file."""
    download = _CURRENT.get()
    if download is None or download.in_middlewares_since is None:
        return False
    return origin in (download.origin, download.hop.fetch.origin)


def give_way_to(waiter: Waiter) -> None:
    """Stop waiting for a middleware that keeps our request until `waiter`, its login, is done."""
    if (download := _CURRENT.get()) and is_asking_from_within(waiter.origin):
        download.awaited = waiter.request
        download.on_deadlock(download)


class Downloads:
    """The downloader's hooks for one crawler's requests for files."""

    def __init__(
        self,
        engine: Engine,
        hosts: Hosts,
        sockets: Sockets,
        new_names: NewNames,
        requests: FileRequests,
        listener: FetchListener,
        pages_in_middlewares: Callable[[], Iterable[object]],
    ) -> None:
        self._pages_in_middlewares = pages_in_middlewares
        self._files_in_middlewares: set[_Download] = set()  # on their way out, even if left behind
        self._engine = engine
        self._hosts = hosts
        self._clock = hosts.clock
        self._sockets = sockets
        self._new_names = new_names
        self.requests = requests
        self._listener = listener
        self.by_request: dict[Request, _Download] = {}
        self._servers: dict[str, Places] = {}
        self._arrivals = count()
        self.middlewares = Middlewares(engine)
        self.own_fetchers: set[Step] = set()  # those that were seen to fetch a URL themselves
        self._left_behind: set[Deferred[Any]] = set()  # requests that middlewares still keep
        public_suffixes()  # read now, so as not to stall the crawl

    def request_for(self, hop: Hop, ask: Ask) -> Request:
        return self._reporting_faults(hop, partial(self.requests.request_for, hop, ask))

    def enter(self, to_middlewares: Enter, request: Request) -> Deferred[Response | Request]:
        hop: Hop = request.meta[HOP]
        if not is_request_for(request, hop.url):  # a middleware has copied our meta
            self.requests.unmark(request)
            return self.middlewares.enter_as_page(request)
        ask: Ask = request.meta[ASK]
        was_scheduled = request in (self._engine.just_popped, self._engine.just_scheduled)
        if ask.is_over or was_scheduled or request in self.by_request:
            return fail(IgnoreRequest("Not sent: a middleware has kept this request for too long"))
        # A middleware that fetches URLs itself would never let this one reach `_check_address`.
        if self.own_fetchers and leads_to_internal_host(hop.named_by, hop.url):
            return fail(PrivateAddress())
        ask.passes += 1
        hop.fetch.give_back_turn()
        origin = _paced_origin(request, hop)
        host = self._hosts.get(origin.host)
        host.users += 1
        download = self.by_request[request] = _Download(self._clock, request, hop.url, origin, host)
        download.hop = hop
        download.on_stop = self._stopped
        download.stopped = hop.fetch.stopped
        download.rank = FILE, 0, next(self._arrivals)
        download.not_before = hop.fetch.cause.not_before
        # It takes the turn even if we know of no delay. A fetch for another port of this host, or
        # another crawler or worker, may know of one or be about to read one.
        is_shared = self._hosts.store is not None or origin.host == hop.fetch.origin.host
        download.needs_turn = is_shared and host.options.enforces and not host.options.exempt
        hop.fetch.waits_in = download
        download.in_middlewares_since = self._clock.now()
        download.ask = ask
        download.on_deadlock = partial(self._set_middleware_timer, seconds=0)
        download.progress = ChainPosition(ask.skipped, partial(self._skip_step, request, ask))
        self._files_in_middlewares.add(download)
        self._set_middleware_timer(download, min(ask.patience, _FIRST_LOOK))
        deferred: Deferred[Any] = Deferred()
        download.deferred = deferred.addBoth(self._leave, download)
        token = _CURRENT.set(download)
        try:
            in_chain = self.middlewares.enter(to_middlewares, request, download.progress)
        finally:
            _CURRENT.reset(token)
        download.in_chain = in_chain
        in_chain.addBoth(self._out_of_chain, download)
        return deferred

    def close(self) -> None:
        for in_chain in list(self._left_behind):
            in_chain.cancel()

    def _skip_step(self, request: Request, ask: Ask) -> None:
        if ask.model:
            self.requests.take_route(request, ask.model)

    def _out_of_chain(self, result: Any, download: _Download) -> None:
        self._files_in_middlewares.discard(download)
        self._left_behind.discard(download.in_chain)
        download.in_chain = None
        if download.deferred:
            download.deferred.callback(result)

    async def enqueue(self, to_slot: Download, request: Request) -> Response | Request:
        if (download := self.by_request.get(request)) is None:
            self._engine.uncount(request)
            raise IgnoreRequest("Not sent: a middleware has kept this request for too long")
        hop = download.hop
        host = download.host
        self._files_in_middlewares.discard(download)
        download.in_middlewares_since = None
        try:
            if hop.cache_only:
                raise NotCached("the file is not in the HTTP cache")
            self._reporting_faults(hop, partial(self.requests.prepare, request, hop))
            while True:
                if host.must_take_turn(download):
                    await host.take_turn(download)
                if download.stopped:
                    raise download.stopped
                try:
                    response = await to_slot(request)
                    break
                except Recalled:
                    download.give_back_turn()
            # The body is bounded before another middleware inflates or stores it.
            response = self._reporting_faults(hop, partial(bounded, response, hop))
        except Exception as error:
            download.error = error
            if download.sent is None and isinstance(error, (Interruption, NotCached)):
                self._engine.uncount(request)
            raise
        finally:
            download.in_middlewares_since = self._clock.now()
        download.response = response
        status = response.status
        headers = response.headers
        if status != 200:  # the attempt may end in a denial
            hop.logins = logins_in(request)
        # HTTPCACHE was bypassed on the way out, but should keep a good answer for replays.
        is_turned_away = status in answers.DENIALS or is_challenge(headers)
        proxy_error = proxy_error_in(status, headers, hop.is_indirect)
        request.meta["dont_cache"] = is_turned_away or bool(
            answers.problem_in(status, headers, False, proxy_error)
        )
        # A rotator of proxies takes any error for a ban, and tries the next proxy. We let it
        # only if this proxy may really be at fault, and not for an answer such as 404.
        may_be_a_ban = (is_turned_away or status == 429) and hop.url.endswith("/robots.txt")
        if not (may_be_a_ban or status == 407 or proxy_error):
            spare_proxy(request)
        return response

    async def download(self, send: Download, request: Request) -> Response:
        if (download := self.by_request.get(request)) is None:
            raise IgnoreRequest("Not sent: the download was cancelled")
        # It queues up at an API or a browser, or else at the servers of its registered domain.
        hostname = urlparse_cached(request).hostname or ""
        name = self.requests.queue_of(request) or domain_of(host_named(hostname))
        if (server := self._servers.get(name)) is None:
            server = self._servers[name] = Places(self._engine.concurrency)
        number = 0
        try:
            while not server.take(download):
                await download.sleep()
            # A slow request may wait long for a socket, and must keep no place at the resolver
            # meanwhile. A quick one must not yet have its socket, which would be cut off.
            if is_slow := download.hop.fetch.is_slow:
                await self._take_socket(download, is_slow)
            if self._needs_look_up(download, hostname):
                number = await self._wait_for_resolver(download)
            await self._check_address(download)
            if not is_slow:
                await self._take_socket(download, is_slow)
            if not download.host.may_send(download):
                raise Recalled
            download.host.sending(download, self._clock.now())
            try:
                download.hop.received = 0  # it may have been cut off, and be starting again
                send = self._wrap(send, download)
                response = await self._with_timeout(download, partial(send, request))
                download.host.is_resolved = True
                if not download.hop.is_indirect:
                    self._engine.handlers.note(request, response)
                return response
            except Exception as error:
                is_in_doubt = isinstance(error, (CannotResolveHostError, Interruption))
                download.host.is_resolved |= not (is_in_doubt or is_timeout(error))
                raise
            finally:
                download.host.ended(download, self._clock.now())
                self._engine.handlers.close_idle()
        finally:
            self._new_names.ended(number, self._clock.now())
            self._sockets.leave(download)
            server.leave(download)
            if not server.occupants and self._servers.get(name) is server:
                del self._servers[name]

    async def _take_socket(self, download: _Download, is_slow: bool) -> None:
        while seconds := self._sockets.take(download, self._clock.now(), is_slow):
            await download.sleep(seconds)

    def _needs_look_up(self, download: _Download, name: str) -> bool:
        """Whether this process must look up a host name for a request."""
        request = download.request
        if download.host.is_resolved or download.hop.is_indirect or self.requests.queue_of(request):
            return False
        is_address = ":" in name or name.rpartition(".")[2].isdigit()
        return not (is_address or is_resolved(name))

    def _wait_for_resolver(self, download: _Download) -> Awaitable[int]:
        in_reactor = self._engine.handlers.resolves_in_reactor(download.request)
        most = self._engine.concurrency()
        count_free = partial(names.count_free_threads, self._clock, download, in_reactor, most)
        window = inf if in_reactor else most
        return self._new_names.take(download, count_free, window, self._clock.now)

    def _wrap(self, send: Download, download: _Download) -> Download:
        hop = download.hop
        handlers = self._engine.handlers
        send = partial(handlers.send, send)
        if hop.addresses and handlers.looks_up_again(download.request, bool(hop.stacks)):
            is_in_browser = self.requests.is_in_local_browser(download.request)
            send = partial(send_to_checked, send, hop.addresses, is_in_browser)
        return self.requests.wrap(send, hop)

    async def _check_address(self, download: _Download) -> None:
        """Raise `PrivateAddress`. Only now, past the middlewares, do we know of any proxy."""
        hop = download.hop
        site = hop.named_by
        hop.addresses = ()
        if download.origin.hostname == site.hostname and download.request.url == hop.url:
            return
        # Behind a proxy, to look a name up would show our name server where we crawl.
        is_indirect = hop.is_indirect and not self.requests.is_in_local_browser(download.request)
        if is_indirect or self._engine.handlers.may_be_a_tunnel(download.request):
            if leads_to_internal_host(site, hop.url):
                spare_proxy(download.request)
                raise PrivateAddress
        # A middleware may have sent the request to a mirror, which is then the user's own choice.
        elif (target := origin_of(hop.url)) and target.host == download.origin.host:
            in_reactor = self._engine.handlers.resolves_in_reactor(download.request)
            ask = names.ask_reactor if in_reactor and not hop.stacks else names.ask_system
            check = partial(check_target, site, target, partial(ask, self._clock))
            hop.addresses = await self._with_timeout(download, check)

    async def _with_timeout(self, download: _Download, work: Callable[[], Awaitable[T]]) -> T:
        """Run work as a task of its own, so that any download handler can be cut off."""
        timeout = download.hop.timeout
        is_cut_off = partial(contains, self._sockets.cut_off, download)
        task = Task(self._clock, download, work)
        try:
            if await task.ends_within(timeout + _TIMEOUT_LAG, unless=is_cut_off):
                return task.result()
        finally:
            if not task.is_done:
                task.cancel()
        if is_cut_off():
            download.hop.fetch.is_slow = True
            raise Recalled
        raise DownloadTimeoutError(f"no whole answer within {timeout:g} s")

    def _leave(self, result: Any, download: _Download) -> Any:
        request = download.request
        hop = download.hop
        turn = download.turn
        self.by_request.pop(request, None)
        download.host.users -= 1
        hop.fetch.waits_in = download.deferred = download.in_middlewares_since = None
        if download.cancel_timer:
            download.cancel_timer()
        # A cancelled timer refers back to the download, which would make work for the collector.
        download.cancel_timer = None
        download.ahead = None
        if turn and turn.is_used:
            hop.fetch.turn = turn
        elif turn:
            download.host.give_back(turn)
        hop.responder = download.progress.responder
        if hop.responder:
            self.own_fetchers.add(hop.responder)
        if download.stopped and not isinstance(result, Response):
            raise download.stopped
        is_for_the_file = isinstance(result, Request) and is_request_for(result, hop.url)
        if is_for_the_file and download.ask.passes < _MOST_PASSES:
            self.requests.mark(result, request)  # a rewrite to an API may have left our meta out
            return result
        return _response_in(result, download)

    def _set_middleware_timer(self, download: _Download, seconds: float) -> None:
        if download.cancel_timer:
            download.cancel_timer()
        download.cancel_timer = self._clock.call_later(
            seconds, partial(self._leave_if_stuck, download)
        )

    def _leave_if_stuck(self, download: _Download) -> None:
        """Go on without a request that a middleware keeps too long, as it may wait for this file.

        To cancel it would also cancel what it awaits, such as the login that all pages wait for.
        """
        since = download.in_middlewares_since
        patience = download.ask.patience
        left = patience if since is None else since + patience - self._clock.now()
        if since is not None and self._is_in_a_moving_line(download):
            left = patience
            download.in_middlewares_since = self._clock.now()
        if since is None or (left > 0 and not (download.stopped or download.awaited)):
            self._set_middleware_timer(download, max(left, 0.01))
        elif download.deferred and download.in_chain:
            self._left_behind.add(download.in_chain)
            self._engine.release(download.request)
            download.deferred.callback(None)

    def _is_in_a_moving_line(self, download: _Download) -> bool:
        """Whether the middlewares have finished with a request that they had beside this one.

        A rate limiter or a single browser serves requests one by one, and to ask again would only
        lengthen its line. Later requests do not count, so the wait has an end.
        """
        inside = {*self._files_in_middlewares, *self._pages_in_middlewares()}
        before = download.ahead
        download.ahead = inside if before is None else before & inside
        return before is not None and len(download.ahead) < len(before)

    def _stopped(self, download: _Download, error: Exception) -> None:
        self._set_middleware_timer(download, _STOP_LAG)
        self._engine.slots.take_out(download.request, error)

    def _reporting_faults(self, hop: Hop, step: Callable[[], T]) -> T:
        """Run code of ours, whose faults must not pass for an unreachable site."""
        try:
            return step()
        except BadBody:
            raise
        except Exception as error:
            self._listener.crashed(hop.url, error)
            raise InternalError("an error in scrapy_robots_rfc: see the log") from error


def _response_in(result: Response | Request | Failure | None, download: _Download) -> Response:
    """Return the answer for the file, out of what the middlewares gave. None means they keep it."""
    hop = download.hop
    progress = download.progress
    shows_rules = hop.fetch.likeness.shows_rules
    # Middlewares that drop errors, or all but HTML, do not change what the site has said.
    own = None if hop.relayed else download.response
    if isinstance(result, Response):
        if own and result.body != own.body and shows_rules(own.body):
            return own
        # A stub or a token in place of the site's error is no file, though a fallback may get one.
        if own and _is_stub_for(own, result, hop):
            return own
        # Some middlewares turn each error into a made-up response.
        if not progress.has_failed or "cached" in result.flags or shows_rules(result.body):
            return result
    swallowed = Swallowed(IgnoreRequest("it gave something else in place of the file"))
    if isinstance(result, Failure):
        assert result.value
        swallowed.error = result.value
    elif result is None:
        swallowed.error = DownloadTimeoutError("it kept the request for too long")
        swallowed.was_stuck = True
        swallowed.awaited = download.awaited
    elif isinstance(result, Request) and not is_request_for(result, hop.url):
        swallowed.detour = result
    if not swallowed.detour:
        if own:
            return own
        if download.error:
            raise swallowed.error if isinstance(result, Failure) else download.error
    if own:
        swallowed.response = own
        swallowed.may_change = own.status in answers.DENIALS or answers.is_unreachable(own.status)
    elif download.sent is None and progress.step:
        module = str(getattr(progress.step, "__module__", ""))
        if module.startswith("scrapy.") and isinstance(result, Failure):  # as a miss in HTTPCACHE
            hop.failed_in_middleware = True
            raise swallowed.error
        if not isinstance(result, Failure) or _is_rejection(swallowed.error, module):
            swallowed.step = progress.step
            swallowed.was_on_the_way_out = progress.is_on_the_way_out
    raise swallowed


def _is_stub_for(own: Response, result: Response, hop: Hop) -> bool:
    is_changed = (result.status, result.body) != (own.status, own.body)
    return is_changed and answers.has_rules(result.status) and not _has_any_field(result, hop)


def _has_any_field(response: Response, hop: Hop) -> bool:
    return hop.fetch.likeness.has_any_field(bodies.file_in(response.body[:SIZE_LIMIT]))


def may_be_made_up(response: Response, hop: Hop) -> bool:
    """Whether a middleware has answered by itself, and with nothing of the file."""
    is_own = hop.responder and "cached" not in response.flags
    return bool(is_own and not _has_any_field(response, hop))


def _is_rejection(error: BaseException, module: str) -> bool:
    """Whether a middleware would not pass our request on, and has not failed to fetch it itself.

    A failure to fetch comes from the system, or from a library such as Selenium.
    """
    packages = "builtins", "__main__", module.partition(".")[0]
    return all(
        isinstance(cause, IgnoreRequest)
        or (type(cause).__module__.partition(".")[0] in packages and not isinstance(cause, OSError))
        for cause in causes_of(error)
    )


def causes_of(error: BaseException) -> list[BaseException]:
    """Return an error and those that led to it, the nearest first."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain


def _paced_origin(request: Request, hop: Hop) -> Origin:
    """Return the origin whose pace a request keeps: the site's, even if it goes through an API."""
    origin = None
    if request.url != hop.url and not carries(request, hop.url):
        with suppress(ValueError):
            parts = urlparse_cached(request)
            origin = origin_at(parts.scheme, parts.netloc)
    return origin or hop.origin or hop.fetch.origin


def bounded(response: Response, hop: Hop) -> Response:
    """Return the response with a plain body that is at most one byte over the size limit."""
    body = b""
    codings = response.headers.pop("Content-Encoding", None)
    if answers.has_rules(response.status) and not is_challenge(response.headers):
        if "download_stopped" in response.flags and hop.received <= bodies.WIRE_LIMIT:
            raise bodies.StoppedBody("a signal handler stopped the download")
        body = response.body
        if codings:
            body = bodies.decoded(body, b",".join(codings).decode("latin-1"))
        hop.status_is_lost = hop.status_is_lost and not bodies.is_text_view(body)
        body = bodies.file_in(body)[: SIZE_LIMIT + 1]
    response = response if body == response.body else response.replace(body=body)
    hop.body = response.body
    return response

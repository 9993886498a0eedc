"""One attempt at a file: its requests, its redirects, and the answer that they add up to.

RFC 9309 2.3.1 says what each way of ending means.
"""

from __future__ import annotations

import errno
import os
import socket
import ssl
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from scrapy import Request, signals
from scrapy.exceptions import (
    CannotResolveHostError,
    DownloadConnectionRefusedError,
    StopDownload,
)
from scrapy.http import Response
from scrapy.http.cookies import CookieJar
from twisted.internet import error as twisted_error

from .._clock import Clock
from .._core import answers
from .._core.answers import Answer
from .._core.bodies import BadBody, StoppedBody
from .._core.errors import InternalError, Interruption, PrivateAddress
from .._core.headers import (
    date_in,
    is_challenge,
    max_age_in,
    may_be_from_a_proxy,
    ordered_pause_in,
    quoted,
)
from .._core.text import describe, printable
from .._pacing.limits import PATIENCE
from .._rfc.origins import origin_of
from .._rfc.robots import RobotsTxt
from .._scrapy.engine import ROBOTS_PARSED, Engine
from .._scrapy.trials import Trials
from .._stacks.proxies import proxy_error_in
from . import logins
from .asking import Asking
from .downloads import Downloads, bounded, causes_of, is_timeout
from .holds import Holds
from .parser import RfcRobotParser
from .private import leads_to_internal_host
from .records import HOP, Fetch, Hop

if TYPE_CHECKING:
    from scrapy.crawler import Crawler

MayFollow = Callable[[Hop], Awaitable[bool]]  # is asked before each redirect

# The FTP handler does not translate Twisted's errors.
_PORT_CLOSED = (DownloadConnectionRefusedError, twisted_error.ConnectionRefusedError)
_UNKNOWN_NAME = (CannotResolveHostError, twisted_error.DNSLookupError)
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
# A download API is busy while the user's account is over a rate limit. We switch its client's
# endless retries off for our requests, so we wait ourselves, at steps like that client's.
_LONGEST_API_STEP = 30.0
_LONGEST_API_WAIT = 3600.0
_SHORTAGE_ADVICE = "Raise the limit (ulimit -n), or lower CONCURRENT_REQUESTS."


class Attempts:
    """Makes one crawler's attempts, whatever the kind of file."""

    def __init__(
        self,
        crawler: Crawler,
        engine: Engine,
        clock: Clock,
        downloads: Downloads,
        holds: Holds,
        on_shortage: Callable[[str, bool], None],
    ) -> None:
        """`on_shortage` gets a message, and whether requests now fail for lack of a socket."""
        self._crawler = crawler
        self._engine = engine
        self._clock = clock
        self._asking = Asking(crawler, clock, downloads, Trials(engine))
        self.holds = holds
        self._on_shortage = on_shortage
        self._has_httpcache = crawler.settings.getbool("HTTPCACHE_ENABLED")
        self.is_replay = self._has_httpcache and crawler.settings.getbool(
            "HTTPCACHE_IGNORE_MISSING"
        )
        self._running = 0
        self._overrules_stops = False

    async def make(
        self, fetch: Fetch, url: str, timeout: float, may_follow: MayFollow | None = None
    ) -> Answer:
        """Ask the site. The fetch may be left with its host's turn, which the caller gives back."""
        began = self._clock.now()
        self._running += 1
        if self._running == 1:  # a listener slows every page, so we have one only during attempts
            self._crawler.signals.connect(_count_bytes, signals.bytes_received)
        try:
            first = Hop(fetch, url, timeout)
            answer, last = await self._follow(first, may_follow)
            if answer.status in answers.DENIALS and answer.is_denial and not last.elsewhere:
                answer = await self._with_other_login(first, may_follow) or answer
            if last.passed_renderer and _may_be_meant_for_plain_clients(answer):
                again = Hop(fetch, url, timeout, rendered=True)
                rendered, last = await self._follow(again, may_follow)
                if rendered.problem or not last.status_is_lost:
                    answer = rendered
        finally:
            self._running -= 1
            if not self._running:
                self._crawler.signals.disconnect(_count_bytes, signals.bytes_received)
        fetch.is_slow = answer.status is None and self._clock.now() - began > PATIENCE
        fetch.wants_another_cause = answer.may_be_our_side
        if answer.is_denial:
            return answer._replace(logins=first.logins | logins.logins_in(fetch.cause.request))
        return answer

    async def _with_other_login(self, denied: Hop, may_follow: MayFollow | None) -> Answer | None:
        """Ask once more with the cause's cookies, or else without a login that is signed for it."""
        cause: Request = denied.fetch.cause.request
        if not logins.may_share_login(cause, denied.origin):
            return None
        hop = Hop(denied.fetch, denied.url, denied.timeout, cookie=logins.own_cookie(cause))
        if not hop.cookie:
            if "Authorization" not in cause.headers:
                return None
            hop.without_login = True
        answer, _ = await self._follow(hop, may_follow)
        return None if answer.problem or answer.is_denial else answer

    async def from_httpcache(self, fetch: Fetch, url: str) -> Answer | None:
        if not self._has_httpcache:
            return None
        answer, _ = await self._follow(Hop(fetch, url, fetch.options.timeout, cache_only=True))
        return None if answer.problem or answer.is_made_up else answer

    async def send_robots_parsed(self, fetch: Fetch, robots: RobotsTxt) -> None:
        """Have the origin's requests wait until the signal's receivers are done, as Scrapy does.

        A receiver may itself wait for one of those requests, so this wait has a time-out.
        """
        if not (ROBOTS_PARSED and self._engine.may_have_receivers(ROBOTS_PARSED)):
            return
        deadline = self._clock.now() + fetch.options.timeout

        async def send() -> None:
            nonlocal deadline
            await self._crawler.signals.send_catch_log_async(
                ROBOTS_PARSED, robotparser=RfcRobotParser(robots), request=fetch.cause.request
            )
            deadline = self._clock.now()
            fetch.wake()

        self._clock.start(send())
        while (left := deadline - self._clock.now()) > 0:
            await fetch.sleep(left)

    async def _follow(self, hop: Hop, may_follow: MayFollow | None = None) -> tuple[Answer, Hop]:
        # Some sites show nothing until their cookie comes back. It lasts for this attempt only.
        fetch = hop.fetch
        cookies = None
        first = hop
        response = await self._download(hop)
        for _ in range(answers.MAX_REDIRECTS):
            if isinstance(response, Exception):
                break
            location = response.headers.get("Location") if response.status >= 300 else None
            if (url := answers.next_hop(hop.url, response.status, location)) is None:
                break
            fetch.give_back_turn()
            if not hop.cache_only and (wait := self._retry_after(response, fetch)):
                if wait > hop.timeout:
                    said = quoted(response.headers, "Retry-After")
                    problem = f"HTTP {response.status}, {said}"
                    return Answer(hop.url, response.status, problem=problem, retry_after=wait), hop
                await fetch.sleep_until(self._clock.now() + wait)
            if b"Set-Cookie" in response.headers:
                cookies = CookieJar() if cookies is None else cookies
                cookies.extract_cookies(response, Request(hop.url))
            own = first.cookie if origin_of(url) == origin_of(first.url) else None
            cookie = b"; ".join(filter(None, (own, _cookie_header(cookies, url)))) or None
            following = Hop(
                fetch, url, hop.timeout, hop.cache_only, hop.rendered, cookie, hop.without_login
            )
            is_back = (target := origin_of(url)) and target.hostname == fetch.origin.hostname
            following.redirected_by = fetch.origin if is_back else origin_of(hop.url)
            try:
                if may_follow and not await may_follow(following):
                    break
                response = await self._download(following)
            except PrivateAddress:
                break
            hop = following
        if isinstance(response, Exception):
            return _answer_for(response, hop), hop
        try:
            return self._answer_in(response, hop), hop
        except BadBody as error:  # any other error here is ours, and no outage
            return _answer_for(error, hop), hop

    async def _download(self, hop: Hop) -> Response | Exception:
        """Try again after what says nothing of the site, such as a lack of sockets."""
        fetch = hop.fetch
        waited = 0.0
        while True:
            may_be_stopped = not self._overrules_stops
            try:
                return await self._asking.download(hop)
            except Interruption:
                raise
            except Exception as error:  # the network's, or another middleware's
                if fetch.stopped:
                    raise fetch.stopped from None
                if may_be_stopped and isinstance(error, (StopDownload, StoppedBody)):
                    self._overrule_stops()
                    continue
                shortage = None if hop.cache_only else _shortage_behind(error)
                is_api_busy = hop.api_failure and hop.api_failure.is_busy
                if not (shortage or (is_api_busy and waited < _LONGEST_API_WAIT)):
                    return error
            if not shortage:
                fetch.give_back_turn()
                hop.api_failure = None
                step = min(waited + 1, _LONGEST_API_STEP)
                await fetch.sleep_until(self._clock.now() + step)
                waited += step
                continue
            problem = f"This process cannot open a connection for robots.txt ({shortage})."
            patience = max(fetch.hold, fetch.options.timeout)
            if waited >= patience:
                outcome = f"Requests that waited {patience:g} s for it fail."
                self._on_shortage(f"{problem} {outcome} {_SHORTAGE_ADVICE}", True)
                raise InternalError(f"{problem} {_SHORTAGE_ADVICE}")
            outcome = f"Trying again for up to {patience:g} s."
            self._on_shortage(f"{problem} {outcome} {_SHORTAGE_ADVICE}", False)
            await fetch.sleep(1)
            waited += 1

    def _overrule_stops(self) -> None:
        """A user's signal handler that cuts pages short would cost us every site's rules."""
        if not self._overrules_stops:
            self._overrules_stops = True
            self._engine.overrule_stops(HOP, but=_count_bytes)

    def _retry_after(self, response: Response, fetch: Fetch) -> float | None:
        """Return the wait that a response asks for, as far as we heed it.

        If the status does not mean "unreachable", as for a redirect, the wait counts as back-off.
        So it is ignored when back-off is off, and capped unless the status is a back-off code.
        """
        seconds, _ = ordered_pause_in(response.status, response.headers, self._clock.utc())
        if not seconds or answers.is_unreachable(response.status):
            return seconds or None
        options = fetch.options
        if response.status in options.backoff_codes:
            return seconds
        return min(seconds, options.max_crawl_delay) if options.backoff_codes else None

    def _answer_in(self, response: Response, hop: Hop) -> Answer:
        status = response.status
        headers = response.headers
        wait = None if answers.has_rules(status) else self._retry_after(response, hop.fetch)
        proxy_error = proxy_error_in(status, headers, hop.is_indirect)
        if problem := answers.problem_in(status, headers, bool(wait), proxy_error):
            may_be_our_side = (
                status == 407
                or bool(proxy_error)
                or may_be_from_a_proxy(status, bool(wait), hop.is_indirect)
            )
            return Answer(
                hop.url,
                status,
                problem=problem,
                may_be_our_side=may_be_our_side,
                is_made_up=hop.is_made_up,
                retry_after=wait,
            )
        source = "httpcache" if hop.cache_only else "site"
        was_redirected = response.url != hop.url and not hop.relayed  # as a browser follows itself
        if was_redirected and leads_to_internal_host(hop.named_by, response.url):
            return Answer(hop.url, 302, source=source)
        body = None
        if answers.has_rules(status):  # a middleware's own response has not been bounded yet
            body = response.body if response.body is hop.body else bounded(response, hop).body
        return Answer(
            *(hop.url, status, body),
            is_challenge=is_challenge(headers),
            is_made_up=hop.is_made_up,
            max_age=max_age_in(headers),
            source=source,
            date=date_in(headers) if hop.cache_only else None,  # HTTPCACHE adds a Date
        )


def _count_bytes(data: bytes, request: Request, **_: object) -> None:
    if (hop := request.meta.get(HOP)) and hop.count(data):
        raise StopDownload(fail=False)


def _cookie_header(cookies: CookieJar | None, url: str) -> bytes | None:
    if cookies is None:
        return None
    cookies.add_cookie_header(request := Request(url))
    return request.headers.get("Cookie")


def _may_be_meant_for_plain_clients(answer: Answer) -> bool:
    """Whether this is one of the ways in which sites turn away a client that is no browser."""
    if answer.status is None:
        return not (answer.is_unknown_name or answer.is_port_closed or answer.is_timeout)
    return (answer.is_denial or answer.status in (406, 503)) and not answer.retry_after


def _answer_for(error: Exception, hop: Hop) -> Answer:
    """Return the answer for a site that could not be reached."""
    shown: BaseException = error
    # The httpx and aiohttp handlers report any failure to connect as a closed port.
    if isinstance(error, _PORT_CLOSED):
        shown = next(filter(_came_after_connecting, reversed(causes_of(error))), error)
    # The error is cached, and must not keep its frames alive, with the bodies in them.
    error.__traceback__ = error.__context__ = error.__cause__ = None
    if failure := hop.api_failure:
        problem = printable(failure.problem, 200)
        return Answer(
            hop.url,
            problem=problem,
            error=error,
            may_be_our_side=True,
            is_permanent=failure.is_permanent,
        )
    if hop.failed_in_middleware and not hop.relayed:
        # Like a proxy's failure, this is no news for other workers, and may depend on the cause.
        problem = f"a downloader middleware raised {describe(error)}"
        return Answer(
            hop.url, problem=problem, error=error, may_be_our_side=True, is_swallowed=True
        )
    if hop.relayed:  # its message may quote the endpoint's URL, with a key in it
        problem = f"{type(shown).__name__}, through another endpoint"
    else:
        problem = describe(shown) + (", through a proxy" if hop.has_proxy else "")
    return Answer(
        hop.url,
        problem=problem,
        error=error,
        is_silent=not isinstance(error, BadBody),
        is_timeout=is_timeout(error),
        is_unknown_name=isinstance(shown, _UNKNOWN_NAME),
        is_port_closed=isinstance(shown, _PORT_CLOSED),
        may_be_our_side=hop.has_proxy or hop.relayed,
    )


def _shortage_behind(error: Exception) -> str | None:
    """Name what this process has run out of, if that is why a download failed."""
    causes = causes_of(error)
    try:  # curl, resolvers and late imports do not pass the reason on, so we try for ourselves
        socket.socket().close()
    except OSError as own_error:
        causes.append(own_error)
    for cause in causes:
        number = getattr(cause, "osError", None) or getattr(cause, "errno", None)
        if number in _SHORTAGES:
            return os.strerror(number)
    return None


def _came_after_connecting(error: BaseException) -> bool:
    is_of_httpx = type(error).__name__ in ("ProxyError", "EndOfStream")
    return is_of_httpx or isinstance(error, (ssl.SSLError, ConnectionResetError))

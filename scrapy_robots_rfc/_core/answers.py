"""What an answer for robots.txt means (RFC 9309 2.3.1)."""

import codecs
import hashlib
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

from w3lib.url import safe_url_string

from .._rfc import lines
from .._rfc.internal import has_groups, text_of
from .._rfc.origins import origin_of
from .._rfc.robots import RobotsTxt
from .headers import Headers, is_challenge, ordered_pause_in, quoted
from .text import public_url

MAX_REDIRECTS = 5
_ENOUGH_TO_TELL = 64 * 1024

# These leave the file unreachable, as a 5xx does. We send no conditional request, so a 304 is the
# server's mistake. A 407 comes from our own proxy, and 408 and 429 say "try again".
_NOT_AN_ANSWER = {304, 407, 408, 429}
# These mean "no rules", as a 404 does, but the site may have a file that it will not show to us.
DENIALS = (401, 402, 403)


class Answer(NamedTuple):
    """The outcome of one attempt: rules, no rules, or a problem."""

    url: str  # after redirects
    status: int | None = None
    body: bytes | None = None  # only where it holds rules
    problem: str | None = None  # why robots.txt is unreachable
    error: BaseException | None = None
    is_silent: bool = False  # the network gave no response
    is_timeout: bool = False
    is_unknown_name: bool = False  # the site's name does not resolve
    is_port_closed: bool = False  # nothing listens at that address
    may_be_our_side: bool = False  # a proxy, an API or a middleware may have failed, not the site
    is_swallowed: bool = False  # a downloader middleware would not pass our request on
    is_made_up: bool = False  # one has answered by itself, with nothing of the file
    is_permanent: bool = False  # a download API says that to ask again is of no use
    is_challenge: bool = False  # a bot filter has answered
    logins: frozenset[str] = frozenset()  # the names of the headers with a login that were tried
    max_age: float | None = None
    retry_after: float | None = None
    source: str = "site"  # or "httpcache", "redis", "state_file", or "file" for `robots_file`
    date: float | None = None  # the Unix time at which an answer in HTTPCACHE came from the site

    @property
    def digest(self) -> str | None:
        return None if self.body is None else hashlib.sha256(self.body).hexdigest()

    @property
    def is_denial(self) -> bool:
        """Whether the site would not show us the file: by status, or with a bot challenge."""
        # AWS WAF sends its challenge as an empty 202.
        is_denial = self.status in DENIALS or (self.status == 202 and not self.body)
        return not self.problem and (is_denial or self.is_challenge)


def has_rules(status: int) -> bool:
    return 200 <= status < 300


def has_any_rule(robots: RobotsTxt) -> bool:
    """Whether a file has a rule or a delay for any agent."""
    return has_groups(robots) and bool(lines.search(lines.RULE_OR_DELAY, text_of(robots)))


def shows_rules(body: bytes) -> bool:
    """Whether a body of doubtful source is a robots.txt, by its first lines."""
    return has_any_rule(RobotsTxt.parse(body[:_ENOUGH_TO_TELL]))


def has_any_field(body: bytes) -> bool:
    """Whether a body has a line of a robots.txt, if only a sitemap."""
    text = text_of(RobotsTxt.parse(body))
    return bool(lines.search(lines.AGENT, text) or lines.search(lines.NEEDS_NO_GROUP, text))


def is_html(body: bytes | None) -> bool:
    return (body or b"")[:_ENOUGH_TO_TELL].removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<")


def is_unreachable(status: int) -> bool:
    """Whether the server failed (2.3.1.4), as against having no file (2.3.1.3)."""
    return status in _NOT_AN_ANSWER or not 200 <= status < 500


def heeds_retry_after(status: int) -> bool:
    """Whether Retry-After counts with a status. Some servers add it even to a missing page."""
    return status >= 400 and status not in (404, 410)


def problem_in(
    status: int, headers: Headers, asks_to_wait: bool, proxy_error: str | None
) -> str | None:
    """Say why a response leaves the file unreachable, if it does.

    `proxy_error` is the header with which a proxy has marked the response as its own.
    """
    if proxy_error:
        return f"HTTP {status} from a proxy or API, {proxy_error}"
    if asks_to_wait and (heeds_retry_after(status) or is_unreachable(status)):
        said = ordered_pause_in(status, headers, 0.0)[1] or quoted(headers, "Retry-After")
        return f"HTTP {status}, {said}"
    if status == 429 and is_challenge(headers):  # Vercel's challenge, which no waiting ends
        return None
    return f"HTTP {status}" if is_unreachable(status) else None


def next_hop(url: str, status: int, location: bytes | None) -> str | None:
    """Return where a redirect leads, if that is somewhere we can ask (2.3.1.2)."""
    if not 300 <= status < 400 or status == 304 or not location or not location.strip():
        return None
    try:
        target = public_url(urljoin(url, safe_url_string(location.strip())))
        usable = urlsplit(target).scheme in ("http", "https") and origin_of(target)
    except ValueError:
        return None
    return target if usable else None

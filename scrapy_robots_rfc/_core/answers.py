"""What an answer for robots.txt means (RFC 9309 2.3.1)."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from urllib.parse import urljoin, urlsplit

from w3lib.url import safe_url_string

from .._rfc.origins import origin_of
from .text import public_url

MAX_REDIRECTS = 5

# We send no condition, so 304 is a fault. 407 is our proxy's, and 408 and 429 say "try again".
_NOT_AN_ANSWER = {304, 407, 408, 429}

_SECONDS = re.compile(r"\s*\d+(?:\.\d+)?\s*", re.ASCII)
_MAX_AGE = re.compile(r'(?:^|,)\s*max-age\s*=\s*"?(\d{1,12})', re.IGNORECASE | re.ASCII)


@dataclass(frozen=True, slots=True)
class Answer:
    """The outcome of one attempt: rules, no rules, or a problem."""

    url: str  # after redirects
    status: int | None = None
    body: bytes | None = None  # only where it holds rules
    problem: str | None = None  # why robots.txt is unreachable
    error: BaseException | None = None
    absent: bool = False  # the name does not resolve, or the port refuses connections
    refused: bool = False  # the second of those
    proxied: bool = False  # so `error` may be the proxy's and not the site's
    max_age: float | None = None
    retry_after: float | None = None
    source: str = "site"  # or "httpcache", "redis" or "state_file"

    @property
    def digest(self) -> str | None:
        return None if self.body is None else hashlib.sha256(self.body).hexdigest()


def has_rules(status: int) -> bool:
    return 200 <= status < 300


def is_unreachable(status: int) -> bool:
    """Whether the server failed (2.3.1.4), as against having no file (2.3.1.3)."""
    return status in _NOT_AN_ANSWER or not 200 <= status < 500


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


def max_age_in(cache_control: str) -> float | None:
    found = _MAX_AGE.search(cache_control)
    return float(found[1]) if found else None


def retry_after_in(header: Callable[[str], list[bytes]], unix_time: float) -> float | None:
    """Return the seconds that `Retry-After` asks for. `header` gives the lines of a header.

    A date is measured against the response's own `Date`, since the two clocks may disagree.
    """
    longest = 0.0
    for line in header("Retry-After"):
        if _SECONDS.fullmatch(value := line.decode("latin-1")):
            longest = max(longest, float(value))
        elif (then := _unix_time(value)) is not None:
            now = _unix_time(b"".join(header("Date")[-1:]).decode("latin-1"))
            longest = max(longest, then - (unix_time if now is None else now))
    return longest or None


def _unix_time(date: str) -> float | None:
    try:
        parts = parsedate_tz(date)
        return mktime_tz(parts) if parts else None
    except (ValueError, OverflowError):
        return None

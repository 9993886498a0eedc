"""What a response's headers say about waiting and caching, and about who sent the response."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from email.utils import mktime_tz, parsedate_tz
from typing import Protocol

from .text import printable, without_logins


class Headers(Protocol):
    """A response's headers, which `getlist` finds by their names in any letter case."""

    def getlist(self, name: str, /) -> list[bytes]: ...
    def __iter__(self) -> Iterator[bytes]: ...


class Marks:
    """The headers that mark one kind of response, each with a word that must be in it."""

    def __init__(self, words: dict[str, str]) -> None:
        self._words = words
        self.names = frozenset(name.lower().encode() for name in words)

    def first_in(self, headers: Headers) -> str | None:
        # Nearly always none is there, and one look at all the names is much cheaper than `getlist`.
        if self.names.isdisjoint(map(bytes.lower, headers)):
            return None
        for name, word in self._words.items():
            if headers.getlist(name) and word in value_of(headers, name).lower():
                return name
        return None


_NUMBER = r"\d+(?:\.\d+)?"
_PART = re.compile(rf"({_NUMBER}) ?([a-z]*) ?", re.ASCII)
_UNITS = {
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
    "ms": 0.001,
}
# A browser joins the lines of a repeated header with commas, and a date has a comma of its own.
_BETWEEN_VALUES = re.compile(r",(?! ?\d\d?[ -][a-z]{3}[ -]\d)")
# A Retry-After this large would be 31 years, so it is a Unix time, in seconds or a finer unit.
_UNIX_SECONDS = 1e9
_UNIX_UNITS = 1, 1e3, 1e6, 1e9
# A time as ISO 8601 has it, or as Ruby, Go or Java print one.
_ISO_TIME = re.compile(r"(\d{4}-\d\d-\d\d)[t ](\d\d:\d\d:\d\d)(\.\d+)? ?(?:([+-]\d\d):?(\d\d))?")
_LONGEST_READ = 1000  # characters of Retry-After

_MAX_AGE = re.compile(r'(?:^|,)\s*max-age\s*=\s*"?(\d{1,12})', re.IGNORECASE | re.ASCII)
_AGE = re.compile(r"\s*(\d{1,12})", re.ASCII)

CHALLENGES = Marks(
    {
        "Cf-Mitigated": "challenge",
        "X-Vercel-Mitigated": "challenge",
        "Sg-Captcha": "challenge",
        "X-Amzn-Waf-Action": "",  # "challenge" or "captcha"
    }
)

_RESETS = {f"{name}-Reset": f"{name}-Remaining" for name in ("RateLimit", "X-RateLimit")}
# The drafts of the RateLimit header have `r=0;t=30` for each policy, or `remaining=0, reset=30`.
_RATE_FIELD = re.compile(r"\b(r|remaining|t|reset) ?= ?(\d{1,19}(?:\.\d+)?)", re.ASCII)


def value_of(headers: Headers, name: str) -> str:
    return b",".join(headers.getlist(name)).decode("latin-1")


def quoted(headers: Headers, name: str) -> str:
    """Return a header as a log line may show it."""
    return f"{name}: {printable(without_logins(value_of(headers, name)), 100)}"


def max_age_in(headers: Headers) -> float | None:
    """Return for how much longer a response is fresh. A cache may have had it for a while."""
    if not (max_age := _MAX_AGE.search(value_of(headers, "Cache-Control"))):
        return None
    age = _AGE.match(value_of(headers, "Age"))
    return max(float(max_age[1]) - (float(age[1]) if age else 0), 0.0)


def is_from_a_cache(headers: Headers) -> bool:
    """Whether a CDN or another cache has served a response, without asking the site."""
    age = _AGE.match(value_of(headers, "Age"))
    return bool(age and int(age[1]))


def ordered_pause_in(status: int, headers: Headers, unix_time: float) -> tuple[float, str]:
    """Return the seconds of the pause that a response orders, and the header that does so.

    APIs send the headers of their rate limit with every response, so those count only on a 429.
    """
    if seconds := retry_after_in(headers, unix_time):
        return seconds, quoted(headers, "Retry-After")
    if status != 429:
        return 0.0, ""
    orders = [(_rate_limit_in(headers), "RateLimit")]
    for name, remaining in _RESETS.items():
        left = _AGE.match(value_of(headers, remaining))
        if not (left and int(left[1])):
            orders.append((retry_after_in(headers, unix_time, name) or 0.0, name))
    seconds, name = max(orders)
    return seconds, quoted(headers, name) if seconds else ""


def _rate_limit_in(headers: Headers) -> float:
    """Return the longest time until the reset of a policy that has no requests left."""
    text = value_of(headers, "RateLimit")[:_LONGEST_READ].lower()
    longest = 0.0
    for policy in [text] if "reset" in text else text.split(","):
        fields = {name: float(number) for name, number in _RATE_FIELD.findall(policy)}
        if not (fields.get("r") or fields.get("remaining")):
            longest = max(longest, fields.get("t", 0.0), fields.get("reset", 0.0))
    return longest


def retry_after_in(headers: Headers, unix_time: float, name: str = "Retry-After") -> float | None:
    """Return the seconds that such a header asks for. Of several values, the longest counts.

    A point in time is measured against the response's own `Date`, since clocks may disagree.
    """
    if not (text := " ".join(value_of(headers, name)[:_LONGEST_READ].lower().split())):
        return None
    sent = date_in(headers)
    now = unix_time if sent is None else sent
    longest = 0.0
    for value in _BETWEEN_VALUES.split(text):
        value = value.partition(";")[0].strip(" \"'")
        if (seconds := _duration_of(value)) is None:
            seconds = (_unix_time_of(value) or now) - now
        elif seconds >= _UNIX_SECONDS and re.fullmatch(_NUMBER, value):
            seconds = seconds / max(u for u in _UNIX_UNITS if seconds / u >= _UNIX_SECONDS) - now
        longest = max(longest, seconds)
    return longest or None


def date_in(headers: Headers) -> float | None:
    """Return the Unix time at which a response says that it was sent."""
    return _unix_time_of(b"".join(headers.getlist("Date")[-1:]).decode("latin-1"))


def may_be_from_a_proxy(status: int | None, asks_to_wait: bool, is_indirect: bool) -> bool:
    """Whether an error with no mark may be the user's proxy's, which could not reach the site."""
    return is_indirect and status in (502, 504) and not asks_to_wait


def is_challenge(headers: Headers) -> bool:
    """Whether a bot filter has marked the response as its challenge, in place of the file."""
    return bool(CHALLENGES.first_in(headers))


def _duration_of(value: str) -> float | None:
    """Read "90", "6s" or "1m30s"."""
    parts = _PART.findall(value)
    if not parts or _PART.sub("", value) or any(unit not in _UNITS for _, unit in parts):
        return None
    return sum(float(number) * _UNITS[unit] for number, unit in parts)


def _unix_time_of(date: str) -> float | None:
    with suppress(ValueError, OverflowError):
        if parts := parsedate_tz(date):
            return mktime_tz(parts)
        if iso := _ISO_TIME.match(date.lower()):
            day, time, fraction, hours, minutes = iso.groups()
            moment = datetime.fromisoformat(f"{day}T{time}{hours or '+00'}:{minutes or '00'}")
            return moment.timestamp() + float(fraction or 0)
    return None

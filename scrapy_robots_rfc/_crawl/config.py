"""Our settings, read and checked once."""

from __future__ import annotations

import logging
import math
import os
import re
from dataclasses import dataclass, field, fields
from typing import Any

from scrapy.settings import BaseSettings

from .._rfc.display import printable, public_url
from .._rfc.freshness import DAY

logger = logging.getLogger("scrapy_robots_rfc")

PREFIX = "ROBOTSTXT_RFC_"

_HOST = re.compile(r"(?:\*\.)?[\w-]+(?:\.[\w-]+)*|[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*")


class SetupError(ValueError):
    """Stops the crawl at start. `NotConfigured` would let it go on unguarded."""


@dataclass(frozen=True)
class Config:
    cache_ttl: float
    cache_size: int
    obey_crawl_delay: bool
    max_crawl_delay: float
    clamp_crawl_delay: bool
    hold: float
    exempt_hosts: frozenset[str]
    audit_file: str | None
    audit_allowed: bool
    redis_url: str | None = field(repr=False)

    @classmethod
    def read(cls, settings: BaseSettings) -> Config:
        known = {PREFIX + setting.name.upper() for setting in fields(cls)}
        for name in settings:
            if str(name).startswith(PREFIX) and name not in known:
                logger.warning("%s is ignored: it is none of %s", name, ", ".join(sorted(known)))
        return cls(
            cache_ttl=_seconds(settings, "CACHE_TTL", DAY, positive=True, most=DAY),
            cache_size=_count(settings, "CACHE_SIZE", 100_000),
            obey_crawl_delay=flag(settings, PREFIX + "OBEY_CRAWL_DELAY", True),
            max_crawl_delay=_seconds(settings, "MAX_CRAWL_DELAY", 300),
            clamp_crawl_delay=flag(settings, PREFIX + "CLAMP_CRAWL_DELAY", False),
            hold=_seconds(settings, "HOLD", 120),
            exempt_hosts=_hosts(settings, "EXEMPT_HOSTS"),
            audit_file=_text(settings, "AUDIT_FILE", "a file path"),
            audit_allowed=flag(settings, PREFIX + "AUDIT_ALLOWED", False),
            redis_url=_text(settings, "REDIS_URL", "a URL such as redis://localhost:6379/0"),
        )

    @property
    def delay_limit(self) -> float | None:
        """The delay past which a site is dropped, if there is one."""
        drops = self.obey_crawl_delay and not self.clamp_crawl_delay
        return self.max_crawl_delay if drops else None

    def delay_for(self, asked: float | None) -> float:
        """Return the delay to keep for a site that asks for `asked`."""
        if not asked or not self.obey_crawl_delay:
            return 0.0
        if asked <= self.max_crawl_delay:
            return asked
        return self.max_crawl_delay if self.clamp_crawl_delay else 0.0

    def exempts(self, host: str) -> bool:
        if not self.exempt_hosts:
            return False
        parents = (f"*{host[at:]}" for at, char in enumerate(host) if char == ".")
        return host in self.exempt_hosts or not self.exempt_hosts.isdisjoint(parents)


def _refuse(name: str, accepted: str, value: object) -> SetupError:
    return SetupError(f"{name} must be {accepted}, not {printable(repr(value), 100)}")


def flag(settings: BaseSettings, name: str, default: bool) -> bool:
    try:
        return settings.getbool(name, default)
    except (TypeError, ValueError):
        raise _refuse(name, "True or False", settings[name]) from None


def _number(value: Any) -> float:
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _seconds(
    settings: BaseSettings, name: str, default: float, positive: bool = False, most: float = 1e9
) -> float:
    value = settings.get(PREFIX + name, default)
    seconds = _number(value)
    if not 0 <= seconds <= most or (positive and not seconds):
        least = "above 0" if positive else "from 0"
        raise _refuse(PREFIX + name, f"a number of seconds {least} up to {most:.0f}", value)
    return seconds


def _count(settings: BaseSettings, name: str, default: int) -> int:
    value = settings.get(PREFIX + name, default)
    count = _number(value)
    if not (count >= 1 and count.is_integer()):
        raise _refuse(PREFIX + name, "a whole number, 1 or more", value)
    return int(count)


def _text(settings: BaseSettings, name: str, accepted: str) -> str | None:
    value = settings.get(PREFIX + name)
    if value is not None and not isinstance(value, (str, os.PathLike)):
        # The value is left out, since it may hold a password.
        raise SetupError(f"{PREFIX}{name} must be {accepted}, not a {type(value).__name__}")
    return os.fspath(value) if value else None


def _hosts(settings: BaseSettings, name: str) -> frozenset[str]:
    accepted = "a list of host names such as example.com or *.example.com, with no scheme or port"
    try:
        values = settings.getlist(PREFIX + name)
    except TypeError:
        raise _refuse(PREFIX + name, accepted, settings[PREFIX + name]) from None
    hosts = set()
    for value in values:
        try:
            host = value.strip().strip("[]").lower().encode("idna").decode()
        except (AttributeError, TypeError, UnicodeError):
            host = ""
        if not _HOST.fullmatch(host):
            raise _refuse(PREFIX + name, accepted, public_url(str(value)))
        hosts.add(host)
    return frozenset(hosts)

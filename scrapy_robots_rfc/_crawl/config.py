"""Our settings, read and checked once."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from scrapy.settings import BaseSettings

from .._core.copies import DAY
from .._core.errors import SetupError
from .._core.options import PREFIX, Options, OptionsByHost
from .._rfc.purposes import PURPOSES
from .._scrapy.shell import is_attended
from . import values

logger = logging.getLogger("scrapy_robots_rfc")

# Each of these is a setting in upper case, a key in ROBOTSTXT_RFC_HOSTS, and a field of `Options`.
HOST_OPTIONS: dict[str, values.Reader] = {
    "mode": partial(values.choice, among=("enforce", "report")),
    "unreachable": partial(values.choice, among=("drop", "allow")),
    "obey_rules": values.flag,
    "obey_crawl_delay": values.flag,
    "max_crawl_delay": values.seconds,
    "clamp_crawl_delay": values.flag,
    "hold": values.seconds,
    "timeout": partial(values.seconds, positive=True),
    "backoff_codes": values.statuses,
    "purpose": partial(values.choices, among=PURPOSES),
    "also_obey": values.crawler_names,
    "obey_nofollow": values.flag,
    "obey_visit_time": values.flag,
}

# One file cannot stand for every site, so `robots_file` is no setting of its own.
_HOST_KEYS = {**HOST_OPTIONS, "robots_file": values.robots_file}

# Each of these is a setting in upper case, and a field of `Config`.
_CRAWL_OPTIONS: dict[str, values.Reader] = {
    "cache_ttl": partial(values.seconds, positive=True, most=DAY),
    "cache_size": values.count,
    "blocked_threshold": values.share,
    "audit_file": partial(values.text, accepted="a file path"),
    "audit_allowed": values.flag,
    "inherit_meta": values.meta_keys,
    "redis_url": partial(values.text, accepted="a URL such as redis://localhost:6379/0"),
    "state_file": partial(values.text, accepted="a file path"),
}

SETTINGS = [
    PREFIX + name.upper() for name in (*HOST_OPTIONS, *_CRAWL_OPTIONS, "hosts", "exempt_hosts")
]


@dataclass(frozen=True)
class Config:
    """The settings of one crawl."""

    options: OptionsByHost
    cache_ttl: float = DAY
    cache_size: int = 100_000
    blocked_threshold: float | None = None
    audit_file: str | None = None
    audit_allowed: bool = False
    inherit_meta: tuple[str, ...] = ()
    redis_url: str | None = field(default=None, repr=False)
    state_file: str | None = None

    @classmethod
    def read(cls, settings: BaseSettings) -> Config:
        for name in settings:
            if str(name).startswith(PREFIX) and name not in SETTINGS:
                logger.warning(
                    "%s is ignored, because there is no such setting. The add-on's settings are %s",
                    name,
                    ", ".join(sorted(SETTINGS)),
                )
        config = cls(read_options(settings), **_read(settings, _CRAWL_OPTIONS))
        if config.redis_url and config.state_file:
            raise SetupError(f"Set {PREFIX}REDIS_URL or {PREFIX}STATE_FILE, not both.")
        return config


def read_options(settings: BaseSettings) -> OptionsByHost:
    exceptions = {host: _with_marks(changes) for host, changes in _exceptions(settings).items()}
    given = _with_marks(_read(settings, HOST_OPTIONS))
    if is_attended():
        given.setdefault("hold", 0.0)
    return OptionsByHost(Options(**given), exceptions)


def _with_marks(given: dict[str, Any]) -> dict[str, Any]:
    """Note the limits that the user has set, since we may exceed only our own defaults."""
    marks = {"max_crawl_delay": "has_own_max_delay", "timeout": "has_own_timeout"}
    return given | {mark: True for key, mark in marks.items() if key in given}


def _read(settings: BaseSettings, readers: dict[str, values.Reader]) -> dict[str, Any]:
    given = {key: settings.get(PREFIX + key.upper()) for key in readers}
    return {
        key: readers[key](PREFIX + key.upper(), value)
        for key, value in given.items()
        if value is not None
    }


def _exceptions(settings: BaseSettings) -> dict[str, dict[str, Any]]:
    hosts: dict[str, dict[str, Any]] = {}
    name = PREFIX + "HOSTS"
    accepted = 'a dict such as {"example.com": {"hold": 5}}'
    for pattern, changes in values.mapping(name, settings.get(name) or {}, accepted).items():
        host = values.host(f"A key of {name}", pattern)
        where = f"{name}[{host!r}]"
        for key, value in values.mapping(where, changes, 'a dict such as {"hold": 5}').items():
            read = _HOST_KEYS[values.choice(f"A key of {where}", key, among=(*_HOST_KEYS,))]
            if value is None:  # unset, as for a setting. A flag would read it as False.
                continue
            hosts.setdefault(host, {})[key.strip().lower()] = read(f"{where}[{key!r}]", value)
    name = PREFIX + "EXEMPT_HOSTS"
    for host in values.hosts(name, settings.get(name) or ()):
        hosts.setdefault(host, {})["exempt"] = True
    return hosts

"""The settings that may differ from host to host."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import Any

from .answers import Answer

PREFIX = "ROBOTSTXT_RFC_"  # of every setting of ours
MOST_HOLDS = 8  # we wait this many holds at most for a host that has been working


@dataclass(frozen=True)
class Options:
    """How one host is treated. The fields are the short names of the settings."""

    mode: str = "enforce"
    unreachable: str = "drop"
    obey_rules: bool = True
    obey_crawl_delay: bool = True
    max_crawl_delay: float = 300.0
    clamp_crawl_delay: bool = False
    hold: float = 120.0
    timeout: float = 30.0
    backoff_codes: frozenset[int] = frozenset({429, *range(500, 600)})
    purpose: tuple[str, ...] = ()
    also_obey: tuple[str, ...] = ()
    obey_nofollow: bool = False
    obey_visit_time: bool = False
    robots_file: Answer | None = None  # a local file that stands in for the host's robots.txt
    exempt: bool = False
    has_own_max_delay: bool = False  # the user has set `max_crawl_delay`, so it bounds pauses too
    has_own_timeout: bool = False  # the user has set `timeout`, so a slow site gets no more
    project: "Options | None" = None  # the project's options, if these are one host's exception

    @cached_property
    def enforces(self) -> bool:
        return self.mode == "enforce"

    @cached_property
    def backs_off(self) -> bool:
        return self.enforces and bool(self.backoff_codes) and not self.exempt

    @cached_property
    def needs_rules(self) -> bool:
        """Whether robots.txt can forbid a URL for more than its delay."""
        return self.obey_rules or bool(self.purpose)

    @cached_property
    def allows_unreachable(self) -> bool:
        """Whether a request may go on when robots.txt cannot be had."""
        return self.unreachable == "allow" or not self.needs_rules

    @cached_property
    def longest_pause(self) -> float:
        """The longest pause that we wait out for a host that has been working."""
        if self.has_own_max_delay:
            return self.max_crawl_delay
        return max(self.max_crawl_delay, MOST_HOLDS * self.hold)

    @cached_property
    def longest_stored_pause(self) -> float:
        """How long at most we keep to a pause that another worker has left in the store."""
        if not self.backs_off:
            return 0.0
        return self.longest_pause if self.clamp_crawl_delay else inf

    @cached_property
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


class OptionsByHost:
    """The project's options, and its exceptions for hosts and `*.` patterns."""

    def __init__(self, project: Options, hosts: Mapping[str, Mapping[str, Any]]) -> None:
        self.project = project
        self.has_exceptions = bool(hosts)
        self._hosts = hosts
        self._merged: dict[tuple[str, ...], Options] = {(): project}
        limits = [changes.get("max_crawl_delay", 0) for changes in hosts.values()]
        self.longest_delay: float = max([project.max_crawl_delay, *limits])

    def anywhere(self, option: str) -> bool:
        """Whether an option is on for any host."""
        changed = (changes.get(option) for changes in self._hosts.values())
        return bool(getattr(self.project, option)) or any(changed)

    def in_mode(self, mode: str) -> list[str]:
        """Return the hosts and patterns that are given this mode by name."""
        return [name for name, changes in self._hosts.items() if changes.get("mode") == mode]

    def of(self, host: str) -> Options:
        """Return a host's options. Key by key, its exact name wins, and then the longest suffix."""
        if not self._hosts:
            return self.project
        suffixes = (f"*{host[at:]}" for at, char in enumerate(host) if char == ".")
        matches = tuple(name for name in (host, *suffixes) if name in self._hosts)
        if matches not in self._merged:
            changes = {k: v for name in reversed(matches) for k, v in self._hosts[name].items()}
            self._merged[matches] = replace(self.project, project=self.project, **changes)
        return self._merged[matches]

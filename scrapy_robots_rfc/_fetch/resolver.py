"""Telling names that do not exist from a resolver that is away, for which Scrapy has one error.

A canary cannot show it, since Scrapy keeps the address of every host that has worked.
"""

import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from math import inf

from .._backoff.patience import MANY_HOSTS
from .._clock import Clock

_SLOW_FAILURE = 2.0  # a name server that is there says sooner than this that a name does not exist
_MANY_SLOW_FAILURES = 20
_BETWEEN_TESTS = 5.0


class Resolver:
    """Owns what one crawler knows of its resolver."""

    def __init__(
        self,
        clock: Clock,
        is_cached: Callable[[str], bool],
        on_change: Callable[[bool], None],
    ) -> None:
        """`is_cached` says whether Scrapy got a name's address from the system's resolver.

        `on_change` is told whether the resolver works, whenever that changes.
        """
        self._clock = clock
        self._is_cached = is_cached
        self._on_change = on_change
        self._good_name = ""
        self._failures = self._slow_failures = 0  # of new names, since one last resolved
        self._tested_at = -inf
        self._is_testing = self._has_failed_test = False

    @property
    def may_be_away(self) -> bool:
        is_slow = self._slow_failures >= _MANY_SLOW_FAILURES
        return self._is_testing or self._has_failed_test or is_slow

    def resolved(self, name: str) -> None:
        """Note that a host has responded to its first request."""
        self._good_name = name
        self._failures = self._slow_failures = 0
        self._note_test(has_failed=False)

    def failed(self, seconds: float, is_new_name: bool) -> None:
        self._failures += is_new_name
        self._slow_failures += is_new_name and seconds > _SLOW_FAILURE
        is_due = not self._is_testing and self._clock.now() > self._tested_at + _BETWEEN_TESTS
        has_news = is_new_name or self._has_failed_test
        if (
            is_due
            and has_news
            and self._failures >= MANY_HOSTS
            and self._is_cached(self._good_name)
        ):
            self._is_testing = True
            self._clock.start(self._test(self._good_name))

    async def _test(self, name: str) -> None:
        """Look a good name up again, in a thread of our own, since Scrapy's may all be stuck."""
        thread = ThreadPoolExecutor(1, "robotstxt-resolver")
        try:
            await self._clock.in_thread(lambda: socket.getaddrinfo(name, None), thread)
        except OSError:
            self._note_test(has_failed=self._failures > 0)
        else:
            self._slow_failures = 0
            self._note_test(has_failed=False)
        finally:
            thread.shutdown(wait=False)
            self._is_testing = False
            self._tested_at = self._clock.now()

    def _note_test(self, has_failed: bool) -> None:
        if has_failed != self._has_failed_test:
            self._has_failed_test = has_failed
            self._on_change(not has_failed)

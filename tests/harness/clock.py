"""Virtual time for the asyncio reactor: whenever the loop would sleep, the clock jumps ahead."""

import asyncio
import sys
import time
from contextlib import contextmanager
from unittest.mock import patch

_real_monotonic, _real_time = time.monotonic, time.time
_TURN = 1e-6  # each turn of the loop takes a little time, so that no poll spins for ever
_START = 100_000.0

current = None  # the `VirtualClock`, while there is one
_never_due = []  # timers are kept, or a later test would log that their tasks were destroyed


def _monotonic():
    return current.now if current else _real_monotonic()


def _time():
    return current.now + current.epoch if current else _real_time()


def install():
    """Replace the two clocks of `time` with ones that can be switched.

    Call this before the add-on is imported, because it keeps references to them.
    """
    time.monotonic, time.time = _monotonic, _time
    for name, module in list(sys.modules.items()):
        if name.startswith("scrapy."):
            for real, ours in ((_real_monotonic, _monotonic), (_real_time, _time)):
                if vars(module).get(real.__name__) is real:
                    setattr(module, real.__name__, ours)


class VirtualClock:
    """Work for a thread runs on the loop, with a wait of `thread_latency()` before and after."""

    def __init__(self):
        # The machine's uptime and the fraction of its second would decide how times are rounded,
        # and so which of two close timers comes first.
        self.now = _START
        self.epoch = int(_real_time()) + 0.5 - self.now
        self.thread_latency = lambda: 0.0001

    def set_utc(self, unix_time):
        self.epoch = unix_time - self.now

    async def _in_thread(self, work, *args):
        await asyncio.sleep(self.thread_latency())
        try:
            return work(*args)
        finally:
            await asyncio.sleep(self.thread_latency())


@contextmanager
def _own_timers(reactor, loop):
    """Hide earlier tests' timers. The shape of a heap decides between two for the same moment."""
    try:
        with (
            patch.multiple(loop, _scheduled=[], _timer_cancelled_count=0),
            patch.multiple(reactor, _pendingTimedCalls=[], _newTimedCalls=[], _cancellations=0),
            patch.multiple(reactor, _timerHandle=None, _scheduledAt=None),
        ):
            try:
                yield
            finally:
                _never_due.extend(timer for timer in loop._scheduled if not timer.cancelled())
                _never_due.extend(reactor.getDelayedCalls())
    finally:  # the reactor's own timer may have been due as we began, and so be spent
        reactor._scheduledAt = None
        reactor._reschedule()


@contextmanager
def virtual_time():
    global current
    from twisted.internet import reactor

    loop, clock = reactor._asyncioEventloop, VirtualClock()
    real_select = loop._selector.select

    def select(timeout=None):
        if events := real_select(0 if timeout is not None else None):
            clock.now += _TURN if timeout == 0 else 0
            return events
        clock.now += timeout + _TURN
        return []

    def run_in_executor(executor, work, *args):
        return loop.create_task(clock._in_thread(work, *args))

    with (
        patch.object(loop._selector, "select", select),
        patch.object(loop, "run_in_executor", run_in_executor),
        # New names would wait for the loop's threads, if an earlier test had made those.
        patch.object(loop, "_default_executor", None),
        _own_timers(reactor, loop),
        patch.object(reactor, "seconds", _time),
    ):
        current = clock
        try:
            yield clock
        finally:
            current = None

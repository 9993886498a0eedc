"""Waiting for work on the reactor, which all the tests of a process share."""

import asyncio
import os
import signal
from contextlib import contextmanager

from pytest_twisted import blockon
from twisted.internet.defer import Deferred, maybeDeferred
from twisted.python.failure import Failure

from tests.harness import clock

LONGEST_VIRTUAL_CRAWL = 20_000
BLOCKED_AFTER = 2.0  # a reactor that has not noticed a test's time-out by then is stuck in one call
_TURNS_TO_END = 100

_undying = []  # the collector would log an error about each such task, in some later test


def on_reactor(start):
    """Call `start` on the reactor, and wait for the Deferred that it returns.

    Work that takes too long, by either clock, fails the test and is swept off the reactor.
    """
    from twisted.internet import reactor

    loop, ended = reactor._asyncioEventloop, Deferred()
    before, limit = _work_on(reactor), None

    def end(result):
        if not ended.called:
            ended.callback(result)

    def give_up(error):
        end(_TooLong(error))

    def begin():
        nonlocal limit
        if clock.current:  # a crawl that hangs would pass years in the test's time-out
            error = AssertionError(f"still running after {LONGEST_VIRTUAL_CRAWL} virtual seconds")
            limit = loop.call_later(LONGEST_VIRTUAL_CRAWL, give_up, error)
        maybeDeferred(start).addBoth(end)

    # The caller may have been resumed within Twisted's loop over its timers, which reads the clock
    # once. If the clock has gone back since, that loop would fire new timers early. So we leave it.
    loop.call_soon(begin)
    try:
        with _time_out_goes_to(lambda error: loop.call_soon_threadsafe(give_up, error)):
            result = _wait(loop, ended)
    finally:
        if limit:
            limit.cancel()
    if isinstance(result, _TooLong):
        _sweep(reactor, before)
        raise result.error
    return result


class _TooLong:
    def __init__(self, error):
        self.error = error


def _wait(loop, deferred):
    if "PYTEST_CURRENT_TEST" in os.environ:
        return blockon(deferred)
    return loop.run_until_complete(deferred.asFuture(loop))  # in a benchmark


@contextmanager
def _time_out_goes_to(report):
    """pytest-timeout raises its error in whatever code is running.

    In a callback, the reactor would log it and go on. Between callbacks, it would end the reactor.
    """
    time_out = signal.getsignal(signal.SIGALRM)
    if not callable(time_out):
        yield
        return

    def first_alarm(*where):
        try:
            time_out(*where)
        except BaseException as error:
            report(error)
            signal.signal(signal.SIGALRM, time_out)
            signal.setitimer(signal.ITIMER_REAL, BLOCKED_AFTER)

    signal.signal(signal.SIGALRM, first_alarm)
    try:
        yield
    finally:
        if signal.signal(signal.SIGALRM, time_out) is time_out:
            signal.setitimer(signal.ITIMER_REAL, 0)


def _work_on(reactor):
    """Return the tasks, timers and sockets that are waiting, but for the reactor's own."""
    loop = reactor._asyncioEventloop
    timers = [timer for timer in loop._scheduled if not timer.cancelled()]
    work = [*asyncio.all_tasks(loop), *timers, *reactor.getDelayedCalls()]
    work += [*reactor.getReaders(), *reactor.getWriters()]
    own = {id(one) for one in (reactor._timerHandle, *reactor._internalReaders)}
    return {id(one): one for one in work if id(one) not in own}


def _sweep(reactor, before):
    """End all that was begun since `before`. A crawl that hangs may not heed a call to stop."""
    loop = reactor._asyncioEventloop
    for _ in range(_TURNS_TO_END):
        for key, work in _work_on(reactor).items():
            if key in before:
                continue
            if hasattr(work, "cancel"):
                if getattr(work, "active", lambda: True)():
                    work.cancel()
            else:
                reactor.removeReader(work)
                reactor.removeWriter(work)
                work.connectionLost(Failure(ConnectionAbortedError()))
        turn = Deferred()
        loop.call_soon(turn.callback, None)
        _wait(loop, turn)
    _undying.extend(asyncio.all_tasks(loop))

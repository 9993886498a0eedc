"""An event loop on virtual time, and each simulated process's view of it."""

import heapq
from itertools import count


class Cancelled(BaseException):
    pass


class Loop:
    def __init__(self):
        self.time = 1000.0
        self.timers = []
        self._order = count()

    def at(self, time, call, process=None):
        timer = [time, next(self._order), call, process]
        heapq.heappush(self.timers, timer)
        return lambda: timer.__setitem__(2, None)

    def run(self, most_steps=3_000_000):
        """Run until nothing is left to happen."""
        while self.timers:
            timer = heapq.heappop(self.timers)
            time, _, call, process = timer
            if call is None:
                continue
            if process and process.stalled_until > time:
                timer[:2] = process.stalled_until, next(self._order)
                heapq.heappush(self.timers, timer)
                continue
            most_steps -= 1
            assert most_steps, "the crawl spins"
            self.time = max(time, self.time)
            call()


class _Event:
    done, resume = False, None

    def __await__(self):
        if not self.done:
            yield self

    def end(self):
        if not self.done:
            self.done = True
            if self.resume:
                self.resume()


class SimulatedClock:
    """A `Clock`. Work for a thread takes `latency()` to reach its server, and as long back."""

    def __init__(self, loop, latency=lambda: 0):
        self.loop, self.latency, self.stalled_until = loop, latency, 0

    def now(self):
        return self.loop.time

    utc = now

    def call_later(self, seconds, call):
        return self.loop.at(self.loop.time + seconds, call, self)

    def event(self):
        event = _Event()
        return event, event.end

    def start(self, work):
        running = {"cancel": None}

        def step(error=None):
            running["event"] = None
            try:
                event = work.throw(error) if error else work.send(None)
            except (StopIteration, Cancelled):
                running["over"] = True
                return
            running["event"] = event
            event.resume = lambda: running.update(cancel=self.call_later(0, step))

        def throw():
            if "over" not in running:
                running["cancel"]()
                if running.get("event"):
                    running["event"].resume = None
                step(Cancelled())

        running["cancel"] = self.call_later(0, step)
        return lambda: self.call_later(0, throw)

    async def sleep(self, seconds):
        event, end = self.event()
        cancel = self.call_later(seconds, end)
        try:
            await event
        finally:
            cancel()

    async def in_thread(self, work, threads=None):
        seconds = self.latency()
        await self.sleep(seconds)
        try:
            return work()
        finally:
            await self.sleep(seconds)

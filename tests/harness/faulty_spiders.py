"""Spiders that meet or cause faults. Those that patch a library run in their own process."""

import sys
from itertools import count

import redis
from scrapy import Request, signals
from scrapy.exceptions import CloseSpider
from scrapy.utils.misc import load_object

from tests.harness.spiders import Recorder

ALL_QUEUED = "start() is over"
INJECTED = "Injecting a fault"


class Announcer(Recorder):
    async def start(self):
        async for request in super().start():
            yield request
        self.logger.info(ALL_QUEUED)


class Until(Recorder):
    """Closes once it has the page at the URL `last`."""

    last = None

    def parse(self, response):
        if response.url == self.last:
            raise CloseSpider("reached_last")
        yield from super().parse(response)


class Lazy(Until):
    """After its targets, requests `prefix` + 0, 1, 2 ... as fast as the engine asks for more."""

    prefix, limit, waits_on = "", None, "needs_backout"

    async def start(self):
        async for request in super().start():
            yield request
        for n in count() if self.limit is None else range(self.limit):
            if self.must_take_turn(n):
                await self.crawler.signals.wait_for(signals.scheduler_empty)
            self.crawler.stats.inc_value("yielded")
            yield Request(f"{self.prefix}{n}", errback=self.failed)

    def must_take_turn(self, n):
        if self.waits_on == "scheduler_empty":
            return n % 50 == 0  # a batch for each signal, as from a database
        return self.crawler.engine.needs_backout()


class Ticket:
    """A value in a request's meta."""


class Edited(Announcer):
    """Each /odd URL needs the part named `needs`, which a later edit has `removed`."""

    needs, removed = "callback", False

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        if self.removed and self.needs == "meta":
            del globals()["Ticket"]
        elif self.removed:
            del Edited.old_method

    async def start(self):
        async for request in super().start():
            if request.url.endswith("/odd"):
                part = {"ticket": Ticket()} if self.needs == "meta" else self.old_method
                request = request.replace(**{self.needs: part})
            yield request

    def old_method(self, response):
        self.responses.append(response)


class BuggyRedis(Recorder):
    """The `nth` command that names `key` raises an error that is not one of Redis's."""

    key, nth = "", 1

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        send, seen = redis.Connection.send_packed_command, count(1)

        def send_or_raise(connection, command, *args, **options):
            sent = b"".join(command)
            is_probe = b":probe" in sent  # the check at start names every kind of key
            if self.key.encode() in sent and not is_probe and next(seen) == self.nth:
                self.logger.info(INJECTED)
                raise RuntimeError("a bug")
            return send(connection, command, *args, **options)

        redis.Connection.send_packed_command = send_or_raise


def _called_by_the_plugin():
    return sys._getframe(2).f_globals["__name__"].startswith("scrapy_robots_rfc")


class BuggyCall(Recorder):
    """The plugin's first call of a method of Scrapy's, once the crawl has begun, raises."""

    owner, method = "", ""

    async def start(self):
        owner, seen = load_object(self.owner), count(1)
        method = getattr(owner, self.method)

        def call_or_raise(*args, **options):
            if _called_by_the_plugin() and next(seen) == 1:
                self.logger.info(INJECTED)
                raise RuntimeError("a bug")
            return method(*args, **options)

        setattr(owner, self.method, call_or_raise)
        async for request in super().start():
            yield request


class OtherScrapy(Recorder):
    """Hides an attribute of one of Scrapy's classes from the plugin, as a new release might."""

    owner, attribute = "", ""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)

        def get_or_raise(instance, name):
            if name == self.attribute and _called_by_the_plugin():
                raise AttributeError(name)
            return object.__getattribute__(instance, name)

        load_object(self.owner).__getattribute__ = get_or_raise

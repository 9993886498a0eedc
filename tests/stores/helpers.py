"""Sample records, and stores whose time a test can move."""

import json

from scrapy_robots_rfc._core.answers import Answer
from scrapy_robots_rfc._stores.protocol import Key, StoredCopy, StoredOutage, StoreLocked
from scrapy_robots_rfc._stores.sqlite.store import SqliteStore

ORIGIN = "https://a.test"
KEY = Key(ORIGIN, "acmebot")
OTHER = Key("https://b.test", "acmebot")
BODY = b"User-agent: *\nDisallow: /caf\xe9\n\x00\n"
DOWN = StoredOutage(age=5, retry_in=50, attempts=3, problem="HTTP 503", status=503)
KEYS = "robotstxt_rfc:v1:"
RECORDS = "robotstxt_rfc:v2:"


def copy(body=BODY, age=0, status=200, url=ORIGIN + "/robots.txt", max_age=None, **more):
    return StoredCopy(Answer(url, status, body, max_age=max_age, **more), age)


class Worker:
    """Makes each call to a store in a batch of its own, and returns the result."""

    def __init__(self, store):
        self.store = store

    def __getattr__(self, name):
        def call(*args, **kwargs):
            while True:
                try:
                    with self.store.batch():
                        reply = getattr(self.store, name)(*args, **kwargs)
                    return reply and reply()
                except StoreLocked:  # a crawl's client tries again too
                    continue

        return call

    def take(self, host, delay, grace=0.5):
        return self.take_turn(host, delay, grace)

    def use(self, host, delay):
        assert self.take(host, delay) == 0
        self.give_back_turn(host, delay, True)

    def close(self):
        self.store.close()


class Clock:
    def __init__(self, now=0.0):
        self.now = now

    def __call__(self):
        return self.now


class FileBackEnd:
    def __init__(self, path):
        self.path, self.clock = path, Clock(1.8e9)

    def store(self):
        return SqliteStore(self.path, 300, self.clock, self.clock)

    def skip(self, seconds):
        self.clock.now += seconds


class RedisBackEnd:
    """A server's clock cannot be set, so time is moved by shifting all that it has stored."""

    def __init__(self, server):
        self.server, self.client = server, server.client

    def store(self):
        from scrapy_robots_rfc._stores.redis.store import RedisStore

        return RedisStore(self.server.url, 300)

    def skip(self, seconds):
        ms = round(seconds * 1000)
        for key in self.client.keys():  # noqa: SIM118
            kind, left = key.decode().split(":")[2], self.client.pttl(key)
            if kind == "probe" or left <= ms:
                self.client.delete(key)
                continue
            if kind in ("pauses", "pause_ends"):
                members = self.client.zrange(key, 0, -1, withscores=True)
                shift = ms if kind == "pause_ends" else 0
                self.client.delete(key)
                self.client.zadd(key, {_earlier(m, ms): score - shift for m, score in members})
            elif kind != "fetch":
                self.client.set(key, _earlier(self.client.get(key), ms))
            self.client.pexpire(key, left - ms)


def _earlier(record, ms):
    head, newline, body = record.partition(b"\n")
    fields = json.loads(head)
    for name in fields.keys() & {"fetched", "since", "until"}:
        fields[name] -= ms / 1000
    for name in fields.keys() & {"last", "before", "start", "finish"}:
        fields[name] -= ms
    for place in fields.get("line", ()):
        place[1] -= ms
    return json.dumps(fields).encode() + newline + body

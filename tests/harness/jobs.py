"""Settings and helpers for jobs in RedisHostQueue."""

from scrapy import Request
from scrapy_redis.spiders import RedisSpider

from scrapy_robots_rfc import RedisHostQueue
from tests.harness.spiders import Recorder

KEY = "recorder:requests"
OURS = f"{KEY}:rfc1:"


def scrapy_redis(server):
    return {
        "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
        "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
        "SCHEDULER_PERSIST": True,
        "REDIS_URL": server.url,
        "ROBOTSTXT_RFC_REDIS_URL": server.url,
    }


def host_queue(server, **settings):
    ours = {"SCHEDULER_QUEUE_CLASS": "scrapy_robots_rfc.RedisHostQueue"}
    return scrapy_redis(server) | ours | settings


def fill(server, targets, queue_class=RedisHostQueue):
    """Store requests as a script would, with no crawl, and return the queue."""
    queue = queue_class(server.client, Recorder(), KEY)
    for target in targets:
        queue.push(Request(target) if isinstance(target, str) else target)
    return queue


def size(server):
    return len(fill(server, []))


def lent(server):
    """Count the requests that workers have taken and not yet reported on."""
    workers = server.client.zrange(f"{OURS}workers", 0, -1)
    return sum(server.client.hlen(f"{OURS}lent:{worker.decode()}") for worker in workers)


def left_over(server):
    return [key for key in server.client.keys(f"{KEY}*") if server.client.ttl(key) == -1]


def end_leases(server):
    """Spare a test the 20 s for which a dead worker keeps its requests, turns and claims."""
    for worker in server.client.zrange(f"{OURS}workers", 0, -1):
        server.client.zadd(f"{OURS}workers", {worker: 0})
    server.client.delete(f"{OURS}heard")
    for kind in ("turn", "fetch"):
        for key in server.client.keys(f"robotstxt_rfc:v?:{kind}:*"):
            server.client.delete(key)


class Fed(RedisSpider, Recorder):
    name = "recorder"


class Forgetful(Recorder):
    """Keeps no response, so that its memory is the crawl's own."""

    def parse(self, response):
        yield from response.follow_all(css="a")


class SlowCallback(Recorder):
    """Says when a callback has begun, and never ends it."""

    async def parse(self, response):
        self.logger.info("In the callback")
        await self.crawler.signals.wait_for(object())

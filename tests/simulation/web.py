"""Simulated sites, and the log of all that they were sent."""

from bisect import bisect_right
from dataclasses import dataclass, field
from math import inf

from scrapy_robots_rfc._rfc.origins import origin_of

AGENTS = ("FastBot", "SlowBot")


@dataclass(frozen=True)
class File:
    """A robots.txt that closes one of the folders /0 to /3."""

    closed: int | None = None
    delays: tuple = (0, 0)  # for each agent

    @property
    def body(self):
        rule = "" if self.closed is None else f"/{self.closed}/"
        groups = zip(AGENTS, self.delays, strict=True)
        text = "".join(f"User-agent: {a}\nCrawl-delay: {d}\nDisallow: {rule}\n" for a, d in groups)
        return text.encode()

    def allows(self, url):
        return f"/{self.closed}/" not in url

    def delay(self, agent):
        return self.delays[AGENTS.index(agent)]


@dataclass(frozen=True)
class Refuse:
    status: int = 503
    retry_after: float | None = None


@dataclass(frozen=True)
class Moved:
    to: str


HANGS, DEAD, OK = "hangs", "refuses connections", "ok"


class Timeline:
    def __init__(self, first, *changes):
        self.times, self.values = zip((-inf, first), *changes, strict=True)

    def __call__(self, hit):
        return self.values[bisect_right(self.times, hit.arrived) - 1]


class TokenBucket:
    def __init__(self, rate, burst):
        self._rate, self._burst, self._tokens, self._filled = rate, burst, burst, 0

    def __call__(self, hit):
        self._tokens = min(self._tokens + (hit.arrived - self._filled) * self._rate, self._burst)
        self._filled = hit.arrived
        if self._tokens < 1:
            return Refuse(429)
        self._tokens -= 1
        return OK


@dataclass
class Site:
    """`robots` and `pages` take a hit, and give its reply."""

    url: str
    robots: object
    pages: object = field(default_factory=lambda: Timeline(OK))
    latency: float = 0.05

    def __post_init__(self):
        self.origin = origin_of(self.url)
        self.host = self.origin.host.rstrip(".")


@dataclass(eq=False)
class Hit:
    worker: object
    site: Site
    url: str
    agent: str
    sent: float
    for_origin: Site | None  # the site whose rules it asks for; None for a page
    arrived: float = inf
    landed: float = inf  # when its worker had the whole reply
    reply: object = None
    unread: bool = False  # its worker gave up on it

    @property
    def is_file(self):
        return isinstance(self.reply, File) and not self.unread


class Web:
    def __init__(self, loop, rng, sites):
        self._loop, self._rng = loop, rng
        self.sites = {site.origin: site for site in sites}
        self.hits = []

    async def get(self, worker, url, agent, for_origin=None, on_hit=None, on_headers=None):
        site, clock = self.sites[origin_of(url)], worker.clock
        hit = Hit(worker, site, url, agent, clock.now(), for_origin)
        self.hits.append(hit)
        if on_hit:
            on_hit(hit)
        there, back, body = (site.latency * self._rng.uniform(0.1, 1) for _ in range(3))
        arrival, arrived = clock.event()

        def arrive():  # on the web's own time: a process may stall meanwhile
            hit.arrived = self._loop.time
            hit.reply = (site.robots if for_origin else site.pages)(hit)
            arrived()

        self._loop.at(hit.sent + there, arrive)
        try:
            await arrival
            await clock.sleep(10_000 if hit.reply == HANGS else back)
            if on_headers:
                on_headers(hit.reply)
            await clock.sleep(body)
        finally:
            hit.landed = clock.now()
        return hit.reply

"""Seeded worlds for paired crawls: a few sites with a trouble each, and a way to crawl them."""

import random
from dataclasses import dataclass, field

import scrapy

from tests.crawling import STOCK_QUEUE
from tests.virtual.pairs import (
    ATTEMPTS,
    HOLD,
    ROUND_TRIP,
    Login,
    SlowServer,
    chain,
    media_settings,
    with_files,
)
from tests.virtual.troubles import broken, fixed_window, flaky, outage, token_bucket
from tests.web import Reply, rules

TROUBLES = ["none", "flaky", "flaky", "broken", "broken", "bucket", "window", "outage", "dead"]
TROUBLES += ["late robots.txt", "no robots.txt"]
LONGEST_STEP = 30  # between two attempts at a site that is down


@dataclass
class Plan:
    """What one site does, and what the crawl wants of it."""

    host: str
    trouble: str
    delay: float
    refusal: Reply
    share: float  # of a flaky site's answers, or of a broken site's pages
    rate: float  # of a limiter
    down_for: float
    pages: list = field(default_factory=list)  # these three hold URLs
    files: list = field(default_factory=list)
    posts: list = field(default_factory=list)
    is_chain: bool = False

    def url(self, path):
        return f"http://{self.host}{path}"

    @property
    def allowed(self):
        urls = self.pages + self.files + self.posts
        is_closed = self.trouble == "no robots.txt"
        return {url for url in urls if "/private" not in url and not is_closed}

    @property
    def recovers(self):
        """Whether each of its pages works for a crawler that is patient enough."""
        return self.trouble not in ("flaky", "broken", "dead", "no robots.txt")

    def time_asked_for(self):
        """Return how much longer than stock Scrapy the site's own words and faults may keep us."""
        requests = len(self.allowed) + 4  # with robots.txt and logins
        tries = requests * (ATTEMPTS if not self.recovers else 1.5)
        seconds = tries * (self.delay + 1.5 * ROUND_TRIP) if self.delay else 0
        match self.trouble:
            case "bucket" | "window":
                each = 2 / self.rate + self.refusal.headers.get("Retry-After", 0)
                return seconds + requests * each + LONGEST_STEP
            case "outage" | "late robots.txt":
                return seconds + self.down_for + LONGEST_STEP + requests / 2
            case "dead":
                return seconds + 600
            case "no robots.txt":
                return HOLD + LONGEST_STEP
        return seconds

    def build(self, side, seed):
        lines = ["Disallow: /private", *[f"Crawl-delay: {self.delay}"] * bool(self.delay)]
        is_down = outage(0, self.down_for if self.trouble == "late robots.txt" else 0)

        def robots(hit):
            is_unreachable = self.trouble == "no robots.txt" or is_down(hit.path, hit.time)
            return Reply("", 503) if is_unreachable else rules(*lines)

        side.site(self._refuses(f"{seed} {self.host}"), robots, self.refusal, host=self.host)

    def _refuses(self, seed):
        return {
            "flaky": flaky(self.share, seed),
            "broken": broken(self.share, seed),
            "bucket": token_bucket(self.rate, random.Random(seed).choice([1, 5, 20])),
            "window": fixed_window(self.rate * 10, 10),
            "outage": outage(random.Random(seed).choice([0, 0.5]), self.down_for),
            "dead": lambda path, now: True,
        }.get(self.trouble)

    def targets(self):
        posts = [scrapy.Request(url, method="POST") for url in self.posts]
        if self.is_chain:
            return [chain(self.pages), *posts]
        return [with_files(self.pages[0], self.files), *self.pages[1:], *posts]


class World:
    """`scale` multiplies the number of pages."""

    def __init__(self, seed, folder, scale=1):
        self._rng = rng = random.Random(seed)
        self._seed, self._folder = seed, folder
        self.plans = [self._plan(f"site{n}.test", scale) for n in range(rng.choice([1, 2, 4]))]
        self.shared_hosts = [f"s{n}.example.org" for n in range(rng.choice([0, 0, 40]) * scale)]
        self.crawlers = rng.choice([1, 1, 1, 2])
        self.stops_after = rng.choice([None, None, 0.5, 3, 20]) if self.crawlers == 1 else None
        self.settings = {
            "CONCURRENT_REQUESTS": rng.choice([8, 16, 32]),
            "CONCURRENT_REQUESTS_PER_DOMAIN": rng.choice([1, 8, 8, 16]),
            **rng.choice([{}, {}, {}, {"DOWNLOAD_DELAY": 0.5}, {"AUTOTHROTTLE_ENABLED": True}]),
            **rng.choice([{}, {}, STOCK_QUEUE]),
        }
        # Stock Scrapy itself never ends if it is stopped while pages wait for a login.
        if not self.stops_after and rng.random() < 0.4:
            self.settings["DOWNLOADER_MIDDLEWARES"] = {Login: rng.choice([50, 543])}
            self.plans[0].pages += [self.plans[0].url(f"/members/{n}") for n in range(3)]

    def __repr__(self):
        sites = [
            (p.trouble, len(p.pages), p.is_chain, p.delay, p.share, p.rate, p.refusal.headers)
            for p in self.plans
        ]
        how = f"{self.crawlers} crawler(s), stop after {self.stops_after}, {self.settings}"
        return f"<{sites}, {len(self.shared_hosts)} shared hosts, {how}>"

    def _plan(self, host, scale):
        rng = self._rng
        trouble = rng.choice(TROUBLES)
        gives_orders = trouble in ("bucket", "window", "outage") and rng.random() < 0.4
        headers = {"Retry-After": rng.choice([1, 5])} if gives_orders else {}
        plan = Plan(
            host,
            trouble,
            delay=rng.choice([0, 0, 0, 0.3, 5]),
            refusal=Reply("", rng.choice([429, 502, 503, 504]), headers),
            share=rng.choice([0.05, 0.15, 0.3]),
            rate=rng.choice([1, 5, 20]),
            down_for=rng.choice([3, 20, 60]),
            is_chain=rng.random() < 0.25,
        )
        for n in range(rng.choice([3, 20, 60]) * scale):
            plan.pages.append(plan.url(f"/private/{n}" if n % 10 == 2 else f"/{n}"))
        if not plan.is_chain and rng.random() < 0.3:
            plan.files = [plan.url(f"/{kind}/{n}.pdf") for kind in ("a", "private") for n in "1234"]
        plan.posts = [plan.url(f"/order/{n}") for n in range(rng.choice([0, 0, 3]))]
        return plan

    def scene(self, side):
        for plan in self.plans:
            plan.build(side, self._seed)
        targets = [target for plan in self.plans for target in plan.targets()]
        targets += [site.url("/") for site in SlowServer(8).sites(side, self.shared_hosts)]
        if self._seed % 3:
            random.Random(self._seed).shuffle(targets)
        folder = self._folder / ("ours" if side.is_ours else "stock")
        settings = self.settings | media_settings(str(folder / "files"))
        if self.stops_after:
            settings["JOBDIR"] = str(folder / "job")
            side.crawl(targets, settings=settings | {"CLOSESPIDER_TIMEOUT": self.stops_after})
        side.crawl(*(targets[n :: self.crawlers] for n in range(self.crawlers)), settings=settings)

"""Seeded worlds for paired crawls: a few sites with a trouble each, and a way to crawl them."""

import random
from dataclasses import dataclass, field

import scrapy

from tests.harness.crawling import STOCK_QUEUE
from tests.harness.judge import ATTEMPTS, LONGEST_STEP
from tests.harness.network import SLOW_LOOKUP, Network
from tests.harness.pairs import (
    FEEDS,
    HOLD,
    ROUND_TRIP,
    TEMPLATE,
    Login,
    SlowServer,
    chain,
    fed_by,
    media_settings,
    with_files,
)
from tests.harness.troubles import broken, fixed_window, flaky, outage, token_bucket
from tests.harness.virtual_web import REFUSED, TLS_ERROR
from tests.harness.web import Reply, rules

# A site has a trouble of the whole host, and may have errors of single pages on top.
LIMITERS = ["bucket", "window"]
MIXABLE = ["none", "none", "none", "outage", "outage", *LIMITERS]
TROUBLES = [*MIXABLE, "dead", "slow", "late robots.txt", "no robots.txt"]
ERRORS = ["none", "none", "flaky", "broken", "broken run"]
CROWD = ["healthy"] * 12 + ["no such name", "slow name", "refuses connections", "TLS error"]
SLOW_ANSWER = 35
DOWNLOAD_TIMEOUT = 180


@dataclass
class Plan:
    """What one site does, and what the crawl wants of it."""

    host: str
    trouble: str
    refusal: Reply  # what the trouble answers
    errors: str
    error: Reply  # what a flaky or broken page answers
    delay: float
    share: float  # of a flaky site's answers, or of a broken site's pages
    rate: float  # of a limiter
    down_for: float
    has_cdn: bool  # which serves a page again from its cache, whatever the origin does
    is_chain: bool
    pages: list = field(default_factory=list, repr=False)  # these three hold URLs
    files: list = field(default_factory=list, repr=False)
    posts: list = field(default_factory=list, repr=False)

    def url(self, path):
        return f"http://{self.host}{path}"

    @property
    def allowed(self):
        return {url for url in self.pages + self.files + self.posts if "/private" not in url}

    @property
    def never_works(self):
        return self.trouble in ("dead", "no robots.txt")

    def time_asked_for(self):
        """Return how much longer than stock Scrapy the site's own words and faults may keep us."""
        requests = len(self.allowed) + 4  # with robots.txt and logins
        tries = requests * (ATTEMPTS if self.errors != "none" or self.never_works else 1.5)
        seconds = tries * (self.delay + 1.5 * ROUND_TRIP) if self.delay else 0
        match self.trouble:
            case "bucket" | "window":
                each = 2 / self.rate + sum(self.refusal.headers.values())
                return seconds + tries / 1.5 * each + LONGEST_STEP
            case "outage" | "late robots.txt":
                return seconds + self.down_for + LONGEST_STEP + requests / 2
            case "slow":
                return SLOW_ANSWER
        return seconds

    def build(self, side, seed):
        seed = f"{seed} {self.host}"
        lines = ["Disallow: /private", *[f"Crawl-delay: {self.delay}"] * bool(self.delay)]
        is_late = outage(0, self.down_for if self.trouble == "late robots.txt" else 0)
        refuses, errs, cached = self._refuses(seed), self._errs(seed), set()
        phase = random.Random(seed).uniform(0, 1000)
        after = SLOW_ANSWER * (self.trouble == "slow")

        def robots(hit):
            is_unreachable = self.trouble == "no robots.txt" or is_late(hit.path, hit.time)
            return Reply("", 503) if is_unreachable else Reply(rules(*lines), after=after)

        def page(hit):
            if hit.path in cached:
                return Reply(headers={"Age": 5})
            if refuses and refuses(hit.path, side.now + phase):
                return self.refusal
            if errs and errs(hit.path, side.now):
                return self.error
            if self.has_cdn and hit.request.method == "GET":
                cached.add(hit.path)
            return Reply(after=after)

        side.serve(page, robots, host=self.host)

    def _refuses(self, seed):
        return {
            "bucket": token_bucket(self.rate, random.Random(seed).choice([1, 5, 20])),
            "window": fixed_window(self.rate * 10, 10),
            "outage": outage(random.Random(seed).choice([0, 0.5, 0.5]), self.down_for),
            "dead": lambda path, now: True,
        }.get(self.trouble)

    def _errs(self, seed):
        run = self.pages[len(self.pages) // 3 :][: round(2 * self.share * len(self.pages))]
        return {
            "flaky": flaky(self.share, seed),
            "broken": broken(self.share, seed),
            "broken run": lambda path, now: self.url(path) in run,
        }.get(self.errors)

    def targets(self):
        posts = [scrapy.Request(url, method="POST") for url in self.posts]
        if self.is_chain:
            return [chain(self.pages), *posts]
        return [with_files(self.pages[0], self.files), *self.pages[1:], *posts]


class World:
    """`scale` multiplies the number of pages. The crowd is hosts with one page each."""

    def __init__(self, seed, folder, scale=1):
        self._rng = rng = random.Random(seed)
        self._seed, self._folder = seed, folder
        self.feed = list(FEEDS)[seed % len(FEEDS)]
        self.plans = [self._plan(f"site{n}.test", scale) for n in range(rng.choice([1, 2, 4]))]
        self.shared_hosts = [f"s{n}.example.org" for n in range(rng.choice([0, 0, 0, 40]) * scale)]
        self.crowd = {f"h{n}.com": rng.choice(CROWD) for n in range(rng.choice([0, 50]) * scale)}
        self.our_outage = self._our_outage() if self.crowd and rng.random() < 0.5 else {}
        self.crawlers = rng.choice([1, 1, 1, 2])
        can_stop = self.crawlers == 1 and self.feed == "start" and not self.our_outage
        self.stops_after = rng.choice([None, 0.5, 3, 20]) if can_stop else None
        self.settings = {
            "CONCURRENT_REQUESTS": rng.choice([8, 16, 32]),
            "CONCURRENT_REQUESTS_PER_DOMAIN": rng.choice([1, 8, 8, 16]),
            **rng.choice([{}, {}, TEMPLATE, {"DOWNLOAD_DELAY": 0.5}, {"AUTOTHROTTLE_ENABLED": 1}]),
            **rng.choice([{}, {}, STOCK_QUEUE]),
        }
        # Stock Scrapy itself never ends if it is stopped while pages wait for a login.
        if not self.stops_after and rng.random() < 0.4:
            self.settings["DOWNLOADER_MIDDLEWARES"] = {Login: rng.choice([50, 543])}
            self.plans[0].pages += [self.plans[0].url(f"/members/{n}") for n in range(3)]

    def __repr__(self):
        sites = "".join(f"{len(plan.pages)} pages: {plan}\n" for plan in self.plans)
        others = f"{len(self.shared_hosts)} shared hosts, a crowd of {len(self.crowd)}"
        how = f"{self.crawlers} crawler(s) fed by {self.feed}, stop after {self.stops_after}"
        return f"{sites}{others}, our outage {self.our_outage}, {how}, {self.settings}"

    @property
    def has_hosts_that_never_work(self):
        return any(p.never_works for p in self.plans) or set(self.crowd.values()) > {"healthy"}

    def time_of_our_outage(self):
        if not self.our_outage:
            return 0
        _, ends = self.our_outage.get("dns_away") or self.our_outage["uplink_away"]
        is_silent = "uplink_away" in self.our_outage and not self.our_outage["fails_at_once"]
        return ends + SLOW_LOOKUP + LONGEST_STEP + DOWNLOAD_TIMEOUT * is_silent

    def _our_outage(self):
        rng = self._rng
        seconds = rng.choice([10, 40, HOLD - 30])
        kinds = [{"uplink_away": (1.5, 1.5 + seconds)}]
        # The other feeds begin with one host, which without DNS looks like a mistyped name.
        if self.feed in ("start", "lazy start", "spider_idle"):
            kinds.append({"dns_away": (0, seconds)})
        return rng.choice(kinds) | {"fails_at_once": rng.random() < 0.5}

    def _refusal(self, trouble):
        rng = self._rng
        seconds = rng.choice([1, 5])
        orders = [
            Reply("", rng.choice([429, 503]), {"Retry-After": seconds}),
            Reply("", 429, {"X-RateLimit-Reset": seconds}),
        ]
        if trouble in LIMITERS:
            return rng.choice([Reply("", 429), Reply("", 503), Reply("", 503), *orders])
        failures = [REFUSED, *(Reply("", status) for status in (500, 502, 503, 504, 521))]
        return rng.choice(failures if trouble == "dead" else [*failures, Reply("", 429), *orders])

    def _plan(self, host, scale):
        rng = self._rng
        trouble = rng.choice(TROUBLES)
        errors = rng.choice(ERRORS) if trouble in MIXABLE else "none"
        plan = Plan(
            host,
            trouble,
            self._refusal(trouble),
            errors,
            error=Reply("", rng.choice([500, 502, 503, 504, 429 if errors == "flaky" else 521])),
            delay=rng.choice([0, 0, 0, 0.3, 5]) * (trouble != "slow"),
            share=rng.choice([0.05, 0.15, 0.3]),
            rate=rng.choice([1, 5, 20]),
            down_for=rng.choice([3, 20, 60]),
            # With no canary, broken pages may waste the hold that an outage would need.
            has_cdn="none" in (trouble, errors) and rng.random() < 0.2,
            is_chain=rng.random() < 0.25,
        )
        for n in range(rng.choice([3, 20, 60]) * scale):
            plan.pages.append(plan.url(f"/private/{n}" if n % 10 == 2 else f"/{n}"))
        if not plan.is_chain and rng.random() < 0.3:
            plan.files = [plan.url(f"/{kind}/{n}.pdf") for kind in ("a", "private") for n in "1234"]
        plan.posts = [plan.url(f"/order/{n}") for n in range(rng.choice([0, 0, 3]))]
        return plan

    def _build_the_crowd(self, side):
        slow = [host for host, kind in self.crowd.items() if kind == "slow name"]
        side.web.network = Network(slow, **self.our_outage)
        replies = {"healthy": "ok", "refuses connections": REFUSED, "TLS error": TLS_ERROR}
        for host, kind in self.crowd.items():
            if reply := replies.get(kind):
                side.web.site(reply, {"*": reply}, host, latency=0.5)
        return [f"http://{host}/" for host in self.crowd]

    def scene(self, side):
        for plan in self.plans:
            plan.build(side, self._seed)
        targets = [target for plan in self.plans for target in plan.targets()]
        targets += [site.url("/") for site in SlowServer(8).sites(side, self.shared_hosts)]
        targets += self._build_the_crowd(side)
        if self._seed % 3 or self.our_outage:
            random.Random(self._seed).shuffle(targets)
        targets = fed_by(self.feed, side, targets)
        folder = self._folder / ("ours" if side.is_ours else "stock")
        settings = self.settings | media_settings(str(folder / "files"))
        if self.stops_after:
            settings["JOBDIR"] = str(folder / "job")
            side.crawl(targets, settings=settings | {"CLOSESPIDER_TIMEOUT": self.stops_after})
        shares = (targets[n :: self.crawlers] for n in range(self.crawlers))
        side.crawl(*shares, settings=settings, spider=FEEDS[self.feed])

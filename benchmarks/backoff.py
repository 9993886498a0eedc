"""Sites that fail or limit us, crawled by real Scrapy on a virtual clock.

With PYTHONPATH set to another checkout, this measures that checkout's add-on.
"""

# ruff: noqa: E402  (the reactor and the virtual clock must be in place before the add-on loads)

import argparse
import gc
from functools import partial
from math import inf
from statistics import median

from scrapy.utils.reactor import install_reactor

install_reactor("twisted.internet.asyncioreactor.AsyncioSelectorReactor")

import cases  # noqa: F401  (puts the tests on the path)

from tests.harness import clock, loopback

clock.install()
loopback.confine()

import scrapy_robots_rfc
from tests.harness.pairs import (
    ATTEMPTS,
    after_those_in_flight,
    broken_pages,
    one_site,
    pair,
    play,
    subdomains,
)
from tests.harness.troubles import (
    broken,
    broken_section,
    either,
    fixed_window,
    flaky,
    flapping,
    outage,
    token_bucket,
)
from tests.harness.web import Reply, rules

LIMITERS = {  # each with its rate
    "token bucket of 1 a second": (partial(token_bucket, 1, 5), 1),
    "token bucket of 5 a second": (partial(token_bucket, 5, 5), 5),
    "token bucket of 20 a second": (partial(token_bucket, 20, 20), 20),
    "token bucket of 1 a second, no burst": (partial(token_bucket, 1, 1), 1),
    "token bucket of 5 a second, no burst": (partial(token_bucket, 5, 1), 5),
    "token bucket of 20 a second, no burst": (partial(token_bucket, 20, 1), 20),
    "fixed window of 50 in 10 s": (partial(fixed_window, 50, 10), 5),
    "fixed window of 100 in 60 s": (partial(fixed_window, 100, 60), 100 / 60),
}
FIVE_A_SECOND = "token bucket of 5 a second", "fixed window of 50 in 10 s"


class Bench:
    """Owns the sizes and seeds of a run, and plays a site once for each seed."""

    def __init__(self, options):
        self.is_quick = options.quick
        self.pages = options.pages or (500 if options.quick else 1000)
        self.seeds = range(1, 1 + (options.seeds or (1 if options.quick else 10)))
        self._refusal = Reply("", options.status)

    def ours(self, new_refuses, pages=None, is_ours=True, **options):
        """`new_refuses` is given the seed. For odd seeds the latency varies."""
        options = {"refusal": self._refusal} | options
        return [
            play(
                one_site(partial(new_refuses, seed), pages or self.pages, **options), is_ours, seed
            )
            for seed in self.seeds
        ]

    def against_stock(self, new_refuses, pages=None, **options):
        stock = self.ours(new_refuses, pages, is_ours=False, **options)
        runs = list(zip(stock, self.ours(new_refuses, pages, **options), strict=True))
        return "; ".join(
            [
                figure("fewer pages than stock", (len(a.got) - len(b.got) for a, b in runs)),
                figure("time over stock's", (b.seconds / a.seconds for a, b in runs), ".2f"),
                figure("seconds more", (b.seconds - a.seconds for a, b in runs)),
                figure("requests over stock's", (sent(b) / sent(a) for a, b in runs), ".2f"),
            ]
        )

    def lost(self, runs):
        return figure("lost", (self.pages - len(run.got) for run in runs))


def figure(name, values, form=".0f", worst=max):
    """Give the median of some values, and the worst of them."""
    values = list(values)
    text = f"{name} {median(values):{form}}"
    return f"{text} (worst {worst(values):{form}})" if len(values) > 1 else text


def sent(side):
    return len(side.page_hits)


def share_of_rate(shares):
    return figure("of its rate", shares, ".0%", min)


def share_refused(runs):
    return figure("refused", (len(run.refused) / sent(run) for run in runs), ".1%")


def noise(bench):
    """Answers that are refused at random, and pages that are broken for good."""
    for trouble in (flaky, broken):
        for share in (0.05, 0.3) if bench.is_quick else (0.01, 0.05, 0.15, 0.3):
            yield f"{share:.0%} {trouble.__name__}: {bench.against_stock(partial(trouble, share))}"


def limiters(bench):
    """A rate limiter that sends no Retry-After."""
    for name, (limiter, rate) in LIMITERS.items():
        runs = bench.ours(lambda seed, limiter=limiter: limiter())
        speed = share_of_rate(len(run.got) / run.seconds / rate for run in runs)
        yield f"{name}: {bench.lost(runs)}; {speed}; {share_refused(runs)}"


def with_no_limiter(refuses, pages):
    """Return the pages that Scrapy's retries get from a site, and the requests that this takes."""
    got = requests = 0
    for page in range(pages):
        for _ in range(ATTEMPTS):
            requests += 1
            if not refuses(f"/{page}", 0):
                got += 1
                break
    return got, requests


def limiters_with_noise(bench):
    """A limiter of 5 a second with errors on top, against the same site with no limiter."""

    def both(limiter, trouble, share, seed):
        return either(limiter(), trouble(share, seed))

    for name in FIVE_A_SECOND:
        limiter, rate = LIMITERS[name]
        for trouble, share in ((flaky, 0.05), (broken, 0.05), (broken, 0.3)):
            free = [with_no_limiter(trouble(share, seed), bench.pages) for seed in bench.seeds]
            runs = list(zip(free, bench.ours(partial(both, limiter, trouble, share)), strict=True))
            lost = figure("good pages lost", (max(got - len(run.got), 0) for (got, _), run in runs))
            speed = share_of_rate(requests / run.seconds / rate for (_, requests), run in runs)
            yield f"{name}, {share:.0%} {trouble.__name__}: {lost}; {speed}"


def limiters_after_outages(bench):
    """A limiter of 5 a second, whose host is down for 100 s early on."""
    for name in FIVE_A_SECOND:
        limiter, rate = LIMITERS[name]
        runs = bench.ours(lambda seed, new=limiter: either(outage(seed % 10, 100), new()))
        speed = share_of_rate(len(run.got) / (run.seconds - 100) / rate for run in runs)
        yield f"{name}: {bench.lost(runs)}; {speed}"


def outages(bench):
    """Everything is refused for 60 s, from some moment in the crawl."""
    runs = bench.ours(lambda seed: outage(seed % 10 / 3, 60))
    later = (after_those_in_flight(run.refused) for run in runs)
    seconds = figure("seconds", (run.seconds for run in runs))
    yield f"{bench.lost(runs)}; {figure('requests after those in flight', later)}; {seconds}"


def repeated_outages(bench):
    """One request a second, to a host that is up for about 100 s and down for 60 by turns."""
    settings = {"CONCURRENT_REQUESTS_PER_DOMAIN": 1}
    runs = bench.ours(partial(flapping, 100, 60), settings=settings, robots=rules("Crawl-delay: 1"))
    yield f"{bench.lost(runs)}; {figure('seconds', (run.seconds for run in runs))}"


def broken_runs(bench):
    """Broken pages that may look like an outage, or like a limiter's windows."""

    def among(numbers):
        return lambda seed: broken_pages(numbers)

    yield f"page 5 of a chain of 50: {bench.against_stock(among([5]), 50, chained=True)}"
    yield f"5% of a chain of 200: {bench.against_stock(partial(broken, 0.05), 200, chained=True)}"
    yield f"30 in a row among 300: {bench.against_stock(among(range(100, 130)), 300)}"
    if bench.is_quick:
        return
    yield f"four in five of 400 in a row among 1,000: {bench.against_stock(broken_section, 1000)}"
    for run, concurrency in (5, 1), (10, 8), (40, 16):
        runs = among([page for page in range(100, 3000) if page % (5 * run) < run])
        result = bench.against_stock(runs, 3000, settings={"CONCURRENT_REQUESTS": concurrency})
        yield f"a fifth of 3,000 in runs of {run}, {concurrency} at a time: {result}"


def dead_host(bench):
    """A host that refuses every page for good."""
    runs = bench.ours(lambda seed: outage(0, inf))
    seconds = figure("seconds", (run.seconds for run in runs))
    yield f"{figure('requests', map(sent, runs))}; {seconds}"


def paired(bench):
    """One crawl of each site without the add-on, and one with it. `--quick` leaves these out."""
    too_many = {"refusal": Reply("", 429)}
    scenes = {
        "1,000 URLs, 5% 503 at random": one_site(partial(flaky, 0.05, 1), 1000),
        "1,000 URLs, 30% 503 at random": one_site(partial(flaky, 0.3, 1), 1000),
        "1,000 URLs, 30% 429 at random": one_site(partial(flaky, 0.3, 2), 1000, **too_many),
        "a chain of 50, page 5 broken": one_site(partial(broken_pages, [5]), 50, chained=True),
        "30 broken in a row among 300": one_site(partial(broken_pages, range(100, 130)), 300),
        "1,200 subdomains on a server that handles 8 a second": subdomains(1200),
        "1,000 URLs, a token bucket of 5 a second": one_site(
            partial(token_bucket, 5, 5), 1000, **too_many
        ),
        "300 URLs, 502 for 60 s": one_site(partial(outage, 0.5, 60), 300, refusal=Reply("", 502)),
        "10,000 URLs, 503 for good": one_site(partial(outage, 0, inf), 10_000),
    }
    for name, scene in scenes.items():
        stock, ours = pair(scene, seed=1)
        yield f"{name}\n    stock: {describe(stock)}\n    ours:  {describe(ours)}"


def describe(side):
    text = f"{len(side.got)} pages in {side.seconds:.0f} s"
    text += f", {len(side.refused)} of {sent(side)} requests refused"
    text += f", at most {side.server.most_queued} queued at the server" if side.server else ""
    return text + (", with the ERROR" if side.logged("ERROR") else "")


QUICK = noise, limiters, limiters_with_noise, limiters_after_outages, outages, repeated_outages
QUICK += broken_runs, dead_host
CASES = {case.__name__: case for case in (*QUICK, paired)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="case", help=", ".join(CASES))
    parser.add_argument("--quick", action="store_true", help="fewer sites, seeds and pages")
    parser.add_argument("--seeds", type=int, help="crawls of each site (10, or 1 if quick)")
    parser.add_argument("--pages", type=int, help="URLs on each site (1000, or 500 if quick)")
    parser.add_argument("--status", type=int, default=503, help="of a failed page (503)")
    options = parser.parse_args()
    if unknown := set(options.names) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    bench = Bench(options)
    chosen = [CASES[name] for name in options.names] or (QUICK if options.quick else CASES.values())
    print(f"{scrapy_robots_rfc.__path__[0]}: {bench.pages} URLs, {len(bench.seeds)} seed(s)")
    gc.freeze()  # a collection need never look at the modules
    with clock.virtual_time():
        for case in chosen:
            print(f"{case.__name__}: {case.__doc__}", flush=True)
            for line in case(bench):
                print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()

"""Sites that refuse requests: many seeds on the back-off logic alone, and a few paired crawls."""

# ruff: noqa: E402  (the reactor and the virtual clock must be in place before the add-on loads)

from functools import partial
from math import inf
from statistics import median

from scrapy.utils.reactor import install_reactor

install_reactor("twisted.internet.asyncioreactor.AsyncioSelectorReactor")

from cases import main

from tests import loopback
from tests.virtual import clock

clock.install()
loopback.confine()

from tests.core.backoff_model import (
    broken,
    broken_section,
    crawl,
    either,
    fixed_window,
    flaky,
    flapping,
    outage,
    token_bucket,
)
from tests.virtual import pairs
from tests.virtual.pairs import HOLD, broken_pages, one_site
from tests.web import Reply, rules

SEEDS = range(100)
SHARES = 0.01, 0.05, 0.15, 0.3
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


def figure(name, values, form, median_must=None, worst_must=None, worst=max):
    """Give the median and the worst of some values, each beside the bound that it must keep."""
    values, parts = list(values), []
    for kind, pick, must in (("median", median, median_must), ("worst", worst, worst_must)):
        value = pick(values)
        parts.append(f"{kind} {value:{form}}")
        if must is not None:
            parts[-1] += f" ({'within' if worst(value, must) == must else 'MISSES'} {must:{form}})"
    return f"{name} {', '.join(parts)}"


def with_stock(new_refuses, pages, **options):
    """Return stock Scrapy's outcome and ours, for each seed."""
    return [
        [crawl(new_refuses(seed), pages, seed, stock, **options) for stock in (True, False)]
        for seed in SEEDS
    ]


def fewer_pages(runs):
    return figure("fewer pages than stock:", (a.pages - b.pages for a, b in runs), ".0f", None, 0)


def seconds_more(runs):
    return figure("seconds more:", (ours.seconds - stock.seconds for stock, ours in runs), ".0f")


def noise(bench):
    """Answers that are refused at random, and pages that are broken for good."""
    for pages in (1000, 10_000):
        for trouble in (flaky, broken):
            for share in SHARES:
                runs = with_stock(partial(trouble, share), pages)
                ratios = (ours.seconds / stock.seconds for stock, ours in runs)
                time = figure("time over stock's:", ratios, ".2f", 1.5, 4)
                yield f"{pages} URLs, {share:.0%} {trouble.__name__}; {fewer_pages(runs)}; {time}"


def limiters(bench):
    """1,000 URLs behind a rate limiter that sends no Retry-After."""
    for name, (limiter, rate) in LIMITERS.items():
        runs = [crawl(limiter(), 1000, seed) for seed in SEEDS]
        reached = (run.pages / run.seconds / rate for run in runs)
        figures = (
            figure("lost:", (1000 - run.pages for run in runs), ".0f", None, 0),
            figure("of its rate:", reached, ".0%", 0.85, worst=min),
            figure("refused:", (len(run.refused) / run.sent for run in runs), ".1%", 0.08),
        )
        yield "; ".join([name, *figures])


def limiters_with_noise(bench):
    """1,000 URLs behind a limiter of 5 a second, against the same site with no limiter."""
    for name in ("token bucket of 5 a second", "fixed window of 50 in 10 s"):
        limiter, rate = LIMITERS[name]
        for trouble, share in ((flaky, 0.05), (broken, 0.05), (broken, 0.3)):
            runs = [
                (
                    crawl(trouble(share, seed), 1000, seed, stock=True),
                    crawl(either(limiter(), trouble(share, seed)), 1000, seed),
                )
                for seed in SEEDS
            ]
            lost = figure("lost:", (max(free.pages - ours.pages, 0) for free, ours in runs), ".0f")
            reached = (free.sent / ours.seconds / rate for free, ours in runs)
            speed = figure("of its rate:", reached, ".0%", worst=min)
            yield f"{name}, {share:.0%} {trouble.__name__}; {lost}; {speed}"


def outages(bench):
    """Everything is refused for 60 s, from some moment in a crawl of 1,000 URLs."""
    runs = [crawl(outage(seed / 10, 60), 1000, seed) for seed in SEEDS]
    later = (sum(sent > run.refused[0][1] for sent, _ in run.refused) for run in runs)
    yield figure("lost:", (1000 - run.pages for run in runs), ".0f", None, 0)
    yield figure("requests after those in flight:", later, ".0f", None, 20)


def limiters_after_outages(bench):
    """1,000 URLs behind a limiter of 5 a second, whose host is down for 100 s early on."""
    for name in ("token bucket of 5 a second", "fixed window of 50 in 10 s"):
        limiter, rate = LIMITERS[name]
        runs = [crawl(either(outage(seed / 10, 100), limiter()), 1000, seed) for seed in SEEDS]
        lost = figure("lost:", (1000 - run.pages for run in runs), ".0f")
        reached = (run.pages / (run.seconds - 100) / rate for run in runs)
        yield f"{name}; {lost}; {figure('of its rate after that:', reached, '.0%', worst=min)}"


def broken_runs(bench):
    """Broken pages that may look like an outage. They may cost one hold in all."""

    def among(numbers):
        return lambda seed: lambda page, now: page in numbers

    for name, new_refuses, pages, options in (
        ("page 5 of a chain of 50", among([5]), 50, {"chain": True}),
        ("5% of a chain of 200", partial(broken, 0.05), 200, {"chain": True}),
        ("30 in a row among 300", among(range(100, 130)), 300, {}),
        ("5 in a row among 40, Crawl-delay 30", among(range(10, 15)), 40, {"delay": 30}),
    ):
        runs = with_stock(new_refuses, pages, **options)  # the model's stock keeps the delay too
        holds = ((ours.seconds - stock.seconds) / HOLD for stock, ours in runs)
        yield f"{name}; {fewer_pages(runs)}; {figure('holds more:', holds, '.1f', None, 1.5)}"


def many_broken_runs(bench):
    """3,000 URLs, of which every fifth is broken, in runs that pass for a limiter's windows."""

    def in_runs_of(run, seed):
        return lambda page, now: page >= 100 and page % (5 * run) < run

    for run, concurrency in (5, 1), (10, 8), (40, 16):
        runs = with_stock(partial(in_runs_of, run), 3000, concurrency=concurrency)
        yield f"runs of {run}, {concurrency} at a time; {fewer_pages(runs)}; {seconds_more(runs)}"


def mostly_broken_section(bench):
    """1,000 URLs, with 400 in a row of which four in five are broken."""
    runs = with_stock(broken_section, 1000)
    yield f"{fewer_pages(runs)}; {seconds_more(runs)}"


def repeated_outages(bench):
    """1,000 URLs at one a second, on a host that is up for about 100 s and then down for 60."""
    runs = [crawl(flapping(100, 60, seed), 1000, seed, concurrency=1, delay=1) for seed in SEEDS]
    yield figure("lost:", (1000 - run.pages for run in runs), ".0f", None, 0)
    yield figure("seconds:", (run.seconds for run in runs), ".0f")


def dead_host(bench):
    """10,000 URLs on a host that refuses everything for good."""
    runs = [crawl(outage(0, inf), 10_000, seed) for seed in SEEDS]
    yield figure("requests:", (run.sent for run in runs), ".0f", None, 200)
    yield figure("seconds:", (run.seconds for run in runs), ".0f", None, 600)


def paired(bench):
    """Real Scrapy on a virtual clock, without the add-on and with it."""
    too_many, delay = {"refusal": Reply("", 429)}, {"robots": rules("Crawl-delay: 30")}
    scenes = {
        "1,000 URLs, 5% 503 at random": one_site(partial(flaky, 0.05, 1), 1000),
        "1,000 URLs, 30% 503 at random": one_site(partial(flaky, 0.3, 1), 1000),
        "1,000 URLs, 30% 429 at random": one_site(partial(flaky, 0.3, 2), 1000, **too_many),
        "a chain of 50, page 5 broken": one_site(partial(broken_pages, [5]), 50, chained=True),
        "30 broken in a row among 300": one_site(partial(broken_pages, range(100, 130)), 300),
        "Crawl-delay 30, 5 broken in a row among 40": one_site(
            partial(broken_pages, range(10, 15)), 40, **delay
        ),
        "1,200 subdomains on a server that handles 8 a second": pairs.subdomains(1200),
        "1,000 URLs, a token bucket of 5 a second": one_site(
            partial(token_bucket, 5, 5), 1000, **too_many
        ),
        "300 URLs, 502 for 60 s": one_site(partial(outage, 0.5, 60), 300, refusal=Reply("", 502)),
        "10,000 URLs, 503 for good": one_site(partial(outage, 0, inf), 10_000),
    }
    with clock.virtual_time():
        for name, scene in scenes.items():
            stock, ours = pairs.pair(scene, seed=1)
            yield f"{name}\n    stock: {describe(stock)}\n    ours:  {describe(ours)}"


def describe(side):
    text = f"{len(side.got)} pages in {side.seconds:.0f} s"
    text += f", {len(side.refused)} of {len(side.page_hits)} requests refused"
    text += f", at most {side.server.most_queued} queued at the server" if side.server else ""
    return text + (", with the ERROR" if side.logged("ERROR") else "")


if __name__ == "__main__":
    limited = limiters, limiters_with_noise, limiters_after_outages
    in_runs = broken_runs, many_broken_runs, mostly_broken_section
    main(__doc__, noise, *limited, outages, repeated_outages, *in_runs, dead_host, paired)

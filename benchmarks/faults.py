"""Crawls under load and faults, at full size. Needs Linux, and redis-server on PATH."""

import os
import time
from contextlib import suppress

from cases import main

from tests.harness.crowd import fetched_from, urls_of
from tests.harness.faulty_spiders import ALL_QUEUED, Announcer, Lazy
from tests.harness.redis_server import RedisServer
from tests.harness.slow_link import SlowLink
from tests.harness.web import HANG, gaps, redirect, rules, wait_until

LINKS = 300
PATIENCE = 1800


def most_open_files(run, until):
    most = 0
    while run.process.poll() is None and not until():
        with suppress(OSError):  # it has just ended
            most = max(most, len(os.listdir(f"/proc/{run.process.pid}/fd")))
        time.sleep(0.1)
    return most


def timed_stop(run):
    began = time.monotonic()
    result = run.interrupt(PATIENCE, errors=True)
    return result, time.monotonic() - began


def tally(sites, urls):
    fetched = fetched_from(sites)
    return f"{len(set(urls) - set(fetched))} lost, {len(fetched) - len(set(fetched))} fetched twice"


def waiting_hosts(bench):
    """20,000 hosts of 2 URLs at Crawl-delay 3600, stopped and resumed under ulimit -n 256."""
    crowd, settings = bench.crowd, {"JOBDIR": bench.folder / "job"}
    settings["ROBOTSTXT_RFC_MAX_CRAWL_DELAY"] = 3600  # meeting all the hosts takes minutes
    sites = crowd.sites(20_000, rules("Crawl-delay: 3600"))
    urls = urls_of(sites, 2)
    run = bench.launch(urls, settings, Announcer, open_files=256)
    most = most_open_files(run, lambda: crowd.quiet_for(5) and ALL_QUEUED in run.log)
    met = sum(bool(site.hits) for site in sites)
    yield f"{met} hosts met, at most {most} open files, stop in {timed_stop(run)[1]:.1f} s"

    for site in sites:
        site.pages["/robots.txt"] = ""
    began, resumed = time.monotonic(), bench.launch([], settings, open_files=256)
    most = most_open_files(resumed, lambda: time.monotonic() - began > PATIENCE)
    resumed.finish(errors=True)
    yield f"resumed in {time.monotonic() - began:.0f} s, at most {most} open files"
    yield f"{tally(sites, urls)}, {len(run.logged('ERROR') + resumed.logged('ERROR'))} errors"


def over_a_slow_link(bench):
    server = RedisServer(bench.folder)
    bench.stack.callback(server.stop)
    link = bench.stack.enter_context(SlowLink(server.port, 0.08))
    sites = bench.crowd.sites(5000)
    return sites, bench.launch(urls_of(sites), {"ROBOTSTXT_RFC_REDIS_URL": link.url})


def slow_redis(bench):
    """5,000 hosts of one URL, with 80 ms round trips to Redis."""
    sites, run = over_a_slow_link(bench)
    stats = run.finish(PATIENCE, errors=True)["stats"]
    errors = stats.get("robotstxt/redis/errors", 0)
    seconds = stats["elapsed_time_seconds"]
    yield f"done in {seconds:.0f} s, {tally(sites, urls_of(sites))}, {errors} Redis errors"


def slow_redis_stop(bench):
    """The same crawl, with one Ctrl-C after 10 s."""
    sites, run = over_a_slow_link(bench)
    time.sleep(10)
    yield f"stop in {timed_stop(run)[1]:.2f} s, after {len(fetched_from(sites))} pages"


def beside_a_chain(bench, others):
    for name, urls in (("alone", []), ("beside them", others)):
        chain = bench.crowd.chain(LINKS)
        run = bench.launch([chain.url("/0"), *urls])
        deadline = time.monotonic() + 120
        while len(chain.fetched) <= LINKS and time.monotonic() < deadline:
            time.sleep(0.1)
        seconds = time.monotonic() - chain.hits[0].time
        longest = max(*gaps(chain.hits), time.monotonic() - chain.hits[-1].time)
        run.kill()
        yield f"{name}: {len(chain.fetched)} pages in {seconds:.1f} s, longest gap {longest:.2f} s"


def hanging_hosts(bench):
    """A chain of 301 pages of 30 ms, and 600 hosts whose robots.txt hangs."""
    return beside_a_chain(bench, urls_of(bench.crowd.sites(600, HANG)))


def redirecting_hosts(bench):
    """That chain, and 600 hosts that redirect robots.txt to one host at Crawl-delay 100."""
    delayed = bench.crowd.site(rules("Crawl-delay: 100"))
    aliases = bench.crowd.sites(600, redirect(delayed.url("/robots.txt")))
    return beside_a_chain(bench, [delayed.url("/"), *urls_of(aliases)])


def endless_start(bench):
    """An endless start() for a host at Crawl-delay 1, beside that chain, for 15 s."""
    for waits_on in ("needs_backout", "scheduler_empty"):
        slow, chain = bench.crowd.site(rules("Crawl-delay: 1")), bench.crowd.chain(LINKS)
        run = bench.launch([chain.url("/0")], spider=Lazy, prefix=slow.url("/"), waits_on=waits_on)
        wait_until(lambda slow=slow: len(slow.fetched) >= 15)
        queued = timed_stop(run)[0]["stats"]["yielded"]
        yield (
            f"waiting on {waits_on}: {queued} queued for {len(slow.fetched)} fetched;"
            f" {len(chain.fetched)} pages of the chain"
        )


if __name__ == "__main__":
    redis_cases = slow_redis, slow_redis_stop
    main(__doc__, waiting_hosts, *redis_cases, hanging_hosts, redirecting_hosts, endless_start)

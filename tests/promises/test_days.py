"""Seeded days of faults, each compressed into an hour. `SEEDS=5000-5500` tries others."""

import os
import random

import pytest

from tests.harness.crawling import STOCK_QUEUE
from tests.harness.days import internals
from tests.harness.days.checks import Checks
from tests.harness.days.fleet import BUSY, Order, Process
from tests.harness.days.sites import AGENTS, DEAD, HANGS, OK, File, Moved, Refuse, Site, Timeline
from tests.harness.marks import slow

pytestmark = pytest.mark.virtual

SEEDS = [*range(3), *map(slow, range(3, 20))]
if "SEEDS" in os.environ:
    SEEDS = range(*map(int, os.environ["SEEDS"].split("-")))


class Day:
    """Crawling in four bursts, in most of which something goes wrong."""

    def __init__(self, seed, new_fleet, hosts=None):
        self._rng = rng = random.Random(seed)
        self._bursts = sorted([0, *(rng.uniform(0, 3600) for _ in range(3))])
        count = hosts or rng.choice([2, 5, 12])
        urls = [url for n in range(count) for url in self._origins(f"h{n}.test")]
        self._sites = [self._site(url, urls) for url in urls]
        self.fleet = fleet = new_fleet(self._sites, seed)
        has_store = rng.random() < 0.5
        if has_store:
            fleet.store_latency = rng.choice([0.001, 0.08, 1.5])
            for begins in [1 + self._moment() for _ in range(rng.choice([0, 0, 2]))]:
                fleet.store_outages.append((begins, begins + rng.choice([1, 10, 100])))
        common = {
            "ROBOTSTXT_RFC_MAX_CRAWL_DELAY": rng.choice([60, 300]),
            "ROBOTSTXT_RFC_CLAMP_CRAWL_DELAY": rng.random() < 0.2,
            "ROBOTSTXT_RFC_HOLD": rng.choice([20, 120]),
        }
        process = None
        for _ in range(1 if hosts else rng.choice([1, 1, 2, 3])):
            if process is None or rng.random() < 0.6:
                process = Process(rng.choice([16, 4096]))
            self._plan(fleet.worker(common | self._settings(), process, has_store))

    def _moment(self):
        rng = self._rng
        return rng.choice(self._bursts) + rng.choice([3, 30, 300]) * rng.random()

    def _origins(self, host):
        others = self._rng.choice([[], [], [f"https://{host}"], [f"http://{host}."]])
        return [f"http://{host}", *others]

    def _site(self, url, urls):
        rng = self._rng
        refusals = [Refuse(), Refuse(429), Refuse(429, 7), Refuse(503, 45), Refuse(429, 500), DEAD]
        robots = self._timeline(self._file, [Refuse(), HANGS, DEAD, Moved(rng.choice(urls))])
        return Site(url, robots, self._timeline(lambda: OK, refusals), rng.choice([0.01, 0.2, 1.5]))

    def _file(self):
        rng = self._rng
        delay = rng.choice([0, 0, 0, 0.2, 1, 5, 40, 100])
        return File(rng.randrange(4), (delay, rng.choice([delay, delay, 2 * delay + 1])))

    def _timeline(self, good, faults):
        rng, changes = self._rng, []
        for begins in [self._moment() for _ in range(rng.choice([0, 1, 2, 4]))]:
            changes.append((begins, rng.choice([good(), *faults])))
            changes.append((begins + rng.choice([2, 13, 60, 1000]), good()))
        return Timeline(good(), *sorted(changes, key=lambda change: change[0]))

    def _settings(self):
        rng = self._rng
        return {
            "ROBOTSTXT_RFC_CACHE_TTL": rng.choice([2, 60, 600, 86400]),
            "ROBOTSTXT_RFC_CACHE_SIZE": rng.choice([1, 3, 1000]),
            "CONCURRENT_REQUESTS": rng.choice([1, 4, 16]),
            "CONCURRENT_REQUESTS_PER_DOMAIN": rng.choice([1, 8]),
            "DOWNLOAD_DELAY": rng.choice([0, 0, 0, 0.3]),
            "DOWNLOAD_SLOTS": {BUSY: {"concurrency": 1, "delay": rng.choice([0, 3])}},
            **rng.choice([{}, {}, {}, STOCK_QUEUE]),
        }

    def _plan(self, worker):
        rng = self._rng
        slots = rng.choice([[None], [None], [None, BUSY]])
        for burst in self._bursts * 2:
            some = rng.sample(self._sites, min(max(len(self._sites) // 3, 1), 40))
            orders = [self._order(site, slots) for site in some for _ in range(rng.randint(1, 6))]
            worker.ask(orders, burst + rng.choice([0, 20]) * rng.random())
        if rng.random() < 0.3:
            worker.plan(self._moment(), worker.stop)

    def _order(self, site, slots):
        rng = self._rng
        direct = rng.random() < 0.15
        return Order(
            f"{site.url}/{rng.randrange(4)}/{rng.getrandbits(40)}",
            AGENTS[rng.random() < 0.25],
            rng.choice([0, 0, 0, 1, 5, rng.randrange(50)]),
            rng.choice(slots),
            direct,
            rng.choice([None, 0.1, 5, 50]) if direct else None,
        )


def run(seed, new_fleet, monkeypatch, hosts=None):
    if seed % 3 == 0:
        monkeypatch.setattr(*internals.WAITING_ROOM, 4)
    fleet = Day(seed, new_fleet, hosts).fleet
    try:
        Checks(fleet.run()).all()
    except Exception as error:
        raise AssertionError(f"SEEDS={seed}-{seed + 1}: {error}") from error
    return fleet


@pytest.mark.parametrize("seed", SEEDS)
def test_a_day(seed, new_fleet, monkeypatch):
    fleet = run(seed, new_fleet, monkeypatch)
    assert fleet.hits or all(worker.stopped < 30 for worker in fleet.workers)


@pytest.mark.slow
def test_a_day_with_hundreds_of_hosts(new_fleet, monkeypatch):
    assert len({hit.site.host for hit in run(1, new_fleet, monkeypatch, 200).hits}) > 100

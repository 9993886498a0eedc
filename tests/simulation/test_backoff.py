"""Back-off over minutes and hours."""

import pytest

from scrapy_robots_rfc._core.options import Options
from tests.simulation.test_limits import FREE, finish, gaps, sent, urls
from tests.simulation.web import OK, Refuse, Site, Timeline, TokenBucket
from tests.simulation.worker import Setup
from tests.simulation.world import World


def crawl(pages, *batches, **setup):
    """Crawl one site. Each batch is when it comes, and how many URLs it has."""
    site = Site("http://a.test", Timeline(FREE), pages, 0.02)
    world = World([site])
    worker = world.worker(Setup(**setup))
    for after, number in batches:
        world.ask(worker, [f"{url}-{after}" for url in urls([site], number)], after)
    return finish(world), sent(world, [site]), world


def outage(begins, ends, reply=None):
    return Timeline(OK, (1000 + begins, reply or Refuse()), (1000 + ends, OK))


def test_the_step_doubles_up_to_a_minute():
    ends, times, _ = crawl(outage(0, 250), (0, 5), concurrency=1, options=Options(hold=300))
    assert ends == ["ok"] * 5
    assert [round(gap) for gap in gaps(times)[:9]] == [1, 2, 4, 8, 16, 32, 60, 60, 60]


def test_the_step_is_forgotten_after_a_quiet_spell():
    pages = Timeline(Refuse(), (1010, OK), (1200, Refuse()), (1200.5, OK))
    _, times, _ = crawl(pages, (0, 1), (200, 1))
    assert round(gaps(times)[-1]) == 1


def test_a_host_that_is_down_for_good_is_spared_and_tried_again_after_five_minutes():
    ends, times, world = crawl(outage(0, 400), (0, 3000), (300, 5), (450, 5))
    assert ends == ["backoff"] * 3005 + ["ok"] * 5
    assert len(times) == 16 + 7 + 5
    assert max(request.ends[0][0] for _, request in world.requests[:3000]) < 1000 + 130


@pytest.mark.parametrize(("clamp", "end", "pause"), [(False, "backoff", 900), (True, "ok", 300)])
def test_a_retry_after_above_the_maximum(clamp, end, pause):
    pages, options = outage(0, 1, Refuse(429, 800)), Options(clamp_crawl_delay=clamp)
    ends, times, _ = crawl(pages, (0, 3), (900, 1), concurrency=1, options=options)
    assert ends == [end] * 3 + ["ok"]
    assert round(gaps(times)[0]) == pause


@pytest.mark.parametrize("burst", [1, 5, 20])
def test_a_limiter_is_met_near_its_rate_with_few_refusals(burst):
    ends, times, _ = crawl(TokenBucket(5, burst), (0, 500))
    assert ends == ["ok"] * 500
    assert len(times) - 500 < 0.05 * 500
    assert 500 / times[-1] > 0.75 * 5


def test_a_very_slow_limiter_loses_nothing():
    assert crawl(TokenBucket(0.1, 1), (0, 50))[0] == ["ok"] * 50


@pytest.mark.parametrize("place", [0, 50, 99])
def test_a_lone_url_uses_its_ordinary_retries_and_costs_seconds(place):
    def pages(hit):
        return Refuse() if hit.url.endswith(f"/{place}-0") else OK

    ends, times, _ = crawl(pages, (0, 100), (2, 1))
    assert sorted(ends) == ["failed"] + ["ok"] * 100
    assert len(times) - 100 == 3 + (place == 99)  # the last has no good answer after it at first
    assert times[-1] < 8


def test_pages_that_one_outage_refused_are_not_blamed_for_the_next():
    refused, second = [], []

    def pages(hit):
        """Down for 2 s at first, and for 20 s from the first retry of what it refused then."""
        if hit.arrived < 1002:
            refused.append(hit.url)
        elif hit.url in refused and not second:
            second.append(hit.arrived)
        return Refuse() if hit.arrived < (second[0] + 20 if second else 1002) else OK

    assert crawl(pages, (0, 40))[0] == ["ok"] * 40
    assert second


def test_a_step_above_the_maximum_delay_makes_no_other_worker_drop_the_host():
    site = Site("http://a.test", Timeline(FREE), outage(0, 25), 0.02)
    world = World([site])
    for name in "ab":
        worker = world.worker(Setup(options=Options(max_crawl_delay=5)), store=True)
        world.ask(worker, [f"{url}-{name}" for url in urls([site], 30)], 0)
    assert finish(world) == ["ok"] * 60


def test_a_pause_that_began_while_the_store_was_away_is_stored_when_it_is_back():
    site = Site("http://a.test", Timeline(FREE), outage(2, 3, Refuse(429, 60)), 0.02)
    world = World([site])
    world.store_outages = [(1001, 1005)]
    world.ask(world.worker(store=True), [f"{site.url}/0/first"], 2)
    world.ask(world.worker(store=True), [f"{site.url}/0/second"], 15)
    assert finish(world) == ["ok"] * 2
    assert gaps(sent(world, [site]))[0] >= 60

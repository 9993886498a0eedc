"""The four promises in seeded worlds, with stock Scrapy as the control.

`WORLDS=100-600` tries other seeds, and `WORLD_SCALE=10` gives each site ten times the pages.
"""

import os

import pytest

from tests.harness.judge import LEAST_WAIT, LONGEST_STEP, NOT_WAITED_FOR
from tests.harness.marks import slow
from tests.harness.pairs import FEEDS, HOLD, fetches_in, most_at_once, pair
from tests.harness.records import judge_of
from tests.harness.worlds import ERRORS, TROUBLES, World

pytestmark = pytest.mark.virtual

USUAL_SEEDS = range(25)
SEEDS = [*USUAL_SEEDS[:3], *map(slow, USUAL_SEEDS[3:])]
if "WORLDS" in os.environ:
    SEEDS = range(*map(int, os.environ["WORLDS"].split("-")))
SCALE = int(os.environ.get("WORLD_SCALE", "1"))


def test_the_usual_seeds_have_every_kind(tmp_path):
    worlds = [World(seed, tmp_path) for seed in USUAL_SEEDS]
    plans = [plan for world in worlds for plan in world.plans]
    assert {world.feed for world in worlds} == set(FEEDS)
    assert {"dns_away", "uplink_away"} <= {key for world in worlds for key in world.our_outage}
    assert any(world.stops_after for world in worlds)
    assert {plan.trouble for plan in plans} == set(TROUBLES)
    assert {plan.errors for plan in plans if plan.trouble == "none"} == set(ERRORS)
    assert {plan.errors for plan in plans if plan.trouble != "none"} == set(ERRORS)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_world(seed, tmp_path):
    world = World(seed, tmp_path, SCALE)
    print(world)
    stock, ours = pair(world.scene, seed)
    judge = judge_of(ours)
    judge.keeps_the_first_three_promises()

    extra = {plan.host: time_for_a_site(plan, judge, stock) for plan in world.plans}
    common = 2 * stock.seconds + 5 + world.time_of_our_outage()
    dead_hosts = (HOLD + LONGEST_STEP) * world.has_hosts_that_never_work
    if world.feed == "spider_idle":  # each batch waits for the slowest site of the batch before
        batches = 1 + len(ours.outcomes) // 50
        common += sum(extra.values()) + dead_hosts + LEAST_WAIT * batches * bool(dead_hosts)
        extra, dead_hosts = dict.fromkeys(extra, 0), 0
    # One site's trouble may keep us there for longer, but not at the other sites.
    for plan in world.plans:
        due = pages_due(world, plan, judge, stock, ours)
        judge.we_fetch_in_time(due, ours.began + common + extra[plan.host])
    healthy = [host for host, kind in world.crowd.items() if kind == "healthy"]
    due = {f"http://{host}/" for host in healthy + world.shared_hosts}
    judge.we_fetch_in_time(due, ours.began + common)
    assert ours.seconds <= common + max(extra.values()) + dead_hosts

    every_request_ends_once(world, ours)
    a_shared_server_is_not_flooded(world, ours)
    assert ours.stat("robotstxt/internal_errors") == 0


def pages_due(world, plan, judge, stock, ours):
    """Return what stock Scrapy got, and every page that only a passing trouble kept from it."""
    if plan.never_works:
        return set()
    wanted = plan.allowed
    if plan.files and plan.pages[0] not in ours.got:  # that page names them
        wanted -= set(plan.files)
    if plan.trouble == "none" and not world.our_outage:
        return wanted & set(stock.got)
    failed = [hit for hit in judge.by_host[plan.host] if hit.has_failed and not hit.rules_of]
    has_own_error = {hit.url for hit in ours.hits if hit.reply is plan.error}
    # These get no more tries than in stock Scrapy, so they need luck.
    unsafe = {hit.url for hit in failed if hit.method == "POST"}
    unclear = {
        hit.url
        for hit in failed
        if plan.trouble == "outage" and hit.status in NOT_WAITED_FOR and not judge.had_a_canary(hit)
    }
    return wanted - has_own_error - unsafe - unclear


def time_for_a_site(plan, judge, stock):
    """Broken pages cost no wait, unless there is no canary to tell them from an outage."""
    seconds = plan.time_asked_for()
    if plan.errors == "flaky":  # a canary may fail by chance, which rightly slows the host
        seconds += 2 * stock.seconds
    if plan.errors != "none" and plan.error.status not in NOT_WAITED_FOR:
        last_tries = {hit.url: hit for hit in judge.by_host[plan.host] if not hit.rules_of}
        if any(hit.has_failed and not judge.had_a_canary(hit) for hit in last_tries.values()):
            seconds += HOLD + LONGEST_STEP
    return seconds


def every_request_ends_once(world, ours):
    ended = [url for _, url, _, _ in ours.outcomes]
    assert len(ours.got) == len(set(ours.got))
    if world.feed != "media":  # a file that failed has no errback
        assert {url for plan in world.plans for url in plan.pages + plan.posts} <= set(ended)


def a_shared_server_is_not_flooded(world, ours):
    if world.stops_after:  # a fetch that a stop cancels is never read
        return
    hits = [
        hit for site in ours.web.all_sites if site.host in world.shared_hosts for hit in site.hits
    ]
    for crawler in ours.crawlers:
        own = [hit for hit in fetches_in(hits) if hit.crawler is crawler]
        assert most_at_once(own) <= world.settings["CONCURRENT_REQUESTS"]

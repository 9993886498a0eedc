"""The four promises in seeded worlds, with stock Scrapy as the control.

`WORLDS=100-600` tries other seeds, and `WORLD_SCALE=10` gives each site ten times the pages.
"""

import os
from collections import Counter

import pytest

from tests.virtual.pairs import ATTEMPTS, HOLD, ROUNDING, fetches_in, most_at_once, pages_in, pair
from tests.virtual.worlds import LONGEST_STEP, World
from tests.web import gaps

pytestmark = pytest.mark.virtual

FIRST, LAST = map(int, os.environ.get("WORLDS", "0-16").split("-"))
SCALE = int(os.environ.get("WORLD_SCALE", "1"))
LAST_FEW = 9


@pytest.mark.parametrize("seed", range(FIRST, LAST))
def test_a_world(seed, tmp_path):
    world = World(seed, tmp_path, SCALE)
    print(world)
    stock, ours = pair(world.scene, seed)
    sites = {site.host: site for site in ours.web.all_sites}
    for plan in world.plans:
        hits = sites[plan.host].hits
        nothing_leaves_without_a_verdict(plan, hits)
        no_site_is_hit_faster_than_it_asked(plan, hits)
        nothing_is_lost(world, plan, hits, stock, ours)
        # One site's trouble may keep us there for longer, but not at the other sites.
        assert hits[-1].time - ours.began <= time_allowed(plan, hits, stock), plan.trouble
    shared = [hit for host in world.shared_hosts for hit in sites[host].hits]
    a_shared_server_is_not_flooded(world, shared, ours)
    assert ours.seconds <= max(time_allowed(p, sites[p.host].hits, stock) for p in world.plans)
    assert len(ours.got) == len(set(ours.got))
    assert ours.stat("robotstxt/internal_errors") == 0


def nothing_leaves_without_a_verdict(plan, hits):
    copies = [hit for hit in fetches_in(hits) if hit.reply.status == 200]
    for hit in pages_in(hits):
        assert hit.url in plan.allowed or hit.path == "/login"
        assert any(copy.crawler is hit.crawler and copy.read <= hit.sent for copy in copies)


def no_site_is_hit_faster_than_it_asked(plan, hits):
    pages = pages_in(hits)
    assert min(gaps(pages), default=plan.delay) >= plan.delay - ROUNDING
    for order in pages:
        if seconds := order.reply.headers.get("Retry-After"):
            assert not [h for h in hits if order.read + ROUNDING < h.sent < order.time + seconds]
    posts = Counter(hit.url for hit in pages if hit.url in plan.posts)
    assert max(posts.values(), default=0) <= ATTEMPTS


def nothing_is_lost(world, plan, hits, stock, ours):
    """We get what stock Scrapy got, and everything on a site whose trouble passes."""
    assert set(plan.pages + plan.posts) <= set(ours.got) | {url for url, _ in ours.failures}
    lost, stock_lost = plan.allowed - set(ours.got), plan.allowed - set(stock.got)
    if not plan.recovers:
        assert lost <= stock_lost, plan.trouble
        return
    attempts = {url: [hit for hit in hits if hit.url == url] for url in lost}
    assert all(len(own) >= ATTEMPTS for own in attempts.values()), plan.trouble
    lost -= set(plan.posts)  # these get no more attempts than in stock Scrapy, so they need luck
    # A small crawl shows too little of a limiter, so pages that fail while others work look broken.
    assert all(others_worked_during(attempts[url], hits) for url in lost), plan.trouble
    assert len(lost) <= min(len(stock_lost), LAST_FEW), plan.trouble


def others_worked_during(attempts, hits):
    good = [hit for hit in pages_in(hits) if hit.reply.status == 200]
    return any(attempts[0].sent < hit.read and hit.sent < attempts[-1].read for hit in good)


def time_allowed(plan, hits, stock):
    """Broken pages may cost one hold in all, and only if one cannot be told from an outage."""
    seconds = 4 * stock.seconds + 5 + plan.time_asked_for()
    if plan.trouble != "broken":
        return seconds
    first_attempts = {hit.url: hit for hit in reversed(pages_in(hits))}.values()
    refused = [hit for hit in first_attempts if hit.reply.status != 200]
    last_good = max((hit.sent for hit in pages_in(hits) if hit.reply.status == 200), default=0)
    is_unclear = not all(others_worked_during([hit], hits) for hit in refused)
    is_unclear |= sum(hit.sent > last_good for hit in refused) > 1  # as when an outage begins
    return seconds + is_unclear * (HOLD + LONGEST_STEP)


def a_shared_server_is_not_flooded(world, hits, ours):
    assert {f"http://{host}/" for host in world.shared_hosts} <= set(ours.got)
    for crawler in ours.crawlers:
        own = [hit for hit in fetches_in(hits) if hit.crawler is crawler]
        if not world.stops_after:  # a fetch that a stop cancels is never read
            assert most_at_once(own) <= world.settings["CONCURRENT_REQUESTS"]

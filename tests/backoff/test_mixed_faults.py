"""Failures that look like something else: an outage, a rate limit or a fault of our own network."""

import pytest
import scrapy

from tests.backoff.test_whose_fault import (
    assert_each_page_came_once,
    broken,
    error,
    site_of,
    through_proxies,
    times_sent,
)
from tests.fetching.test_unreachable import hosts
from tests.harness.network import Network
from tests.harness.pairs import ATTEMPTS, HOLD, TEMPLATE, pair, play
from tests.harness.troubles import token_bucket
from tests.harness.web import Reply

pytestmark = pytest.mark.virtual

HANGS_UP = Reply(status=None)


def in_order(urls):
    return [scrapy.Request(url, priority=-n) for n, url in enumerate(urls)]


@pytest.mark.parametrize("working", [0, 10], ids=["it never worked", "it dies"])
def test_a_dead_section_does_not_take_the_rest_of_its_site_with_it(working):
    def scene(side):
        def answer(hit):
            is_dead = hit.path.startswith("/shop/") and len(side.page_hits) > working
            return is_dead and error(502)

        site = side.serve(answer)
        urls = [*site.urls(150, "/shop/"), *site.urls(20, "/news/")]
        side.crawl(in_order(urls), settings={"ROBOTSTXT_RFC_HOLD": 10})

    assert len([url for url in play(scene).got if "/news/" in url]) == 20


def test_a_site_that_has_worked_is_not_given_up_unless_a_canary_fails():
    def scene(side):
        site = side.serve(lambda hit: hit.path.startswith("/old") and error(503))
        urls = [*site.urls(130, "/old"), *site.urls(10, "/new")]
        side.crawl([site.url("/"), 2, *in_order(urls)], settings={"ROBOTSTXT_RFC_HOLD": 10})

    assert_each_page_came_once(play(scene), 11)


def test_a_429_to_a_request_that_is_never_repeated_slows_the_host():
    def scene(side):
        site = side.site(token_bucket(2, 2), refusal=error(429))
        side.crawl(site.urls(200), settings={"RETRY_ENABLED": False})

    stock, ours = pair(scene)
    assert len(stock.got) < 20
    assert len(ours.got) > 120


def test_broken_pages_that_order_a_pause_do_not_excuse_each_other_for_ever():
    ours = play(site_of(broken(range(20, 28), error(503, Retry_After=30)), 40))
    assert_each_page_came_once(ours, 32)
    assert max(times_sent(ours)[f"/{n}"] for n in range(20, 28)) <= ATTEMPTS + 1


@pytest.mark.parametrize("rate", [0.3, 0.25, 0.15])
def test_a_limit_far_below_the_users_delay_is_not_taken_for_random_errors(rate):
    def scene(side):
        site = side.site(token_bucket(rate, 1), refusal=error(503), latency=0.005)
        side.crawl(site.urls(60), settings=TEMPLATE)

    ours = play(scene, seed=1)
    assert_each_page_came_once(ours, 60)
    assert len(ours.page_hits) <= 2 * 60


def test_a_restart_behind_several_proxies_loses_no_page():
    scene = through_proxies(5, lambda side, proxy: 0.6 < side.now < 15 and HANGS_UP, 100)
    stock, ours = pair(scene)
    assert len(stock.got) < 100
    assert_each_page_came_once(ours, 100)


def test_one_dead_proxy_among_several_pauses_nothing():
    ours = play(through_proxies(3, lambda side, proxy: proxy == 1 and HANGS_UP, 60))
    assert ours.stat("robotstxt/backoff/max_pause") == 0


def test_sites_that_serve_only_robots_txt_are_no_outage_of_our_network():
    def scene(side):
        sites = [side.serve(lambda hit: HANGS_UP, host=f"h{n}.com") for n in range(4)]
        side.crawl([url for site in sites for url in site.urls(3)])

    ours = play(scene)
    assert len(ours.failures) == 12
    assert ours.seconds < HOLD / 10
    assert [line for line in ours.logged("WARNING") if "network" in line] == []


def test_the_first_page_to_meet_an_outage_of_ours_is_not_lost():
    def scene(side):
        side.web.network = Network(uplink_away=(2, 20), fails_at_once=True)
        first, *others = hosts(side, 4)
        # The home page stands only for itself, so the first host has no canary.
        known = [first.url("/"), *(site.url("/1") for site in others)]
        side.crawl([*known, 3, first.url("/2"), 0.5, *(site.url("/2") for site in others)])

    assert len([url for url in play(scene).got if url.endswith("/2")]) == 4

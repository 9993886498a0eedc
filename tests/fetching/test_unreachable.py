"""Hosts that cannot be reached: is the fault theirs or ours, and what may waiting cost?"""

import random
from collections import Counter
from math import ceil, inf

import pytest
import scrapy

from tests.harness.judge import LEAST_WAIT, LONGEST_STEP
from tests.harness.marks import slow
from tests.harness.network import Network
from tests.harness.pairs import (
    ATTEMPTS,
    FEEDS,
    HOLD,
    ROUNDING,
    chain,
    fed_by,
    fetches_in,
    media_settings,
    pair,
    play,
    with_files,
)
from tests.harness.virtual_web import REFUSED, TLS_ERROR
from tests.harness.web import Reply, gaps, in_turn, rules

pytestmark = pytest.mark.virtual

HANGS = Reply(after=10_000)
SHORT_TIMEOUT = {"DOWNLOAD_TIMEOUT": 15}


def hosts(side, number, reply="ok", name="h", **options):
    """Add hosts that give one reply to everything, each on a domain of its own."""
    return [
        side.web.site(reply, {"*": reply}, f"{name}{n}.com", **{"latency": 0.15} | options)
        for n in range(number)
    ]


def home_pages(sites):
    return [site.url("/") for site in sites]


def unknown_names(number):
    return [f"http://gone{n}.com/" for n in range(number)]


def shuffled(urls):
    return random.Random(1).sample(urls, len(urls))


def last_page_at(side, name="//h"):
    return max(at for _, url, at, end in side.outcomes if end == "ok" and name in url) - side.began


def sent_between(side, begins, ends):
    return [hit for hit in side.web.downloads if begins < hit.sent - side.began < ends]


# The resolver


@pytest.mark.parametrize(("good", "slow"), [(200, 80), (30, 100)])
@pytest.mark.slow_after(1)
def test_slow_names_do_not_make_the_look_ups_of_others_time_out(good, slow):
    def scene(side):
        side.web.network = Network(slow_names=[f"gone{n}.com" for n in range(slow)])
        side.crawl(shuffled(home_pages(hosts(side, good)) + unknown_names(slow)))

    assert len(play(scene).got) == good


def test_a_list_of_mostly_dead_names_takes_about_stocks_time():
    def scene(side):
        side.web.network = Network()
        side.crawl(shuffled(home_pages(hosts(side, 50)) + unknown_names(100)))

    stock, ours = pair(scene)
    assert len(ours.got) == 50
    assert ours.seconds <= 2 * stock.seconds + 20


def test_the_dead_names_at_the_end_of_a_crawl_are_no_outage_of_ours():
    def scene(side):
        side.web.network = Network()
        side.crawl([*home_pages(hosts(side, 20)), 5, *unknown_names(60)])

    stock, ours = pair(scene)
    assert len(ours.failures) == 60
    assert ours.seconds <= 2 * stock.seconds + 20


def test_one_mistyped_name_fails_in_seconds():
    def scene(side):
        side.web.network = Network()
        side.crawl([f"http://exmaple.com/{n}" for n in range(20)])

    ours = play(scene)
    assert len(ours.failures) == 20
    assert ours.seconds < 15


@pytest.mark.parametrize("behind_a_proxy", [False, True], ids=["after its look-up", "by proxy"])
def test_hosts_that_hang_hold_up_nobody(behind_a_proxy):
    def scene(side):
        side.web.network = Network()
        urls = home_pages(hosts(side, 60, HANGS, "hung") + hosts(side, 20))
        proxy = side.serve(answer, answer, host="proxy.test")
        meta = {"proxy": proxy.url()} if behind_a_proxy else {}
        side.crawl([scrapy.Request(url, meta=meta) for url in urls])

    def answer(hit):
        return HANGS if "hung" in hit.url else "ok"

    ours = play(scene)
    assert len(ours.got) == 20
    assert last_page_at(ours) < 15


# Our own network


@pytest.mark.parametrize(("seconds", "fails_at_once"), [(100, False), (30, True)])
def test_no_page_is_lost_when_our_dns_is_away_at_the_start(seconds, fails_at_once):
    def scene(side):
        side.web.network = Network(dns_away=(0, seconds), fails_at_once=fails_at_once)
        sites = hosts(side, 25)
        side.crawl([site.url(f"/{n}") for n in range(4) for site in sites])

    ours = play(scene)
    assert len(ours.got) == 100
    assert ours.seconds <= seconds + 2 * LONGEST_STEP


def losing_the_uplink(seconds, fails_at_once=False, more=lambda sites: []):
    """Return the scene of 80 hosts with two pages each, in the midst of which the uplink goes."""

    def scene(side):
        side.web.network = Network(uplink_away=(8, 8 + seconds), fails_at_once=fails_at_once)
        sites = hosts(side, 80, latency=1)
        chains = [chain(site.urls(2)) for site in sites]
        side.crawl([*chains[:50], 9, *chains[50:], *more(sites)], settings=SHORT_TIMEOUT)

    return scene


@pytest.mark.parametrize(("seconds", "fails_at_once"), [(180, False), (40, True), (7 * HOLD, True)])
@pytest.mark.slow_after(1)
def test_no_page_is_lost_when_our_uplink_is_away(seconds, fails_at_once):
    ours = play(losing_the_uplink(seconds, fails_at_once))
    assert len(ours.got) == len(set(ours.got)) == 160
    assert ours.seconds <= seconds + 30 + 2 * LONGEST_STEP
    assert len([line for line in ours.logged("WARNING") if "network" in line.lower()]) == 1
    # Once the fault is known to be ours, a few requests test the network.
    assert len(sent_between(ours, 68, 8 + seconds)) <= seconds / 3


def test_a_post_is_not_repeated_for_an_outage_of_ours():
    def posts(sites):
        return [scrapy.Request(site.url("/order"), method="POST") for site in sites[:5]]

    ours = play(losing_the_uplink(100, True, posts))
    sent = Counter(hit.url for hit in ours.web.downloads if hit.request.method == "POST")
    assert 0 < max(sent.values()) <= ATTEMPTS


def test_a_working_crawl_waits_eight_holds_for_its_network():
    ours = play(losing_the_uplink(inf, fails_at_once=True))
    assert len(ours.got) + len(ours.failures) == 160
    assert 8 * HOLD <= ours.seconds <= 9 * HOLD + 2 * LONGEST_STEP


def test_a_crawl_that_never_worked_waits_one_hold_for_its_network():
    def scene(side):
        side.web.network = Network(dns_away=(0, inf), fails_at_once=True)
        side.crawl(home_pages(hosts(side, 60)))

    ours = play(scene)
    assert len(ours.failures) == 60
    assert HOLD <= ours.seconds <= HOLD + 2 * LONGEST_STEP


# Slow sites, and old news


@pytest.mark.parametrize("seconds", [35, 100, 170])
def test_a_slow_site_is_not_a_dead_one(seconds):
    stock, ours = pair(lambda side: side.crawl(hosts(side, 1, Reply(after=seconds))[0].urls(5)))
    assert len(ours.got) == len(stock.got) == 5


@pytest.mark.parametrize(
    ("settings", "longest"),
    [({}, 180), ({"DOWNLOAD_TIMEOUT": 50}, 50), ({"ROBOTSTXT_RFC_TIMEOUT": 30}, 30)],
    ids=["by default", "DOWNLOAD_TIMEOUT", "the user's own"],
)
def test_the_time_for_robots_txt_grows_no_further_than_the_settings_allow(settings, longest):
    def scene(side):
        side.crawl(home_pages(hosts(side, 1, Reply(after=longest + 5))), settings=settings)

    ours = play(scene)
    assert ours.ends == {"unreachable": 1}
    assert max(hit.ended - hit.sent for hit in ours.hits) == pytest.approx(longest, abs=0.1)


@pytest.mark.parametrize("failure", [REFUSED, Reply("", 503)], ids=["refused", "503"])
def test_a_host_that_came_back_soon_after_it_was_given_up_is_asked_again(failure):
    def scene(side):
        site = side.site(robots=lambda hit: rules() if side.failures else failure)
        side.crawl([site.url("/early"), HOLD + 2 * LONGEST_STEP, site.url("/late")])

    ours = play(scene)
    assert ours.ends == {"unreachable": 1}
    assert [hit.path for hit in ours.page_hits] == ["/late"]


def test_the_rest_after_giving_up_grows():
    def scene(side):
        urls = side.site(robots=Reply("", 503)).urls(300)
        side.crawl([target for url in urls for target in (url, 10)])

    ours = play(scene)
    assert ours.ends == {"unreachable": 300}
    assert ours.page_hits == []  # RFC 9309 keeps such a site closed
    given_up = ours.outcomes[0][2]
    assert min(hit.sent for hit in ours.hits if hit.sent > given_up) - given_up <= LONGEST_STEP
    assert max(gaps(ours.hits)) > 2 * LONGEST_STEP


# What waiting may cost


@pytest.mark.parametrize(
    ("feed", "failure", "bad"),
    [
        # These two feeds wait for a few bad hosts side by side, so it takes more to show a fault.
        *((feed, TLS_ERROR, 8) for feed in ("media", "download_async")),
        *((feed, TLS_ERROR, 3) for feed in ("start", "lazy start", "spider_idle")),
        ("spider_idle", REFUSED, 3),
        ("spider_idle", Reply("", 503), 3),
        *(slow(feed, TLS_ERROR, 8) for feed in ("start", "lazy start", "spider_idle")),
        slow("spider_idle", REFUSED, 8),
        slow("spider_idle", Reply("", 503), 8),
    ],
)
def test_hosts_that_never_gave_a_page_cost_one_hold_however_the_crawl_is_fed(
    feed, failure, bad, tmp_path
):
    def scene(side):
        urls = home_pages(hosts(side, 24 * bad))
        for n, url in enumerate(home_pages(hosts(side, bad, failure, "bad"))):
            urls.insert(25 * n + 7, url)
        settings = media_settings(str(tmp_path / str(side.is_ours)))
        # So few responses fit that one which waits for a bad host holds up the next.
        settings["SCRAPER_SLOT_MAX_ACTIVE_SIZE"] = 3000
        side.crawl(fed_by(feed, side, urls), settings=settings, spider=FEEDS[feed])

    stock, ours = pair(scene)
    assert sorted(ours.got) == sorted(stock.got)
    least_waits = ceil(bad / 2) * LEAST_WAIT * (failure.status == 503)  # one for each batch
    assert ours.seconds <= 2 * stock.seconds + HOLD + least_waits


def test_hosts_that_are_slow_to_fail_cost_one_hold_too():
    def scene(side):
        bad = hosts(side, 4, TLS_ERROR, "bad", latency=1)
        by_turns = [site for both in zip(hosts(side, 4), bad, strict=True) for site in both]
        side.crawl([chain(home_pages(by_turns))])

    stock, ours = pair(scene)
    assert ours.ends == {"unreachable": 4}
    assert ours.seconds <= 2 * stock.seconds + HOLD


@pytest.mark.parametrize("pages", [60, slow(150)])
def test_large_pages_with_files_on_broken_hosts_cost_one_hold(pages, tmp_path):
    def scene(side):
        files = home_pages(hosts(side, pages, TLS_ERROR, "img"))
        urls = side.serve(lambda hit: Reply(b"x" * 200_000)).urls(pages)
        targets = [with_files(url, [file]) for url, file in zip(urls, files, strict=True)]
        side.crawl(targets, settings=media_settings(str(tmp_path)))

    stock, ours = pair(scene)
    assert len(ours.got) == pages
    assert ours.seconds <= 2 * stock.seconds + HOLD


def one_host_after_another(*down_for):
    """Crawl hosts in a chain. Each one's robots.txt fails for so long from its first request."""

    def scene(side):
        def new_site(seconds):
            def robots(hit):
                return Reply("", 503) if hit.time - site.hits[0].time < seconds else rules()

            site = side.site(robots=robots)
            return site

        side.crawl([chain(home_pages([side.site(), *map(new_site, down_for)]))])

    return play(scene)


def test_a_wait_that_ends_in_pages_is_not_counted():
    assert len(one_host_after_another(*[80] * 5).got) == 6


def test_once_the_budget_is_spent_an_error_of_robots_txt_still_gets_15_seconds():
    ours = one_host_after_another(inf, inf, inf, inf, 6)
    assert (len(ours.got), ours.ends) == (2, {"unreachable": 4})
    ends = [at for _, _, at, _ in ours.outcomes]
    assert all(ends[n + 1] - ends[n] >= LEAST_WAIT - ROUNDING for n in range(4))
    assert ours.seconds <= HOLD + 5 * LEAST_WAIT + LONGEST_STEP


def test_waiting_is_free_while_the_crawl_has_other_work():
    def scene(side):
        busy = side.site(latency=5).urls(60)
        dead = home_pages(hosts(side, 3, Reply("", 503), "dead"))
        late = side.site(robots=lambda hit: Reply("", 503) if side.now < 480 else rules())
        side.crawl([chain(busy), dead[0], 130, dead[1], 130, dead[2], 140, late.url("/")])

    assert len(play(scene).got) == 61


# ROBOTSTXT_RFC_OBEY_RULES = False


def without_rules(robots, **settings):
    settings |= {"ROBOTSTXT_RFC_OBEY_RULES": False}
    return play(lambda side: side.crawl(side.site(robots=robots).urls(6), settings=settings))


@pytest.mark.parametrize("robots", [Reply("", 500), Reply("", 429), TLS_ERROR])
def test_with_the_rules_off_an_unreachable_robots_txt_holds_and_drops_nothing(robots):
    ours = without_rules(robots)
    assert len(ours.got) == 6
    assert ours.seconds < 10


def test_with_the_rules_off_a_purpose_still_needs_robots_txt():
    ours = without_rules(Reply("", 500), ROBOTSTXT_RFC_PURPOSE="ai-train")
    assert ours.ends == {"unreachable": 6}
    assert [hit for hit in ours.hits if hit.path.startswith("/p")] == []


def test_with_the_rules_off_the_delay_is_kept():
    ours = without_rules(rules("Disallow: /", "Crawl-delay: 4"))
    assert len(ours.got) == 6
    assert min(gaps(ours.hits)) >= 4 - ROUNDING


# Refreshing robots.txt


@pytest.mark.parametrize(("delay", "max_age"), [(60, 0), (30, 45), (200, 60)])
def test_a_short_max_age_takes_few_of_a_delayed_hosts_turns(delay, max_age):
    robots = Reply(rules(f"Crawl-delay: {delay}"), headers={"Cache-Control": f"max-age={max_age}"})
    ours = play(lambda side: side.crawl(side.site(robots=robots).urls(50)))
    assert len(ours.got) == 50
    assert min(gaps(ours.hits)) >= delay - ROUNDING
    assert ours.seconds <= 1.15 * 50 * delay


def wait_for_a_refresh(after, refresh, virtual_clock):
    """Ask for a page `after` seconds. Return the crawl, and how long that page was held."""

    class Skipper(FEEDS["start"]):
        def parse(self, response):
            yield from super().parse(response)
            if response.url.endswith("/early"):
                virtual_clock.now += after
                yield self.ask(response.urljoin("/late"))

    def scene(side):
        first = Reply(rules(), headers={"Cache-Control": "max-age=600"})
        side.crawl([side.site(robots=in_turn(first, refresh)).url("/early")], spider=Skipper)

    ours = play(scene)
    assert len(fetches_in(ours.hits)) >= 2
    return ours, ours.outcomes[-1][2] - ours.outcomes[0][2] - after


def test_a_page_waits_5_seconds_at_most_for_a_refresh_that_hangs(virtual_clock):
    ours, seconds = wait_for_a_refresh(3600, HANGS, virtual_clock)
    assert len(ours.got) == 2
    assert seconds <= 5 + 0.5


def test_a_page_waits_for_a_refresh_that_is_only_slow(virtual_clock):
    ours, _ = wait_for_a_refresh(3600, Reply(rules("Disallow: /"), after=4), virtual_clock)
    assert ours.ends == {"rule": 1}


def test_a_copy_that_is_a_day_old_is_not_used_while_the_refresh_runs(virtual_clock, monkeypatch):
    monkeypatch.setattr("tests.harness.reactor.LONGEST_VIRTUAL_CRAWL", 100_000)
    ours, _ = wait_for_a_refresh(86_401, Reply(rules("Disallow: /"), after=20), virtual_clock)
    assert ours.ends == {"rule": 1}

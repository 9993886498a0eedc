"""A page has failed: is it broken, or is its host down or limiting us?

A canary is a page that the crawl already has. The server knows one by that alone.
"""

from collections import Counter
from itertools import count
from math import inf

import pytest
import scrapy

from tests.harness.judge import LONGEST_STEP
from tests.harness.pairs import (
    ATTEMPTS,
    HOLD,
    ROUNDING,
    TEMPLATE,
    Walker,
    chain,
    pages_in,
    pair,
    play,
)
from tests.harness.troubles import token_bucket
from tests.harness.virtual_web import REFUSED
from tests.harness.web import Reply, gaps, in_turn, redirect, rules

pytestmark = pytest.mark.virtual

CANARIES = "robotstxt/backoff/canaries"
TIMES_OUT = Reply(after=1000)


def error(status, **headers):
    return Reply("", status, {name.replace("_", "-"): value for name, value in headers.items()})


def number(hit):
    return int(hit.url.rsplit("/", 1)[1])


def site_of(answer, pages, chained=False, settings=None, spider=Walker, **options):
    """Return the scene of a site whose pages, from /0 on, get `answer(side, hit)` or "ok"."""

    def scene(side):
        urls = side.serve(lambda hit: answer(side, hit), **options).urls(pages, "/")
        side.crawl([chain(urls)] if chained else urls, settings=settings, spider=spider)

    return scene


def broken(numbers, reply):
    return lambda side, hit: number(hit) in numbers and reply


def down(begins, seconds, reply):
    return lambda side, hit: begins < side.now < begins + seconds and reply


def got_before(side, hit):
    earlier = (one for one in side.page_hits if one.url == hit.url and one.read <= hit.sent)
    return any(one.reply.status < 400 for one in earlier)


def canaries(side):
    return [hit for hit in side.page_hits if got_before(side, hit)]


def behind_a_cdn(answer):
    """The CDN keeps each page that it has served, and serves it again with an `Age`."""
    return lambda side, hit: error(200, Age=3) if got_before(side, hit) else answer(side, hit)


def times_sent(side):
    return Counter(hit.path for hit in side.page_hits)


def assert_each_page_came_once(side, pages):
    assert (len(side.got), len(set(side.got))) == (pages, pages), side.ends


# Broken pages


@pytest.mark.parametrize(
    ("pages", "numbers", "reply", "chained"),
    [
        pytest.param(150, range(50, 80), error(503), False, id="30 in a row"),
        pytest.param(200, range(40, 160), error(502), False, id="120 in a row"),
        pytest.param(80, range(60, 80), error(500), False, id="the last 20"),
        pytest.param(80, range(30, 50), error(521), False, id="a status with no retries"),
        pytest.param(80, range(30, 50), Reply(status=None), False, id="the server hangs up"),
        pytest.param(250, {n for n in range(80, 200) if n % 5}, error(504), False, id="a section"),
        pytest.param(60, range(7, 60, 11), error(503), True, id="links of a chain"),
        pytest.param(40, range(10, 15), error(502), True, id="5 in a row in a chain"),
    ],
)
@pytest.mark.slow_after(4)
def test_broken_pages_meet_stocks_fate_in_about_its_time(pages, numbers, reply, chained):
    stock, ours = pair(site_of(broken(numbers, reply), pages, chained), seed=pages)
    assert ours.seconds <= 1.5 * stock.seconds + 5
    assert sorted(ours.got) == sorted(stock.got)
    assert sorted(ours.failures) == sorted(stock.failures)
    theirs, our = times_sent(stock), times_sent(ours)
    assert [n for n in numbers if our[f"/{n}"] != theirs[f"/{n}"]] == []
    assert ours.stat("robotstxt/backoff/max_pause") == 0


def test_a_page_is_given_up_only_once_its_host_has_worked_after_the_last_failure():
    ours = play(site_of(broken([9], error(503)), 10, chained=True))
    [(_, _, given_up, _)] = [outcome for outcome in ours.outcomes if outcome[-1] == 503]
    last = ours.refused[-1]
    assert any(last.time < hit.time and hit.read <= given_up for hit in canaries(ours))


def test_an_outage_that_begins_with_a_broken_pages_last_try_is_waited_out():
    def answer(side, hit):
        own = [one.time for one in side.page_hits if one.path == "/5"]
        is_down = len(own) >= ATTEMPTS and hit.time < own[ATTEMPTS - 1] + 40
        return (is_down or (hit.path == "/5" and len(own) < ATTEMPTS)) and error(503)

    assert_each_page_came_once(play(site_of(answer, 10, chained=True)), 10)


def test_one_500_among_many_hosts_costs_no_wait():
    def scene(side):
        sites = [side.serve(lambda hit, n=n: n == 7 and error(500)) for n in range(40)]
        side.crawl([site.url("/") for site in sites])

    stock, ours = pair(scene)
    assert ours.ends == stock.ends == {500: 1}
    assert ours.seconds <= 2 * stock.seconds + 5


# What a canary is


def test_a_healthy_site_gets_no_canary():
    ours = play(site_of(broken(range(3, 60, 4), error(404)), 60))
    assert set(times_sent(ours).values()) == {1}
    assert ours.stat(CANARIES) == 0


def test_a_canary_is_counted_keeps_the_delay_and_reaches_no_callback():
    robots = rules("Crawl-delay: 7")
    ours = play(site_of(broken([4, 9], error(503)), 10, chained=True, robots=robots))
    assert len(canaries(ours)) == ours.stat(CANARIES) > 0
    assert min(gaps(ours.hits)) >= 7 - ROUNDING
    assert_each_page_came_once(ours, 8)
    assert ours.ends == {503: 2}


def test_a_canary_keeps_the_users_delay():
    settings = {"DOWNLOAD_DELAY": 10}  # which Scrapy's jitter may halve
    ours = play(site_of(broken([4], error(503)), 5, chained=True, settings=settings))
    assert canaries(ours)
    assert min(gaps(ours.page_hits)) >= 5 - ROUNDING


def test_a_canary_that_the_rules_now_forbid_is_not_sent():
    def scene(side):
        robots = in_turn(rules(), rules("Disallow: /old"))
        site = side.serve(lambda hit: "new" in hit.path and error(503), robots)
        targets = [*site.urls(3, "/old/"), 20, site.url("/new/0")]
        side.crawl(targets, settings={"ROBOTSTXT_RFC_CACHE_TTL": 10})

    ours = play(scene)
    assert ours.ends == {503: 1}
    assert canaries(ours) == []


def test_a_canary_has_the_same_proxy_and_login():
    def scene(side):
        proxy = side.serve(lambda hit: number(hit) == 5 and error(503), host="proxy.test")
        login = {"headers": {"Authorization": "Bearer abc"}, "meta": {"proxy": proxy.url()}}
        first = scrapy.Request("http://a.test/0", cookies={"session": "xyz"}, **login)
        later = [scrapy.Request(f"http://a.test/{n}", **login) for n in range(1, 6)]
        side.crawl([first, 2, *later[:-1], 2, later[-1]], settings={"COOKIES_ENABLED": True})

    ours = play(scene)
    assert len(ours.web.downloads) == len(ours.hits)  # nothing went round the proxy
    assert {(hit.headers["Authorization"], hit.headers["Cookie"]) for hit in canaries(ours)} == {
        ("Bearer abc", "session=xyz")
    }


def test_a_header_that_cannot_be_pickled_costs_no_page_and_no_canary():
    class Secret(bytes):
        pass

    def scene(side):
        site = side.serve(lambda hit: number(hit) == 3 and error(503))
        login = {"Authorization": Secret(b"Bearer abc")}
        pages = [scrapy.Request(site.url(f"/{n}"), headers=login) for n in range(4)]
        side.crawl([*pages[:-1], 2, pages[-1]])

    ours = play(scene)
    assert_each_page_came_once(ours, 3)
    assert {hit.headers["Authorization"] for hit in canaries(ours)} == {"Bearer abc"}


class TwoCallbacks(Walker):
    def ask(self, target):
        request = super().ask(target)
        return request.replace(callback=self.other) if "other" in request.url else request

    def other(self, response):
        return self.parse(response)


@pytest.mark.parametrize(
    ("path", "options", "reply"),
    [
        pytest.param("/shop/items/2", {"method": "POST"}, "ok", id="a POST"),
        pytest.param("/shop/items/2", {"meta": {"dont_retry": True}}, "ok", id="dont_retry"),
        pytest.param("/shop/items/2", {}, Reply("x" * 20_000_000), id="a large file"),
        pytest.param("/shop/items/2", {}, redirect("/landing"), id="a redirect"),
        pytest.param("/shop/items/other", {}, "ok", id="another callback"),
        pytest.param("/blog/2", {}, "ok", id="a farther path"),
    ],
)
def test_a_later_page_that_is_unfit_is_passed_over_as_a_canary(path, options, reply):
    def scene(side):
        site = side.serve(lambda hit: {path: reply, "/shop/items/3": error(503)}.get(hit.path))
        unfit = scrapy.Request(site.url(path), **options)
        targets = [site.url("/shop/1"), 2, unfit, 2, site.url("/shop/items/3")]
        side.crawl(targets, spider=TwoCallbacks)

    ours = play(scene)
    assert {hit.path for hit in canaries(ours)} == {"/shop/1"}
    assert len(ours.hits) - len(ours.page_hits) == 1  # nor is robots.txt a canary
    assert ours.seconds < 10


def test_an_outage_behind_a_static_home_page_is_waited_out():
    def scene(side):
        site = side.serve(lambda hit: hit.path != "/" and 2 < side.now < 62 and error(502))
        side.crawl([site.url("/"), 1, *site.urls(150, "/items/")])

    stock, ours = pair(scene)
    assert len(stock.got) < 120
    assert_each_page_came_once(ours, 151)


# With no usable canary


@pytest.mark.parametrize("reply", [error(500), REFUSED], ids=["500", "no connection"])
def test_a_start_url_with_a_500_or_no_connection_gets_stocks_tries(reply):
    stock, ours = pair(site_of(broken([0], reply), 1))
    assert times_sent(ours) == times_sent(stock) == {"/0": ATTEMPTS}
    assert ours.seconds <= stock.seconds + 5


@pytest.mark.parametrize("status", [429, 502, 503, 521])
def test_a_start_url_with_another_failure_is_waited_for(status):
    assert len(play(site_of(down(0, 70, error(status)), 1)).got) == 1


def test_broken_pages_behind_a_cdn_waste_one_hold_in_all():
    scene = site_of(behind_a_cdn(broken(range(5, 40, 8), error(503))), 40, chained=True)
    stock, ours = pair(scene)
    assert sorted(ours.got) == sorted(stock.got)
    assert ours.seconds <= 1.5 * stock.seconds + HOLD + LONGEST_STEP


def test_a_wait_that_ends_in_pages_wastes_nothing():
    def answer(side, hit):
        return 3 < side.now % 115 < 83 and side.now < 345 and error(503)

    ours = play(site_of(behind_a_cdn(answer), 450, chained=True))
    assert max(hit.time for hit in ours.refused) - ours.began > 230  # it met three outages
    assert_each_page_came_once(ours, 450)


# Outages


@pytest.mark.parametrize(
    ("reply", "seconds"),
    [
        pytest.param(REFUSED, 10, id="a restart"),
        pytest.param(Reply(status=None), 45, id="the server hangs up"),
        pytest.param(TIMES_OUT, 90, id="time-outs"),
        pytest.param(error(500), 30, id="500"),
        pytest.param(error(507), 30, id="507"),
        pytest.param(error(523), 100, id="523"),
    ],
)
@pytest.mark.slow_after(3)
def test_no_page_is_lost_to_an_outage(reply, seconds):
    stock, ours = pair(site_of(down(0.5, seconds, reply), 80, settings={"DOWNLOAD_TIMEOUT": 5}))
    assert len(stock.got) < 80
    assert_each_page_came_once(ours, 80)
    assert ours.seconds <= stock.seconds + seconds + 2 * LONGEST_STEP


@pytest.mark.parametrize(("status", "seconds"), [(521, 56), (503, 90)])
def test_a_cached_canary_does_not_hide_an_outage_of_the_origin(status, seconds):
    ours = play(site_of(behind_a_cdn(down(0.5, seconds, error(status))), 100))
    assert_each_page_came_once(ours, 100)


@pytest.mark.parametrize(("status", "seconds"), [(429, 300), (503, 7 * HOLD)])
def test_a_large_backlog_outlasts_a_long_ban_with_few_requests(status, seconds):
    ours = play(site_of(down(0.5, seconds, error(status)), 160))
    assert_each_page_came_once(ours, 160)
    assert len(ours.page_hits) <= 160 + 60


def waited_for(backlog, settings=None):
    """Return the seconds from when a working host dies for good until the crawl ends."""

    def scene(side):
        urls = side.serve(lambda hit: side.now > 1 and error(503)).urls(5 + backlog, "/")
        side.crawl([*urls[:5], 2, *urls[5:]], settings=settings)

    ours = play(scene)
    assert (len(ours.got), len(ours.failures)) == (5, backlog)
    return ours.seconds - 2


def test_a_working_host_is_waited_for_from_one_hold_to_eight_by_its_backlog():
    one, some, hundred, more = map(waited_for, [1, 40, 100, 250])
    assert HOLD <= one <= HOLD + 2 * LONGEST_STEP
    assert one + HOLD < some < hundred - HOLD
    assert 8 * HOLD <= min(hundred, more) <= max(hundred, more) <= 8 * HOLD + 2 * LONGEST_STEP


def test_that_wait_follows_the_setting_for_the_hold():
    assert 80 <= waited_for(100, {"ROBOTSTXT_RFC_HOLD": 10}) <= 80 + 2 * LONGEST_STEP


def test_a_host_that_never_worked_gets_no_more_patience_for_its_backlog():
    ours = play(site_of(down(0, inf, error(503)), 300))
    assert HOLD <= ours.seconds <= 2 * HOLD
    assert len(ours.page_hits) <= 200


# What stays as in stock Scrapy


@pytest.mark.parametrize("reply", [error(503), error(521), REFUSED], ids=["503", "521", "refused"])
@pytest.mark.parametrize(
    "options", [{"method": "POST"}, {"meta": {"dont_retry": True}}], ids=["POST", "dont_retry"]
)
def test_what_is_unsafe_to_repeat_is_sent_no_more_often_than_by_stock(options, reply):
    def scene(side):
        site = side.serve(lambda hit: 1 < side.now < 60 and reply)
        order = scrapy.Request(site.url("/order"), **options)
        side.crawl([*site.urls(3), 2, order, *site.urls(3, "/later")])

    stock, ours = (times_sent(side)["/order"] for side in pair(scene))
    assert 0 < ours <= stock


@pytest.mark.parametrize("status", [500, 521])
@pytest.mark.parametrize("where", ["meta", "spider", "setting"])
def test_a_status_that_the_spider_handles_stays_the_spiders(where, status):
    class Handling(Walker):
        if where == "spider":
            handle_httpstatus_list = (status,)

        def ask(self, target):
            request = super().ask(target)
            request.meta.update({"handle_httpstatus_list": [status]} if where == "meta" else {})
            return request

    settings = {"HTTPERROR_ALLOWED_CODES": [status] * (where == "setting")}
    scene = site_of(down(0.3, 60, error(status)), 30, settings=settings, spider=Handling)
    stock, ours = pair(scene)
    assert_each_page_came_once(ours, 30)
    assert len(ours.page_hits) <= len(stock.page_hits) + ATTEMPTS * 16
    assert ours.stat(CANARIES) == 0
    assert ours.seconds <= stock.seconds + 2


def test_a_403_is_no_failure_of_the_host():
    stock, ours = pair(site_of(down(0.5, 60, error(403)), 60))
    assert set(times_sent(ours).values()) == {1}
    assert ours.ends[403] > 0
    assert ours.seconds <= stock.seconds + 1


def test_bot_challenges_are_warned_of_once_for_each_host():
    def scene(side):
        sites = [
            side.serve(lambda hit: error(403, cf_mitigated="challenge"), host=host)
            for host in ("a.test", "b.test")
        ]
        side.crawl([url for site in sites for url in site.urls(5)])

    warnings = [line for line in play(scene).logged("WARNING") if "challenge" in line.lower()]
    assert [sum(host in line for line in warnings) for host in ("a.test", "b.test")] == [1, 1]


# Limiters


@pytest.mark.parametrize(
    ("rate", "status", "seed"), [(0.5, 503, 0), (0.5, 503, 1), (0.5, 429, 2), (0.25, 503, 3)]
)
def test_the_templates_settings_lose_no_page_behind_a_limiter_with_no_burst(rate, status, seed):
    def scene(side):
        site = side.site(token_bucket(rate, 1), refusal=error(status), latency=0.005)
        side.crawl(site.urls(100), settings=TEMPLATE)

    ours = play(scene, seed=seed)
    assert_each_page_came_once(ours, 100)
    assert len(ours.page_hits) <= 150


@pytest.mark.parametrize(("names", "each", "rate"), [(20, 8, 5), (8, 12, 2)])
def test_subdomains_behind_one_limiter_lose_no_page(names, each, rate):
    def scene(side):
        refuses = token_bucket(rate, 1)

        def answer(hit):
            return error(503) if refuses(hit.path, hit.time) else "ok"

        for name in range(names):
            side.serve(answer, answer, host=f"s{name}.example.org", latency=0.025)
        urls = [f"http://s{name}.example.org/{n}" for n in range(each) for name in range(names)]
        side.crawl(urls, settings=TEMPLATE)

    assert_each_page_came_once(play(scene), names * each)


@pytest.mark.parametrize("policy", ["DummyPolicy", "RFC2616Policy"])
def test_neither_a_retry_nor_a_canary_is_answered_from_httpcache(policy, tmp_path):
    settings = {
        "HTTPCACHE_ENABLED": True,
        "HTTPCACHE_DIR": str(tmp_path),
        "HTTPCACHE_POLICY": f"scrapy.extensions.httpcache.{policy}",
    }

    def answer(side, hit):
        return error(503 if 1 < side.now < 40 else 200, Cache_Control="max-age=3600")

    ours = play(site_of(answer, 15, chained=True, settings=settings))
    assert_each_page_came_once(ours, 15)
    assert len(canaries(ours)) == ours.stat(CANARIES) > 0


@pytest.mark.parametrize("status", [429, 500, 503])
def test_one_stray_failure_is_not_served_to_its_retry_from_httpcache(status, tmp_path):
    def scene(side):
        site = side.site()
        site.pages["/p5"] = in_turn(error(status), "ok")
        settings = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_DIR": str(tmp_path)}
        side.crawl(site.urls(40), settings=settings)

    assert_each_page_came_once(play(scene), 40)


# Pauses that a site asks for


@pytest.mark.parametrize(
    ("window", "headers"),
    [
        pytest.param(600, lambda left, now: {"X-RateLimit-Reset": left}, id="X-RateLimit-Reset"),
        pytest.param(400, lambda left, now: {"X-RateLimit-Reset": now + left}, id="a Unix time"),
        pytest.param(900, lambda left, now: {"RateLimit-Reset": left}, id="RateLimit-Reset"),
        pytest.param(200, lambda left, now: {"RateLimit": f'"day";r=0;t={left}'}, id="RateLimit"),
        pytest.param(
            200,
            lambda left, now: {"RateLimit": f"limit=30, remaining=0, reset={left}"},
            id="an earlier draft",
        ),
    ],
)
def test_a_quota_is_waited_out_by_its_reset_header(window, headers, virtual_clock):
    used = Counter()

    def answer(side, hit):
        used[side.now // window] += 1
        left, now = int(window - side.now % window) + 2, int(hit.time + virtual_clock.epoch)
        return used[side.now // window] > 30 and Reply("", 429, headers(left, now))

    ours = play(site_of(answer, 90))
    assert_each_page_came_once(ours, 90)
    assert [hit.path for hit in ours.hits if (hit.time - ours.began) % window > 60] == []
    assert ours.seconds <= 2 * window + 60


@pytest.mark.parametrize(
    "reply",
    [
        error(502, X_RateLimit_Remaining=4000, X_RateLimit_Reset=600),
        error(503, X_RateLimit_Remaining=0, X_RateLimit_Reset=600),
        error(200, RateLimit_Remaining=0, RateLimit_Reset=600),
        error(429, X_RateLimit_Remaining=4000, X_RateLimit_Reset=600),
        error(429, RateLimit_Remaining=12, RateLimit_Reset=600),
        error(429, RateLimit='"day";r=12;t=600'),
    ],
    ids=lambda reply: f"{reply.status} {reply.headers}",
)
def test_a_reset_header_is_no_order_on_another_status_or_while_requests_remain(reply):
    def scene(side):
        site = side.site()
        site.pages["/p20"] = in_turn(reply, "ok")
        side.crawl(site.urls(40))

    ours = play(scene)
    assert_each_page_came_once(ours, 40)
    assert ours.seconds < 10


def ordered_to_pause(seconds, settings=None):
    answer = down(1, 5, error(429, Retry_After=seconds))
    return play(site_of(answer, 10, chained=True, settings=settings))


@pytest.mark.parametrize("seconds", [240, 8 * HOLD - 1])
def test_a_pause_of_up_to_eight_holds_is_waited_out_for_a_single_request(seconds):
    ours = ordered_to_pause(seconds)
    assert_each_page_came_once(ours, 10)
    assert seconds <= max(gaps(ours.hits)) <= seconds + 5


@pytest.mark.parametrize(
    ("seconds", "settings"),
    [(8 * HOLD + 1, {}), (301, {"ROBOTSTXT_RFC_MAX_CRAWL_DELAY": 300})],
    ids=["past eight holds", "past the user's maximum"],
)
def test_a_longer_pause_is_kept_but_not_waited_for(seconds, settings):
    ours = ordered_to_pause(seconds, settings)
    assert ours.page_hits[-1] is ours.refused[0]
    assert len(ours.got) + len(ours.failures) == 10
    assert ours.seconds < 10


def through_proxies(proxies, answer, pages):
    """Return the scene of one site behind rotating proxies. `answer` is given a proxy's number."""

    def scene(side):
        addresses = [
            side.serve(lambda hit, n=n: answer(side, n), host=f"proxy{n}.test").url()
            for n in range(proxies)
        ]
        turn = count()

        class Rotation:
            def process_request(self, request):
                request.meta["proxy"] = addresses[next(turn) % proxies]

        urls = [f"http://a.test/{n}" for n in range(pages)]
        side.crawl(urls, settings={"DOWNLOADER_MIDDLEWARES": {Rotation: 610}})

    return scene


@pytest.mark.parametrize(
    ("proxies", "ban"),
    [(20, error(429, Retry_After=3600)), (10, error(429, X_RateLimit_Reset=200))],
    ids=["Retry-After", "X-RateLimit-Reset"],
)
def test_one_banned_proxy_does_not_pause_the_host(proxies, ban):
    stock, ours = pair(through_proxies(proxies, lambda side, proxy: proxy == 7 and ban, 120))
    assert len(ours.got) >= len(stock.got) - 1  # three tries may all fall to that proxy
    assert ours.seconds <= 2 * stock.seconds + 10


def test_an_order_that_comes_through_every_proxy_pauses_the_host():
    order = error(429, Retry_After=100)
    ours = play(through_proxies(5, lambda side, proxy: 0.6 < side.now < 100 and order, 100))
    assert_each_page_came_once(ours, 100)
    assert [hit for hit in pages_in(ours.hits) if 5 < hit.time - ours.began < 100] == []

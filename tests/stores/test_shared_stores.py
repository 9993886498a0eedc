"""Processes that share Redis or a state file keep one copy, one pace and one pause."""

import time
from contextlib import closing

import pytest

from scrapy_robots_rfc._stores.redis.store import RedisStore
from scrapy_robots_rfc._stores.sqlite.store import SqliteStore
from tests.backoff.sites import (
    ONE_AT_A_TIME,
    dated_refusal,
    first_pause,
    page_hits,
    refusal,
    refusing,
)
from tests.harness.crawling import crawl
from tests.harness.web import Reply, gaps, in_turn, rules, wait_until
from tests.stores.helpers import Worker

# `crawl` forgets what the process knew of each host, so a second call is as good as a restart.
# Redis has a clock of its own, which cannot be virtual.
restarts = pytest.mark.parametrize(
    "store", ["redis", pytest.param("state_file", marks=pytest.mark.virtual)], indirect=True
)


def all_running(workers, number):
    return len(workers) == number and all("Spider opened" in one.log for one in workers)


def test_three_processes_keep_one_pace(web, launch, store):
    workers = []

    def robots(hit):
        wait_until(lambda: all_running(workers, 3))
        return rules("Crawl-delay: 0.2")

    site = web.site(robots)
    workers += [launch(site.urls(8, f"/{n}-"), store) for n in range(3)]
    assert [len(worker.finish()["ok"]) for worker in workers] == [8, 8, 8]
    assert site.paths.count("/robots.txt") == 1
    assert min(gaps(site.hits)) >= 0.2


@pytest.mark.parametrize(
    ("robots", "form"),
    [(rules("Crawl-delay: 0.1"), refusal), ("", refusal), ("", dated_refusal)],
    ids=["delayed", "undelayed", "undelayed_date"],
)
@pytest.mark.slow_after(3)
def test_no_worker_sends_inside_anothers_retry_after(web, launch, store, robots, form):
    workers, refused = [], []

    def rules_for_both(hit):
        wait_until(lambda: all_running(workers, 2))
        return robots

    def page(hit):
        from_the_other = sum(path[1] == "1" for path in site.fetched)
        if not refused and hit.path[1] == "0" and from_the_other >= 2:
            refused.append(time.monotonic())
            return form(3)
        if not robots and hit.path[1] == "1" and from_the_other == 2:
            # A host with no delay takes no turns, so word of its pause needs a moment to arrive.
            wait_until(lambda: "Requests wait, because" in workers[1].log, 20)
        return Reply(after=0 if robots else 0.1)

    site = web.site(rules_for_both, {"*": page})
    workers += [launch(site.urls(20, f"/{n}-"), store | ONE_AT_A_TIME) for n in range(2)]
    assert [len(worker.finish()["ok"]) for worker in workers] == [20, 20]
    since = {hit.path: hit.time - refused[0] for hit in site.hits}
    assert [hit.path for hit in site.hits if 0 < hit.time - refused[0] < 3] == []
    assert max(since[path] for path in since if path[1] == "1") >= 3  # it had more to send


@pytest.mark.parametrize("port", ["same_port", "other_port"])
def test_a_restart_after_a_kill_keeps_the_pause(web, launch, store, port):
    site = refusing(web, refusal(6))
    again = site if port == "same_port" else web.site(host=site.host)
    first = launch([site.url("/a")], store)
    wait_until(lambda: site.fetched)
    [(setting, place)] = store.items()
    with closing(Worker((RedisStore if "REDIS" in setting else SqliteStore)(place, 300))) as other:
        wait_until(other.new_pauses)  # the answer has to reach the store
    first.kill()
    assert launch([again.url("/b")], store).finish()["ok"] == [again.url("/b")]
    refused = page_hits(site)[0].time
    assert min(hit.time for hit in site.hits + again.hits if hit.time > refused) - refused >= 6


@restarts
def test_a_restart_after_a_stop_keeps_the_pause(web, store):
    site = refusing(web, refusal(5))
    crawl([site.url("/a")], {"RETRY_ENABLED": False, **store})
    assert len(crawl([site.url("/b")], store).ok) == 1
    assert first_pause(site) >= 5


@restarts
def test_a_restart_keeps_dropping_under_a_retry_after_above_the_maximum(web, store):
    site = refusing(web, refusal(1000))
    for path in ("/a", "/b"):
        assert crawl([site.url(path)], store).reasons == ["backoff"]
    assert site.fetched == ["/a"]


def test_a_restart_after_a_kill_keeps_the_delay(web, launch, store):
    site = web.site(rules("Crawl-delay: 4"))
    first = launch(site.urls(2), store)
    wait_until(lambda: site.fetched)
    time.sleep(1)
    first.kill()
    launch([site.url("/again")], store).finish()
    assert site.paths == ["/robots.txt", "/p0", "/again"]
    assert min(gaps(site.hits)) >= 4


def test_repeated_runs_fetch_once_and_have_the_copy_in_an_outage(web, launch, store):
    site = web.site(in_turn(rules("Disallow: /shut"), Reply(status=500)))
    expired = {"ROBOTSTXT_RFC_CACHE_TTL": 0.5, "ROBOTSTXT_RFC_HOLD": 0}
    for fetches, settings in [(1, {}), (1, {}), (2, expired)]:
        time.sleep(settings.get("ROBOTSTXT_RFC_CACHE_TTL", 0))
        result = launch([site.url("/"), site.url("/shut")], store | settings).finish()
        assert (result["ok"], result["failed"]) == ([site.url("/")], {site.url("/shut"): "rule"})
        assert site.paths.count("/robots.txt") == fetches


@restarts
def test_an_outage_is_remembered(web, store):
    site = web.site(Reply("", 503, {"Retry-After": 1000}))
    for _ in range(2):
        assert crawl([site.url("/")], store).reasons == ["unreachable"]
    assert site.paths == ["/robots.txt"]


def test_a_worker_that_sat_out_a_pause_hears_of_a_longer_one_before_it_sends(web, launch, store):
    def longer(hit):
        wait_until(lambda: "/a0" in site.fetched)
        return refusal(7, after=2.5)  # by then the other has stopped asking the store

    def shorter(hit):
        wait_until(lambda: "/b" in site.fetched)
        return refusal(5)

    site = web.site("", {"/b": longer, "/a0": shorter})
    settings = {"HTTPERROR_ALLOW_ALL": True, "RETRY_ENABLED": False, **ONE_AT_A_TIME, **store}
    for worker in [launch([site.url("/b")], settings), launch(site.urls(2, "/a"), settings)]:
        worker.finish()
    assert site.fetched[2:] == ["/a1"]
    assert gaps(site.hits)[-1] >= 2.5 + 7


@pytest.mark.parametrize(
    "setting",
    [
        {"ROBOTSTXT_RFC_BACKOFF_CODES": []},
        {"ROBOTSTXT_RFC_CLAMP_CRAWL_DELAY": True, "ROBOTSTXT_RFC_MAX_CRAWL_DELAY": 1},
    ],
    ids=["off", "clamped"],
)
@restarts
def test_a_stored_pause_is_kept_only_as_far_as_the_settings_say(web, store, setting):
    site = refusing(web, refusal(3600), robots=rules("Crawl-delay: 0.1"))
    crawl([site.url("/")], store)
    settings = {"CLOSESPIDER_TIMEOUT": 20, **store, **setting}
    assert sorted(crawl(site.urls(2), settings).ok) == site.urls(2)

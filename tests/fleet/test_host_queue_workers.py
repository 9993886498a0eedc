"""RedisHostQueue under real processes that are killed, stopped, and cut off from Redis."""

import time

from tests.harness.crowd import fetched_from, urls_of
from tests.harness.jobs import (
    OURS,
    SlowCallback,
    end_leases,
    fill,
    host_queue,
    left_over,
    lent,
    size,
)
from tests.harness.web import gaps, rules, wait_until


def links(prefix, number):
    return "".join(f'<a href="{prefix}{n}">.</a>' for n in range(number))


def test_three_workers_share_a_job_with_the_pace_on_another_server(crowd, start_redis, launch):
    server, paces = start_redis(), start_redis()
    sites = [*crowd.sites(5, rules("Crawl-delay: 0.5")), crowd.site()]
    fill(server, urls_of(sites, 8))
    settings = host_queue(server, ROBOTSTXT_RFC_REDIS_URL=paces.url)
    runtimes = [
        {},
        {"TWISTED_REACTOR": "twisted.internet.selectreactor.SelectReactor"},
        {"TWISTED_REACTOR_ENABLED": False},
    ]
    for worker in [launch([], settings | runtime) for runtime in runtimes]:
        worker.finish()
    assert fetched_from(sites) == sorted(urls_of(sites, 8))
    assert min(gap for site in sites[:5] for gap in gaps(site.hits)) >= 0.5
    assert left_over(server) == []


def test_a_kill_loses_nothing(crowd, server, launch):
    sites = [crowd.site(rules("Crawl-delay: 0.05"), {"/": links("/p", 40)}) for _ in range(3)]
    worker = launch([site.url("/") for site in sites], host_queue(server))
    wait_until(lambda: all(len(site.fetched) > 5 for site in sites))
    worker.kill()
    end_leases(server)
    launch([], host_queue(server)).finish()
    fetched = fetched_from(sites)
    assert set(fetched) == {*urls_of(sites, 40), *(site.url("/") for site in sites)}
    assert len(fetched) - len(set(fetched)) <= 16
    assert left_over(server) == []


def test_a_page_is_fetched_again_if_a_kill_ends_its_callback(web, server, launch):
    site = web.site("", {"/": links("/p", 2)})
    first = launch([site.url("/")], host_queue(server), SlowCallback)
    wait_until(lambda: "In the callback" in first.log)
    [(worker, lease)] = server.client.zrange(f"{OURS}workers", 0, -1, withscores=True)
    second = launch([], host_queue(server))
    wait_until(lambda: "Obeying" in second.log)
    wait_until(lambda: server.client.zscore(f"{OURS}workers", worker) > lease + 1500)
    assert (site.fetched, second.process.poll()) == (["/"], None)
    first.kill()
    end_leases(server)
    second.finish()
    assert sorted(site.fetched) == ["/", "/", "/p0", "/p1"]


def test_workers_that_only_wait_stay_open_ask_seldom_and_stop(crowd, server, launch):
    sites = crowd.sites(20, rules("Crawl-delay: 250"))
    fill(server, urls_of(sites, 5))
    workers = [launch([], host_queue(server)) for _ in range(2)]
    wait_until(lambda: lent(server) == 20 and crowd.quiet_for(1.5))
    calls, began = server.commands()["evalsha"], time.monotonic()
    time.sleep(2)
    assert server.commands()["evalsha"] - calls <= 2 * (time.monotonic() - began + 2)
    assert [worker.process.poll() for worker in workers] == [None, None]
    assert [worker.interrupt()["failed"] for worker in workers] == [{}, {}]
    assert (size(server), lent(server), fetched_from(sites)) == (100, 0, [])
    assert not server.client.zcount(f"{OURS}hosts", "inf", "inf")


def cut_off_at_the_first_page(web, server):
    return web.site("", {"/": lambda hit: server.stop() or links("/p", 3)})


def test_links_that_are_found_while_redis_is_away_are_stored_later(web, start_redis, launch):
    server = start_redis("--appendonly", "yes", "--appendfsync", "always")
    site = cut_off_at_the_first_page(web, server)
    worker = launch([site.url("/")], host_queue(server))
    wait_until(lambda: "Cannot use the queue" in worker.log)
    time.sleep(1.2)
    server.start()
    worker.finish()
    assert sorted(site.fetched) == ["/", "/p0", "/p1", "/p2"]
    assert worker.log.count("Cannot use the queue") == worker.log.count("Redis is back,") == 1


def test_a_stop_while_redis_is_away_names_what_is_not_stored(web, server, launch):
    site = cut_off_at_the_first_page(web, server)
    worker = launch([site.url("/")], host_queue(server))
    wait_until(lambda: "Cannot use the queue" in worker.log)
    assert worker.interrupt(errors=True)["stats"]["robotstxt/unstored"] == 3
    [error] = worker.logged("ERROR")
    assert all(url in error for url in site.urls(3))


def test_a_server_that_comes_back_empty_is_reported(web, server, launch):
    site = cut_off_at_the_first_page(web, server)
    worker = launch([site.url("/")], host_queue(server))
    wait_until(lambda: "Cannot use the queue" in worker.log)
    server.start()
    worker.finish(errors=True)
    [error] = worker.logged("ERROR")
    assert "come back with 0 of the job's 1 request(s)" in error


def test_a_full_server_still_gives_requests_out(web, start_redis, launch):
    server, paces = start_redis(), start_redis()

    def fill_up(hit):
        server.client.config_set("maxmemory", 1)
        return links("/new", 3)

    site = web.site(rules("Crawl-delay: 0.3"), {"/p0": fill_up})
    fill(server, site.urls(4))
    worker = launch([], host_queue(server, ROBOTSTXT_RFC_REDIS_URL=paces.url))
    wait_until(lambda: len(site.fetched) == 4)
    server.client.config_set("maxmemory", 0)
    assert len(worker.finish()["ok"]) == 7
    assert worker.log.count("Cannot use the queue") == 1

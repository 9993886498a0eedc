"""Real worker processes that behave toward a site as one crawler."""

import signal
import time

import pytest

from tests.harness.jobs import scrapy_redis
from tests.harness.web import Reply, gaps, in_turn, rules, wait_until

DELAY = 0.2
SLOW = rules(f"Crawl-delay: {DELAY}", "Disallow: /shut")


@pytest.fixture
def fleet(launch):
    """Start three workers. A site's `together` answer comes once all three are running."""
    workers = []

    def start(targets, settings, runtimes=({}, {}, {})):
        for n, runtime in enumerate(runtimes):
            own = {"USER_AGENT": f"AcmeBot/{n}", **settings, **runtime}
            workers.append(launch(targets(n), own))
        return workers

    def together(reply):
        def answer(hit):
            wait_until(lambda: sum("Obeying robots.txt" in one.log for one in workers) == 3)
            return reply

        return answer

    start.together = together
    return start


def sender(hit):
    return int(hit.headers["User-Agent"][-1])


def test_three_workers_under_scrapy_redis(web, server, fleet):
    site = web.site(fleet.together(Reply(SLOW, after=0.5)))
    workers = fleet(lambda n: [*site.urls(30), site.url("/shut")], scrapy_redis(server))
    results = [worker.finish() for worker in workers]
    assert sorted(site.paths) == sorted(["/robots.txt", *(f"/p{n}" for n in range(30))])
    assert min(gaps(site.hits)) >= DELAY
    assert [failure for result in results for failure in result["failed"].values()] == ["rule"]


def test_unrelated_spiders_take_turns_and_share_the_backoff(web, server, fleet):
    replies = in_turn(fleet.together(Reply(status=503)), lambda hit: SLOW)
    site = web.site(lambda hit: replies(hit)(hit))
    runtimes = [
        {},
        {"TWISTED_REACTOR": "twisted.internet.selectreactor.SelectReactor"},
        {"TWISTED_REACTOR_ENABLED": False},
    ]
    settings = {"ROBOTSTXT_RFC_REDIS_URL": server.url}
    for worker in fleet(lambda n: site.urls(10, f"/{n}-"), settings, runtimes):
        assert len(worker.finish()["ok"]) == 10
    assert site.paths.count("/robots.txt") == 2
    assert min(gaps(site.hits[1:])) >= DELAY
    assert {sender(hit) for hit in site.hits[2:14]} == {0, 1, 2}


def test_a_worker_that_stalls_in_its_turn(web, server, fleet):
    def stall(hit):
        process = workers[sender(hit)].process
        process.send_signal(signal.SIGSTOP)
        time.sleep(1.5)
        process.send_signal(signal.SIGCONT)
        return "ok"

    site = web.site(fleet.together(SLOW), {"/0-2": stall, "/1-3": stall})
    workers = fleet(lambda n: site.urls(6, f"/{n}-"), {"ROBOTSTXT_RFC_REDIS_URL": server.url})
    assert [len(worker.finish()["ok"]) for worker in workers] == [6, 6, 6]
    assert min(gaps(site.hits)) >= DELAY


def test_a_worker_killed_in_its_turn(web, server, fleet):
    killed = []

    def kill_the_third(hit):
        if len(site.fetched) == 3:
            killed.append(workers[sender(hit)])
            killed[0].process.kill()
        return "ok"

    site = web.site(fleet.together(SLOW), {"*": kill_the_third})
    # A queue for each, so that the others are sure to have requests left.
    queues = [{"SCHEDULER_QUEUE_KEY": f"requests{n}"} for n in range(3)]
    workers = fleet(lambda n: site.urls(6, f"/{n}-"), scrapy_redis(server), queues)
    wait_until(lambda: killed)
    assert [len(one.finish()["ok"]) for one in workers if one not in killed] == [6, 6]
    assert len(set(site.paths)) == len(site.paths)
    assert min(gaps(site.hits)) >= DELAY


def test_redis_restarts_under_three_workers(web, start_redis, fleet):
    ours, schedulers = start_redis(), start_redis()
    site = web.site(fleet.together(SLOW))
    settings = {**scrapy_redis(schedulers), "ROBOTSTXT_RFC_REDIS_URL": ours.url}
    queues = [{"SCHEDULER_QUEUE_KEY": f"requests{n}"} for n in range(3)]
    workers = fleet(lambda n: [*site.urls(40, f"/{n}-"), site.url("/shut")], settings, queues)
    wait_until(lambda: len(site.fetched) >= 3)
    ours.stop()
    wait_until(lambda: all("Lost Redis" in worker.log for worker in workers))
    ours.start()
    wait_until(lambda: all("is back." in worker.log for worker in workers))
    back = time.monotonic()
    for n, worker in enumerate(workers):
        result = worker.finish()
        assert len(result["ok"]) == 40
        assert result["stats"]["robotstxt/redis/errors"] >= 1
        assert worker.log.count("Lost Redis") == 1
        assert min(gaps(hit for hit in site.hits if sender(hit) == n)) >= DELAY
    assert len(set(site.paths)) == len(site.paths) == 121
    # A worker's first request since then may have left on a turn that it took while it was alone.
    since = [hit for hit in site.hits if hit.time > back]
    rejoined = max(next((hit.time for hit in since if sender(hit) == n), back) for n in range(3))
    assert min(gaps(hit for hit in site.hits if hit.time > rejoined)) >= DELAY


def test_a_stop_returns_the_requests_that_wait_for_a_slow_host(web, server, launch):
    slow = web.site(rules("Crawl-delay: 250"))
    fast = web.site("", {f"/{n}": f'<a href="/{n + 1}">.</a>' for n in range(9)})
    worker = launch([*slow.urls(20), fast.url("/0")], scrapy_redis(server))
    wait_until(lambda: "/9" in fast.paths)
    assert worker.interrupt()["failed"] == {}
    assert server.client.zcard("recorder:requests") == 20

    slow.pages["/robots.txt"] = ""
    server.client.delete(
        f"robotstxt_rfc:v2:copy:{slow.url()} acmebot", f"robotstxt_rfc:v1:turn:{slow.host}"
    )
    assert sorted(launch([], scrapy_redis(server)).finish()["ok"]) == sorted(slow.urls(20))

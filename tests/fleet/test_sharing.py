"""What jobs that share a store take from each other, and what each keeps to itself."""

import shutil

import pytest
from scrapy import Request

from tests.harness.crawling import crawl
from tests.harness.jobs import fill, scrapy_redis
from tests.harness.spiders import Recorder
from tests.harness.virtual_web import HANDLERS
from tests.harness.web import Reply, gaps, rules, wait_until

SHUT = rules("Disallow: /shut")
FOR_ALPHA = {"denial": Reply(status=403), "laxer": rules(), "outage": Reply(status=503)}


@pytest.fixture(params=["state_file", "redis"])
def store(request, tmp_path):
    if request.param == "redis":
        return {"ROBOTSTXT_RFC_REDIS_URL": request.getfixturevalue("server").url}
    return {"ROBOTSTXT_RFC_STATE_FILE": str(tmp_path / "state.db")}


def two_faced(web, for_alpha, for_others=SHUT):
    return web.site(lambda hit: for_alpha if "Alpha" in hit.headers["User-Agent"] else for_others)


def test_a_stored_answer_serves_only_the_agent_that_got_it(web, store):
    sites = [two_faced(web, answer) for answer in FOR_ALPHA.values()]
    settings = store | {"ROBOTSTXT_RFC_HOLD": 0, "ROBOTSTXT_USER_AGENT": "Acme"}
    crawl([site.url("/a") for site in sites], settings | {"USER_AGENT": "AlphaBot/1"})
    for agent in "BetaBot/1", "betabot/2 (+https://beta.test)":
        urls = [site.url(path) for site in sites for path in ("/shut", "/b")]
        result = crawl(urls, settings | {"USER_AGENT": agent})
        assert (len(result.ok), result.reasons) == (3, ["rule"] * 3)
        assert "robotstxt/changed" not in result.stats
    assert [site.paths.count("/robots.txt") for site in sites] == [2, 2, 2]


@pytest.mark.virtual
@pytest.mark.parametrize("answer", FOR_ALPHA)
def test_so_does_an_answer_within_one_crawl(web, answer):
    site = two_faced(web, FOR_ALPHA[answer], SHUT + "Crawl-delay: 2\n")
    alpha = [Request(url, headers={"User-Agent": "AlphaBot"}) for url in site.urls(3, "/alpha")]
    others = [*site.urls(3), site.url("/shut")]
    result = crawl([alpha[0], *others, *alpha[1:]], {"ROBOTSTXT_RFC_HOLD": 0})
    assert "/shut" not in site.paths
    assert len(result.ok) == (3 if answer == "outage" else 6)
    assert site.paths.count("/robots.txt") == 2
    assert min(gaps([hit for hit in site.hits if hit.path.startswith("/p")])) >= 2


def test_a_failure_that_the_site_did_not_send_stays_in_its_job(web, store):
    site = web.site()
    sick = {"DOWNLOAD_HANDLERS": {"http": "tests.released.world.NoSuchName"}}
    assert crawl(site.urls(2), store | sick | {"ROBOTSTXT_RFC_HOLD": 0}).ok == []
    assert len(crawl(site.urls(2), store).ok) == 2


@pytest.mark.virtual
def test_a_job_with_broken_dns_spares_the_next(web, tmp_path, virtual_clock):
    """The second job needs no robots.txt for `well`, which shows that the two share the file."""
    site, well = web.site(), web.site(SHUT, scheme="https")
    store = {"ROBOTSTXT_RFC_STATE_FILE": str(tmp_path / "state.db")}
    handlers = HANDLERS["DOWNLOAD_HANDLERS"] | {"http": "tests.released.world.NoSuchName"}
    urls = [*site.urls(20), well.url("/")]
    sick = crawl(urls, store | {"DOWNLOAD_HANDLERS": handlers})
    assert (sick.ok, sick.reasons) == ([well.url("/")], ["unreachable"] * 20)
    began = virtual_clock.now
    following = crawl(urls, store)
    assert site.hits[0].time - began < 1  # it has waited for no outage
    assert (len(following.ok), well.paths.count("/robots.txt")) == (21, 1)
    assert [key for key in {*sick.stats, *following.stats} if "state_file/errors" in key] == []


@pytest.mark.parametrize("what", ["file", "folder"])
def test_jobs_find_each_other_after_the_state_file_is_deleted(web, launch, tmp_path, what):
    site, path = web.site(rules("Crawl-delay: 0.1")), tmp_path / "state" / "state.db"
    settings = {"ROBOTSTXT_RFC_STATE_FILE": path}
    first = launch(site.urls(200, "/a"), settings)
    wait_until(lambda: site.fetched)
    if what == "file":
        path.unlink()
    else:
        shutil.rmtree(path.parent.rename(tmp_path / "trash"))
    wait_until(lambda: "deleted or replaced" in first.log)
    results = [launch(site.urls(6, "/b"), settings).finish(), first.interrupt()]
    assert min(gaps(site.hits)) >= 0.1
    assert [key for result in results for key in result["stats"] if "errors" in key] == []


def test_a_kill_loses_few_requests_of_scrapy_redis_s_default_queue(web, server, launch):
    from scrapy_redis.queue import PriorityQueue

    site = web.site(rules("Crawl-delay: 0.2"))
    queue = fill(server, site.urls(300), PriorityQueue)
    worker = launch([], scrapy_redis(server) | {"CONCURRENT_REQUESTS": 8}, Recorder)
    wait_until(lambda: len(site.fetched) > 2)
    worker.kill()
    assert 300 - len(queue) - len(site.fetched) <= 2 * 8


@pytest.mark.virtual
def test_a_state_file_on_a_stalled_disk_does_not_hang_the_crawl(web, tmp_path, virtual_clock):
    site, began = web.site(SHUT), virtual_clock.now
    virtual_clock.thread_latency = lambda: 3600
    settings = {"ROBOTSTXT_RFC_STATE_FILE": str(tmp_path / "state.db")}
    result = crawl([*site.urls(3), site.url("/shut")], settings)
    assert (len(result.ok), result.reasons) == (3, ["rule"])
    assert 120 <= site.hits[0].time - began < 121
    assert virtual_clock.now - began < 127
    assert "no reply within 120 s" in result.logged("WARNING")[0]

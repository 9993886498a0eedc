"""A JOBDIR of version 1, paused with requests in every kind of wait, resumes whole."""

import pytest

from tests.harness.crawling import crawl
from tests.harness.web import gaps, rules
from tests.released.world import (
    FROZEN_2,
    FROZEN_3,
    JOB_HOSTS,
    JOB_LINKS,
    JOB_RETRY,
    JOB_STARTS,
    Disguise,
    Shopper,
    named_sites,
    pages,
    paused_job,
)

RULES = rules("Crawl-delay: 0.1", "Disallow: /shut") + "User-agent: Disguise\nDisallow: /\n"
SHUT = "http://shop.test/shut"
ALLOWED = sorted(url for url in JOB_STARTS + JOB_LINKS if url != SHUT)


@pytest.fixture
def job(web, tmp_path):
    proxy, settings = named_sites(web, dict.fromkeys([*JOB_HOSTS, "seed.test"], RULES), Disguise)
    return proxy, {**settings, "JOBDIR": str(paused_job(tmp_path))}


@pytest.mark.parametrize("starts", [[], [*JOB_STARTS, "http://seed.test/"]], ids=["none", "again"])
def test_each_stored_request_is_judged_and_sent_once(job, starts):
    proxy, settings = job
    result = crawl(starts, settings, Shopper)
    assert sorted(pages(proxy)) == sorted(result.ok) == ALLOWED
    assert [failure.request.url for failure in result.crawler.spider.failures] == [SHUT]
    assert (result.reasons, result.errors[0].agent) == (["rule"], "AcmeBot")
    for host in JOB_HOSTS:
        hits = [hit for hit in proxy.hits if host in hit.path and "exempt" not in hit.path]
        assert min(gaps(hits)) >= 0.1

    assert crawl([], settings, Shopper).ok == []


def test_requests_come_back_as_the_spider_made_them(job):
    proxy, settings = job
    requests = {
        response.url: response.request for response in crawl([], settings, Shopper).responses
    }
    assert sorted(url for url in requests if requests[url].meta.get("is_start_request")) == sorted(
        JOB_STARTS
    )
    assert [url for url in requests if requests[url].dont_filter] == []
    item = requests["http://shop.test/item"]
    assert (item.cb_kwargs, item.meta["colour"]) == ({"price": 3}, "red")
    assert requests["http://shop.test/slot"].meta["download_slot"] == "own slot"
    order = pages(proxy)
    assert order.index("http://shop.test/urgent") < order.index("http://shop.test/link")


@pytest.mark.parametrize("release", [FROZEN_2, FROZEN_3], ids=lambda folder: folder.name)
def test_a_job_of_a_later_release_resumes_with_its_retry(web, tmp_path, release):
    robots = dict.fromkeys([*JOB_HOSTS, "seed.test", "busy.test"], RULES)
    proxy, settings = named_sites(web, robots, Disguise)
    settings["JOBDIR"] = str(paused_job(tmp_path, release))
    result = crawl([*JOB_STARTS, JOB_RETRY, "http://seed.test/"], settings, Shopper)
    assert sorted(pages(proxy)) == sorted(result.ok) == sorted([*ALLOWED, JOB_RETRY])
    assert [failure.request.url for failure in result.crawler.spider.failures] == [SHUT]
    requests = {response.url: response.request for response in result.responses}
    assert requests[JOB_RETRY].meta["retry_times"] == 0  # that retry was a free one
    assert requests["http://shop.test/item"].cb_kwargs == {"price": 3}
    assert [url for url in requests if requests[url].dont_filter] == [JOB_RETRY]
    assert crawl([], settings, Shopper).ok == []


def test_it_survives_another_pause_before_anything_is_sent(job):
    proxy, settings = job
    proxy.pages["/robots.txt"] = rules("Crawl-delay: 250")
    crawl([], {**settings, "CLOSESPIDER_TIMEOUT": 1.5}, Shopper)
    assert set(pages(proxy)) <= {"http://shop.test/shut/exempt"}
    proxy.pages["/robots.txt"] = RULES
    crawl([], settings, Shopper)
    assert sorted(pages(proxy)) == ALLOWED

"""What a user is told about a pause, and a stop in the middle of one."""

import json

import pytest
from scrapy import Request

from tests.backoff.sites import ONE_AT_A_TIME, refusal, refusing
from tests.harness.crawling import STOCK_QUEUE, crawl
from tests.harness.spiders import Recorder
from tests.harness.web import wait_until


def test_an_episode_is_counted_and_logged_once(web):
    site = refusing(web, refusal(), refusal(3))
    result = crawl(site.urls(3), ONE_AT_A_TIME)
    stats = {name.removeprefix("robotstxt/backoff/"): n for name, n in result.stats.items()}
    # Only the page that met an order is retried for free. The other may just be broken.
    assert [stats.get(name) for name in ("refusals", "episodes", "free_retries")] == [2, 1, 1]
    assert 3 <= stats["max_pause"] < 6
    lines = result.logged("INFO") + result.logged("WARNING")
    assert (
        sum(site.host in line and "429" in line and "Only waiting" not in line for line in lines)
        == 1
    )


def test_the_waiting_line_names_the_pause(web):
    site = refusing(web, refusal(100))
    settings = {"LOGSTATS_INTERVAL": 0.5, "CLOSESPIDER_TIMEOUT": 3, **ONE_AT_A_TIME}
    waiting = [line for line in crawl(site.urls(7), settings).logged("INFO") if "Only wait" in line]
    assert f"{site.host} (7, " in waiting[-1]
    assert "pause" in waiting[-1].lower()


def test_the_audit_log_records_it_and_still_verifies(web, tmp_path, scrapy):
    brief, long = refusing(web, refusal(1)), refusing(web, refusal(1000))
    log = tmp_path / "audit.jsonl"
    urls = [brief.url("/"), long.url("/")]
    crawl(urls, {"ROBOTSTXT_RFC_AUDIT_FILE": log})
    records = [json.loads(line) for line in log.read_text().splitlines()]
    pauses = [json.dumps(record) for record in records if record["type"] == "backoff"]
    assert [any(site.host in text for text in pauses) for site in (brief, long)] == [True, True]
    dropped = [(r["url"], r["reason"]) for r in records if r["type"] == "request"]
    assert dropped == [(long.url("/"), "backoff")]
    assert scrapy("robots", "audit", log)[0] == 0


@pytest.mark.parametrize("queue", [{}, STOCK_QUEUE], ids=["our_queue", "stock_queue"])
def test_one_sigint_ends_a_pause_and_a_resume_loses_nothing(web, launch, tmp_path, queue):
    site = refusing(web, refusal(100, after=0.5))
    settings = {"JOBDIR": tmp_path / "job", "LOGSTATS_INTERVAL": 0.2, **ONE_AT_A_TIME, **queue}
    first = launch(site.urls(20), settings)
    wait_until(lambda: len(site.fetched) > 1 or (site.fetched and "with 20 request" in first.log))
    stopped = first.interrupt()
    assert (stopped["ok"], stopped["failed"], len(site.fetched)) == ([], {}, 1)
    assert sorted(launch([], settings).finish()["ok"]) == sorted(site.urls(20))
    assert len(site.fetched) == 21


@pytest.mark.virtual
def test_a_direct_download_in_a_pause_is_finished_at_close(web):
    site, statuses = refusing(web, refusal(100)), []

    class Spider(Recorder):
        async def parse(self, response):
            inline = await self.crawler.engine.download_async(Request(site.url("/inline")))
            statuses.append(inline.status)

    result = crawl([web.site().url("/")], {"CLOSESPIDER_TIMEOUT": 2}, Spider)
    assert (site.fetched, statuses) == (["/inline"] * 2, [200])
    assert site.hits[-1].time - site.hits[-2].time >= 100
    assert "robotstxt/abandoned" not in result.stats

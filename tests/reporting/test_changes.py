"""A crawl notices that a robots.txt has changed, and says what that costs."""

import json
import re
from pathlib import Path

import pytest
from scrapy import Request

from scrapy_robots_rfc import robots_changed
from tests.harness.crawling import crawl
from tests.harness.web import Reply, in_turn, rules

pytestmark = pytest.mark.virtual

OLD = rules("Disallow: /cart")
NEW = OLD + "Disallow: /p/\n"
DAY = 86400
STALE = {"ROBOTSTXT_RFC_CACHE_TTL": 1e-6}  # so that each run asks the site


def counts(result):
    return [result.stats.get(f"robotstxt/{key}", 0) for key in ("changed", "newly_forbidden")]


@pytest.fixture
def stored(tmp_path):
    return {"ROBOTSTXT_RFC_STATE_FILE": tmp_path / "state.db"}


def runs(web, settings, *files, path="/p/1"):
    """Crawl once under each file. Return the site and each run's counts."""
    site, found = web.site(), []
    for file in files:
        site.pages["/robots.txt"] = file
        found.append(counts(crawl([site.url(path)], settings | STALE)))
    return site, found


def test_a_change_within_a_run(web):
    site, told = web.site(in_turn(OLD + "Crawl-delay: 40", NEW + "Crawl-delay: 40")), []

    def changed(origin, old, new):
        told.append((origin, old.policy("a").allows("/p/1"), new.policy("a").allows("/p/1")))

    urls = [*site.urls(6, "/p/"), site.url("/cart")]
    result = crawl(urls, {"ROBOTSTXT_RFC_CACHE_TTL": 100}, signals={robots_changed: changed})
    assert told == [(site.url(), True, False)]
    assert 0 < len(site.fetched) < 6
    assert counts(result) == [1, 6 - len(site.fetched)]


def test_every_run_is_told_for_a_week(web, stored, virtual_clock):
    virtual_clock.set_utc(1_800_000_000)
    site, _ = runs(web, stored, OLD)
    site.pages["/robots.txt"] = NEW
    urls = [*site.urls(3, "/p/"), site.url("/cart"), site.url("/open")]
    for days, fetches in (2, 2), (0, 2), (6.9, 3):
        virtual_clock.now += days * DAY
        result = crawl(urls, stored)
        assert (counts(result), site.paths.count("/robots.txt")) == ([1, 3], fetches)
        [warning] = result.logged("WARNING")
        assert f"Disallow: /p/ (line 3). Dropping requests such as <{site.url('/p/')}" in warning
        assert "first seen at 2027-01-17 08:00:0" in warning
        assert re.match(r"3 of the forbidden .*\n +3 .*Disallow: /p/", result.logged("INFO")[-1])
    virtual_clock.now += 0.2 * DAY
    result = crawl(urls, stored)
    assert (counts(result), result.logged("WARNING")) == ([0, 0], [])


def test_new_bytes_are_no_change_and_hide_none(web, stored):
    other = "User-agent: OtherBot\nDisallow: /\n"
    files = OLD, OLD + "# 1", OLD + other, NEW, NEW + "# 2", NEW + other, NEW + other
    assert runs(web, stored, *files)[1] == [[0, 0]] * 3 + [[1, 1]] * 4


def test_a_change_is_kept_for_the_other_names_that_an_agent_s_requests_go_by(web, stored):
    site, found = runs(web, stored, OLD, OLD + "User-agent: OtherBot\nDisallow: /p/")
    result = crawl([Request(site.url("/p/1"), meta={"robotstxt_user_agent": "OtherBot"})], stored)
    assert (found[1], counts(result), site.paths.count("/robots.txt")) == ([0, 0], [1, 1], 2)


@pytest.mark.parametrize(
    ("old", "new", "settings", "expected"),
    [
        (Reply(status=404), NEW, {}, [1, 1]),
        (NEW, Reply(status=404), {}, [1, 0]),
        (OLD, Reply(status=503), {}, [0, 0]),
        (NEW, NEW + "Disallow: /q", {}, [1, 0]),
        (OLD, OLD + "Crawl-delay: 999", {}, [1, 1]),
        (OLD + "Crawl-delay: 999", NEW, {}, [1, 0]),
        (OLD, NEW, {"MODE": "report"}, [1, 0]),
        (OLD, OLD + "Content-Signal: search=no", {"PURPOSE": "search"}, [1, 1]),
        (OLD + "Content-Signal: search=no", NEW, {"PURPOSE": "search"}, [1, 0]),
        (OLD, OLD + "Request-rate: 1/1h 0000-2359", {"OBEY_VISIT_TIME": True}, [1, 1]),
        (OLD + "Request-rate: 1/1h 0000-2359", NEW, {"OBEY_VISIT_TIME": True}, [1, 0]),
        (OLD, NEW + "".join(f"Disallow: /x{n}\n" for n in range(2000)), {}, [1, 1]),
    ],
    ids=lambda value: "",
)
def test_what_counts(web, stored, old, new, settings, expected):
    settings = stored | {f"ROBOTSTXT_RFC_{key}": value for key, value in settings.items()}
    assert runs(web, settings, old, new)[1] == [[0, 0], expected]


@pytest.mark.real
def test_a_run_that_read_the_change_from_redis_has_it_all_in_its_log(
    web, start_redis, scrapy, tmp_path
):
    settings, log = {"ROBOTSTXT_RFC_REDIS_URL": start_redis().url}, tmp_path / "log"
    site, _ = runs(web, settings, OLD, NEW)
    assert counts(crawl([site.url("/p/1")], settings | {"ROBOTSTXT_RFC_AUDIT_FILE": log})) == [1, 1]
    [record] = [one for one in map(json.loads, log.read_text().splitlines()) if "added" in one]
    assert (record["type"], record["added"], record["removed"]) == ("change", ["Disallow: /p/"], [])
    assert scrapy("robots", "audit", "--html", "page.html", log)[0] == 0
    assert "<ins>+Disallow: /p/</ins>" in Path(tmp_path, "page.html").read_text("utf-8")
    log.write_text(log.read_text().replace(record["old"], record["new"]))
    assert scrapy("robots", "audit", log)[0] == 1

"""All that the second and third releases left in a state file and in Redis is used."""

import json
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from scrapy.http import Response

from scrapy_robots_rfc._stores.protocol import Key
from scrapy_robots_rfc._stores.sqlite.store import SqliteStore
from tests.harness.crawling import crawl
from tests.harness.web import rules
from tests.released.test_redis import restore
from tests.released.world import FROZEN_2, FROZEN_3, NoSuchName, named_sites
from tests.stores.helpers import Worker

OPEN = dict.fromkeys(["shop.test", "bare.test", "down.test", "busy.test"], "")
# Seconds that shop.test's delay and busy.test's pause had left when frozen, rounded down.
LEFT = {
    (FROZEN_2, "state_file"): (1.99, 596.1),
    (FROZEN_2, "redis"): (1.32, 595.3),
    (FROZEN_3, "state_file"): (1.99, 596.0),
    (FROZEN_3, "redis"): (1.95, 596.0),
}
third = pytest.mark.parametrize("release", [FROZEN_3], ids=["508db3d"])


def restore_file(folder, age, release):
    """Copy the state file, with its clock set so that it was last used `age` seconds ago."""
    path = shutil.copy(release / "state.sqlite", folder)
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute(
            "UPDATE clock SET wall = :wall, steady = :steady,"
            " pace_offset = wall - :wall, age_offset = wall - :wall",
            {"wall": time.time() - age, "steady": time.monotonic() - age},
        )
    return {"ROBOTSTXT_RFC_STATE_FILE": path}


@pytest.fixture(params=["state_file", "redis"])
def kind(request):
    return request.param


@pytest.fixture(params=[FROZEN_2, FROZEN_3], ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def store(release, kind, request, tmp_path):
    if kind == "state_file":
        return lambda age: restore_file(tmp_path, age, release)
    server = request.getfixturevalue("server")
    return lambda age: restore(server, age, release)


def test_copies_an_outage_and_a_turn_hold_with_no_fetch(web, release, kind, store):
    proxy, settings = named_sites(web, OPEN)
    paths = ["shop.test/", "shop.test/shut", "bare.test/reserved", "down.test/"]
    began = time.monotonic()
    settings |= store(0) | {"ROBOTSTXT_RFC_PURPOSE": "mining"}
    result = crawl([f"http://{path}" for path in paths], settings)
    assert proxy.paths == ["http://shop.test/"]
    assert proxy.hits[0].time - began >= LEFT[release, kind][0]
    assert sorted(result.reasons) == ["purpose", "rule", "unreachable"]
    assert f"robotstxt/{kind}/errors" not in result.stats


def test_the_pause_runs_to_its_end(web, release, kind, store):
    proxy, settings = named_sites(web, OPEN)
    began = time.monotonic()
    crawl(["http://busy.test/"], settings | store(LEFT[release, kind][1] - 1.5))
    assert proxy.paths == ["http://busy.test/"]
    assert proxy.hits[0].time - began >= 1.49


@third
def test_a_change_and_denials_are_still_known(web, store):
    proxy, settings = named_sites(web, {})
    urls = ["http://edit.test/shut", "http://deny.test/", "http://wall.test/"]
    result = crawl(urls, settings | store(0))
    assert sorted(proxy.paths) == urls[1:]
    assert result.stats["robotstxt/newly_forbidden"] == 1
    assert any(line.startswith("2 host(s) answered") for line in result.logged("INFO"))


@third
def test_an_outage_of_a_job_s_own_dns_holds_no_new_job(web, store):
    handlers = {"DOWNLOAD_HANDLERS": {"https": f"{__name__}.Healthy"}}
    assert crawl(["https://lost.test/"], handlers | store(0)).ok == ["https://lost.test/"]


class Healthy(NoSuchName):
    async def download_request(self, request):
        return Response(request.url)


@third
def test_an_old_copy_serves_any_agent_until_it_has_its_own(web, store):
    proxy, settings = named_sites(web, {"edit.test": rules()})
    settings |= store(0)
    url = "http://edit.test/shut"
    assert crawl([url], settings | {"ROBOTSTXT_RFC_CACHE_TTL": 0.001}).ok == [url]
    assert crawl([url], settings).ok == [url]
    assert crawl([url], settings | {"USER_AGENT": "BetaBot"}).reasons == ["rule"]
    assert proxy.paths.count("http://edit.test/robots.txt") == 1


@third
def test_the_state_command_reads_and_clears_it(scrapy, store, tmp_path):
    [(name, value)] = store(0).items()

    def state(*args):
        return json.loads(scrapy("robots", "state", "--json", *args, "-s", f"{name}={value}")[1])

    before = [path.read_bytes() for path in tmp_path.glob("state.sqlite*")]
    found = state()
    assert [(one["url"], one["status"]) for one in found["unreachable"]] == [
        ("http://down.test/robots.txt", 503)
    ]
    assert [one["added"] for one in found["changed"]] == [["Disallow: /shut"]]
    assert [one["host"] for one in found["paused"]] == ["busy.test"]
    assert [path.read_bytes() for path in tmp_path.glob("state.sqlite*")] == before
    assert state("--clear", "edit.test")["cleared"]["copies"] == 1
    assert (state()["changed"], len(state("shop.test")["files"])) == ([], 2)


def test_jobs_that_start_together_migrate_the_state_file_once_and_whole(tmp_path):
    [path] = restore_file(tmp_path, 0, FROZEN_3).values()

    def counts():
        with closing(sqlite3.connect(path)) as db:
            tables = "copies", "bodies", "turns", "pauses"
            return [db.execute(f"SELECT count(*) FROM {table}").fetchone() for table in tables]

    def start(agent):
        with closing(Worker(SqliteStore(path, 300))) as worker:
            found = worker.look_up(Key("http://edit.test", agent), 86400)
        return b"/shut" in found.copy.answer.body, b"/shut" in found.previous.answer.body

    before = counts()
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(start, "abcd")) == [(True, False)] * 4
    assert counts() == before

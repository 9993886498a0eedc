"""All that the second release left in a state file and in Redis is used."""

import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from tests.crawling import crawl
from tests.released.test_redis import restore
from tests.released.world import FROZEN_2, named_sites

OPEN = dict.fromkeys(["shop.test", "bare.test", "down.test", "busy.test"], "")
# Seconds that shop.test's delay and busy.test's pause had left when frozen, rounded down.
LEFT = {"state_file": (1.99, 596.1), "redis": (1.32, 595.3)}


def restore_file(folder, age):
    """Copy the state file, with its clock set so that it was last used `age` seconds ago."""
    path = shutil.copy(FROZEN_2 / "state.sqlite", folder)
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute(
            "UPDATE clock SET wall = :wall, steady = :steady,"
            " pace_offset = wall - :wall, age_offset = wall - :wall",
            {"wall": time.time() - age, "steady": time.monotonic() - age},
        )
    return {"ROBOTSTXT_RFC_STATE_FILE": path}


@pytest.fixture(params=LEFT)
def kind(request):
    return request.param


@pytest.fixture
def store(kind, request, tmp_path):
    if kind == "state_file":
        return lambda age: restore_file(tmp_path, age)
    server = request.getfixturevalue("server")
    return lambda age: restore(server, age, FROZEN_2)


def test_copies_an_outage_and_a_turn_hold_with_no_fetch(web, kind, store):
    proxy, settings = named_sites(web, OPEN)
    paths = ["shop.test/", "shop.test/shut", "bare.test/reserved", "down.test/"]
    began = time.monotonic()
    settings |= store(0) | {"ROBOTSTXT_RFC_PURPOSE": "mining"}
    result = crawl([f"http://{path}" for path in paths], settings)
    assert proxy.paths == ["http://shop.test/"]
    assert proxy.hits[0].time - began >= LEFT[kind][0]
    assert sorted(result.reasons) == ["purpose", "rule", "unreachable"]
    assert f"robotstxt/{kind}/errors" not in result.stats


def test_the_pause_runs_to_its_end(web, kind, store):
    proxy, settings = named_sites(web, OPEN)
    began = time.monotonic()
    crawl(["http://busy.test/"], settings | store(LEFT[kind][1] - 1.5))
    assert proxy.paths == ["http://busy.test/"]
    assert proxy.hits[0].time - began >= 1.49

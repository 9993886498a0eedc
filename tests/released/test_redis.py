"""Redis keys of version 1 are used, and a released worker and a new one act as one crawler."""

import json
import os
import re
import time
from itertools import pairwise
from pathlib import Path

import pytest

from tests.crawling import crawl
from tests.released.world import FROZEN, named_sites, pages
from tests.web import Reply, gaps, rules, wait_until

OPEN = dict.fromkeys(["shop.test", "bare.test", "down.test"], "")
DAY = 86400


def restore(server, age=0):
    """Load the keys, with their times moved so that they were dumped `age` seconds ago."""
    dump = json.loads((FROZEN / "redis.json").read_text())
    shift = time.time() - age - dump["time"]

    def moved(match):
        name, value = match[1], float(match[2])
        if name in ("last", "before"):
            return f'"{name}":{value and value + shift * 1000:.0f}'
        return f'"{name}":{value + shift:.3f}'

    for key, stored in dump["keys"].items():
        value = re.sub(r'"(fetched|since|until|last|before)":([\d.]+)', moved, stored["latin1"])
        if (left := stored["ms"] - age * 1000) > 0:
            server.client.set(key, value.encode("latin-1"), px=left)
    return {"ROBOTSTXT_RFC_REDIS_URL": server.url}


def test_copies_and_an_outage_decide_with_no_fetch(web, server):
    proxy, settings = named_sites(web, OPEN)
    urls = ["http://shop.test/shut", "http://bare.test/shut", "http://down.test/"]
    result = crawl(urls, settings | restore(server))
    assert proxy.paths == ["http://bare.test/shut"]
    assert sorted(result.reasons) == ["rule", "unreachable"]
    assert "robotstxt/redis/errors" not in result.stats


def test_the_delay_runs_from_the_stored_turn(web, server):
    proxy, settings = named_sites(web, OPEN)
    settings |= restore(server)
    last = json.loads(server.client.get("robotstxt_rfc:v1:turn:shop.test"))["last"] / 1000
    last += time.monotonic() - time.time()
    crawl(["http://shop.test/"], settings)
    assert proxy.paths == ["http://shop.test/"]
    assert proxy.hits[0].time - last >= 1.99


def test_a_stale_copy_is_the_last_good_one(web, server):
    proxy, settings = named_sites(web, {"shop.test": Reply(status=500)})
    result = crawl(["http://shop.test/shut"], settings | restore(server, age=2 * DAY))
    assert (proxy.paths, result.reasons) == (["http://shop.test/robots.txt"], ["rule"])


def test_a_stale_copy_gives_way_to_the_site(web, server):
    proxy, settings = named_sites(web, OPEN)
    crawl(["http://shop.test/shut"], settings | restore(server, age=2 * DAY))
    assert pages(proxy) == ["http://shop.test/shut"]


@pytest.fixture
def released():
    if not (source := os.environ.get("RELEASED_SOURCE")):
        pytest.skip("RELEASED_SOURCE names no folder with the released package")
    return Path(source).resolve()


@pytest.mark.parametrize("first", ["old", "new"])
def test_an_old_and_a_new_worker_keep_one_pace(web, server, launch, released, first):
    workers = {}

    def robots(hit):
        wait_until(lambda: sum("Spider opened" in one.log for one in workers.values()) == 2)
        return rules("Crawl-delay: 0.2", "Disallow: /shut")

    site = web.site(robots)
    for name in sorted(["old", "new"], key=first.__ne__):
        workers[name] = launch(
            [*site.urls(10, f"/{name}"), site.url("/shut")],
            {"ROBOTSTXT_RFC_REDIS_URL": server.url},
            source=released if name == "old" else None,
        )
        wait_until(lambda: site.hits)
    for name, worker in workers.items():
        result = worker.finish()
        assert Path(result["plugin"]).is_relative_to(released) == (name == "old")
        assert (len(result["ok"]), result["failed"]) == (10, {site.url("/shut"): "rule"})
        assert "robotstxt/redis/errors" not in result["stats"]
    assert site.paths.count("/robots.txt") == 1
    assert min(gaps(site.hits)) >= 0.2
    # Neither had to wait until the other was done.
    assert sum(a[:4] != b[:4] for a, b in pairwise(site.fetched)) >= 4

"""Redis keys of the first release are used."""

import json
import re
import time

from tests.harness.crawling import crawl
from tests.harness.web import Reply
from tests.released.world import FROZEN, named_sites, pages

OPEN = dict.fromkeys(["shop.test", "bare.test", "down.test"], "")
DAY = 86400


def restore(server, age=0, release=FROZEN):
    """Load the keys, with their times moved so that they were dumped `age` seconds ago."""
    dump = json.loads((release / "redis.json").read_text())
    shift = time.time() - age - dump["time"]

    def moved(match):
        name, value = match[1], float(match[2])
        if name in ("last", "before", "start", "finish"):
            return f'"{name}":{value and value + shift * 1000:.0f}'
        return f'"{name}":{value + shift:.3f}'

    def record(text):
        times = r'"(fetched|since|until|last|before|start|finish)":([\d.]+)'
        return re.sub(times, moved, text).encode("latin-1")

    for key, stored in dump["keys"].items():
        if (left := round(stored["ms"] - age * 1000)) <= 0:
            continue
        if scores := stored.get("scores"):
            step = shift * (1e6 if key.endswith(":pauses") else 1e3)  # ranks are in microseconds
            server.client.zadd(key, {record(text): round(at + step) for text, at in scores.items()})
            server.client.pexpire(key, left)
        else:
            server.client.set(key, record(stored["latin1"]), px=left)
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

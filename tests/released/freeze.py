"""Has a release write the files in frozen/, which are never edited afterwards.

    mkdir released && git archive 1acaf2f scrapy_robots_rfc | tar -x -C released
    python -m tests.released.freeze released job audit redis

A job is named after the Scrapy that wrote it, so run `job` under the oldest and the newest.
"""

import json
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import scrapy

from tests.fleet.server import RedisServer
from tests.processes import Process
from tests.released.world import FROZEN, JOB_STARTS, SHOP_RULES, Disguise, Shopper, named_sites
from tests.web import HANG, Reply, Web, rules, wait_until

ROBOTS = {
    "seed.test": "",
    "shop.test": SHOP_RULES,
    "bare.test": Reply(status=404),
    "down.test": Reply("", 503, {"Retry-After": 1000}),
    "slow.test": rules("Crawl-delay: 999"),
}


def job(start, web, scratch):
    robots = {
        "seed.test": "",
        "shop.test": rules("Crawl-delay: 250"),
        "news.test": rules("Crawl-delay: 250"),
        "down.test": Reply("", 503, {"Retry-After": 100}),
        "hung.test": HANG,
    }
    _, settings = named_sites(web, robots, Disguise)
    settings["JOBDIR"] = scratch / "job"
    crawl = start([*JOB_STARTS, "http://seed.test/"], settings, Shopper)
    wait_until(lambda: "Only waiting" in crawl.log)
    assert crawl.interrupt()["ok"] == ["http://seed.test/"]
    shutil.copytree(scratch / "job", FROZEN / "job-scrapy-{}.{}".format(*scrapy.version_info))


def audit(start, web, scratch):
    _, settings = named_sites(web, ROBOTS)
    settings["ROBOTSTXT_RFC_AUDIT_FILE"] = FROZEN / "audit-dropped.jsonl"
    urls = [f"http://{host}/" for host in ROBOTS]
    start(urls, settings, Shopper).finish()

    # Two runs in one file, of which the second has its answers from Redis.
    server = RedisServer(scratch)
    settings["ROBOTSTXT_RFC_AUDIT_FILE"] = FROZEN / "audit-allowed.jsonl"
    settings |= {"ROBOTSTXT_RFC_AUDIT_ALLOWED": True, "ROBOTSTXT_RFC_REDIS_URL": server.url}
    try:
        for _ in range(2):
            start([*urls, "http://shop.test/shut"], settings).finish()
    finally:
        server.stop()


def redis(start, web, scratch):
    _, settings = named_sites(web, ROBOTS)
    server = RedisServer(scratch)
    try:
        settings["ROBOTSTXT_RFC_REDIS_URL"] = server.url
        start([f"http://{host}.test/" for host in ("shop", "bare", "down")], settings).finish()
        client = server.client
        keys = {
            key.decode(): {"latin1": client.get(key).decode("latin-1"), "ms": client.pttl(key)}
            for key in sorted(client.keys())
        }
        seconds, micros = client.time()
    finally:
        server.stop()
    dump = {"time": seconds + micros / 1e6, "keys": keys}
    (FROZEN / "redis.json").write_text(json.dumps(dump, indent=1) + "\n")


def main(source, *names):
    FROZEN.mkdir(exist_ok=True)
    for name in names:
        web = Web()
        with tempfile.TemporaryDirectory() as scratch:
            start = partial(Process, scratch, source=Path(source).resolve())
            {"job": job, "audit": audit, "redis": redis}[name](start, web, Path(scratch))
        web.close()


if __name__ == "__main__":
    main(*sys.argv[1:])

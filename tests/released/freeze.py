"""Has a release write the files in frozen/, which are never edited afterwards.

    mkdir released && git archive 1acaf2f scrapy_robots_rfc | tar -x -C released
    python -m tests.released.freeze released job audit redis

For f58dcb1, the second release, the names are job_2, audit_2, redis_2 and state_file_2.
For 508db3d, the third, they end in _3, and there are also queue_3 and evidence_3.

A job is named after the Scrapy that wrote it, so run `job` under the oldest and the newest.
"""

import json
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import scrapy

from tests.harness.jobs import KEY, host_queue
from tests.harness.processes import Process
from tests.harness.redis_server import RedisServer
from tests.harness.web import HANG, Reply, Web, in_turn, rules, wait_until
from tests.released.world import (
    EVIDENCE_ROBOTS,
    EVIDENCE_URLS,
    FROZEN,
    FROZEN_2,
    FROZEN_3,
    JOB_RETRY,
    JOB_STARTS,
    SHOP_RULES,
    Buyer,
    Disguise,
    Shopper,
    Witness,
    named_sites,
    pages,
)

ROBOTS = {
    "seed.test": "",
    "shop.test": SHOP_RULES,
    "bare.test": Reply(status=404),
    "down.test": Reply("", 503, {"Retry-After": 1000}),
    "slow.test": rules("Crawl-delay: 999"),
}
ROBOTS_2 = ROBOTS | {"busy.test": "", "press.test": rules("Content-Signal: ai-train=no")}
PAGES_2 = {
    "/.well-known/tdmrep.json": '[{"location": "/reserved", "tdm-reservation": 1}]',
    "/closed": Reply("", 429, {"Retry-After": 600}),
    "/noai": Reply("", 200, {"X-Robots-Tag": "noai"}),
}
JOB_ROBOTS = {
    "seed.test": "",
    "shop.test": rules("Crawl-delay: 250"),
    "news.test": rules("Crawl-delay: 250"),
    "down.test": Reply("", 503, {"Retry-After": 100}),
    "hung.test": HANG,
    "busy.test": "",
    "till.test": "",
}


def job(start, web, scratch, folder=FROZEN, retried=()):
    proxy, settings = named_sites(web, JOB_ROBOTS, Disguise)
    proxy.pages["/retry"] = Reply("", 503, {"Retry-After": 100})
    settings["JOBDIR"] = scratch / "job"
    crawl = start([*JOB_STARTS, *retried, "http://seed.test/"], settings, Shopper)
    wait_until(lambda: "Only waiting" in crawl.log)
    assert set(retried) <= set(proxy.paths)
    assert crawl.interrupt()["ok"] == ["http://seed.test/"]
    shutil.copytree(scratch / "job", folder / "job-scrapy-{}.{}".format(*scrapy.version_info))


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


def audit_2(start, web, scratch, folder=FROZEN_2):
    """Two runs in one file: one that enforces a purpose, and one in report mode."""
    proxy, settings = named_sites(web, ROBOTS_2)
    proxy.pages |= PAGES_2 | {"/once": in_turn(Reply("", 503, {"Retry-After": 1}), "ok")}
    settings |= {
        "ROBOTSTXT_RFC_AUDIT_FILE": folder / "audit.jsonl",
        "ROBOTSTXT_RFC_AUDIT_ALLOWED": True,
    }
    paths = ["shop.test/shut", "down.test/", "slow.test/", "press.test/", "busy.test/closed"]
    paths += ["bare.test/reserved", "bare.test/noai", "seed.test/once"]
    start([f"http://{p}" for p in paths], settings | {"ROBOTSTXT_RFC_PURPOSE": "ai-train"}).finish()
    urls = [f"http://shop.test/{path}" for path in ("a", "b", "shut/reported")]
    start(urls, settings | {"ROBOTSTXT_RFC_MODE": "report"}).finish()


def fill_store(start, web, store_settings):
    _, settings = named_sites(web, ROBOTS)
    start(
        [f"http://{h}.test/" for h in ("shop", "bare", "down")], settings | store_settings
    ).finish()


def fill_store_2(start, web, store_settings):
    """Besides copies, an outage and turns, leave copies of tdmrep.json and a pause."""
    proxy, settings = named_sites(web, ROBOTS_2)
    proxy.pages |= PAGES_2
    urls = [
        "http://shop.test/",
        "http://bare.test/",
        "http://down.test/",
        "http://busy.test/closed",
    ]
    start(urls, settings | store_settings | {"ROBOTSTXT_RFC_PURPOSE": "mining"}).finish()


def audit_3(start, web, scratch):
    """The runs of `audit_2`, and then two that see a change and obey another crawler's rules."""
    audit_2(start, web, scratch, FROZEN_3)
    edited = rules("Disallow: /shut") + "User-agent: GPTBot\nDisallow: /ai\n"
    for robots in rules(), edited:
        _, settings = named_sites(web, {"edit.test": robots})
        settings |= {
            "ROBOTSTXT_RFC_AUDIT_FILE": FROZEN_3 / "audit.jsonl",
            "ROBOTSTXT_RFC_STATE_FILE": scratch / "state.sqlite",
            "ROBOTSTXT_RFC_CACHE_TTL": 0.001,
            "ROBOTSTXT_RFC_ALSO_OBEY": "GPTBot",
        }
        start(["http://edit.test/shut", "http://edit.test/ai"], settings).finish()


def fill_store_3(start, web, store_settings):
    """Also leave a previous copy, a denial, a challenge, and an outage of our own DNS."""
    challenge = Reply("<html>", 200, {"cf-mitigated": "challenge"})
    robots = {"edit.test": rules(), "deny.test": Reply(status=403), "wall.test": challenge}
    _, settings = named_sites(web, robots)
    settings |= store_settings | {"ROBOTSTXT_RFC_HOLD": 0}
    settings["DOWNLOAD_HANDLERS"] = {"https": "tests.released.world.NoSuchName"}
    start([*(f"http://{host}/" for host in robots), "https://lost.test/"], settings).finish()
    robots["edit.test"] = rules("Disallow: /shut")
    start(["http://edit.test/"], settings | {"ROBOTSTXT_RFC_CACHE_TTL": 0.001}).finish()
    fill_store_2(start, web, store_settings)


def queue_3(start, web, scratch):
    """A job whose only worker was killed, with requests queued, lent, and unloadable."""
    server = RedisServer(scratch)
    client = server.client
    proxy, settings = named_sites(web, JOB_ROBOTS, Disguise)
    proxy.pages["/order"] = HANG
    readers = {
        b"string": lambda key: [client.get(key)],
        b"set": lambda key: sorted(client.smembers(key)),
        b"hash": lambda key: [text for pair in client.hgetall(key).items() for text in pair],
        b"zset": lambda key: [
            text
            for member, score in client.zrange(key, 0, -1, withscores=True, score_cast_func=bytes)
            for text in (score, member)
        ],
    }
    try:
        client.zadd(KEY, {b"not a request": 0})
        crawl = start([*JOB_STARTS, "http://seed.test/"], settings | host_queue(server), Buyer)
        wait_until(lambda: "Only waiting" in crawl.log or len(pages(proxy)) == 2)
        time.sleep(2)
        crawl.kill()
        keys = {
            key.decode(): {
                "type": client.type(key).decode(),
                "latin1": [text.decode("latin-1") for text in readers[client.type(key)](key)],
            }
            for key in sorted(client.keys("recorder:*"))
        }
        dump = {"time": client.time()[0], "sent": pages(proxy), "keys": keys}
    finally:
        server.stop()
    (FROZEN_3 / "queue.json").write_text(json.dumps(dump, indent=1) + "\n")


def evidence_3(start, web, scratch):
    _, settings = named_sites(web, EVIDENCE_ROBOTS)
    settings["ROBOTSTXT_RFC_PURPOSE"] = "ai-train"
    start(EVIDENCE_URLS, settings, Witness, out=FROZEN_3 / "evidence.jsonl").finish()


def redis(start, web, scratch, folder=FROZEN, fill=fill_store):
    server = RedisServer(scratch)
    client = server.client

    def value(key):
        if client.type(key) == b"zset":
            members = client.zrange(key, 0, -1, withscores=True)
            return {"scores": {member.decode(): score for member, score in members}}
        return {"latin1": client.get(key).decode("latin-1")}

    try:
        fill(start, web, {"ROBOTSTXT_RFC_REDIS_URL": server.url})
        keys = {
            key.decode(): value(key) | {"ms": client.pttl(key)} for key in sorted(client.keys())
        }
        seconds, micros = client.time()
    finally:
        server.stop()
    dump = {"time": seconds + micros / 1e6, "keys": keys}
    (folder / "redis.json").write_text(json.dumps(dump, indent=1) + "\n")


def state_file_2(start, web, scratch):
    fill_store_2(start, web, {"ROBOTSTXT_RFC_STATE_FILE": FROZEN_2 / "state.sqlite"})


def state_file_3(start, web, scratch):
    fill_store_3(start, web, {"ROBOTSTXT_RFC_STATE_FILE": FROZEN_3 / "state.sqlite"})


WRITERS = {
    "job": job,
    "audit": audit,
    "redis": redis,
    "job_2": partial(job, folder=FROZEN_2, retried=[JOB_RETRY]),
    "audit_2": audit_2,
    "redis_2": partial(redis, folder=FROZEN_2, fill=fill_store_2),
    "state_file_2": state_file_2,
    "job_3": partial(job, folder=FROZEN_3, retried=[JOB_RETRY]),
    "audit_3": audit_3,
    "redis_3": partial(redis, folder=FROZEN_3, fill=fill_store_3),
    "state_file_3": state_file_3,
    "queue_3": queue_3,
    "evidence_3": evidence_3,
}


def main(source, *names):
    for folder in FROZEN_2, FROZEN_3:
        folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        web = Web()
        with tempfile.TemporaryDirectory() as scratch:
            start = partial(Process, scratch, source=Path(source).resolve())
            WRITERS[name](start, web, Path(scratch))
        web.close()


if __name__ == "__main__":
    main(*sys.argv[1:])

"""What is stored in Redis, and how one crawl meets its faults."""

import hashlib
import json
import signal
import sys
import time

import pytest
from scrapy import Request, signals
from twisted.internet.task import LoopingCall

from tests.harness.crawling import crawl
from tests.harness.web import HANG, Reply, gaps, in_turn, rules

SHUT = rules("Disallow: /shut")


def using(server, **settings):
    return {"ROBOTSTXT_RFC_REDIS_URL": server.url, **settings}


def test_a_copy_survives_restarts_and_every_key_expires(web, server):
    site, down = web.site(SHUT), web.site(Reply(status=503))
    for _ in range(2):
        urls = [site.url("/shut"), down.url("/")]
        result = crawl(urls, using(server, ROBOTSTXT_RFC_HOLD=0))
        assert sorted(result.reasons) == ["rule", "unreachable"]
    assert site.paths == down.paths == ["/robots.txt"]
    keys = [key for key in server.client.keys() if b"probe" not in key]  # noqa: SIM118
    assert sorted(key.decode().split(":", 2)[2] for key in keys) == [
        f"copy:{site.url()} acmebot",
        f"outage:{down.url()} acmebot",
        f"turn:{site.host}",
        f"turn:{down.host}",
    ]
    assert all(server.client.ttl(key) > 0 for key in keys)


def version_1(body, age=0, **changed):
    head = {"v": 1, "fetched": time.time() - age, "max_age": None, "status": 200, "url": "u"}
    head |= {"sha256": hashlib.sha256(body.encode()).hexdigest(), **changed}
    return f"{json.dumps(head)}\n{body}"


def test_a_version_1_copy_opens_and_is_audited(web, server, tmp_path):
    site, log = web.site(), tmp_path / "log"
    server.client.set(f"robotstxt_rfc:v1:copy:{site.url()}", version_1(SHUT))
    result = crawl([site.url("/shut")], using(server, ROBOTSTXT_RFC_AUDIT_FILE=log))
    assert (result.reasons, site.paths) == (["rule"], [])
    answer = json.loads(log.read_text().splitlines()[1])
    assert (answer["source"], "body" in answer) == ("redis", True)


@pytest.mark.parametrize(("robots", "reasons"), [("", []), (Reply(status=503), ["rule"])])
def test_an_expired_copy_serves_only_during_an_outage(web, server, robots, reasons):
    site = web.site(robots)
    server.client.set(f"robotstxt_rfc:v1:copy:{site.url()}", version_1(SHUT, age=86401))
    assert crawl([site.url("/shut")], using(server)).reasons == reasons


@pytest.mark.parametrize(
    "junk", [b"\x80\x04junk", "[]", "{}", version_1("", v=3), version_1(SHUT)[:-9], None]
)
def test_unreadable_entries_are_fetched_anew(web, server, junk):
    site = web.site(SHUT + "Crawl-delay: 0.1")
    for name in (f"copy:{site.url()}", f"outage:{site.url()}", f"turn:{site.host}"):
        key = f"robotstxt_rfc:v1:{name}"
        server.client.rpush(key, "a list") if junk is None else server.client.set(key, junk)
    result = crawl([site.url("/shut"), site.url("/a")], using(server))
    assert site.paths == ["/robots.txt", "/a"]
    assert result.logged("WARNING") == []


def test_pages_of_a_host_with_no_delay_cost_no_round_trip(web, server):
    def cost(pages):
        server.client.config_resetstat()
        crawl(web.site().urls(pages), using(server))
        return {name: server.commands()[name] for name in ("evalsha", "mget", "set")}

    cost(1)  # loads the scripts
    assert cost(50) == cost(1)


@pytest.mark.parametrize(
    "url",
    [
        "http://:hunter2@127.0.0.1",
        "redis://me:hunter2/x@127.0.0.1",
        "redis://:hunter2#@127.0.0.1",
        "redis://:hunter2@127.0.0.1/zero",
        "redis://:hunter2@127.0.0.1:{dead}",
        "redis://:hunter2@127.0.0.1:{port}",
        "redis://127.0.0.1:{port}?password=hunter2&nope=1",
        "redis://127.0.0.1:{port}?retry=3",
        "redis://127.0.0.1:{port}?hunter2=x@127.0.0.1",
    ],
)
def test_no_redis_at_start_stops_the_crawl(web, start_redis, url):
    site, port = web.site(), start_redis("--requirepass", "other").port
    url = url.format(port=port, dead=web.dead_url("").rpartition(":")[2])
    with pytest.raises(ValueError, match="ROBOTSTXT_RFC_REDIS_URL") as raised:
        crawl([site.url("/")], {"ROBOTSTXT_RFC_REDIS_URL": url})
    assert "hunter2" not in str(raised.value)
    assert raised.value.__suppress_context__
    assert site.hits == []


def test_a_missing_extra_stops_the_crawl(monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    for name in [
        name for name in sys.modules if name.startswith("scrapy_robots_rfc._stores.redis.c")
    ]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(ValueError, match=r"redis extra"):
        crawl([], {"ROBOTSTXT_RFC_REDIS_URL": "redis://127.0.0.1"})


def test_a_frozen_redis_blocks_nothing_and_is_rejoined(web, server):
    def send(number):
        return lambda hit: server.process.send_signal(number) or "ok"

    pages = {"/p1": send(signal.SIGSTOP), "/p8": send(signal.SIGCONT)}
    site = web.site(in_turn(SHUT + "Crawl-delay: 0.2"), pages)
    beats = []
    heart = LoopingCall(lambda: beats.append(time.monotonic()))
    heart.start(0.05)
    result = crawl([*site.urls(35), site.url("/shut")], using(server))
    heart.stop()
    assert (len(result.ok), result.reasons) == (35, ["rule"])
    assert min(gaps(site.hits)) >= 0.2
    frozen = site.hits[2].time
    assert [beat for beat in beats if frozen + 0.3 < beat < frozen + 1.9]
    [warning] = result.logged("WARNING")
    assert "Lost Redis" in warning
    assert result.stats["robotstxt/redis/errors"] >= 1
    assert any("is back" in line for line in result.logged("INFO"))


def test_a_hanging_port_blocks_neither_its_sibling_nor_the_stop(web, server):
    hung = web.site(HANG)
    healthy = web.site(host=hung.host)
    began = time.monotonic()
    crawl([hung.url("/"), healthy.url("/")], using(server, CLOSESPIDER_PAGECOUNT=2))
    assert healthy.fetched == ["/"]
    assert time.monotonic() - began < 25  # the hanging fetch would take 30


def test_a_delay_is_shared_before_any_page_is_fetched(web, server):
    first = web.site(SHUT + "Crawl-delay: 1.5")
    second = web.site(SHUT, host=first.host)
    for site in (first, second):
        crawl([site.url("/shut")], using(server))
    assert gaps(first.hits + second.hits)[0] >= 1.5


def test_a_dead_proxy_is_not_shared_as_an_outage(web, server):
    site, settings = web.site(), using(server, ROBOTSTXT_RFC_HOLD=0)
    request = Request(site.url("/"), meta={"proxy": web.dead_url()})
    assert crawl([request], settings).reasons == ["unreachable"]
    assert crawl([site.url("/")], settings).ok == [site.url("/")]


def test_a_longer_delay_of_our_own_is_served_without_the_lease(web, server):
    site, free = web.site(rules("Crawl-delay: 0.1")), []

    def look():
        turn = server.client.get(f"robotstxt_rfc:v1:turn:{site.host}")
        free.append(turn is None or "holder" not in json.loads(turn))

    looking = LoopingCall(look)
    watch = {signals.spider_opened: lambda: looking.start(0.05) and None}
    crawl(site.urls(3), using(server, DOWNLOAD_DELAY=3), signals=watch)
    looking.stop()
    assert min(gaps(site.hits)) >= 1  # 3 s from sending, less what a late arrival takes off
    assert free.count(True) > free.count(False)

"""The Redis store under faults, and beside released workers, with real servers."""

import hashlib
import json
import re
import signal
import sys
import time
from unittest.mock import ANY

import pytest
import redis

from scrapy_robots_rfc._stores.protocol import LEASE, Key, StoreError
from scrapy_robots_rfc._stores.redis.connection import RedisConnection
from scrapy_robots_rfc._stores.redis.script import SCRIPT
from scrapy_robots_rfc._stores.redis.store import RedisStore
from tests.harness.web import reserve_port, wait_until
from tests.stores.helpers import (
    BODY,
    DOWN,
    KEY,
    KEYS,
    ORIGIN,
    OTHER,
    RECORDS,
    RedisBackEnd,
    Worker,
    copy,
)


def about(seconds):
    return pytest.approx(seconds, abs=2)


@pytest.fixture
def new(server, closing):
    return lambda url=server.url: closing(Worker(RedisStore(url, 300)))


def refusal(url):
    with pytest.raises(StoreError, match="ROBOTSTXT_RFC_REDIS_URL") as raised:
        RedisStore(url, 300)
    assert "hunter2" not in str(raised.value)
    assert raised.value.__suppress_context__
    return raised.value


@pytest.fixture
def free_port():
    with reserve_port() as reserved:
        yield reserved.getsockname()[1]


def version_1(body, **changed):
    head = {"v": 1, "fetched": time.time(), "max_age": None, "status": 200, "url": "u"}
    head |= {"sha256": hashlib.sha256(body).hexdigest(), **changed}
    return json.dumps(head).encode() + b"\n" + body


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("http://:hunter2@127.0.0.1:{port}", "must look like"),
        ("redis://me:hunter2/x@127.0.0.1:{port}", "must look like"),
        ("redis://:hunter2#@127.0.0.1:{port}", "must look like"),
        ("redis://:hunter2@127.0.0.1:{port}/zero", "must look like"),
        ("redis://127.0.0.1:{port}?hunter2=x@127.0.0.1", "must look like"),
        ("redis://:hunter2@127.0.0.1:{dead}", "ConnectionError"),
        ("redis://:hunter2@127.0.0.1:{port}", "AuthenticationError"),
        ("redis://127.0.0.1:{port}?password=hunter2&nope=1", "nope"),
        ("redis://127.0.0.1:{port}?retry=3", "cannot use Redis at 127.0.0.1:"),
    ],
)
def test_a_bad_url_is_refused(start_redis, free_port, url, cause):
    port = start_redis("--requirepass", "other").port
    assert cause in str(refusal(url.format(port=port, dead=free_port)))


def test_a_server_that_quotes_the_password_is_not_quoted(start_redis):
    port = start_redis("--rename-command", "AUTH", "").port
    assert "unknown command" in str(refusal(f"redis://:{'hunter2' * 30}@127.0.0.1:{port}"))


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    monkeypatch.delitem(sys.modules, "scrapy_robots_rfc._stores.redis.connection", raising=False)
    assert "needs the redis extra" in str(refusal("redis://127.0.0.1:1"))


def test_options_in_the_url_do_not_change_the_replies(server, new):
    a = new(server.url + "?decode_responses=True&protocol=3")
    a.save_copy(KEY, copy())
    new().announce_pause("h", 60)
    assert a.look_up(KEY, 100).copy.answer.body == BODY
    assert a.new_pauses() == [("h", about(60))]


@pytest.mark.parametrize("database", [0, 1])
def test_a_cluster_is_refused(start_redis, free_port, database):
    node = start_redis("--cluster-enabled", "yes", "--cluster-port", str(free_port))
    url = f"redis://127.0.0.1:{node.port}/{database}"
    assert "Redis Cluster" in str(refusal(url))
    node.client.execute_command("CLUSTER", "ADDSLOTS", *range(16384))
    wait_until(lambda: node.client.execute_command("CLUSTER INFO")["cluster_state"] == "ok")
    assert "Redis Cluster" in str(refusal(url))


def test_a_single_server_is_no_cluster_whatever_its_error_says(server):
    connection = RedisConnection(server.url)
    with pytest.raises(StoreError, match="the key was moved"):
        connection.send([("EVAL", "return redis.error_reply('ERR the key was moved')", 0)])


def test_a_user_needs_each_command_and_key_and_a_refusal_leaves_no_socket(server, closing):
    def url_of_user(*rights):
        server.client.execute_command("ACL", "SETUSER", "u", "reset", "on", ">hunter2", *rights)
        return f"redis://u:hunter2@127.0.0.1:{server.port}"

    in_script = set(re.findall(r"redis\.call\('(\w+)'", SCRIPT))
    needed = {*in_script, "EVALSHA", "SCRIPT|LOAD", "MULTI", "EXEC"}
    for command in needed:
        error = refusal(url_of_user("~*", "+@all", f"-{command}"))  # keeps the store alive
        wait_until(lambda: len(server.client.client_list()) == 1, 5)
        assert "cannot use Redis" in str(error)
        assert command.lower() in str(error).lower()
    assert "cannot use Redis" in str(refusal(url_of_user(f"~{KEYS}p*", "+@all")))
    closing(RedisStore(url_of_user("~robotstxt_rfc:*", *(f"+{name}" for name in needed)), 1))
    assert server.client.keys() == []


def test_a_batch_is_one_round_trip(server, new, monkeypatch):
    store, sent = new().store, []
    send = redis.Connection.send_packed_command

    def counted(*args, **kwargs):
        sent.append(1)
        return send(*args, **kwargs)

    monkeypatch.setattr(redis.Connection, "send_packed_command", counted)
    with store.batch():
        turns = [store.take_turn(f"h{n}", 1, 1) for n in range(250)]
        found = [store.look_up(Key(f"https://{n}.test", "acmebot"), 100) for n in range(250)]
        store.new_pauses()
    assert [turn() for turn in turns] == [0] * 250
    assert all(reply().claimed for reply in found)
    assert len(sent) == 1


def test_a_poll_runs_no_script(server, new):
    a = new()
    server.client.config_resetstat()
    a.new_pauses()
    assert server.commands().keys() - {"config|resetstat", "config"} == {"time", "zrangebyscore"}


@pytest.mark.parametrize("calls", [1, 3])
def test_a_lost_script_is_loaded_again(server, new, calls):
    store = new().store
    server.client.script_flush()
    with store.batch():
        turns = [store.take_turn(f"h{n}", 10, 1) for n in range(calls)]
    assert [turn() for turn in turns] == [0] * calls
    assert new().take("h0", 10) == 10


def test_a_restart_between_batches_goes_unnoticed(server, new):
    a = new()
    new().announce_pause("before", 60)
    a.new_pauses()
    server.stop()
    server.start()
    assert a.take("h", 10) == 0
    new().announce_pause("after", 60)
    assert a.new_pauses() == [("after", about(60))]


def test_a_frozen_server_times_out_and_its_late_replies_are_not_misread(server, new):
    a = new(server.url + "?socket_timeout=2")  # it also limits the calls that must succeed
    new().use("slow", 15)
    server.process.send_signal(signal.SIGSTOP)
    with pytest.raises(StoreError, match="Timeout"):
        a.take("free", 1)
    server.process.send_signal(signal.SIGCONT)
    assert a.take("slow", 1) > 5


def test_a_full_server_names_the_cause(server, new):
    store = new().store
    server.client.config_set("maxmemory", 1)

    def save():
        with store.batch():
            store.save_copy(KEY, copy())
            store.release_claim(KEY)

    for call in (save, store.probe):
        with pytest.raises(StoreError, match="maxmemory"):
            call()


def test_a_worker_rejoins_after_a_failover(start_redis, closing, tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")
    first, second = (start_redis("--unixsocket", str(folder / name)) for name in "12")
    primary = folder / "p"  # a name that moves, as a host name does in a failover
    primary.symlink_to(folder / "1")
    a = closing(Worker(RedisStore(f"unix://{primary}", 300)))
    first.client.execute_command("REPLICAOF", "127.0.0.1", second.port)
    for call in (lambda: a.take("h", 1), a.store.probe):
        with pytest.raises(StoreError, match=r"read.only"):
            call()
    assert a.new_pauses() == []  # a replica serves reads, so the socket to it is open
    primary.unlink()
    primary.symlink_to(folder / "2")
    a.store.probe()
    assert a.take("h", 1) == 0
    assert second.client.exists(KEYS + "turn:h")


def test_a_step_back_of_the_servers_clock_stalls_nothing(server, new):
    a, dead, b, skip = new(), new(), new(), RedisBackEnd(server).skip
    a.use("used", 5)
    a.use("queued", 5)
    a.announce_pause("paused", 10)
    a.save_copy(KEY, copy())
    a.save_outage(KEY, DOWN)
    dead.take("held", 5), dead.take("queued", 5), dead.look_up(OTHER, 100)
    skip(-3600)
    assert b.look_up(KEY, 100) == ((ANY, 100), None, True, None)
    assert b.new_pauses() == [("paused", about(10))]
    assert not b.look_up(OTHER, 100).claimed
    hosts = ["used", "paused", "held", "queued"]
    assert [b.take(host, 5) for host in hosts] == [about(5), about(10), 5, about(10)]
    skip(2 * LEASE + 1)
    assert [b.take(host, 5) for host in hosts] == [0, 0, 0, 0]
    assert b.look_up(OTHER, 100).claimed


def test_a_turn_given_back_unused_after_a_step_back_costs_one_delay(server, new):
    a, skip = new(), RedisBackEnd(server).skip
    a.use("h", 5)
    skip(6)
    a.take("h", 5)
    skip(-3600)
    a.give_back_turn("h", 5, used=False)
    skip(6)
    assert a.take("h", 5) == 0


@pytest.mark.parametrize("set_expired", [False, True])
def test_pauses_are_still_heard_after_a_step_back(server, new, set_expired):
    a, b = new(), new()
    a.announce_pause("before", 60)
    (record,) = server.client.zrange(KEYS + "pauses", 0, -1)
    server.client.zincrby(KEYS + "pauses", 3600e6, record)
    b.new_pauses()
    if set_expired:
        server.client.delete(KEYS + "pauses")
        b.store._polled += 3600
        b.new_pauses()
    a.announce_pause("after", 60)
    assert b.new_pauses() == [("after", about(60))]


@pytest.mark.parametrize(
    "junk",
    [
        b"\x80\x04junk",
        b"[]",
        b"{}",
        b"",
        version_1(BODY, v=3),
        version_1(BODY)[:-9],
        version_1(BODY, fetched=float("nan")),
        json.dumps({"v": 1, "since": 0, "until": 1e12}),
        None,
    ],
    ids=range(9),
)
def test_unreadable_records_count_as_missing(server, new, junk):
    records = [f"{RECORDS}{kind}:{ORIGIN} acmebot" for kind in ("copy", "outage", "previous")]
    for name in (*records, KEYS + "turn:h", KEYS + "pause:h"):
        write = server.client.rpush if junk is None else server.client.set
        write(name, "a list" if junk is None else junk)
    server.client.zadd(KEYS + "pauses", {junk or "x": 1})
    a = new()
    assert a.look_up(KEY, 100) == (None, None, True, None)
    assert not new().look_up(KEY, 100).claimed
    assert (a.take("h", 1), a.new_pauses()) == (0, [])


def test_every_key_expires_and_ended_pauses_are_removed(server, new):
    a = new()
    a.announce_pause("long", 500)
    a.announce_pause("short", 5)
    RedisBackEnd(server).skip(10)
    a.announce_pause("long", 600)
    a.announce_pause("other", 5)
    a.use("h", 1)
    a.look_up(KEY, 100)
    a.save_copy(KEY, copy())
    a.save_outage(KEY, DOWN)
    client = server.client
    assert {key.decode().split(":", 2)[2]: client.ttl(key) for key in client.scan_iter()} == {
        f"copy:{ORIGIN} acmebot": about(7 * 86400),
        f"outage:{ORIGIN} acmebot": about(170),
        f"fetch:{ORIGIN} acmebot": about(LEASE),
        "turn:h": about(301),
        "pause:long": about(600),
        "pause:other": about(5),
        "pauses": about(600),
        "pause_ends": about(600),
    }
    assert client.zcard(KEYS + "pauses") == client.zcard(KEYS + "pause_ends") == 2


def test_copies_and_outages_are_written_as_version_2(server, new):
    a = new()
    a.save_copy(KEY, copy(age=30, url="u"))
    a.save_outage(KEY, DOWN)
    now = time.time()
    head, _, body = server.client.get(f"{RECORDS}copy:{ORIGIN} acmebot").partition(b"\n")
    expected = json.loads(version_1(BODY).partition(b"\n")[0]) | {"fetched": about(now - 30)}
    expected |= {"v": 2, "challenge": False}
    assert (json.loads(head), body) == (expected, BODY)
    assert json.loads(server.client.get(f"{RECORDS}outage:{ORIGIN} acmebot")) == {
        "v": 2,
        "since": about(now - 5),
        "until": about(now + 50),
        "attempts": 3,
        "problem": "HTTP 503",
        "status": 503,
    }


@pytest.mark.parametrize(
    ("options", "warns"),
    [
        (["--maxmemory", "100mb", "--maxmemory-policy", "volatile-ttl"], True),
        (["--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru"], True),
        (["--maxmemory", "100mb"], False),
        (["--maxmemory-policy", "volatile-lru"], False),  # with no limit it evicts nothing
        (
            [
                "--maxmemory",
                "9mb",
                "--maxmemory-policy",
                "allkeys-lru",
                "--rename-command",
                "INFO",
                "",
            ],
            False,
        ),
    ],
)
def test_a_policy_that_can_evict_our_keys_is_reported(start_redis, closing, caplog, options, warns):
    worker = Worker(closing(RedisStore(start_redis(*options).url, 300)))
    assert (f"maxmemory-policy {options[-1]}" in caplog.text, worker.take("h", 1)) == (warns, 0)

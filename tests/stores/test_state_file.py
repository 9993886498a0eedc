"""An unusable state file stops a crawl at start. Later, a lock is a wait and a fault a warning."""

import os
import resource
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest
from twisted.internet.task import LoopingCall

from scrapy_robots_rfc._stores import client
from scrapy_robots_rfc._stores.sqlite.store import SqliteStore
from tests.harness.crawling import crawl
from tests.harness.spiders import Recorder
from tests.harness.web import gaps, rules, wait_until

SETTING = "ROBOTSTXT_RFC_STATE_FILE"


def run_sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        return database.execute(statement).fetchall()


def ours(path):
    crawl([], {SETTING: str(path)})
    assert path.exists()


def text(path):
    path.write_text("These are my notes.\n" * 100)


def another_programs(path):
    run_sql(path, "CREATE TABLE orders (id)")


def newer(path):
    ours(path)
    run_sql(path, "PRAGMA user_version = 999")


def corrupt(path):
    ours(path)
    whole = path.read_bytes()
    path.write_bytes(whole[:100] + b"\xff" * (len(whole) - 100))


def read_only(path):
    ours(path)
    path.chmod(0o444)
    if os.access(path, os.W_OK):
        pytest.skip("needs a user other than root")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("make", [text, another_programs, newer, corrupt, read_only])
def test_an_unusable_file_stops_the_crawl_and_is_left_untouched(web, tmp_path, make):
    site, path = web.site(), tmp_path / "state.db"
    make(path)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=SETTING) as raised:
        crawl([site.url("/")], {SETTING: str(path)})
    assert str(path) in str(raised.value)
    assert (site.hits, contents(tmp_path)) == ([], before)


@pytest.mark.parametrize("name", [".", "a-file/state.db"])
def test_a_path_that_can_hold_no_file(tmp_path, name):
    (tmp_path / "a-file").touch()
    with pytest.raises(ValueError, match=SETTING):
        crawl([], {SETTING: str(tmp_path / name)})


def test_an_empty_file_and_a_path_object_are_taken(web, tmp_path):
    site, path = web.site(), tmp_path / "state.db"
    path.touch()
    for _ in range(2):
        crawl([site.url("/")], {SETTING: path})
    assert site.paths == ["/robots.txt", "/", "/"]


def test_both_stores_are_an_error(server, tmp_path):
    settings = {SETTING: str(tmp_path / "state.db"), "ROBOTSTXT_RFC_REDIS_URL": server.url}
    with pytest.raises(ValueError, match=SETTING) as raised:
        crawl([], settings)
    assert "REDIS_URL" in str(raised.value)
    assert not (tmp_path / "state.db").exists()


LOCK_AND_STOP = """
import os, signal, sqlite3, sys
db = sqlite3.connect(sys.argv[1], timeout=60)
db.execute("BEGIN IMMEDIATE")
print(flush=True)
os.kill(os.getpid(), signal.SIGSTOP)
"""


@pytest.fixture
def lock():
    """Start a process that takes a file's write lock and is then stopped. SIGCONT ends it."""
    holders = []

    def start(path):
        command = [sys.executable, "-c", LOCK_AND_STOP, path]
        holders.append(subprocess.Popen(command, stdout=subprocess.PIPE))
        holders[-1].stdout.readline()
        return holders[-1]

    yield start
    for holder in holders:
        with holder:
            holder.kill()


def test_a_running_and_a_new_crawl_wait_for_a_stopped_process(web, launch, lock, tmp_path):
    path, holders = tmp_path / "state.db", []
    pages = {"/old1": lambda hit: holders.append(lock(path)) or "ok"}
    site = web.site(rules("Crawl-delay: 0.2"), pages)
    runs = [launch(site.urls(4, "/old"), {SETTING: path})]
    wait_until(lambda: holders)
    sent = site.paths
    runs.append(launch(site.urls(4, "/new"), {SETTING: path}))
    wait_until(lambda: "Spider opened" in runs[1].log)
    time.sleep(2.5)
    assert site.paths == sent
    holders[0].send_signal(signal.SIGCONT)
    for run in runs:
        assert len(run.finish()["ok"]) == 4
        assert run.logged("WARNING") == []
    assert site.paths.count("/robots.txt") == 1
    assert min(gaps(site.hits)) >= 0.2


@pytest.mark.parametrize("stop", ["shutdown", "closespider_timeout"])
def test_a_stop_does_not_wait_for_the_lock(web, launch, lock, tmp_path, stop):
    site, path = web.site(), tmp_path / "state.db"
    ours(path)
    lock(path)
    run = launch(site.urls(3), {SETTING: path, "CLOSESPIDER_TIMEOUT": int(stop != "shutdown")})
    wait_until(lambda: "Spider opened" in run.log)
    if stop == "shutdown":
        time.sleep(0.5)
        run.process.send_signal(signal.SIGINT)
    assert run.finish(client.LEASE * 0.75)["stats"]["finish_reason"] == stop
    assert (site.hits, "Lost the state file" in run.log) == ([], False)


def test_a_lock_that_outlasts_a_lease_falls_back_to_memory_and_blocks_nothing(
    web, tmp_path, monkeypatch
):
    monkeypatch.setattr(client, "LEASE", 3.0)
    path, beats = tmp_path / "state.db", []
    ours(path)
    with closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as other:
        locks = {"/p2": lambda hit: other.execute("BEGIN EXCLUSIVE") and "ok"}
        site = web.site(rules("Crawl-delay: 0.2", "Disallow: /shut"), locks)
        heart = LoopingCall(lambda: beats.append(time.monotonic()))
        heart.start(0.05)
        result = crawl([*site.urls(10), site.url("/shut")], {SETTING: str(path)})
        heart.stop()
    assert (len(result.ok), result.reasons) == (10, ["rule"])
    assert min(gaps(site.hits)) >= 0.2
    locked = site.hits[site.paths.index("/p2")].time
    assert site.hits[site.paths.index("/p2") + 1].time - locked >= 3
    assert [beat for beat in beats if locked + 0.5 < beat < locked + 1.9]
    [warning] = result.logged("WARNING")
    assert str(path) in warning
    assert result.stats["robotstxt/state_file/errors"] >= 1


class Stalls(Recorder):
    """In its process, the store's method `stalled` never returns from a call into SQLite."""

    def __init__(self, stalled, **arguments):
        def stall(store, *_):
            if store._connection:
                store._connection.create_function("stall", 0, threading.Event().wait)
                store._connection.execute("SELECT stall()")

        super().__init__(**arguments)
        setattr(SqliteStore, stalled, stall)
        client._LONGEST_HANG = client._LONGEST_CLOSE = 1


@pytest.mark.parametrize("stalled", ["look_up", "close"])
def test_the_process_exits_though_the_file_has_stalled_for_good(web, launch, tmp_path, stalled):
    site = web.site(rules("Disallow: /shut"))
    urls = [site.url("/"), site.url("/shut")]
    result = launch(urls, {SETTING: tmp_path / "state.db"}, Stalls, stalled=stalled).finish()
    assert (result["ok"], result["failed"]) == ([site.url("/")], {site.url("/shut"): "rule"})


class FillsTheDisk(Recorder):
    """From its first page on, no file may grow past 64 KiB, which leaves room for the log."""

    def parse(self, response):
        resource.setrlimit(resource.RLIMIT_FSIZE, (65536, 65536))
        return super().parse(response)


def test_a_full_disk_falls_back_to_memory(web, launch, tmp_path):
    padding = "# " + os.urandom(100_000).hex()
    large = web.site(rules("Crawl-delay: 0.2", "Disallow: /shut", padding))
    links = "".join(f'<a href="{url}">.</a>' for url in [*large.urls(5), large.url("/shut")])
    run = launch(
        [web.site("", {"/": links}).url("/")], {SETTING: tmp_path / "state.db"}, FillsTheDisk
    )
    result = run.finish()
    assert (len(result["ok"]), result["failed"]) == (6, {large.url("/shut"): "rule"})
    assert min(gaps(large.hits)) >= 0.2
    assert any("state.db" in line for line in run.logged("WARNING"))

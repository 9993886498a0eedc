"""The state file under faults, with real files and processes."""

import contextlib
import os
import random
import sqlite3
import subprocess
import sys
import time
from itertools import pairwise

import pytest

from scrapy_robots_rfc._core.copies import DAY
from scrapy_robots_rfc._stores.protocol import LEASE, Key, StoreError, StoreLocked
from scrapy_robots_rfc._stores.sqlite import copies, turns
from scrapy_robots_rfc._stores.sqlite.store import SqliteStore
from tests.stores.helpers import BODY, DOWN, KEY, OTHER, Clock, FileBackEnd, Worker, copy

PRELUDE = """
import os, sqlite3, sys, time
from scrapy_robots_rfc._stores.protocol import StoreError
from scrapy_robots_rfc._stores.sqlite.store import SqliteStore
from tests.stores.helpers import KEY, KEY, OTHER, Worker, copy
path = sys.argv[1]
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state #1?%20é.db"


@pytest.fixture
def new(path, closing):
    def make(wall=None, monotonic=None):
        clocks = (wall, monotonic or wall) if wall else ()
        return closing(Worker(SqliteStore(path, 300, *clocks)))

    return make


@pytest.fixture
def start(path):
    processes = []

    def start(code):
        command = [sys.executable, "-c", PRELUDE + code, str(path)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        processes.append(subprocess.Popen(command, text=True, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


def output(process):
    text = process.stdout.read()
    assert process.wait() == 0
    return text


def sql(path, statement):
    db = sqlite3.connect(path, isolation_level=None)
    rows = db.execute(statement).fetchall()
    db.close()
    return rows


def count(path, table):
    return sql(path, f"SELECT count(*) FROM {table}")[0][0]


def files(path):
    return {one.name: one.read_bytes() for one in path.parent.iterdir()}


def noise(seed, size=3000):
    return random.Random(seed).randbytes(size)


def fill(path):
    worker = Worker(SqliteStore(path, 300))
    for n in range(30):
        worker.save_copy(Key(f"https://{n}.test", "acmebot"), copy(noise(n)))
    worker.close()


def overwrite(path, offset, data):
    with path.open("r+b") as opened:
        opened.seek(offset)
        opened.write(data)


def foreign(path, journal):
    path.unlink()
    sql(path, f"PRAGMA journal_mode = {journal}")
    sql(path, "CREATE TABLE items (name)")


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_text("name,price\n" * 500), "not a state file"),
        (lambda path: path.write_text("\n"), "not a state file"),
        (lambda path: foreign(path, "DELETE"), "not a state file"),
        (lambda path: foreign(path, "WAL"), "not a state file"),
        (lambda path: sql(path, "PRAGMA user_version = 3"), "format 3 is newer"),
        (lambda path: overwrite(path, 0, bytes(50)), "or it is corrupt"),
        (lambda path: overwrite(path, 100, noise(0)), "it is corrupt"),
        (lambda path: overwrite(path, 4096 * 30, noise(0, 8192)), "it is corrupt"),
        (lambda path: os.truncate(path, 4096 * 20), "it is corrupt"),
        (lambda path: sql(path, "DROP TABLE pauses"), "pauses is missing"),
    ],
)
def test_a_file_that_we_cannot_use_is_refused_and_untouched(path, spoil, cause):
    fill(path)
    spoil(path)
    before = files(path)
    with pytest.raises(StoreError, match=f"ROBOTSTXT_RFC_STATE_FILE: .*state #1.*{cause}"):
        SqliteStore(path, 300)
    assert files(path) == before
    assert list(before) == [path.name]


@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
def test_the_journal_of_another_programs_crash_is_not_replayed(path, start, journal):
    output(
        start(f"""
db = sqlite3.connect(path, isolation_level=None)
db.executescript('''PRAGMA journal_mode = {journal}; PRAGMA cache_size = 1; CREATE TABLE items (a);
    BEGIN; INSERT INTO items VALUES (zeroblob(500000))''')
os._exit(0)""")
    )
    before = files(path)
    with pytest.raises(StoreError, match="not a state file"):
        SqliteStore(path, 300)
    assert files(path) == before
    assert len(before) > 1


def test_a_log_is_not_merged_into_a_corrupt_file(path, start):
    fill(path)
    output(start("a = Worker(SqliteStore(path, 300)); a.use('h', 5); os._exit(0)"))
    overwrite(path, 4096 * 30, noise(0, 8192))
    before = files(path)
    with pytest.raises(StoreError, match="it is corrupt"):
        SqliteStore(path, 300)
    index = {f"{path.name}-shm": None}  # scratch space, which any reader rebuilds
    assert files(path) | index == before | index


@pytest.mark.parametrize(
    ("file_mode", "folder_mode", "cause"),
    [(0o444, 0o777, "it is not writable"), (0o666, 0o555, "its folder is not writable")],
)
def test_an_unwritable_file_is_refused(start, file_mode, folder_mode, cause):
    # Not in pytest's folder, which only its owner may enter.
    process = start(f"""
import tempfile
SqliteStore(path, 300).close()  # loads modules while we may still read them
if os.geteuid() == 0:
    os.setuid(65534)
with tempfile.TemporaryDirectory() as folder:
    path = folder + "/state.db"
    SqliteStore(path, 300).close()
    os.chmod(path, {file_mode})
    os.chmod(folder, {folder_mode})
    try:
        SqliteStore(path, 300)
    except StoreError as error:
        print(error, os.listdir(folder))
""")
    assert output(process).endswith(f"({cause}) ['state.db']\n")


@pytest.mark.parametrize(
    ("name", "cause"),
    [(".", "not a regular file"), ("/dev/null/state.db", "folder cannot be made"), ("a\0", "null")],
)
def test_a_bad_path_is_refused(tmp_path, name, cause):
    with pytest.raises(StoreError, match=cause):
        SqliteStore(tmp_path / name, 300)
    assert list(tmp_path.iterdir()) == []


def test_an_empty_file_becomes_a_state_file_and_closing_leaves_no_other(path, new):
    path.touch()
    new().close()
    assert list(files(path)) == [path.name]
    assert path.read_bytes()[60:72] == b"\0\0\0\2\0\0\0\0RbTx"  # the version, and the id


def test_processes_that_start_together_on_new_files_keep_one_pace(start):
    code = """
print(flush=True)
while name := input():
    a = Worker(SqliteStore(path + name, 300))
    while wait := a.take("h", 0.01):
        time.sleep(wait)
    sent = time.monotonic()
    a.give_back_turn("h", 0.01, True)
    a.close()
    print(sent, flush=True)
"""
    processes = [start(code) for _ in range(4)]
    for process in processes:
        process.stdout.readline()
    for name in range(10):
        for process in processes:
            print(name, file=process.stdin, flush=True)
        times = sorted(float(process.stdout.readline()) for process in processes)
        assert min(b - a for a, b in pairwise(times)) >= 0.01


HOLDER = """
a = Worker(SqliteStore(path, 300, lambda: 1000.0, lambda: 1000.0))
a.look_up(KEY, 100), a.take("held", 5), a.use("used", 15), a.take("used", 15)
a.announce_pause("paused", 60)
print(flush=True)
input()
"""


def test_after_a_kill_the_delay_and_pause_hold_but_no_lease_does(start, new):
    process, clock = start(HOLDER), Clock(1000.0)
    process.stdout.readline()
    process.kill()
    process.wait()
    clock.now += 1
    b = new(clock)
    assert b.look_up(KEY, 100).claimed
    assert (b.take("held", 0), b.take("used", 0), b.take("paused", 0)) == (5, 14, LEASE)
    assert b.new_pauses() == [("paused", 59)]
    clock.now += 5
    assert b.take("held", 0) == 0


@pytest.mark.parametrize("holder", ["alive", "dead in another container"])
def test_a_lease_stands_unless_its_holder_is_surely_dead(start, new, monkeypatch, holder):
    process, clock = start(HOLDER), Clock(1000.0)
    process.stdout.readline()
    if holder != "alive":
        process.kill()
        process.wait()
        monkeypatch.setattr(turns, "_pid_scope", lambda: "other")
    b = new(clock)
    for _ in range(3):
        assert not b.look_up(KEY, 100).claimed
        assert b.take("held", 0) == 5
        clock.now += 5


def test_a_lock_fails_a_write_but_not_a_poll_and_the_batch_can_be_repeated(path, new, closing):
    a = new()
    new().announce_pause("h", 60)
    other = closing(sqlite3.connect(path))
    other.execute("BEGIN IMMEDIATE")

    def poll_and_take():
        with a.store.batch():
            pauses, wait = a.store.new_pauses(), a.store.take_turn("other", 1, 1)
        return [pause.host for pause in pauses()], wait()

    late = new()
    assert [pause.host for pause in late.new_pauses()] == ["h"]
    for call in (poll_and_take, late.store.probe):
        with pytest.raises(StoreLocked):
            call()
    other.rollback()
    assert poll_and_take() == (["h"], 0)


@pytest.mark.parametrize(
    ("kind", "code", "is_locked"),
    [
        (sqlite3.OperationalError, 5, True),
        (sqlite3.OperationalError, 261, True),  # while another process recovers the log
        (sqlite3.OperationalError, 13, False),  # a full disk
        (sqlite3.OperationalError, None, True),  # as on Python 3.10
        (sqlite3.DatabaseError, None, False),
    ],
)
def test_a_lock_is_known_by_its_code_and_not_by_its_words(new, kind, code, is_locked):
    error = kind("Datenbank gesperrt" if is_locked else "database is locked")
    if code:
        error.sqlite_errorcode = code
    with pytest.raises(StoreError) as raised, new().store.batch():
        raise error
    assert isinstance(raised.value, StoreLocked) == is_locked


def test_a_file_whose_log_is_half_merged_is_not_refused(path, start):
    fill(path)
    output(start("a = Worker(SqliteStore(path, 300)); a.use('h', 5); os._exit(0)"))
    # A checkpoint writes the first page, with the new number of pages, before the others.
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute("CREATE TABLE more AS SELECT zeroblob(100000)")
        before = files(path)
        db.execute("PRAGMA wal_checkpoint")
        first_page = path.read_bytes()[:4096]
    for name, data in before.items():
        path.with_name(name).write_bytes(data)
    overwrite(path, 0, first_page)
    SqliteStore(path, 300).close()


def test_a_store_opens_a_file_that_another_process_is_still_creating(path, new, closing):
    other = closing(sqlite3.connect(path))
    other.execute("BEGIN EXCLUSIVE")
    a = new()
    other.rollback()
    assert a.take("h", 1) == 0


def test_a_full_disk_fails_the_whole_batch_and_loses_nothing_earlier(start):
    process = start("""
import resource
a = Worker(SqliteStore(path, 300))
a.save_copy(KEY, copy(b"kept"))
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))
try:
    with a.store.batch():
        a.store.give_back_turn("h", 60, True)
        a.store.save_copy(KEY, copy(os.urandom(400_000)))
except StoreError as error:
    print(error)
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
a.store.probe()
print(a.look_up(KEY, 100).copy.answer.body, a.take("h", 0))
""")
    cause, after = output(process).splitlines()
    assert "disk" in cause
    assert after == "b'kept' 0.0"


def test_a_probe_follows_a_file_that_was_replaced(path, new):
    a = new()
    new().announce_pause("old", 60)
    a.new_pauses()
    for name in files(path):
        (path.parent / name).unlink()
    new().announce_pause("new", 60)
    a.store.probe()
    assert [pause.host for pause in a.new_pauses()] == ["new"]


@pytest.mark.parametrize("step", [-DAY, -3, 3, DAY])
def test_a_step_of_the_wall_clock_changes_no_delay_pause_or_lease(new, step):
    wall, steady = Clock(1.8e9), Clock(100.0)
    a, b = new(wall, steady), new(wall, steady)
    a.use("h", 10)
    a.announce_pause("paused", 60)
    a.look_up(OTHER, 100)
    a.save_copy(KEY, copy())
    wall.now, steady.now = wall.now + 1 + step, steady.now + 1
    assert b.new_pauses() == [("paused", 59)]
    assert b.take("h", 10) == 9
    assert not b.look_up(OTHER, 100).claimed
    wall.now, steady.now = wall.now + LEASE, steady.now + LEASE
    assert b.take("h", 10) == 0
    assert b.look_up(OTHER, 100).claimed
    # A step forward looks like the machine's sleep, in which a copy does age.
    assert b.look_up(KEY, 100).copy.age == 1 + LEASE + max(step, 0)


def test_after_a_reboot_the_wall_clock_counts(new):
    new(Clock(1.8e9), Clock(5000.0)).announce_pause("h", 600)
    assert new(Clock(1.8e9 + 100), Clock(20.0)).new_pauses() == [("h", 500)]


def test_by_default_the_monotonic_clock_shows_up_a_step(path, new):
    a = new()
    a.use("h", 15)
    sql(path, "UPDATE clock SET wall = wall - 3600, pace_offset = pace_offset + 3600")
    time.sleep(0.01)
    assert 10 < a.take("h", 15) < 15


def test_a_body_is_stored_once_and_goes_with_its_last_copy(path, new):
    a = new()
    for origin in (KEY, OTHER):
        a.save_copy(origin, copy())
    assert count(path, "bodies") == 1
    a.save_copy(KEY, copy(b"changed"))
    assert a.look_up(OTHER, 100).copy.answer.body == BODY
    a.save_copy(OTHER, copy(None, status=404))
    assert count(path, "bodies") == 1


@pytest.mark.parametrize("damage", ["x'00'", "x'789c030000000001'", "'text'"])
def test_a_damaged_body_is_fetched_anew_and_mended(path, new, damage):
    a = new()
    a.save_copy(KEY, copy())
    sql(path, f"UPDATE bodies SET zlib = {damage}")
    assert a.look_up(KEY, 100) == (None, None, True, None)
    a.save_copy(KEY, copy())
    assert a.look_up(KEY, 100).copy.answer.body == BODY


def test_a_value_of_the_wrong_type_is_a_fault_of_the_store(path, new):
    a = new()
    a.use("h", 10)
    sql(path, "UPDATE turns SET delay = 'ten'")
    with pytest.raises(StoreError, match="TypeError"):
        a.take("h", 10)


def test_the_oldest_copies_make_room_and_the_pace_stays(path, new, monkeypatch):
    monkeypatch.setattr(copies, "MAX_BYTES", 500_000)
    a = new(Clock(1.8e9))
    a.use("h", 10)
    with a.store.batch():
        for n in range(500):
            a.store.save_copy(Key(f"https://{n}.test", "acmebot"), copy(noise(n), age=500 - n))
    kept = [n for n in range(500) if a.look_up(Key(f"https://{n}.test", "acmebot"), DAY).copy]
    assert kept == list(range(500 - len(kept), 500))
    assert len(kept) > 80
    assert a.take("h", 0) == 10
    a.close()
    assert path.stat().st_size < 520_000


def test_expired_rows_are_deleted(path, new):
    clock, tables = Clock(1.8e9), ("copies", "bodies", "outages", "claims", "turns", "pauses")
    a = new(clock)
    a.look_up(KEY, 100)
    a.save_copy(KEY, copy())
    a.save_outage(KEY, DOWN)
    a.use("h", 10)
    a.announce_pause("h", 60)
    assert [count(path, table) for table in tables] == [1] * 6
    clock.now += 8 * DAY
    a.leave_line("h")
    assert [count(path, table) for table in tables] == [0] * 6


def test_a_missing_folder_is_made(tmp_path, closing):
    back_end = FileBackEnd(tmp_path / "new" / "machine" / "state.db")
    closing(Worker(back_end.store())).save_copy(KEY, copy())
    assert closing(Worker(back_end.store())).look_up(KEY, 100).copy.answer.body == BODY


def test_the_turns_and_pauses_of_a_deleted_file_come_along(tmp_path, closing):
    back_end = FileBackEnd(tmp_path / "state.db")
    a = closing(Worker(back_end.store()))
    a.use("h", 10)
    a.announce_pause("paused", 60)
    for path in tmp_path.iterdir():
        path.unlink()
    back_end.skip(4)
    a.new_pauses()
    b = closing(Worker(back_end.store()))
    assert (b.take("h", 0), b.new_pauses()) == (6, [("paused", 56)])

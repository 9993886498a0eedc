"""The client while another connection has the state file locked, on a clock that can skip."""

import asyncio
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from scrapy_robots_rfc._clock import AsyncioClock
from scrapy_robots_rfc._stores.client import StoreClient
from scrapy_robots_rfc._stores.protocol import LEASE
from scrapy_robots_rfc._stores.sqlite.store import SqliteStore
from tests.stores.helpers import DOWN, KEY, OTHER, Worker, copy


class Locked(AsyncioClock):
    """The clock and listener of a client whose file is locked until `lock` rolls back."""

    def __init__(self, path):
        super().__init__()
        self.skipped, self.failures = 0, []
        self.now = lambda: time.monotonic() + self.skipped
        self.client = StoreClient(SqliteStore(path, 300), self, self)
        self.other_worker = Worker(SqliteStore(path, 300))
        self.lock = sqlite3.connect(path, check_same_thread=False)
        self.lock.execute("BEGIN IMMEDIATE")
        self.tries = 0

    def in_thread(self, work, threads=None):
        self.tries += 1
        return super().in_thread(work, threads)

    def store_failed(self, store, error, first):
        self.failures.append(str(error))

    async def until(self, condition):
        while not condition():
            await asyncio.sleep(0.01)

    async def wait(self, seconds):
        """Let a try fail, skip time, and return when the next try has begun or none will."""
        await self.until(lambda: self.tries >= 2)
        self.skipped, tries = seconds, self.tries
        await self.until(lambda: self.tries > tries or self.failures)

    def run(self, steps):
        async def main():
            try:
                await asyncio.wait_for(steps(self.client), 15)
            finally:
                await self.client.close()

        with ThreadPoolExecutor(1) as thread:  # the main thread's event loop is the reactor's
            thread.submit(asyncio.run, main()).result()


@pytest.fixture
def locked(tmp_path, closing):
    made = Locked(tmp_path / "state.db")
    closing(made.lock), closing(made.other_worker)
    return made


def test_a_lease_counts_from_its_grant_and_not_from_the_request(locked):
    async def steps(client):
        lease = client.take_turn("h", 1, 300, lambda: None)
        await locked.wait(LEASE * 0.75)
        locked.lock.rollback()
        await locked.until(lambda: not lease.pending)
        locked.skipped += LEASE / 2
        assert client.may_send(lease)
        locked.skipped += LEASE / 2
        assert not client.may_send(lease)

    locked.run(steps)
    assert locked.failures == []


def test_the_wait_lengthens_no_pause_copy_or_outage(locked):
    async def steps(client):
        client.announce_pause("h", 60)
        client.save_copy(KEY, copy())
        client.save_outage(KEY, DOWN)
        lease = client.look_up(OTHER, 100, lambda: None)
        await locked.wait(15)
        locked.lock.rollback()
        await locked.until(lambda: not lease.pending)

    locked.run(steps)
    [pause], found = locked.other_worker.new_pauses(), locked.other_worker.look_up(KEY, 100)
    assert pause.seconds < 50
    assert found.copy.age > 10
    assert found.outage.retry_in < DOWN.retry_in - 10


def test_after_a_lease_the_client_goes_on_alone(locked):
    async def steps(client):
        lease = client.take_turn("h", 1, 300, lambda: None)
        await locked.wait(LEASE)
        assert (lease.pending, client.may_send(lease), client.is_up) == (False, True, False)

    locked.run(steps)
    assert ["locked" in failure for failure in locked.failures] == [True]

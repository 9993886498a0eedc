"""Each mechanism that bounds something, in a scene that goes wrong without it."""

from itertools import pairwise

import pytest

from scrapy_robots_rfc._admission import copies, intake
from scrapy_robots_rfc._core import capacity
from scrapy_robots_rfc._core.options import Options
from tests.simulation.checks import Checks
from tests.simulation.web import DEAD, HANGS, File, Refuse, Site, Timeline
from tests.simulation.worker import Request, Setup
from tests.simulation.world import World

FREE = File()


def sites(number, robots, name="h", latency=0.01):
    return [
        Site(f"http://{name}{n}.test", Timeline(robots), latency=latency) for n in range(number)
    ]


def urls(sites, pages=1):
    return [f"{site.url}/0/{n}" for site in sites for n in range(pages)]


def finish(world):
    Checks(world.run()).all()
    return [end for _, request in world.requests for _, end in request.ends]


def sent(world, sites, pages=True):
    origins = {site.origin for site in sites}
    hits = [hit for hit in world.web.hits if hit.site.origin in origins]
    return [hit.sent - world.began for hit in hits if (hit.for_origin is None) == pages]


def gaps(times):
    return [b - a for a, b in pairwise(times)]


@pytest.mark.parametrize("our_queue", [True, False])
def test_the_waiting_room_is_bounded(monkeypatch, our_queue):
    monkeypatch.setattr(capacity, "WAITING_ROOM", 30)
    slow = sites(200, File(None, (100, 100)))
    world = World(slow)
    worker = world.worker(Setup(concurrency=4, our_queue=our_queue))
    world.ask(worker, urls(slow, 2))
    outside = []
    world.loop.at(world.began + 50, lambda: outside.append(len(worker.active)))
    assert finish(world) == ["ok"] * 400
    assert outside[0] <= 30 + 4
    if our_queue:  # and a full room costs no time
        assert max(sent(world, slow)) < 205


def test_the_number_of_jobs_is_bounded(monkeypatch):
    monkeypatch.setattr(intake, "MOST_JOBS", 20)
    down = sites(100, Refuse())
    world = World(down)
    worker = world.worker(Setup(concurrency=4))
    world.ask(worker, urls(down))
    assert finish(world) == ["unreachable"] * 100
    assert worker.most["jobs"] <= 20 + 4


def test_a_run_of_dead_hosts_is_tried_one_at_a_time_while_pages_download():
    busy, dead = sites(1, FREE, "busy", latency=1), sites(200, DEAD)
    world = World(busy + dead)
    worker = world.worker(Setup(Options(hold=0)))
    world.ask(worker, [Request(url, direct=True) for url in urls(busy, 4)])
    for second in range(1, 20):
        world.ask(worker, [Request(f"{busy[0].url}/1/{second}", direct=True)], second / 2)
    world.ask(worker, urls(dead), 3)
    finish(world)
    late = [hit for hit in world.web.hits if hit.reply == DEAD][40:]
    assert all(before.landed <= hit.sent for before, hit in pairwise(late))


def test_retries_are_spread_out_while_pages_download():
    busy, down = sites(1, FREE, "busy", latency=0.3), sites(50, Refuse())
    world = World(busy + down)
    worker = world.worker(Setup(Options(hold=4), concurrency=100))
    world.ask(worker, urls(down))
    world.ask(worker, urls(busy, 3000))
    finish(world)
    retries = sorted(sent(world, down, pages=False))[50:]
    assert len(retries) >= 100
    assert min(gaps(retries)) > 0.019


def test_hanging_hosts_cannot_keep_the_sockets_from_a_healthy_one():
    hung, healthy = sites(100, HANGS), sites(1, FREE, "healthy")
    world = World(hung + healthy)
    worker = world.worker(Setup(Options(hold=0)), world.process(open_files=80))
    world.ask(worker, urls(hung + healthy))
    assert sorted(finish(world)) == ["ok"] + ["unreachable"] * 100
    assert worker.most["sockets"] == 20
    assert sent(world, healthy)[0] < 15  # one round of time-outs takes 30 s


def test_a_slow_fetch_that_was_cut_off_gets_its_whole_time_out_later():
    slow = sites(30, FREE, latency=8)
    world = World(slow)
    world.ask(world.worker(Setup(Options(hold=0)), world.process(open_files=16)), urls(slow))
    world.run()
    assert [request.ends[0][1] for _, request in world.requests] == ["ok"] * 30


def test_overtaken_requests_go_back_to_the_queue():
    [site] = slow = sites(1, File(None, (100, 100)))
    world = World(slow)
    worker = world.worker()
    for n in range(30):
        world.ask(worker, [Request(f"{site.url}/0/{n}", priority=n)], 1 + n)
    finish(world)
    assert worker.most["waiting"] <= 5
    assert [hit.url for hit in world.web.hits[1:]] == urls(slow, 30)[::-1]


def test_a_worker_that_stalled_past_its_lease_does_not_send():
    slow = sites(1, File(None, (10, 10)))
    world = World(slow)
    stalling = world.worker(Setup(slot_wait=lambda: 1), store=True)
    world.ask(stalling, urls(slow))
    world.ask(world.worker(store=True), [f"{slow[0].url}/1/{n}" for n in range(9)], 10.5)
    world.stall(stalling, 10.5, 45)  # it has the turn, and stands in its slot
    finish(world)
    assert min(gaps(sent(world, slow))) >= 10


def test_a_slow_download_keeps_its_lease():
    slow = sites(1, File(None, (1, 1)))
    world = World(slow)
    for name, wait in (("a", 50), ("b", 0)):
        worker = world.worker(Setup(slot_wait=lambda wait=wait: wait), store=True)
        world.ask(worker, [f"{slow[0].url}/0/{name}"], 0 if wait else 5)
    world.run()
    assert [hit.url[-1] for hit in world.web.hits[1:]] == ["a", "b"]


def test_thousands_of_hosts_finish_through_a_slow_store():
    many = sites(3000, FREE)
    world = World(many)
    world.store_latency = 1.5
    world.ask(world.worker(store=True), urls(many))
    world.run()
    assert len(sent(world, many)) == 3000
    assert max(sent(world, many)) < 60


class Large:
    """A file whose rules for the second agent take far more memory than its text."""

    def __init__(self, n):
        rules = "".join(f"Disallow: /*{n}x{rule}\n" for rule in range(2000))
        self.body = f"User-agent: FastBot\nAllow: /\nUser-agent: SlowBot\n{rules}".encode()


@pytest.mark.parametrize(("agent", "kept"), [("FastBot", 6), ("SlowBot", 1)])
def test_the_cache_is_bounded_in_bytes_and_counts_each_agents_rules(monkeypatch, agent, kept):
    monkeypatch.setattr(copies, "BYTE_LIMIT", 300_000)
    large = [Site(f"http://h{n}.test", Timeline(Large(n))) for n in range(8)]
    world = World(large)
    worker = world.worker()
    for n, site in enumerate(large):
        world.ask(worker, [f"{site.url}/a"], 10 * n)
        world.ask(worker, [Request(f"{site.url}/b", agent)], 10 * n + 5)
    world.run()
    in_memory = [worker.copies.peek(site.origin) is not None for site in large]
    assert in_memory == sorted(in_memory)  # the oldest went first
    assert 1 <= sum(in_memory) <= kept + 1 < 8
    assert sum(in_memory) >= kept - 1


def test_an_error_of_ours_ends_its_requests_and_is_no_outage(monkeypatch):
    [site] = one = sites(1, File(None, (1, 1)))
    world = World(one)
    worker = world.worker()
    faults = [RuntimeError("a bug")]

    async def announce(job, known):
        if faults:
            raise faults.pop()

    monkeypatch.setattr(worker, "announce", announce)
    first, second = (world.ask(worker, [f"{site.url}/0/{n}"], 5 * n)[0] for n in range(2))
    world.run()
    assert (first.ends[0][1], second.ends[0][1], len(worker.crashes)) == ("error", "ok", 1)
    Checks(world).nothing_is_left_held()


def test_crawlers_of_one_process_take_turns_whatever_their_backlog():
    [site] = slow = sites(1, File(None, (5, 5)))
    world = World(slow)
    process = world.process()
    for name, priority in (("a", 9), ("b", 0)):
        requests = [Request(f"{site.url}/0/{n}{name}", priority=priority) for n in range(10)]
        world.ask(world.worker(Setup(our_queue=False), process), requests)
    finish(world)
    order = "".join(hit.url[-1] for hit in world.web.hits if not hit.for_origin)
    assert "aaa" not in order
    assert "bbb" not in order

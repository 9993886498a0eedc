"""Each bound and each last look before sending, in a scene that goes wrong without it."""

from itertools import pairwise

import pytest

from scrapy_robots_rfc import RobotsTxt
from tests.harness.crawling import STOCK_QUEUE
from tests.harness.days import internals
from tests.harness.days.checks import Checks, most_at_once
from tests.harness.days.fleet import BUSY, Order, Process
from tests.harness.days.sites import DEAD, HANGS, OK, File, Page, Refuse, Site, Text, Timeline
from tests.harness.marks import slow

pytestmark = pytest.mark.virtual

NO_HOLD = {"ROBOTSTXT_RFC_HOLD": 0}


def delay(seconds):
    return File(None, (seconds, seconds))


def sites(number, robots):
    return [Site(f"http://h{n}.test", robots) for n in range(number)]


def urls(sites, pages=1):
    return [url for site in sites for url in site.urls(pages)]


def gaps(times):
    return [b - a for a, b in pairwise(times)]


def finish(fleet):
    Checks(fleet.run()).all()
    return fleet.ends


def blocker(seconds):
    """Return a site whose page takes that long, and an order with which it fills the busy slot."""
    site = Site("http://blocker.test", pages=Page(after=seconds))
    return site, Order(f"{site.url}/0/0", slot=BUSY)


@pytest.mark.parametrize("queue", [{}, STOCK_QUEUE], ids=["our queue", "stock queue"])
def test_the_waiting_room_is_bounded(new_fleet, monkeypatch, queue):
    monkeypatch.setattr(*internals.WAITING_ROOM, 30)
    slow, outside = sites(100, delay(100)), []
    fleet = new_fleet(slow)
    worker = fleet.worker({"CONCURRENT_REQUESTS": 4} | queue)
    worker.ask(urls(slow, 2))
    worker.plan(50, lambda: outside.append(worker.outside))
    assert finish(fleet) == ["ok"] * 200
    assert outside[0] <= 30 + 4
    if not queue:  # with our queue, a full room costs no time
        assert max(fleet.sent(*slow)) < 205


def test_the_number_of_origins_that_are_held_at_once_is_bounded(new_fleet, monkeypatch):
    monkeypatch.setattr(*internals.MOST_FETCHES, 20)
    down = sites(60, Refuse())
    fleet = new_fleet(down)
    fleet.worker({"CONCURRENT_REQUESTS": 4, "ROBOTSTXT_RFC_HOLD": 10}).ask(urls(down))
    assert finish(fleet) == ["unreachable"] * 60
    assert len({hit.site for hit in fleet.hits if hit.sent < 10}) <= 20 + 4


def test_dead_hosts_do_not_hold_up_one_that_works(new_fleet):
    busy, dead = Site("http://busy.test", pages=Page(after=1)), sites(100, DEAD)
    fleet = new_fleet([busy, *dead])
    worker = fleet.worker({"ROBOTSTXT_RFC_HOLD": 4})
    worker.ask(busy.urls(80))
    worker.ask(urls(dead), at=1)
    assert finish(fleet) == ["ok"] * 80 + ["unreachable"] * 100
    assert max(fleet.sent(busy)) < 15  # alone, it takes 10 s


def test_hanging_hosts_cannot_keep_the_sockets_from_a_healthy_one(new_fleet):
    hung, healthy = sites(100, HANGS), Site("http://healthy.test")
    fleet = new_fleet([*hung, healthy])
    fleet.worker(NO_HOLD, Process(open_files=80)).ask(urls([*hung, healthy]))
    assert finish(fleet) == ["unreachable"] * 100 + ["ok"]
    assert most_at_once([hit for hit in fleet.hits if hit.rules_of]) <= 20
    assert fleet.sent(healthy)[0] < 30  # the time-out


def test_slow_sites_get_their_robots_txt_through_few_sockets(new_fleet):
    slow = [Site(f"http://h{n}.test", latency=8) for n in range(30)]
    fleet = new_fleet(slow)
    fleet.worker(NO_HOLD, Process(open_files=16)).ask(urls(slow))
    assert finish(fleet) == ["ok"] * 30


def test_overtaken_requests_go_back_to_the_queue(new_fleet):
    site, outside = Site("http://a.test", delay(100)), []
    fleet = new_fleet([site])
    worker = fleet.worker()
    for n, url in enumerate(site.urls(30)):
        worker.ask([Order(url, priority=n)], at=1 + n)
        worker.plan(1.5 + n, lambda: outside.append(worker.outside))
    finish(fleet)
    assert max(outside) <= 5
    assert [hit.url for hit in fleet.pages(site)] == site.urls(30)[::-1]


def test_crawlers_of_one_process_take_turns_whatever_their_backlog(new_fleet):
    site, process = Site("http://a.test", delay(5)), Process()
    fleet = new_fleet([site])
    for name, priority in (("a", 9), ("b", 0)):
        orders = [Order(url + name, priority=priority) for url in site.urls(10)]
        fleet.worker(STOCK_QUEUE, process).ask(orders)
    finish(fleet)
    order = "".join(hit.url[-1] for hit in fleet.pages(site))
    assert "aaa" not in order
    assert "bbb" not in order


def test_a_request_in_a_busy_slot_keeps_a_delay_that_was_raised_meanwhile(new_fleet):
    site, (other, block) = Site("http://a.test", File(None, (1, 20))), blocker(8)
    fleet = new_fleet([site, other])
    worker = fleet.worker()
    worker.ask([f"{site.url}/0/first", block])
    worker.ask([Order(f"{site.url}/0/in-the-slot", slot=BUSY)], at=3)
    worker.ask([Order(f"{site.url}/0/raises-it", "SlowBot", direct=True)], at=5)
    assert finish(fleet) == ["ok"] * 4
    assert min(gaps(fleet.sent(site))) >= 20


def test_a_request_in_a_busy_slot_is_judged_again_if_its_copy_expires(new_fleet):
    site, (other, block) = Site("http://a.test", Timeline(File(), (5, File(1)))), blocker(30)
    fleet = new_fleet([site, other])
    worker = fleet.worker({"ROBOTSTXT_RFC_CACHE_TTL": 10})
    worker.ask([f"{site.url}/0/first", block])
    worker.ask([Order(f"{site.url}/1/in-the-slot", slot=BUSY)], at=3)
    assert finish(fleet) == ["ok", "ok", "rule"]


@pytest.mark.parametrize("refused_before", [False, True])
def test_one_request_goes_first_after_a_pause_even_from_a_busy_slot(new_fleet, refused_before):
    """A slow refusal orders a pause from 20 s to 25 s. The slot is busy until 30 s."""
    first = Refuse(429, 5) if refused_before else OK
    pages = Timeline(first, (1, OK), (9, Refuse(429, 5, after=10)), (15, Page(after=4)))
    site, (other, block) = Site("http://a.test", pages=pages), blocker(30)
    fleet = new_fleet([site, other])
    worker = fleet.worker()
    worker.ask([f"{site.url}/0/first", block])
    worker.ask([Order(f"{site.url}/0/refused", direct=True)], at=10)
    worker.ask([Order(f"{site.url}/0/in-the-slot", slot=BUSY)], at=15)
    worker.ask([Order(url, direct=True) for url in site.urls(3)], at=21)
    assert finish(fleet) == ["ok"] * 7
    probe, second, *_ = (hit for hit in fleet.pages(site) if hit.sent > 20)
    assert second.sent >= probe.arrived + 4


def test_a_worker_whose_lease_has_lapsed_does_not_send(new_fleet):
    site, (other, block) = Site("http://a.test", delay(10)), blocker(45)
    fleet = new_fleet([site, other])
    cut_off = fleet.worker(store=True)
    cut_off.ask([block])
    cut_off.ask([Order(f"{site.url}/0/in-the-slot", slot=BUSY)], at=1)
    cut_off.store_hangs = 12, 60  # by then it has the turn
    fleet.worker(store=True).ask(site.urls(9), at=12)
    assert finish(fleet) == ["ok"] * 11
    assert min(gaps(fleet.sent(site))) >= 10


def test_retry_after_reaches_another_process(new_fleet):
    site = Site("http://a.test", pages=Timeline(OK, (4, Refuse(429, 30)), (6, OK)))
    fleet = new_fleet([site])
    refused, other = fleet.worker(store=True), fleet.worker(store=True)
    other.ask([f"{site.url}/0/before"])
    refused.ask([f"{site.url}/0/refused"], at=5)
    other.ask(site.urls(3), at=10)
    assert finish(fleet) == ["ok"] * 5
    assert fleet.sent(site)[2] >= 35


def test_a_slow_download_keeps_its_lease(new_fleet):
    site = Site("http://a.test", delay(1), Timeline(Page(after=50), (4, OK)))
    fleet = new_fleet([site])
    fleet.worker(store=True).ask([f"{site.url}/0/a"])
    fleet.worker(store=True).ask([f"{site.url}/0/b"], at=5)
    finish(fleet)
    assert gaps(fleet.sent(site))[0] >= 51


@pytest.mark.parametrize("hosts", [100, slow(600)])
def test_many_hosts_finish_through_a_slow_store(new_fleet, hosts):
    many = sites(hosts, File())
    fleet = new_fleet(many)
    fleet.store_latency = 1.5
    fleet.worker(store=True).ask(urls(many))
    assert fleet.run().ends == ["ok"] * hosts
    assert max(fleet.sent(*many)) < 30


def large(n):
    """Return a file whose rules for the second agent take far more memory than its text."""
    rules = "".join(f"Disallow: /*{n}x{rule}\n" for rule in range(2000))
    return Text(body=f"User-agent: FastBot\nAllow: /\nUser-agent: SlowBot\n{rules}")


@pytest.mark.parametrize(("agent", "kept"), [("FastBot", range(5, 8)), ("SlowBot", range(1, 3))])
def test_the_cache_is_bounded_in_bytes_and_counts_each_agents_rules(
    new_fleet, monkeypatch, agent, kept
):
    monkeypatch.setattr(*internals.CACHE_BYTES, 300_000)
    many = [Site(f"http://h{n}.test", large(n)) for n in range(8)]
    fleet = new_fleet(many)
    worker = fleet.worker()
    for n, site in enumerate(many):
        worker.ask([f"{site.url}/a"], at=10 * n)
        worker.ask([Order(f"{site.url}/b", agent)], at=10 * n + 5)
        worker.ask([f"{site.url}/again"], at=100 - n)  # the newest first
    finish(fleet)
    fetched_again = {hit.site for hit in fleet.hits if hit.rules_of and hit.sent > 90}
    in_memory = [site not in fetched_again for site in many]
    assert in_memory == sorted(in_memory)  # the oldest went first
    assert sum(in_memory) in kept


def test_an_error_of_ours_ends_its_requests_and_is_no_outage(new_fleet, monkeypatch, tmp_path):
    parse, faults = RobotsTxt.parse, [RuntimeError("a bug")]

    def parse_but_once(body):
        if faults:
            raise faults.pop()
        return parse(body)

    monkeypatch.setattr(RobotsTxt, "parse", parse_but_once)
    site = Site("http://a.test", Text(body=f"# no other test has parsed this: {tmp_path}"))
    fleet = new_fleet([site])
    worker = fleet.worker()
    for n, url in enumerate(site.urls(2)):
        worker.ask([url], at=5 * n)
    first, second = fleet.run().ends
    assert ("InternalError" in first, second, worker.stat("robotstxt/internal_errors")) == (
        True,
        "ok",
        1,
    )
    Checks(fleet).nothing_is_left_held()

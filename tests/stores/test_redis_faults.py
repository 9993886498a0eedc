"""A Redis that is far away, fails over, is a cluster, or has had its clock set back."""

import json
import time

import pytest

from tests.harness.crawling import crawl
from tests.harness.crowd import fetched_from, urls_of
from tests.harness.faulty_spiders import ALL_QUEUED, Announcer
from tests.harness.marks import slow
from tests.harness.slow_link import SlowLink
from tests.harness.web import Reply, gaps, reserve_port, rules, wait_until

KEYS = "robotstxt_rfc:v1:"
RECORDS = "robotstxt_rfc:v2:"
HOUR = 3600


@pytest.mark.parametrize("hosts", [100, slow(300)])
def test_many_hosts_finish_over_a_slow_link(crowd, server, launch, hosts):
    """Round trips are counted and not timed, since on a busy machine the CPU sets the time."""
    sites = crowd.sites(hosts)
    with SlowLink(server.port, 0.08) as link:
        result = launch(urls_of(sites), {"ROBOTSTXT_RFC_REDIS_URL": link.url}).finish()
    assert link.round_trips < 2 * len(sites)  # one for each call would be more
    assert fetched_from(sites) == sorted(urls_of(sites))
    assert "robotstxt/redis/errors" not in result["stats"]
    assert len(server.client.keys(f"{RECORDS}copy:*")) == len(sites)


@pytest.mark.parametrize("hosts", [100, slow(800)])
def test_a_stop_does_not_wait_for_a_slow_link(crowd, server, launch, tmp_path, hosts):
    sites, job = crowd.sites(hosts), {"JOBDIR": tmp_path / "job"}
    with SlowLink(server.port, 0.2) as link:
        run = launch(urls_of(sites), {"ROBOTSTXT_RFC_REDIS_URL": link.url, **job}, Announcer)
        wait_until(lambda: ALL_QUEUED in run.log)
        time.sleep(4)  # for calls to pile up
        assert run.interrupt(10)["failed"] == {}
    launch([], job).finish()
    assert fetched_from(sites) == sorted(urls_of(sites))


def test_a_worker_left_on_a_replica_finds_the_new_primary(web, start_redis, launch):
    old, new, site = start_redis(), start_redis(), web.site(rules("Crawl-delay: 0.1"))
    with SlowLink(old.port) as address:
        run = launch(site.urls(600), {"ROBOTSTXT_RFC_REDIS_URL": address.url})
        wait_until(lambda: len(site.fetched) >= 3)
        address.port = new.port
        old.client.replicaof("127.0.0.1", new.port)  # which keeps its connections open
        wait_until(lambda: new.client.exists(f"{KEYS}turn:{site.host}"), 15)
        assert run.interrupt()["failed"] == {}
    assert min(gaps(site.hits)) >= 0.1


def test_a_cluster_works_or_is_refused_at_start(web, start_redis):
    with reserve_port() as reserved:
        bus = str(reserved.getsockname()[1])
        node, site = start_redis("--cluster-enabled", "yes", "--cluster-port", bus), web.site()
        node.client.execute_command("CLUSTER", "ADDSLOTS", *range(16384))
    wait_until(lambda: b"cluster_state:ok" in node.client.execute_command("CLUSTER", "INFO"))
    refusal = None
    try:
        result = crawl([site.url("/")], {"ROBOTSTXT_RFC_REDIS_URL": node.url})
    except ValueError as error:
        refusal = str(error)
    if refusal:
        assert "cluster" in refusal.lower()
        assert site.hits == []
    else:
        assert result.logged("WARNING") == []
        assert node.client.exists(f"{RECORDS}copy:{site.url()} acmebot")


def set_clock_back(server, key, **steps):
    """Leave a key as it looks after the server's clock has stepped back: its times are ahead."""
    record = json.loads(server.client.get(key))
    moved = {name: record[name] + step for name, step in steps.items()}
    server.client.set(key, json.dumps(record | moved), ex=2 * HOUR)


def test_a_turn_from_the_future_stalls_nobody(web, server, launch):
    site, settings = web.site(rules("Crawl-delay: 0.2")), {"ROBOTSTXT_RFC_REDIS_URL": server.url}
    crawl([site.url("/")], settings)
    set_clock_back(server, f"{KEYS}turn:{site.host}", last=HOUR * 1000, before=HOUR * 1000)
    assert len(launch(site.urls(3), settings).finish(30)["ok"]) == 3  # a lease is 20 s
    assert min(gaps(site.hits)) >= 0.2


def test_an_outage_from_the_future_ends(web, server, launch):
    site, settings = web.site(Reply(status=503)), {"ROBOTSTXT_RFC_REDIS_URL": server.url}
    first = launch([site.url("/")], settings)
    wait_until(lambda: server.client.exists(f"{RECORDS}outage:{site.url()} acmebot"))
    first.interrupt()
    site.pages["/robots.txt"] = ""
    set_clock_back(server, f"{RECORDS}outage:{site.url()} acmebot", since=HOUR, until=HOUR)
    assert launch([site.url("/")], settings).finish()["ok"] == [site.url("/")]


def test_a_crawl_that_cannot_start_leaves_no_connection(server, tmp_path):
    settings = {"ROBOTSTXT_RFC_REDIS_URL": server.url, "ROBOTSTXT_RFC_AUDIT_FILE": tmp_path}
    # A caller that keeps the error keeps the garbage collector from closing anything.
    with pytest.raises(ValueError, match="ROBOTSTXT_RFC_AUDIT_FILE") as kept:
        crawl([], settings)
    wait_until(lambda: len(server.client.client_list()) == 1, 3)
    del kept

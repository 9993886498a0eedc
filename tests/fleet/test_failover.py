"""RedisHostQueue when its server fails over, stalls, or may evict the job."""

import os
import signal
import socket

import pytest
import redis
from scrapy import Request, signals

from tests.harness.crawling import crawl
from tests.harness.jobs import KEY, host_queue, left_over
from tests.harness.spiders import Recorder
from tests.harness.web import wait_until


def test_the_queue_and_the_filter_follow_a_failover(web, start_redis, monkeypatch):
    old = start_redis("--repl-diskless-sync-delay", "0")
    new = start_redis("--replicaof", "127.0.0.1", str(old.port), "--dbfilename", "new.rdb")
    wait_until(lambda: new.client.info("replication")["master_link_status"] == "up")
    primary, resolve = [old], socket.getaddrinfo

    def to_the_primary(host, port, *rest, **named):
        if host == "redis.test":
            return resolve("127.0.0.1", primary[0].port, *rest, **named)
        return resolve(host, port, *rest, **named)

    def fail_over(hit):
        old.client.execute_command("FAILOVER")
        wait_until(lambda: old.client.info("replication")["master_failover_state"] == "no-failover")
        primary[0] = new
        return '<a href="/2">.</a>'

    monkeypatch.setattr(socket, "getaddrinfo", to_the_primary)
    site = web.site("", {"/0": '<a href="/1">.</a>', "/1": fail_over, "/2": '<a href="/0">.</a>'})
    settings = {"REDIS_URL": "redis://redis.test", "ROBOTSTXT_RFC_REDIS_URL": start_redis().url}
    result = crawl([site.url("/0")], host_queue(old, CLOSESPIDER_TIMEOUT=15, **settings))
    assert (site.fetched, result.stats["finish_reason"]) == (["/0", "/1", "/2"], "finished")
    assert (old.client.info("replication")["role"], left_over(new)) == ("slave", [])


class Links(Recorder):
    def parse(self, response):
        if response.url.endswith("/first"):
            yield Request(response.urljoin("/link"), method=self.method)


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_link_that_meets_a_stall_is_kept(web, server, monkeypatch, method):
    site, read = web.site(), redis.Connection.read_response

    def stall(request):
        if request.url.endswith("/link"):
            os.kill(server.process.pid, signal.SIGSTOP)

    def end_the_stall_at_a_time_out(*arguments, **options):
        try:
            return read(*arguments, **options)
        except redis.TimeoutError:
            os.kill(server.process.pid, signal.SIGCONT)
            raise

    monkeypatch.setattr(redis.Connection, "read_response", end_the_stall_at_a_time_out)
    settings = host_queue(server, REDIS_PARAMS={"socket_timeout": 1})
    on_link = {signals.request_scheduled: stall}
    result = crawl([site.url("/first")], settings, Links, on_link, errors=True, method=method)
    if method == "GET":
        assert (site.fetched, result.logged("ERROR")) == (["/first", "/link"], [])
    else:  # it may be a duplicate, so the user decides
        [error] = result.logged("ERROR")
        assert f"Set aside <POST {site.url('/link')}>" in error
        assert (site.fetched, server.client.hlen(f"{KEY}:rfc2:aside")) == (["/first"], 1)


@pytest.mark.parametrize(("policy", "warnings"), [("allkeys-lru", 1), ("volatile-lru", 0)])
def test_a_policy_that_can_evict_the_job_is_reported(start_redis, policy, warnings):
    server = start_redis("--maxmemory", "100mb", "--maxmemory-policy", policy)
    result = crawl([], host_queue(server, ROBOTSTXT_RFC_REDIS_URL=start_redis().url))
    assert [policy in line for line in result.logged("WARNING")] == [True] * warnings

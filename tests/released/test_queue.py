"""A job of RedisHostQueue in version 1, whose worker was killed, keeps every request."""

import json

from tests.harness.crawling import crawl
from tests.harness.jobs import KEY, end_leases, host_queue
from tests.released.world import (
    FROZEN_3,
    JOB_HOSTS,
    JOB_LINKS,
    JOB_ORDERS,
    JOB_STARTS,
    Shopper,
    named_sites,
    pages,
)

WRITERS = {"string": "SET", "set": "SADD", "hash": "HSET", "zset": "ZADD"}


def test_each_request_is_sent_once_but_the_post_that_the_site_had(web, server):
    for key, stored in json.loads((FROZEN_3 / "queue.json").read_text())["keys"].items():
        values = (text.encode("latin-1") for text in stored["latin1"])
        server.client.execute_command(WRITERS[stored["type"]], key, *values)
    end_leases(server)
    proxy, settings = named_sites(web, dict.fromkeys([*JOB_HOSTS, "till.test"], ""))
    result = crawl([], settings | host_queue(server), Shopper, errors=True)
    queued, sent = JOB_ORDERS
    assert sorted(pages(proxy)) == sorted([*JOB_STARTS, *JOB_LINKS, queued])
    errors = "\n".join(result.logged("ERROR"))
    assert (f"Set aside <POST {sent}>" in errors, "JOBDIR" in errors) == (True, False)
    assert server.client.hlen(f"{KEY}:rfc2:aside") == 1
    assert server.client.zrange(f"{KEY}:rfc1:unloadable", 0, -1) == [b"not a request"]

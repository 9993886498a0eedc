"""Gaps, fairness, Redis commands and Redis memory for a fleet. Needs redis-server on PATH."""

import socket
import statistics
import subprocess
import time
from contextlib import contextmanager
from itertools import pairwise

import redis
from harness import OURS, world
from world import RULES


@contextmanager
def redis_server():
    reserved = socket.socket()  # keeps the port from other programs until Redis has it
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("127.0.0.1", 0))
    port = reserved.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with reserved, subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            time.sleep(0.5)
            yield f"redis://127.0.0.1:{port}/0"
        finally:
            server.kill()


def commands(client):
    """Count scripts, commands with those in scripts, and apart from these the polls for pauses."""
    calls = {name: stat["calls"] for name, stat in client.info("commandstats").items()}
    client.config_resetstat()
    polls = calls.get("cmdstat_zrangebyscore", 0)  # each comes with a TIME
    return calls.get("cmdstat_evalsha", 0), sum(calls.values()) - 2 * polls, polls


def pace(sites, client, settings, workers):
    pages = 120 // workers
    client.flushall()
    commands(client)
    spider = {"kind": "paced-400", "hosts": 1, "pages": pages}
    for worker in [sites.start(settings, prefix=f"{n}-", **spider) for n in range(workers)]:
        worker.communicate()
    [times] = sites.hits().values()
    assert len(times) == workers * pages + 1
    gaps = [b - a for a, b in pairwise(times)]
    scripts, total, polls = (count / len(gaps) for count in commands(client))
    print(
        f"{workers} workers, Crawl-delay 0.4: least gap {min(gaps):.3f} s, median"
        f" {statistics.median(gaps):.3f} s; {scripts:.1f} scripts a request, {total:.1f} commands;"
        f" {polls / statistics.mean(gaps):.0f} polls a second"
    )


def origins(sites, client, settings, hosts=1000):
    client.flushall()
    commands(client)
    for role in ("fetches", "reads"):
        sites.crawl(settings, hosts=hosts, pages=5)
        print(
            f"A worker that {role} robots.txt: {commands(client)[1] / hosts:.1f} commands an origin"
        )
    for kind in ("copy", "turn"):
        size = statistics.mean(map(client.memory_usage, client.keys(f"*:{kind}:*")))
        print(f"A {kind} key takes {size:.0f} bytes")
    print(f"The file has {len(RULES)} bytes")


def main():
    with world() as sites, redis_server() as url:
        client, settings = redis.Redis.from_url(url), {**OURS, "ROBOTSTXT_RFC_REDIS_URL": url}
        for workers in (3, 10):
            pace(sites, client, settings, workers)
        origins(sites, client, settings)


if __name__ == "__main__":
    main()

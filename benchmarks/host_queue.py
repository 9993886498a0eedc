"""RedisHostQueue: kills, a slow host, a large job, the polite limit, and waiting.

All cases together take about twenty minutes. Needs Linux, and redis-server on PATH.
"""

import math
import os
import pickle
import random
import re
import signal
import statistics
import time
from itertools import count
from pathlib import Path

from cases import main
from scrapy import Request
from scrapy_redis.queue import PriorityQueue

from scrapy_robots_rfc._fleet.job import Job, Release, Report
from scrapy_robots_rfc._stores.protocol import LEASE
from tests.harness.crowd import fetched_from, urls_of
from tests.harness.jobs import KEY, OURS, Forgetful, fill, host_queue, lent, scrapy_redis, size
from tests.harness.redis_server import RedisServer
from tests.harness.slow_link import SlowLink
from tests.harness.web import gaps, rules, wait_until

IDS = count()


def redis_server(bench):
    server = RedisServer(bench.folder)
    bench.stack.callback(server.stop)
    return server


def load(server, sites, pages):
    """Write a job's keys directly, since a million pushes would take minutes."""
    fields, pipeline = Request("http://a.test").to_dict(), server.client.pipeline(False)
    for site in sites:
        stored = (pickle.dumps(fields | {"url": url}, -1) for url in site.urls(pages))
        pipeline.zadd(
            f"{OURS}origin:{site.url()}", {b"%024x%b" % (next(IDS), s): 0 for s in stored}
        )
        pipeline.hset(f"{OURS}host:{site.host}", site.url(), "")
        pipeline.zadd(f"{OURS}hosts", {site.host: 0}).incrby(f"{OURS}size", pages)
        if len(pipeline) > 300:
            pipeline.execute()
    pipeline.execute()


def queued_urls(server):
    """Read what a worker could still take, which leaves out what is lent."""
    stored, pipeline = server.client.zrange(KEY, 0, -1), server.client.pipeline(False)
    for host in server.client.zrangebyscore(f"{OURS}hosts", 0, "(inf"):
        pipeline.hgetall(f"{OURS}host:{host.decode()}")
    for origins in pipeline.execute():
        for origin, holder in origins.items():
            if not holder:
                pipeline.zrange(f"{OURS}origin:{origin.decode()}", 0, -1)
    stored += [member[24:] for members in pipeline.execute() for member in members]
    return {pickle.loads(data)["url"] for data in stored}


def start(bench, settings, workers=3):
    started = [bench.launch([], settings, Forgetful) for _ in range(workers)]
    wait_until(lambda: all("Obeying" in worker.log for worker in started))
    return started


def stop(workers):
    for worker in workers:
        worker.process.send_signal(signal.SIGINT)
    for worker in workers:
        worker.finish()


def cpu_of(worker):
    fields = Path(f"/proc/{worker.process.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def megabytes_of(worker):
    status = Path(f"/proc/{worker.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def redis_cpu(server):
    cpu = server.client.info("cpu")
    return cpu["used_cpu_sys"] + cpu["used_cpu_user"]


def pages_of(sites):
    return sum(len(site.fetched) for site in sites)


def machine():
    return f"(load average {os.getloadavg()[0]:.1f})"


def kill_eight(bench, settings):
    chance, workers = random.Random(1), start(bench, settings)
    for n in range(8):
        time.sleep(chance.uniform(1, 4))
        workers[n % 3].kill()
        workers[n % 3] = bench.launch([], settings, Forgetful)
    time.sleep(LEASE + 5)
    stop(workers)


def losses(server, sites, urls):
    fetched = fetched_from(sites)
    lost = set(urls) - set(fetched) - queued_urls(server)
    least = min(gap for site in sites for gap in gaps(site.hits))
    return (
        f"{len(lost)} lost; {len(fetched)} fetched, of which {len(fetched) - len(set(fetched))}"
        f" again; least gap {least:.3f} s {machine()}"
    )


def kills(bench):
    """Three workers, of which one is killed and replaced, eight times at random moments."""
    for name, hosts, pages in (("default", 1, 500), ("ours", 1, 500), ("ours", 20_000, 3)):
        server, sites = redis_server(bench), bench.crowd.sites(hosts, rules("Crawl-delay: 1"))
        if name == "ours":
            load(server, sites, pages)
        else:
            fill(server, urls_of(sites, pages), PriorityQueue)
        kill_eight(bench, (host_queue if name == "ours" else scrapy_redis)(server))
        yield f"{name}, {hosts} x {pages} URLs: {losses(server, sites, urls_of(sites, pages))}"


def links(bench):
    """The same kills while workers store links: 20 hosts at Crawl-delay 1, 100 new links a page."""

    def page(hit):
        return "".join(f'<a href="{hit.path}/{n}">.</a>' for n in range(100))

    server = redis_server(bench)
    sites = bench.crowd.sites(20, rules("Crawl-delay: 1"), {"*": page})
    fill(server, urls_of(sites))
    kill_eight(bench, host_queue(server))
    found = {f"{url}/{n}" for url in fetched_from(sites) for n in range(100)}
    yield f"{len(found):,} links: {losses(server, sites, found)}"


def beside(bench):
    """A fast host beside 100,000 URLs at Crawl-delay 10, and at the same time one that is alone."""
    crowded, empty = redis_server(bench), redis_server(bench)
    load(crowded, [bench.crowd.site(rules("Crawl-delay: 10"))], 100_000)
    for shape in ("300 pages link by link", "2,000 pages at once"):
        ratios = []
        for _ in range(5):
            is_chain = "link" in shape
            pair = [bench.crowd.chain(299) if is_chain else bench.crowd.site() for _ in range(2)]
            for server, site in zip((crowded, empty), pair, strict=True):
                fill(server, [site.url("/0")]) if is_chain else load(server, [site], 2000)
            workers = [bench.launch([], host_queue(one), Forgetful) for one in (crowded, empty)]
            for site in pair:
                while len(site.hits) <= (300 if is_chain else 2000):
                    time.sleep(0.2)
            workers[1].finish()
            stop(workers[:1])
            with_slow, alone = (site.hits[-1].time - site.hits[0].time for site in pair)
            ratios.append(alone / with_slow)
        yield (
            f"{shape}: {statistics.median(ratios):.0%} of its speed alone (rounds from"
            f" {min(ratios):.0%} to {max(ratios):.0%}) {machine()}"
        )


def cost_of_pops(server):
    """Return Redis's CPU time and commands for an exchange that ends one loan and makes one."""
    job, report, pops = Job(server.client, Forgetful(), KEY, pickle), Report(wanted=1), 900
    server.client.config_resetstat()
    cpu = redis_cpu(server)
    for _ in range(pops):
        [taken] = job.exchange(report).taken
        report = Report(wanted=1, done=[taken.id], hosts={taken.host: Release(0, False, [])})
    cost = (redis_cpu(server) - cpu) / pops * 1e6, sum(server.commands().values()) / pops
    report.wanted = 0
    job.exchange(report)
    return f"{cost[0]:.0f} µs of Redis's CPU and {cost[1]:.0f} commands"


def large(bench):
    """Three workers on 20,000 hosts at Crawl-delay 10, with a small and a large backlog."""
    small = redis_server(bench)
    load(small, bench.crowd.sites(1000), 1)
    yield f"1,000 URLs: a pop takes {cost_of_pops(small)}"
    used = {}
    for pages in (1, 50):
        server, sites = redis_server(bench), bench.crowd.sites(20_000, rules("Crawl-delay: 10"))
        before = server.client.info("memory")["used_memory"]
        load(server, sites, pages)
        used[pages] = server.client.info("memory")["used_memory"] - before
        yield f"{pages * 20_000:,} URLs: a pop takes {cost_of_pops(server)}"
        server.client.config_resetstat()
        workers = start(bench, host_queue(server))
        while pages_of(sites) < 3000:
            time.sleep(1)
        memory = statistics.mean(map(megabytes_of, workers))
        out, met = lent(server), sum(bool(site.hits) for site in sites)
        stop(workers)
        scans = {"keys", "scan", "zscan", "sscan", "hscan"} & set(server.commands())
        yield (
            f"  after 3,000 pages a worker has at most used {memory:.0f} MB, with {out} requests"
            f" lent and {met} hosts met; scans: {len(scans)} {machine()}"
        )
    request = (used[50] - used[1]) / 49 / 20_000
    yield f"Redis keeps {request:.0f} bytes a request, and {used[1] / 20_000 - request:.0f} a host"
    cpu, urls = redis_cpu(server), urls_of(sites[:2000])
    fill(server, urls)
    yield f"A push takes {(redis_cpu(server) - cpu) / len(urls) * 1e6:.0f} µs of Redis's CPU"


def polite(bench):
    """500 hosts at Crawl-delay 10 and three workers, with 20 ms round trips to Redis."""
    server, sites = redis_server(bench), bench.crowd.sites(500, rules("Crawl-delay: 10"))
    load(server, sites, 8)
    workers = start(bench, host_queue(bench.stack.enter_context(SlowLink(server.port, 0.02))))
    cpu = redis_cpu(server)
    for worker in workers:
        worker.finish(300)
    assert fetched_from(sites) == sorted(urls_of(sites, 8))
    # The steady state runs from when every host has had a page until the first has had its last.
    hosts = [[hit.time for hit in site.hits] for site in sites]
    begins, ends = max(times[1] for times in hosts), min(times[-1] for times in hosts)
    steady = [[time for time in times if begins <= time <= ends] for times in hosts]
    rate = math.fsum((len(times) - 1) / (times[-1] - times[0]) for times in steady)
    least, calls = min(gap for site in sites for gap in gaps(site.hits)), server.commands()
    yield f"{rate / 50:.1%} of the limit over {ends - begins:.0f} s; least gap {least:.3f} s"
    yield (
        f"A page takes {(redis_cpu(server) - cpu) / 4:.2f} ms of Redis's CPU and"
        f" {calls['evalsha'] / 4000:.1f} scripts, with the pace and robots.txt {machine()}"
    )


def waiting(bench):
    """Three workers whose 1,000 hosts are all at Crawl-delay 250."""
    server, sites = redis_server(bench), bench.crowd.sites(1000, rules("Crawl-delay: 250"))
    load(server, sites, 10)
    workers = start(bench, host_queue(server))
    wait_until(lambda: all(site.hits for site in sites) and bench.crowd.quiet_for(3), 200)
    calls, cpu = server.commands()["evalsha"], sum(map(cpu_of, workers))
    time.sleep(30)
    calls, cpu = server.commands()["evalsha"] - calls, sum(map(cpu_of, workers)) - cpu
    assert all(worker.process.poll() is None for worker in workers)
    began = time.monotonic()
    stop(workers)
    seconds = time.monotonic() - began
    assert size(server) == len(queued_urls(server)) == 10_000
    yield (
        f"Each makes {calls / 90:.1f} calls a second and takes {cpu / 90:.2%} of a core; all have"
        f" exited {seconds:.1f} s after Ctrl-C {machine()}"
    )


if __name__ == "__main__":
    main(__doc__, kills, links, beside, large, polite, waiting)

"""How close 500 hosts at Crawl-delay 10 come to the limit of 50 pages a second.

Each case takes about two minutes. Needs Linux, and redis-server on PATH.
"""

import math
from itertools import pairwise

from cases import main
from harness import OURS, world

from tests.harness.redis_server import RedisServer
from tests.harness.slow_link import SlowLink

HOSTS, DELAY, PAGES = 500, 10, 12


def crawl(workers, **settings):
    """Every worker has pages on every host, so they contend for each turn."""
    spider = {"kind": f"paced-{DELAY * 1000}", "hosts": HOSTS, "pages": PAGES // workers}
    with world() as sites:
        started = [sites.start(OURS | settings, prefix=f"{n}-", **spider) for n in range(workers)]
        for worker in started:
            worker.communicate()
        hosts = list(sites.hits().values())
    assert [len(times) for times in hosts] == [PAGES + 1] * HOSTS  # and one robots.txt each

    # The steady state runs from when every host has had a page until the first has had its last.
    begins, ends = max(times[1] for times in hosts), min(times[-1] for times in hosts)
    steady = [[time for time in times if begins <= time <= ends] for times in hosts]
    rate = math.fsum((len(times) - 1) / (times[-1] - times[0]) for times in steady)
    least = min(b - a for times in hosts for a, b in pairwise(times))
    assert least >= DELAY, least  # or breaking the delay would pass for speed
    yield (
        f"{rate:.2f} pages a second over {ends - begins:.0f} s, {rate * DELAY / HOSTS:.2%} of the"
        f" limit; least gap {least:.3f} s"
    )


def memory(bench):
    """One process."""
    return crawl(1)


def state_file(bench):
    """Two processes on one state file."""
    return crawl(2, ROBOTSTXT_RFC_STATE_FILE=str(bench.folder / "state.sqlite"))


def slow_redis(bench):
    """Three processes, with 20 ms round trips to Redis."""
    server = RedisServer(bench.folder)
    bench.stack.callback(server.stop)
    link = bench.stack.enter_context(SlowLink(server.port, 0.02))
    return crawl(3, ROBOTSTXT_RFC_REDIS_URL=link.url)


if __name__ == "__main__":
    main(__doc__, memory, state_file, slow_redis)

"""What waiting costs: a fast host's time beside slow ones, gaps, stopping, CPU and memory."""

import argparse
import statistics
import tempfile
from itertools import pairwise

from harness import OURS, world

NEIGHBOURS = {
    "20,000 URLs behind Crawl-delay: 5": {"kind": "slow", "hosts": 1, "pages": 20_000},
    "40 such hosts, 500 URLs each": {"kind": "slow", "hosts": 40, "pages": 500},
    "20 hosts whose robots.txt hangs": {"kind": "hung", "hosts": 20, "pages": 10},
    "300 dead hosts": {"kind": "dead", "hosts": 300, "pages": 1},
}


def starvation(sites, rounds):
    for title, spider in NEIGHBOURS.items():
        pairs = [
            [sites.crawl(OURS, chain=True, **beside)["chain_seconds"] for beside in ({}, spider)]
            for _ in range(rounds)
        ]
        ratio = statistics.median(beside / alone for alone, beside in pairs)
        print(f"{title:36}{ratio:.2f}x of {pairs[0][0]:.1f} s alone", flush=True)


def gaps(sites, rounds):
    for milliseconds in (200, 1000):
        sites.hits()
        sites.crawl(OURS, kind=f"paced-{milliseconds}", hosts=1, pages=5 * rounds)
        [times] = sites.hits().values()
        seen = [b - a for a, b in pairwise(times)]
        print(f"Crawl-delay {milliseconds / 1000}: least gap {min(seen):.3f} s,", end=" ")
        print(f"median {statistics.median(seen):.3f} s")


def stopping(sites, rounds):
    for kind, hosts in [("glacial", 1), ("hung", 20), ("glacial", 2000)]:
        limit = 15 if hosts > 100 else 2
        settings = {**OURS, "CLOSESPIDER_TIMEOUT": limit}
        late = [
            sites.crawl(settings, kind=kind, hosts=hosts, pages=5)["elapsed"] - limit
            for _ in range(rounds)
        ]
        print(f"Stop with {hosts} {kind} hosts waiting: at most {max(late):.2f} s")


def idling(sites, rounds):
    def crawl(seconds, pages, **settings):
        settings = {**OURS, "CLOSESPIDER_TIMEOUT": seconds, **settings}
        return sites.crawl(settings, kind="glacial", hosts=1, pages=pages)

    print(f"CPU while waiting: {(crawl(22, 5)['cpu'] - crawl(2, 5)['cpu']) / 20:.2%}")
    with tempfile.TemporaryDirectory() as few, tempfile.TemporaryDirectory() as many:
        added = crawl(10, 20_000, JOBDIR=many)["peak_mb"] - crawl(2, 5, JOBDIR=few)["peak_mb"]
    print(f"20,000 waiting requests under JOBDIR add {added:.1f} MB")


def main():
    parts = {part.__name__: part for part in (starvation, gaps, stopping, idling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with world() as sites:
        for name in args.names:
            parts[name](sites, args.rounds)


if __name__ == "__main__":
    main()

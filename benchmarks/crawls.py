"""CPU for whole crawls: the add-on against the built-in middleware, and against itself.

python benchmarks/crawls.py [one-host] [many-hosts] [scaling]
"""

import argparse
import statistics

from harness import BUILT_IN, OURS, world

# Each compares two crawls: (label, settings, hosts, pages for each host).
PAIRS = {
    "one-host": [("ours", OURS, 1, 3000), ("built-in", BUILT_IN, 1, 3000)],
    "many-hosts": [("ours", OURS, 5000, 2), ("built-in", BUILT_IN, 5000, 2)],
    "scaling": [("2,000 hosts", OURS, 2000, 2), ("20,000 hosts", OURS, 20_000, 2)],
}


def cpu_per_page(sites, settings, hosts, pages):
    report = sites.crawl(settings, hosts=hosts, pages=pages)
    assert report["pages"] == hosts * pages, report
    return report["cpu"] / report["pages"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PAIRS))
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with world() as sites:
        for name in args.names:
            pair = PAIRS[name]
            rounds = [[cpu_per_page(sites, *one[1:]) for one in pair] for _ in range(args.rounds)]
            costs = [statistics.median(column) * 1000 for column in zip(*rounds, strict=True)]
            ratios = sorted(second / first for first, second in rounds)
            print(
                f"{name}: {pair[0][0]} {costs[0]:.2f}, {pair[1][0]} {costs[1]:.2f} ms CPU a page;"
                f" ratio {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})",
                flush=True,
            )


if __name__ == "__main__":
    main()

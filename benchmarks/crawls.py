"""CPU for whole crawls: the add-on against the built-in middleware, and against itself.

The two crawls of a round run at the same time on one core, and swap places each round.
A ratio above 1 means that the first needs less CPU for a request. Needs Linux.
"""

import argparse
import statistics

from harness import BUILT_IN, OURS, world

ONE_HOST = {"hosts": 1, "pages": 3000}
LINKED = {"hosts": 5000, "pages": 2}
VERY_BROAD = {"hosts": 50_000, "pages": 2}
FED = {**LINKED, "fed": True}
REAL = {**FED, "kind": "real"}
# Real files ask for delays of minutes. Waiting takes no CPU, so it is cut short.
BRISK = {**OURS, "ROBOTSTXT_RFC_MAX_CRAWL_DELAY": 2, "ROBOTSTXT_RFC_CLAMP_CRAWL_DELAY": True}
# The floor: robots.txt is fetched, but parsing, verdicts and choosing a host cost nothing.
FREE = {
    **BUILT_IN,
    "ROBOTSTXT_PARSER": "__main__.NoParser",
    "SCHEDULER_PRIORITY_QUEUE": "scrapy.pqueues.ScrapyPriorityQueue",
}

PAIRS = {
    "control": [(BUILT_IN, ONE_HOST), (BUILT_IN, ONE_HOST)],
    "one-host": [(OURS, ONE_HOST), (BUILT_IN, ONE_HOST)],
    "fed": [(OURS, FED), (BUILT_IN, FED)],
    "fed-real": [(BRISK, REAL), (BUILT_IN, REAL)],
    "linked": [(OURS, LINKED), (BUILT_IN, LINKED)],
    "floor-one-host": [(FREE, ONE_HOST), (BUILT_IN, ONE_HOST)],
    "floor-fed": [(FREE, FED), (BUILT_IN, FED)],
    "floor-linked": [(FREE, LINKED), (BUILT_IN, LINKED)],
    "scaling": [(OURS, LINKED), (OURS, VERY_BROAD)],
    "floor-scaling": [(FREE, LINKED), (FREE, VERY_BROAD)],
    "state-file-one-host": [(OURS, ONE_HOST), (OURS, {**ONE_HOST, "state_file": True})],
    "state-file-linked": [(OURS, LINKED), (OURS, {**LINKED, "state_file": True})],
}


def one_round(sites, pair, swapped):
    step = -1 if swapped else 1
    runs = sites.side_by_side(*pair[::step])[::step]
    costs, dropped = [], []
    for (_, spider), reports in zip(pair, runs, strict=True):
        requests = spider["hosts"] * spider["pages"]
        for report in reports:
            assert report["pages"] + report["dropped"] == requests, report
            assert spider.get("kind") == "real" or not report["dropped"], report
            seeds = 0 if spider.get("fed") else 1
            assert report["robots"] == spider["hosts"] + seeds, report
        costs.append(statistics.mean(report["cpu"] for report in reports) / requests)
        dropped += [report["dropped"] / requests for report in reports]
    # The two engines differ on a few real files, and a dropped request costs less than a page.
    assert max(dropped) - min(dropped) < 0.01, dropped
    return costs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(PAIRS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--real", help="a tar archive of real robots.txt files, for fed-real")
    args = parser.parse_args()
    names = args.names or [name for name in PAIRS if args.real or name != "fed-real"]
    if "fed-real" in names and not args.real:
        parser.error("fed-real needs --real")
    with world(*filter(None, [args.real])) as sites:
        for name in names:
            rounds = [one_round(sites, PAIRS[name], n % 2) for n in range(args.rounds)]
            costs = [statistics.median(column) * 1000 for column in zip(*rounds, strict=True)]
            ratios = sorted(second / first for first, second in rounds)
            print(
                f"{name}: {costs[0]:.2f} and {costs[1]:.2f} ms CPU a request;"
                f" ratio {statistics.median(ratios):.3f} ({ratios[0]:.3f} to {ratios[-1]:.3f})",
                flush=True,
            )


if __name__ == "__main__":
    main()

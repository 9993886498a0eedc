"""`scrapy robots recheck` on large datasets: its CPU time and peak memory.

python benchmarks/recheck.py [--pages] [--state] [--size RECORDS,HOSTS ...] [ROBOTS_FILES.tar]

The records are JSON Lines of about 600 bytes, with the hosts mixed. Each run has a purpose, prints
JSON and writes the allowed records. The sites are those of world.py, behind its proxy on loopback.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from harness import world

SIZES = ["250000,2500", "500000,5000", "1000000,10000"]
COMMAND = [sys.executable, "-m", "scrapy.cmdline", "robots", "recheck", "items.jl"]


def write_records(path, records, hosts, kind):
    rng = random.Random(0)
    with path.open("w") as file:
        for n in range(records):
            folder = "private2" if rng.random() < 0.1 else "articles"
            url = f"http://{kind}.h{rng.randrange(hosts)}.test/{folder}/{rng.getrandbits(64):x}-{n}"
            print(json.dumps({"url": url, "text": "word " * 100}), file=file)


def measure(folder, proxy, options):
    command = [*COMMAND, "--purpose", "ai-train", "--json", "--keep", "kept.jl", *options]
    environment = {**os.environ, "http_proxy": proxy, "no_proxy": ""}
    began, statuses = time.monotonic(), Counter()
    with (folder / "stderr").open("w+") as errors:
        streams = {"stdout": subprocess.PIPE, "stderr": errors}
        with subprocess.Popen(command, cwd=folder, env=environment, **streams) as process:
            statuses.update(json.loads(line)["status"] for line in process.stdout)
            usage = os.wait4(process.pid, 0)[2]
    if not statuses:
        sys.exit((folder / "stderr").read_text())
    with (folder / "kept.jl").open() as kept:
        assert sum(1 for _ in kept) == statuses["allowed"]
    return usage, time.monotonic() - began, statuses


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("archive", nargs="*", help="a tar file of robots.txt files")
    parser.add_argument("--size", action="append", metavar="RECORDS,HOSTS")
    parser.add_argument("--pages", action="store_true")
    parser.add_argument("--state", action="store_true", help="use a new state file")
    args = parser.parse_args()
    options = ["--pages" if args.pages else "--no-pages"]
    options += ["-sROBOTSTXT_RFC_STATE_FILE=state"] * args.state
    # Real files ask for delays of minutes, which would only make the run wait.
    options += ["-sROBOTSTXT_RFC_MAX_CRAWL_DELAY=1", "-sROBOTSTXT_RFC_CLAMP_CRAWL_DELAY=1"]
    print(f"{'records':>9} {'hosts':>6} {'CPU, s':>7} {'µs each':>8} {'wall, s':>8} {'peak MB':>8}")
    with world(*args.archive) as sites:
        for size in args.size or SIZES:
            records, hosts = map(int, size.split(","))
            with tempfile.TemporaryDirectory() as name:
                kind = "real" if args.archive else "plain"
                write_records(Path(name, "items.jl"), records, hosts, kind)
                usage, seconds, statuses = measure(Path(name), sites.proxy, options)
            assert statuses.total() == records
            cpu, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6
            costs = f"{cpu:7.0f} {cpu / records * 1e6:8.0f} {seconds:8.0f} {peak:8.0f}"
            print(f"{records:9,} {hosts:6,} {costs}  {dict(statuses)}", flush=True)


if __name__ == "__main__":
    main()

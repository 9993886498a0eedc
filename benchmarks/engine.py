"""The engine against Protego: CPU time and memory on real or generated files.

python benchmarks/engine.py [FOLDER_OR_ARCHIVE]
"""

import argparse
import gc
import random
import re
import shutil
import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

from protego import Protego

from scrapy_robots_rfc import RobotsTxt
from scrapy_robots_rfc._core.copies import Cache, Copy
from scrapy_robots_rfc._fetch.files import parse_robots
from scrapy_robots_rfc._rfc.internal import memory_size
from scrapy_robots_rfc._rfc.origins import Origin

AGENT = "AcmeBot"
BATCH = 50
WORDS = ["blog", "cart", "de", "help", "item", "media", "news", "search", "shop", "tag", "user"]


def ours(body, urls):
    robots = RobotsTxt.parse(body)
    for url in urls:
        robots.policy(AGENT).allows(url)
    return robots


def protego(body, urls):
    robots = Protego.parse(body.decode("utf-8-sig", "ignore"))  # as Scrapy calls it
    for url in urls:
        robots.can_fetch(url, AGENT)
    return robots


def engines():
    # Protego against itself shows how much of a difference is noise.
    found = {"ours": ours, "Protego": protego, "Protego again": protego}
    try:
        from fastrobots import Robots, url_path
    except ImportError:
        return found

    def fastrobots(body, urls):
        robots = Robots.parse(body.decode("utf-8-sig", "ignore"))
        for url in urls:
            robots.allowed(url_path(url), AGENT)

    return {**found, "fastrobots": fastrobots}


def random_path(rng):
    return "/" + "/".join(rng.choices(WORDS, k=rng.randint(1, 4)))


def generated_file(rng):
    lines = []
    for agent in ["*", *(f"bot{n}" for n in range(rng.choice([0, 0, 1, 3, 12])))]:
        lines.append(f"User-agent: {agent}")
        for _ in range(int(rng.lognormvariate(2.3, 1.4))):
            tail = rng.choice(["", "/", "/", f"-{rng.randrange(999)}", "*?sort=", "/*.pdf$"])
            lines.append(f"{rng.choice(['Allow', *['Disallow'] * 6])}: {random_path(rng)}{tail}")
    return "\n".join(lines).encode()


def read_files(source):
    if source.is_dir():
        return [path.read_bytes() for path in sorted(source.rglob("*")) if path.is_file()]
    with tempfile.TemporaryDirectory() as folder:
        safely = {} if source.suffix == ".zip" else {"filter": "data"}
        shutil.unpack_archive(source, folder, **safely)
        return read_files(Path(folder))


def urls_for(body, rng):
    """Return 100 URLs: half made from the file's own rules, and a tenth with escapes."""
    rules = [rule.decode() for rule in re.findall(rb'llow: *(/[!"$-~]*)', body)]
    urls = []
    for n in range(100):
        query = "?q=caf%C3%A9" if n % 10 == 9 else rng.choice(["", "", ".html", "?page=2&sort=a"])
        path = rng.choice(rules) if rules and n % 2 else random_path(rng)
        path = path.replace("*", f"{rng.choice(WORDS)}{n}")
        path = path[:-1] if path.endswith("$") else f"{path}/{n}{query}"
        urls.append(f"https://example.com{path}")
    return urls


def cpu_time(engine, work):
    start = time.process_time()
    for body, urls in work:
        engine(body, urls)
    gc.collect()  # each side pays for its own garbage
    return time.process_time() - start


def one_round(sides, work, rng):
    """Time every side on all the work. They take turns by the batch, so noise hits all alike."""
    taken = dict.fromkeys(sides, 0.0)
    for start in range(0, len(work), BATCH):
        for name in rng.sample(list(sides), len(sides)):
            taken[name] += cpu_time(sides[name], work[start : start + BATCH])
    return taken


def compare(title, work, count):
    sides, rng = engines(), random.Random(0)
    gc.collect()
    gc.freeze()  # or each collection would walk the work itself
    _warm_up, *rounds = (one_round(sides, work, rng) for _ in range(count + 1))
    print(title)
    for name in sides:
        each = statistics.median(taken[name] for taken in rounds) / len(work)
        ratios = sorted(taken["Protego"] / taken[name] for taken in rounds)
        low, middle, high = statistics.quantiles(ratios, method="inclusive")
        print(
            f"  {name:14}{each * 1e6:6.0f} us/file {middle:5.2f}x  middle half {low:.2f} to"
            f" {high:.2f}, all {ratios[0]:.2f} to {ratios[-1]:.2f}"
        )


def cache_ours(files):
    cache = Cache(100_000, memory_size, time.monotonic)
    for origin, body, urls in files:
        robots, digest = parse_robots(body)
        for url in urls:
            robots.policy(AGENT).allows(url)
        copy = Copy(time.monotonic() + 86400, robots, digest, time.monotonic())
        host = origin.removeprefix("https://")  # `origin_of` would add its own cache to the count
        cache.keep(Origin(origin, host, host), "acmebot", copy)
    return cache


def cache_protego(files):
    return {origin: protego(body, urls) for origin, body, urls in files}


def bytes_kept(cache, work):
    gc.collect()
    tracemalloc.start()
    # A fresh copy of each body, so that keeping it is counted.
    kept = cache(
        (f"https://h{n}.example", bytes(bytearray(body)), urls)
        for n, (body, urls) in enumerate(work)
    )
    gc.collect()
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    del kept
    return size / len(work)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", type=Path)
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()
    rng = random.Random(9309)
    bodies = read_files(args.source) if args.source else [generated_file(rng) for _ in range(1000)]
    work = [(body, urls_for(body, rng)) for body in bodies]
    print(f"{len(bodies)} files, {sum(map(len, bodies)):,} bytes; medians of {args.rounds} rounds")
    compare("Parse + 1 check", [(body, [rng.choice(urls)]) for body, urls in work], args.rounds)
    compare("Parse + 100 URLs", work, args.rounds)
    mine, theirs = bytes_kept(cache_ours, work), bytes_kept(cache_protego, work)
    print(f"Memory kept per origin\n  ours {mine:,.0f} B, Protego {theirs:,.0f} B", end="")
    print(f": {theirs / mine:.1f}x less")


if __name__ == "__main__":
    main()

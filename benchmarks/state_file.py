"""The state file with many origins: its size, start-up time, and CPU time for each call.

python benchmarks/state_file.py [--origins N] [ARCHIVE_OF_ROBOTS_FILES]

Each origin gets a line of its own, so no body is shared, which is the worst case for size.
"""

import argparse
import random
import statistics
import tarfile
import tempfile
import time
from pathlib import Path

from scrapy_robots_rfc._core.answers import Answer
from scrapy_robots_rfc._core.copies import DAY
from scrapy_robots_rfc._stores.protocol import Key, StoredCopy
from scrapy_robots_rfc._stores.sqlite.store import SqliteStore

FULL_BATCH = 500
SAMPLE = 2000


def read_bodies(archive):
    if archive:
        with tarfile.open(archive) as files:
            return [files.extractfile(member).read() for member in files if member.isfile()]
    rng = random.Random(0)
    rules = [f"Disallow: /{rng.getrandbits(48):x}/\n" for _ in range(1000)]
    return [("User-agent: *\n" + "".join(rng.sample(rules, 25))).encode() for _ in range(1000)]


def origin(n):
    return f"https://www.site-{n}.example"


def cpu_per_call(store, call, numbers, batch_size):
    began = time.process_time()
    for first in range(0, len(numbers), batch_size):
        with store.batch():
            for n in numbers[first : first + batch_size]:
                call(n)
    return (time.process_time() - began) / len(numbers) * 1e6


def start_up_time(path):
    began = time.perf_counter()
    store = SqliteStore(path, 300)
    seconds = time.perf_counter() - began
    store.close()
    return seconds


def measure(path, origins, bodies):
    def save_copy(n):
        body = bodies[n % len(bodies)] + b"\n# %d\n" % n
        store.save_copy(
            Key(origin(n), "acmebot"), StoredCopy(Answer(origin(n) + "/robots.txt", 200, body), 0)
        )

    store = SqliteStore(path, 300)
    cpu_per_call(store, save_copy, range(origins), FULL_BATCH)
    with store.batch():
        found = (store.look_up(Key(origin(n), "acmebot"), DAY) for n in range(origins))
        kept = sum(reply().copy is not None for reply in found)
    store.close()
    print(f"Mean body: {statistics.mean(map(len, bodies)):,.0f} bytes")
    print(f"File: {path.stat().st_size / 2**20:.1f} MiB, with {kept:,} of {origins:,} copies")
    print(f"Start-up: {statistics.median(start_up_time(path) for _ in range(5)):.3f} s")

    store = SqliteStore(path, 300)
    calls = {
        "look_up": lambda n: store.look_up(Key(origin(n), "acmebot"), DAY),
        "save_copy": save_copy,
        "take_turn": lambda n: store.take_turn(f"site-{n}.example", 1, 0.5),
        "give_back_turn": lambda n: store.give_back_turn(f"site-{n}.example", 1, True),
        "new_pauses": lambda n: store.new_pauses(),
    }
    rng = random.Random(0)
    samples = {size: rng.choices(range(origins), k=SAMPLE) for size in (1, FULL_BATCH)}
    print(f"\n{'CPU, µs a call':16}{'alone':>8}{f'of {FULL_BATCH}':>8}")
    for name, call in calls.items():
        alone, batched = (cpu_per_call(store, call, ns, size) for size, ns in samples.items())
        print(f"{name:16}{alone:8.0f}{batched:8.0f}")
    store.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("archive", nargs="?", help="a tar file of robots.txt files")
    parser.add_argument("--origins", type=int, default=100_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder, "state.db"), args.origins, read_bodies(args.archive))


if __name__ == "__main__":
    main()

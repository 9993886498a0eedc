"""Parse + 20 checks of 2 KB URLs on hostile files, against 2 MiB of plain rules.

Each shape runs in its own process, capped at 1 GiB and 60 s of CPU.
"""

import multiprocessing
import resource
import statistics
import time
from itertools import count

from scrapy_robots_rfc import RobotsTxt

SIZE = 2 * 1024 * 1024
ALL = b"User-agent: *\n"
RUN_OF_A = [f"https://example.com/{'a' * 2000}{n}" for n in range(20)]
ONE_B = [f"https://example.com/{'a' * 1500}b{'a' * 500}{n}" for n in range(20)]
ESCAPED = [f"https://example.com/{'a' * 960}{'*' * 1050}{n}" for n in range(20)]


def fill(line, head=ALL):
    body = bytearray(head)
    for n in count():
        body += line(n)
        if len(body) > SIZE:
            break
    return bytes(body[:SIZE])


def times(number, line):
    return b"".join(map(line, range(number)))


def plain():
    return fill(lambda n: b"Disallow: /section/%d/\n" % n)


SHAPES = {
    "30,000 agents sharing 50,000 rules": lambda: (
        times(30_000, lambda n: b"User-agent: b%d\n" % n)
        + ALL
        + times(50_000, lambda n: b"Disallow: /p%d\n" % n)
    ),
    "one rule of a million *a": lambda: ALL + b"Disallow: /" + b"*a" * 1_000_000,
    "60,000 rules like /*aaaaaa*a*a*a*ab1": lambda: (
        ALL + times(60_000, lambda n: b"Disallow: /*aaaaaa*a*a*a*ab%d\n" % n)
    ),
    "1,000 such rules (at the limit)": lambda: (
        ALL + times(1000, lambda n: b"Disallow: /*aaaaaa*a*a*a*ab%d\n" % n)
    ),
    "5,000 long near misses (at the limit)": lambda: (
        ALL + times(5000, lambda n: b"Allow: /*%bb%b\n" % (b"a" * (200 + n % 70), b"a" * (n // 70)))
    ),
    "2,500 rules that fail late (at the limit)": lambda: (
        ALL
        + times(2500, lambda n: b"Allow: /*%bb%b*b\n" % (b"a" * (600 + n % 50), b"a" * (n // 50)))
    ),
    "200 very long near misses": lambda: (
        ALL + times(200, lambda n: b"Allow: /*%bbaa\n" % (b"a" * (900 + n)))
    ),
    "5,000 short near misses (at the limit)": lambda: (
        ALL + times(5000, lambda n: b"Allow: /*%b%04daa\n" % (b"a" * 90, n))
    ),
    "2,000 nested prefixes": lambda: fill(lambda n: b"Disallow: /" + b"a" * n + b"\n"),
    "blanks before a line": lambda: ALL + b" " * (SIZE - 99) + b"x\nDisallow: /a",
    "blanks after a field name": lambda: ALL + b"Disallow" + b" " * (SIZE - 99) + b"x y",
    "blanks inside a rule": lambda: ALL + b"Disallow: /a" + b" " * (SIZE - 99) + b"b",
    "blanks after User-agent": lambda: b"User-agent:" + b" " * (SIZE - 99) + b"acmebots",
    "empty lines": lambda: ALL + b"\n" * (SIZE - 99) + b"Disallow: /a",
    "one-letter lines": lambda: ALL + b"u\n" * (SIZE // 2 - 99) + b"Disallow: /a",
    "140,000 User-agent: * lines": lambda: ALL * 140_000 + b"Disallow: /a",
    "a group for each rule": lambda: fill(lambda n: b"useragent:*\nallow:/%d\n" % n),
    "shortest rules": lambda: fill(lambda n: b"allow:/%x\n" % n),
    "rules of bytes to escape": lambda: fill(lambda n: b"Allow: /%d" % n + b"\xff%" * 40 + b"\n"),
    "delays": lambda: fill(lambda n: b"crawldelay:%d\n" % n),
}


def cpu_time(body, urls):
    start = time.process_time()
    policy = RobotsTxt.parse(body).policy("AcmeBot")
    for url in urls:
        policy.allows(url) or policy.explain(url)  # as a crawl does
    return time.process_time() - start


def measure(name):
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    base, body = plain(), SHAPES[name]()
    pairs = [
        (max(cpu_time(body, urls) for urls in (RUN_OF_A, ONE_B, ESCAPED)), cpu_time(base, RUN_OF_A))
        for _ in range(3)
    ]
    ratio = statistics.median(shape / plain for shape, plain in pairs)
    note = "  past the limit" if RobotsTxt.parse(body).policy("AcmeBot").too_complex else ""
    print(f"{name:44}{min(pairs)[0] * 1000:6.0f} ms {ratio:5.1f}x{note}")


if __name__ == "__main__":
    for shape in SHAPES:
        process = multiprocessing.Process(target=measure, args=(shape,))
        process.start()
        process.join()
        if process.exitcode:
            raise SystemExit(f"{shape}: went past a cap")

"""Parse + 20 checks of 2 KB URLs on hostile files: CPU time, and how long the reactor stalls.

Each shape runs in its own process, capped at 1 GiB and 120 s of CPU.
"""

import gzip
import multiprocessing
import resource
import statistics
import sys
import threading
import time
from itertools import count

from scrapy_robots_rfc import RobotsTxt
from scrapy_robots_rfc._core.bodies import decoded, file_in
from scrapy_robots_rfc._fetch.files import LARGEST_ON_THE_LOOP
from scrapy_robots_rfc._rfc.internal import prepare_rules

SIZE = 2 * 1024 * 1024
ALL = b"User-agent: *\n"
RUN_OF_A = [f"https://example.com/{'a' * 2000}{n}" for n in range(20)]
ONE_B = [f"https://example.com/{'a' * 1500}b{'a' * 500}{n}" for n in range(20)]
ESCAPED = [f"https://example.com/{'a' * 960}{'*' * 1050}{n}" for n in range(20)]
DOTTED = [f"https://example.com/{'a' * 1000}/./{'a' * 1000}?%2F{n}" for n in range(20)]
SHORT = [f"https://example.com/{'a' * 240}{n}" for n in range(20)]
TOKENS = ("AcmeBot",)
VIEW = b"<html><body><pre>"  # as a browser shows a file
NESTED_VIEW = VIEW + VIEW.replace(b"<", b"&lt;")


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
    "30 KiB of near misses": lambda: (
        ALL
        + b"Disallow: /a\nAllow: /a\n"
        + times(14, lambda n: b"Allow: /*%bb%b\n" % (b"a" * (900 + n), b"a" * 99))
        + times(14, lambda n: b"Disallow: /*%bb%b\n" % (b"a" * (900 + n), b"a" * 99))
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
    "one rule of bytes to escape": lambda: ALL + b"Allow: /" + b"\xff%" * (SIZE // 2 - 99),
    "one list of agents": lambda: b"User-agent: " + b"a," * (SIZE // 2 - 99) + b"*\nAllow: /",
    "lists of agents": lambda: fill(lambda n: b"useragent:a,b\n"),
    "tags for line ends": lambda: fill(lambda n: b"allow:/%x<br>" % n),
    "unclosed tags": lambda: ALL + b"<br " * (SIZE // 4 - 99),
    "a page of tags": lambda: b"<a>" * (SIZE // 3),
    "a line of no-break spaces": lambda: ALL + b"Allow:" + b"\xc2\xa0" * (SIZE // 2 - 99) + b"/",
    "a line of thin spaces": lambda: ALL + b"Allow:" + b"\xe2\x80\x89" * (SIZE // 3 - 99) + b"/",
    "a no-break space on each line": lambda: fill(lambda n: b"\xc2\xa0\n"),
    "comments and CRs": lambda: fill(lambda n: b"#\r\n#\r"),
    "UTF-16 with lone surrogates": lambda: b"\xff\xfe" + b"\x00\xd8" * (SIZE // 2 - 1),
    "a host for each rule": lambda: fill(lambda n: b"disallow:http://%x\n" % n),
    "a host for each wildcard rule": lambda: (
        ALL + times(5000, lambda n: b"disalow:ftp://%x/*a\n" % n)
    ),
    "sitemaps without a group": lambda: fill(lambda n: b"sitemap:%x\n" % n, head=b""),
    "a view with one accent": lambda: VIEW + "# Ã©\n".encode() + plain()[:-99],
    "a view of a view, with accents": lambda: NESTED_VIEW + "é€".encode() + b"a" * (SIZE - 99),
    "a view of entities": lambda: VIEW + b"&amp;" * (SIZE // 5 - 99),
    "a view that ends in a tag": lambda: VIEW + b"a" * (SIZE - 99) + b"<b>",
    "near rules after a view": lambda: VIEW + b"</pre>" + b"allow delay " * (SIZE // 12 - 99),
}


def cpu_time(body, urls, always_explain=False):
    start = time.process_time()
    policy = RobotsTxt.parse(body).policy("AcmeBot")
    for url in urls:
        if not policy.allows(url) or always_explain:  # as a crawl does
            policy.explain(url)
    return time.process_time() - start


def longest_hold(work):
    """Run work in a thread, and return the most CPU time for which it kept this one waiting.

    That leaves out the time for which the machine ran neither.
    """
    thread = threading.Thread(target=work)
    longest, last = 0, time.process_time()
    thread.start()
    while True:
        running = thread.is_alive()
        now = time.process_time()
        longest, last = max(longest, now - last), now
        if not running:
            return longest
        time.sleep(0.001)


def longest_request(robots, urls):
    longest = 0
    for url in urls:
        start = time.process_time()
        policy = robots.policy(TOKENS)
        policy.allows(url)
        policy.explain(url)  # as for a blocked request, or with an audit log
        longest = max(longest, time.process_time() - start)
    return longest


def stalls(served):
    """Return the longest stall from unpacking, reading in a thread, a check and a small file."""
    zipped, start = gzip.compress(served, 1), time.process_time()
    body = file_in(file_in(decoded(zipped, "gzip")))  # before the middlewares, and after
    unpacking, parsed = time.process_time() - start, []

    def read():
        parsed.append(RobotsTxt.parse(body))
        prepare_rules(parsed[0], TOKENS)

    reading = longest_hold(read)
    urls = [url for kind in (SHORT, RUN_OF_A, ONE_B, ESCAPED, DOTTED) for url in kind[:2]]
    small = max(cpu_time(body[:LARGEST_ON_THE_LOOP], [url], always_explain=True) for url in urls)
    return unpacking, reading, longest_request(parsed[0], urls), small


def measure(name):
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
    base, body = plain(), SHAPES[name]()
    pairs = [
        (max(cpu_time(body, urls) for urls in (RUN_OF_A, ONE_B, ESCAPED)), cpu_time(base, RUN_OF_A))
        for _ in range(3)
    ]
    ratio = statistics.median(shape / plain for shape, plain in pairs)
    note = "  past the limit" if RobotsTxt.parse(body).policy("AcmeBot").too_complex else ""
    medians = map(statistics.median, zip(*(stalls(body) for _ in range(3)), strict=True))
    stalled = "".join(f"{seconds * 1000:8.0f}" for seconds in medians)
    print(f"{name:44}{min(pairs)[0] * 1000:6.0f} {ratio:5.1f}x{stalled}{note}", flush=True)


if __name__ == "__main__":
    print(f"{'':44}CPU ms  ratio  stall in ms: unpacking, thread, check, 64 KiB file", flush=True)
    for shape in sys.argv[1:] or SHAPES:
        process = multiprocessing.Process(target=measure, args=(shape,))
        process.start()
        process.join()
        if process.exitcode:
            raise SystemExit(f"{shape}: went past a cap")

"""Pickles, as Spark and Ray send them to their workers."""

import pickle
import subprocess
import sys

from scrapy_robots_rfc import RobotsTxt

FILES = [
    "",
    "User-agent: *\nDisallow: /a\nCrawl-delay: 2\nSitemap: http://h/map.xml",
    "User-agent: bot\nDisallow: /*x$\nDisallow: /a\nAllow: /a/b\nContent-Usage: /p train-ai=n",
    "User-agent: *\nDisallow: http://h/a\n\nUser-agent: other\nDisallow: /",
    "User-agent: *\n" + "".join(f"Disallow: /{n}*a*x\n" for n in range(300)),
    "User-agent: *\n" + "".join(f"Disallow: /{n}*a*x\n" for n in range(3000)),  # too complex
]
ANSWERS = """
def answers(robots, policy):
    urls = ["/", "/a", "/a/b", "/px", "/7ax", "http://h/a", "/robots.txt"]
    return robots.sitemaps, [
        (one.crawl_delay, one.too_complex, one.allows(url), one.explain(url), said)
        for one in (policy, robots.policy("bot"), robots.policy("other"))
        for url in urls
        for said in [one.permits("ai-train", url)]
    ]
"""
WORKER = """
import pickle, sys
pickles = pickle.load(sys.stdin.buffer)
pickle.dump([answers(*map(pickle.loads, pair)) for pair in pickles], sys.stdout.buffer)
"""


def test_another_process_gives_the_same_answers():
    exec(ANSWERS, names := {})
    pickles, expected = [], []
    for text in FILES:
        robots = RobotsTxt.parse(text)
        pair = robots, robots.policy("bot")
        for _ in ("fresh", "with all that answering has built"):
            pickles.append([pickle.dumps(one) for one in pair])
            expected.append(names["answers"](*pair))
    worker = [sys.executable, "-c", ANSWERS + WORKER]
    assert pickle.loads(subprocess.check_output(worker, input=pickle.dumps(pickles))) == expected

"""Hostile files get the right answer in bounded memory. Their times are in the benchmarks."""

import gc
import tracemalloc
import weakref

import pytest

from scrapy_robots_rfc import RobotsTxt, Verdict
from scrapy_robots_rfc._rfc import groups
from scrapy_robots_rfc._rfc.internal import has_prepared_rules, memory_size, prepare_rules
from scrapy_robots_rfc._rfc.matcher import WILDCARD_LIMIT

ALL = "User-agent: *\n"
LONG = "/" + "a" * 2000


def lines(template, count):
    return "".join(template.format(n) + "\n" for n in range(count))


SHAPES = {
    "agents": lambda: lines("User-agent: b{}", 30_000) + ALL + lines("Disallow: /p{}", 50_000),
    "catch_alls": lambda: ALL * 140_000 + "Disallow: /p7",
    "blanks": lambda: ALL + " " * 10**6 + "Disallow:" + " " * 10**6 + "/p7",
    "blanks_without_colon": lambda: ALL + "Allow" + " " * 2 * 10**6 + "a b\nDisallow: /p7",
    "backtracking": lambda: ALL + "Disallow: /p7\nDisallow: /" + "*a" * 1000 + "*b",
    "near_misses": lambda: ALL + "Disallow: /p7\n" + lines("Disallow: /*aaaaaa*a*a*a*ab{}", 1000),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_hostile_files_within_the_limit(shape):
    policy = RobotsTxt.parse(SHAPES[shape]()).policy("AcmeBot")
    assert (policy.allows(LONG), policy.allows("/p7"), policy.too_complex) == (True, False, False)


@pytest.mark.parametrize("over", [0, 1])
def test_the_wildcard_limit(over):
    rules = lines("Disallow: /*x{}*", WILDCARD_LIMIT + over)  # a final * costs nothing
    robots = RobotsTxt.parse(f"{ALL}{rules}User-agent: other\nDisallow: /x")
    policy = robots.policy("AcmeBot")
    assert policy.too_complex == bool(over)
    assert policy.explain("/free") == Verdict(not over)
    assert policy.allows("/robots.txt")
    assert robots.policy("other").allows("/free")


def kept_by(build):
    tracemalloc.start()
    try:
        built = build()
        gc.collect()  # empties the free lists
        return built, tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def test_a_new_agent_on_every_request_keeps_no_more_memory():
    robots = RobotsTxt.parse(lines("User-agent: b{}", 300) + lines("Disallow: /p{}", 300))

    def ask():
        assert [robots.policy(f"b{n}/1").allows("/p1") for n in range(3000)].count(False) == 300

    assert kept_by(ask)[1] < 1_000_000


@pytest.mark.parametrize("rule", ["Allow: /{}", "Allow: /*{}", "Allow: /{}" + "é" * 40], ids=len)
def test_the_size_estimate_is_an_upper_bound(rule):
    body = (ALL + lines(rule, 4000)).encode()

    def build():
        robots = RobotsTxt.parse(body)
        robots.policy("x").explain("/1" + "é" * 40)
        return robots

    robots, size = kept_by(build)
    assert size <= memory_size(robots) < 2 * size


@pytest.mark.parametrize(
    "rule", ["Allow: /{}", "Disallow: /{}", "Disallow: /*{}", "Disallow: http://{}/*a"]
)
def test_the_size_estimate_covers_the_index_that_a_later_check_builds(rule):
    robots = RobotsTxt.parse(ALL + lines(rule, 1000))

    def build():
        robots.policy("x")
        estimate = memory_size(robots)
        robots.policy("x").explain("/1")
        return estimate

    estimate, size = kept_by(build)
    assert size <= estimate


@pytest.mark.parametrize("text", [ALL + "Disallow: /a", "User-agent: b\nDisallow: /a"])
def test_a_prepared_file_has_no_work_left(text, monkeypatch):
    robots = RobotsTxt.parse(text)
    assert not has_prepared_rules(robots, ("a", "B"))
    prepare_rules(robots, ("a", "B"))
    assert has_prepared_rules(robots, ("a", "B"))
    assert not has_prepared_rules(robots, ("c",))
    monkeypatch.delattr(groups, "spans_of")
    assert robots.policy(("a", "B")).explain("/a").line == 2


def test_a_parsed_file_can_be_shared_weakly():
    robots = RobotsTxt.parse(ALL)
    robots.policy("a")
    shared = weakref.WeakValueDictionary(digest=robots)
    assert shared["digest"] is robots
    del robots
    assert not shared

"""The engine against a matcher too simple to be wrong."""

import random
import re
from functools import cache

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from scrapy_robots_rfc import RobotsTxt
from scrapy_robots_rfc._lint import lint
from scrapy_robots_rfc._rfc import lines, matcher, spelling
from tests.harness.marks import slow

PIECES = [*"aab//?=$~: é%", "%61", "%2F", "%2f", "%3F", "%2A", "%24", "%25", "%c3%a9", "%7E"]
texts = st.lists(st.sampled_from([*PIECES, "*", "*"]), max_size=6).map("".join)
rule_lists = st.lists(st.tuples(st.booleans(), st.sampled_from(["/", "/", ""]), texts), max_size=8)
path_lists = st.lists(texts.map(lambda text: "/" + text.strip()), min_size=1, max_size=8)


def for_all(*strategies):
    """Like `given`, with few examples in the default run and many in a slow case."""

    def make_test(check):
        @pytest.mark.parametrize("examples", [100, slow(600)])
        def test(examples):
            seed(9309)(settings(max_examples=examples, database=None)(given(*strategies)(check)))()

        return test

    return make_test


def spelled(text, is_rule):
    out = ""
    for piece in re.findall(rb"%[0-9a-fA-F]{2}|.", text.encode()):
        escaped = len(piece) == 3
        octet = int(piece[1:], 16) if escaped else piece[0]
        if octet == ord("*") and is_rule and not escaped:
            out += "*"
        elif not 32 < octet < 127 or octet in b"%*" or (escaped and octet in b"/?&=;+#"):
            out += f"%{octet:02X}"
        else:
            out += chr(octet)
    return out


def folded(text):
    path, mark, query = text.partition("?")
    return path + mark + query.replace("%2F", "/")


def fits(pattern, text, anchored):
    @cache
    def rest(p, t):
        if p == len(pattern):
            return t == len(text) or not anchored
        if pattern[p] == "*":
            return any(rest(p + 1, later) for later in range(t, len(text) + 1))
        return text[t : t + 1] == pattern[p] and rest(p + 1, t + 1)

    return rest(0, 0)


def naive(rules, path):
    best = (0, True)
    for allow, slash, text in rules:
        value = (slash + text).strip()
        if not value or (value[0] not in "/*" and allow):
            continue
        value = value if value[0] in "/*" else "/" + value
        anchored = value.endswith("$")
        pattern, target = folded(spelled(value.removesuffix("$"), True)), spelled(path, False)
        if fits(pattern, folded(target) if "?" in pattern else target, anchored):
            best = max(best, (len(pattern) + anchored, allow))
    return best[1]


def policy(rules):
    written = [f"{'Allow' if allow else 'Disallow'}: {slash}{text}" for allow, slash, text in rules]
    return RobotsTxt.parse("\n".join(["User-agent: *", *written])).policy("AcmeBot")


@for_all(rule_lists, path_lists)
def test_equals_a_naive_matcher(rules, paths):
    ours = policy(rules)
    # The rules' own text makes URLs that come close to them.
    for path in paths + ["/" + text.replace("*", "a").strip() for _, _, text in rules]:
        verdict = ours.explain(path)
        assert policy(rules).allows(path) == verdict.allowed  # a first check may rank nothing
        assert ours.allows("https://a.test" + path) == verdict.allowed == naive(rules, path)
        if verdict.line:
            assert policy([rules[verdict.line - 2]]).explain(path).rule == verdict.rule


@for_all(rule_lists, path_lists, st.data())
def test_order_never_matters(rules, paths, data):
    shuffled = policy(data.draw(st.permutations(rules)))
    assert list(map(shuffled.allows, paths)) == list(map(policy(rules).allows, paths))


FRAGMENTS = [b"User-agent:", b"*", b"Disallow:", b"Allow ", b"Crawl-delay:", b"Request-rate:"]
FRAGMENTS += [b"Sitemap:", b"\n", b"\r", b"/", b"%", b"$", b"1", b"\xff\xfe", b"\xef\xbb", b"\0"]
bodies = st.lists(st.sampled_from(FRAGMENTS) | st.binary(max_size=4), max_size=30).map(b"".join)
any_text = st.text(st.characters())


@for_all(bodies | bodies.map(b"User-agent: *\nDisallow: ".__add__) | any_text, any_text, any_text)
def test_no_content_raises(body, agent, url):
    robots = RobotsTxt.parse(body)
    ours = robots.policy(agent)
    assert ours.allows(url) == ours.explain(url).allowed
    assert ours.allows("/robots.txt")
    assert all(robots.sitemaps)
    if isinstance(body, bytes):
        assert all(finding.line >= 1 and finding.message.isprintable() for finding in lint(body))


def test_the_suffix_array_equals_a_regular_expression(monkeypatch):
    monkeypatch.setattr(matcher, "_INDEX_PAST_WORK", 0)
    rng = random.Random(9309)

    def word(length):
        return "".join(rng.choices("ab", k=length))

    outcomes = set()
    for _ in range(40):
        rules = [
            (
                rng.random() < 0.5,
                "/",
                f"*{word(9)}*{word(rng.randint(5, 14))}{rng.choice(['', '$'])}",
            )
            for _ in range(250)
        ]
        path = "/" + word(300)
        hits = [(len(t), a) for a, _, t in rules if re.match(t.replace("*", ".*?"), path[1:])]
        outcomes.add(expected := max(hits, default=(0, True))[1])
        assert policy(rules).allows(path) == expected
    assert outcomes == {True, False}


WORDS = ["User-agent: ", "Disallow: ", "Allow: ", "Crawl-delay: 1", "AcmeBot", "*", "*", "b,", "/a"]
WORDS += [
    "/",
    "\n",
    "\n",
    "\n",
    "\r\n",
    "\r",
    "<br>",
    "#",
    "\u00a0",
    "%61",
    "%",
    "é",
    "http://a.test",
]


def readings(body):
    ours = RobotsTxt.parse(body).policy("AcmeBot")
    urls = [f"http://a.test/{path}" for path in ("", "a", "aa", "a/a", "é", "%")]
    return ours.crawl_delay, [*map(ours.allows, urls)], [*map(ours.explain, urls)]


def test_small_chunks_give_the_same_reading(monkeypatch):
    rng = random.Random(9309)
    texts = ["User-agent: *\nDisallow: " + "".join(rng.choices(WORDS, k=40)) for _ in range(400)]
    bodies = [text.encode(rng.choice(["utf-8", "utf-16"])) for text in texts]
    whole = list(map(readings, bodies))
    for module in (lines, spelling):
        monkeypatch.setattr(module, "CHUNK", 3)
    monkeypatch.setattr(matcher, "_SORTED_AT_ONCE", 2)
    assert list(map(readings, bodies)) == whole


def test_a_long_rule_is_not_cut_inside_an_escape():
    for pad in ("", "b", "bb"):
        ours = policy([(False, "/", pad + "%61" * lines.CHUNK)])
        assert not ours.allows("/" + pad + "a" * lines.CHUNK)


def test_a_first_check_equals_a_naive_matcher():
    rng = random.Random(9309)

    def word(letters, longest):
        return "".join(rng.choices(letters, k=rng.randint(0, longest)))

    for _ in range(5000):
        rules = [(rng.random() < 0.5, rng.choice("///*"), word("aab**$", 3)) for _ in range(3)]
        path = "/" + word("aab/", 4)
        assert policy(rules).allows("https://a.test" + path) == naive(rules, path), (rules, path)

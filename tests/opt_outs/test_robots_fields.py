import subprocess
import sys

import pytest

from scrapy_robots_rfc import RobotsTxt
from scrapy_robots_rfc._lint import lint
from scrapy_robots_rfc._rfc.internal import memory_size
from tests.opt_outs.helpers import CASES

ALL = "User-agent: *\n"
OTHERS = f"{ALL}Disallow: /x\nUser-agent: Other\nUser-agent: Third\nDisallow: /y\n"
SIGNAL, USAGE = "\nContent-Signal: ", "\nContent-Usage: "


def permits(text, url="/a/b", purpose="ai-train", agent="AcmeBot"):
    return RobotsTxt.parse(text).policy(agent).permits(purpose, url)


@pytest.mark.parametrize("case", [c for c in CASES if "permits" in c], ids=lambda c: c["why"])
@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda text: text.replace("\n", " \t\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", " # ai-train=yes\r").encode("utf-16"),
    ],
    ids=["clean", "windows", "utf-16"],
)
def test_case(case, saved):
    for purpose, url, answer in case["permits"]:
        assert permits(saved(case["robots"]), url, purpose, case["agent"]) is answer


@pytest.mark.parametrize(
    ("lines", "answer"),
    [
        (SIGNAL + "search = yes ; AI-TRAIN = 'No'", False),
        (SIGNAL + "search= ai-train=no", False),
        (SIGNAL + "ai-train=no, ai-train=yes", False),
        (SIGNAL + "not-ai-train=no, ai-train=nope, train-ai=yes", None),
        (SIGNAL + "train-ai=no", False),
        (SIGNAL + "ai=no", False),
        (SIGNAL + "ai-train: no", False),
        (USAGE + "train-ai=N", False),
        (USAGE + "ai-train=n", False),
        (USAGE + "train-ai=?0", False),
        (USAGE + "train-ai=yes", None),
        (USAGE + "ai-train=y", None),
        ("DisallowAITraining: /", False),
        ("DisallowAITraining:", None),
        ("DisallowAITraining: /b", None),
        ("DisallowAITraining: /\nAllowAITraining: /a/", None),
        ("DisallowAITraining: /a/\nAllowAITraining: /", False),
        (SIGNAL + "/ai-train=no", None),
        (SIGNAL + "*/b ai-train=no", False),
        (SIGNAL + "*.pdf ai-train=no", None),
        ("CONTENT-SIGNALS: ai-train=no", False),
        ("content_usage: train-ai=n", False),
        (USAGE + "ai=n;exceptions=cc-cr", False),
        (USAGE + "ai=n, train-ai=y", True),
        (USAGE + "tdm=n, ai=y", True),
        (USAGE + "train-ai=y, train-genai=n", False),
        (USAGE + "train-ai=n, train-genai=y, ai=y", False),
        (USAGE + "genai=y", None),
        (USAGE + "train-ai=n;why=1, other=(1 2)", False),
        (USAGE + "train-ai=n, train-ai=y", False),
        (USAGE + "train-ai=n, train-ai", False),
        (USAGE + "train-ai=(n)", None),
        (USAGE + "Train-AI=n", False),
        (USAGE + "train-ai=n,", False),
        (USAGE + "/%61/\ttrain-ai=n", False),
        (USAGE + "/A/ train-ai=n", None),
        (USAGE + "/a$ train-ai=n", None),
        (USAGE + "/*/b$ train-ai=n" + USAGE + "/a/ train-ai=y", False),
        (USAGE + "train-ai=n" + USAGE + "/ train-ai=y", True),
        (USAGE + "train-ai=y" + USAGE + "train-ai=n", False),
        (USAGE + "/a/ train-ai=y" + USAGE + "/*b train-ai=n", False),
        (USAGE + "/a/ search=y" + USAGE + "/a/ train-ai=y", True),
        (USAGE + "train-ai=n" + USAGE + "/a/ search=y", False),
        (SIGNAL + "ai-train=no" + USAGE + "/a/ train-ai=y", False),
    ],
)
def test_lines(lines, answer):
    assert permits(ALL + lines) is answer


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("ai-use=n, search=y, mining=n", [True, False, None, False]),
        ("ai=n", [None, False, False, None]),
        ("tdm=n", [None, False, False, False]),
        ("bots=n, search=y", [True, False, False, False]),
    ],
)
def test_each_label(value, expected):
    policy = RobotsTxt.parse(ALL + USAGE + value).policy("a")
    answers = [policy.permits(one, "/") for one in ("search", "ai-input", "ai-train", "mining")]
    assert answers == expected


NO, YES = "Content-Signal: ai-train=no\n", "Content-Signal: /a ai-train=yes\n"


@pytest.mark.parametrize("line_end", ["\n", " \t\r\n", "\r"])
@pytest.mark.parametrize(
    ("text", "answer"),
    [
        (f"{OTHERS}\n{NO}", False),
        (f"{OTHERS}\nSitemap: /s.xml\n# for all\n{NO}", False),
        (f"User-agent: Other\nDisallow: /\n\n{NO}", False),
        (f"{ALL}{YES}{OTHERS}\n{NO}", False),
        (f"{OTHERS}{NO}", None),
        (f"{OTHERS}  # a comment is no blank line\n{NO}", None),
        (f"{OTHERS}\n{NO}Allow: /z", None),
        (f"{OTHERS}\n{NO}\nUser-agent: Fourth", None),
        (f"{OTHERS}\nContent-Usage: train-ai=n", False),
        (f"{OTHERS}\n{YES}", None),
        (f"{OTHERS}\n{NO}{YES}", None),
        (f"{ALL}{NO}{OTHERS}\n{YES}", False),
        (f"{ALL}{YES}\n{NO}", True),
    ],
)
def test_a_line_set_apart_after_the_last_group_refuses_everyone(text, answer, line_end):
    assert permits(text.replace("\n", line_end)) is answer


@pytest.mark.parametrize("text", [f"{ALL}Allow: /\n\n{NO}", f"{OTHERS}\n{YES}", OTHERS + NO])
def test_lint_accepts_a_last_line_that_all_read_alike(text):
    assert lint(text.encode()) == []


def test_a_path_is_read_as_a_rule_is():
    text = ALL + USAGE + "/café train-ai=n"
    assert permits(text, "/caf%C3%A9") is False
    assert permits(text.encode("latin-1"), "/caf%E9") is False
    assert permits(text, "/open/../café") is False


@pytest.mark.parametrize("wider", [ALL + NO, NO, ALL + "DisallowAITraining: /a\n"])
@pytest.mark.parametrize(
    ("own", "answer"),
    [
        ("Crawl-delay: 1", False),
        ("Content-Signal: search=yes", False),
        ("Content-Usage: /other train-ai=y", False),
        ("Content-Signal: ai-train=yes", True),
        ("Content-Usage: train-ai=y", True),
        ("AllowAITraining: /", None),
    ],
)
def test_where_our_own_group_is_silent_the_wider_refusal_holds(wider, own, answer):
    assert permits(f"{wider}User-agent: AcmeBot\n{own}") is answer


def test_a_yes_for_the_others_is_none_for_us():
    assert permits(f"{ALL}{NO}{YES}User-agent: AcmeBot\nAllow: /") is None


def test_whose_lines_they_are():
    text = f"{ALL}{USAGE}train-ai=y\nUser-agent: b{USAGE}train-ai=n\nDisallow: /x"
    assert (permits(text, agent="a"), permits(text, agent="b")) == (True, False)
    assert not RobotsTxt.parse(text).policy("a").allows("/x")


@pytest.mark.parametrize("rest", ["", "\nUser-agent: other\nDisallow: /", "\n" + ALL])
def test_before_any_group(rest):
    assert permits(SIGNAL + "ai-train=no" + rest) is False
    assert permits(USAGE + "train-ai=n" + rest) is False


def test_past_the_wildcard_limit_a_no_holds_everywhere():
    many = ALL + USAGE + "/" + "*z" * 5001
    assert permits(many + " train-ai=n") is False
    assert permits(many + " train-ai=y") is None


@pytest.mark.parametrize("purpose", ["train-ai", None, ["search"]])
def test_an_unknown_purpose(purpose):
    with pytest.raises(ValueError, match="one of search, ai-input, ai-train, mining, not"):
        permits("", purpose=purpose)


def test_the_size_of_a_copy_includes_what_was_read():
    robots = RobotsTxt.parse(ALL + "".join(f"{USAGE}/{n} search=n" for n in range(100)))
    policy = robots.policy("a")
    before = memory_size(robots)
    assert policy.permits("search", "/7") is False
    assert memory_size(robots) > before + 100 * 200


@pytest.mark.parametrize("groups", ["", "User-agent: other\n"])
def test_licenses(groups):
    one, two = "https://a.test/1.xml", "https://b.test/2.xml"
    text = (
        f"License: {one} # ours\r\n{groups}LICENSE:{two}\nlicense: {one}\nLicense: none\nLicense:"
    )
    assert RobotsTxt.parse(text).licenses == [one, two]


def test_the_readers_load_neither_scrapy_nor_an_unused_parser():
    code = (
        "import sys, scrapy_robots_rfc._optouts.opt_outs, scrapy_robots_rfc._optouts.hours;"
        "print({'scrapy', 'twisted', 'http_sf'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_lint_accepts_good_lines():
    assert lint(f"{ALL}{SIGNAL}use=immediate".encode()) == []
    text = (
        f"License: https://a.test/l.xml{SIGNAL}search=yes,ai-train=no,use=reference\n{ALL}"
        f"{USAGE}/a train-ai=n;x=1, newer=y\nVisit-time: 2200-0600\nRequest-rate: 1/5s 0800-1700"
    )
    assert lint(text.encode()) == []


@pytest.mark.parametrize(
    ("text", "code", "says"),
    [
        (ALL + USAGE + "train-ai=no", "says-nothing", 'as in "Content-Usage: train-ai=n"'),
        (ALL + USAGE + 'search="y"', "says-nothing", 'as in "Content-Usage: search=y"'),
        (ALL + USAGE + "search=y, ai-input=n", "says-nothing", '"ai-input=n" is read as a no'),
        (ALL + USAGE + "Search=y ai-use=n", "says-nothing", "lower case, with commas"),
        (ALL + USAGE + "llm=n", "says-nothing", '"llm=n" says nothing'),
        (ALL + USAGE + "/a ai=n", "old-label", 'add "ai-use=n, train-ai=n"'),
        (ALL + "Content-Signals: search=no", "typo", 'write "Content-Signal"'),
        (ALL + "Content Usage: search=n", "typo", 'write "Content-Usage"'),
        (OTHERS + SIGNAL + "search=no", "signal-owner", 'give it to "Other, Third" alone'),
        (ALL + SIGNAL + "search=yes, ai-use=n", "says-nothing", '"Content-Signal: ai-input=no"'),
        (ALL + SIGNAL + "\x1b[2J", "says-nothing", '"\\x1b[2J" says nothing'),
        (USAGE + "train-ai=n", "no-group", "is ignored"),
        ("Visit-time: 0100-0200", "no-group", "is ignored"),
        (ALL + "Visit-time: 9am-5pm", "bad-hours", '"9am-5pm" is ignored'),
        (ALL + "Request-rate: 1/5s 2500-0100", "bad-delay", "is ignored"),
        ("License: /terms.xml", "bad-license", "write a whole URL"),
    ],
)
def test_lint(text, code, says):
    [finding] = lint(text.encode())
    assert (finding.line, finding.code) == (text.count("\n") + 1, code)
    assert says in finding.message

"""ROBOTSTXT_RFC_ALSO_OBEY: refusals that name other crawlers."""

import json
import pickle
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scrapy_robots_rfc import Robots, RobotsTxt
from scrapy_robots_rfc._core.decision import decide
from scrapy_robots_rfc._core.options import Options
from scrapy_robots_rfc._rfc import others
from scrapy_robots_rfc._rfc.internal import memory_size
from tests.harness.crawling import crawl
from tests.harness.spiders import Recorder
from tests.harness.web import gaps, in_turn, rules
from tests.opt_outs.crawling import TDMREP, TRAIN, ours, pages_of, reserving, site_with
from tests.reporting.test_audit import failures, read

pytestmark = pytest.mark.virtual

NAME = "ROBOTSTXT_RFC_ALSO_OBEY"
ALSO = {NAME: ["GPTBot", "CCBot", "Absent"]}
ROBOTS = """\
User-agent: *
Disallow: /ours

User-agent: gptbot
Crawl-delay: 9999
Disallow: /gpt
Allow: /gpt/open
Allow: /ours

User-agent: CCBot
Content-Usage: /news train-ai=n
Disallow: /cc

User-agent: Unlisted
Disallow: /
"""
PATHS = ["/a", "/ours", "/gpt", "/gpt/open", "/cc", "/news"]


def refusals(result):
    return sorted((e.line, e.reason, e.rule, e.rule_of, e.agent) for e in result.errors)


def test_what_a_listed_group_refuses_is_refused_and_named(web):
    site = site_with(web, ROBOTS)
    result = crawl(list(map(site.url, PATHS)), ALSO | TRAIN)
    assert pages_of(site) == ["/a", "/gpt/open"]
    assert max(gaps(site.hits)) < 9
    assert refusals(result) == [
        (2, "rule", "Disallow: /ours", None, "AcmeBot"),
        (6, "rule", "Disallow: /gpt", "GPTBot", "AcmeBot"),
        (11, "purpose", "Content-Usage: /news train-ai=n", "CCBot", "AcmeBot"),
        (12, "rule", "Disallow: /cc", "CCBot", "AcmeBot"),
    ]
    assert {pickle.loads(pickle.dumps(e)).rule_of for e in result.errors} > {"GPTBot", "CCBot"}
    named = {key: count for key, count in ours(result).items() if "rule_of" in key}
    assert named == {"forbidden/rule_of/GPTBot": 1, "forbidden/rule_of/CCBot": 2}
    assert "Disallow: /gpt (line 6) for GPTBot, such as" in "".join(result.logged("INFO"))


@pytest.mark.parametrize(
    ("settings", "refused"),
    [
        ({}, ["/ours"]),
        ({NAME: ["Absent", "*"]}, ["/ours"]),
        (ALSO, ["/ours", "/gpt", "/cc"]),
        ({NAME: " GPTBOT/1.1, gptbot"}, ["/ours", "/gpt"]),
        ({NAME: ["GPTBot"], "USER_AGENT": "CCBot"}, ["/gpt", "/cc"]),
        ({NAME: ["Absent"], "USER_AGENT": "CCBot"}, ["/cc"]),
        ({NAME: ["*"], "USER_AGENT": "CCBot"}, ["/ours", "/cc"]),
        (ALSO | TRAIN | {"ROBOTSTXT_RFC_OBEY_RULES": False}, ["/news"]),
    ],
)
def test_which_groups_count(web, settings, refused):
    site = site_with(web, ROBOTS)
    crawl(list(map(site.url, PATHS)), settings)
    assert set(PATHS) - set(site.fetched) == set(refused)


@pytest.mark.parametrize("for_project", [True, False])
def test_a_host_can_have_its_own_list(web, for_project):
    strict, free = web.site(ROBOTS), web.site(ROBOTS)
    hosts = {free.host: {"also_obey": []}} if for_project else {strict.host: {"also_obey": "CCBot"}}
    settings = {"ROBOTSTXT_RFC_HOSTS": hosts, **(ALSO if for_project else {})}
    assert crawl([strict.url("/cc"), free.url("/cc")], settings).ok == [free.url("/cc")]


@pytest.mark.parametrize("value", [[""], ["GPTBot", None], ["???"], "GPTBot,,CCBot", 5, {"A": 1}])
def test_what_is_no_name_stops_the_crawl(web, value):
    with pytest.raises(ValueError, match=f"{NAME} must be a list of crawlers' names"):
        crawl([], {NAME: value}, errors=True)


def test_a_crawl_that_loses_everything_is_told_of_the_list(web):
    site = web.site(ROBOTS)
    [error] = crawl([site.url("/gpt")], ALSO).logged("ERROR")
    assert error.endswith(f'ROBOTSTXT_RFC_HOSTS = {{"{site.host}": {{"also_obey": []}}}}')


def test_a_line_for_everyone_is_not_the_other_crawlers(web):
    ours_first = rules("Content-Signal: /open ai-train=yes", "Allow: /")
    site = site_with(web, f"Content-Signal: ai-train=no\n{ours_first}User-agent: CCBot\nAllow: /")
    result = crawl([site.url("/open"), site.url("/a")], ALSO | TRAIN)
    assert (pages_of(site), [error.rule_of for error in result.errors]) == (["/open"], [None])


def test_another_crawlers_rule_does_not_hide_tdmrep_json(web):
    robots = "User-agent: GPTBot\nDisallow: /\nAllow: /blog"
    site = site_with(web, robots, {TDMREP: reserving("/blog/reserved")})
    crawl([site.url("/blog/reserved"), site.url("/blog/free")], ALSO | TRAIN)
    assert site.fetched == [TDMREP, "/blog/free"]


@pytest.mark.parametrize("mode", ["enforce", "report"])
def test_the_audit_log_names_whose_rule_it_was_and_reproduces(scrapy, web, tmp_path, mode):
    site, log = site_with(web, ROBOTS), tmp_path / "log"
    audit = {"ROBOTSTXT_RFC_AUDIT_FILE": log, "ROBOTSTXT_RFC_AUDIT_ALLOWED": True}
    result = crawl(list(map(site.url, PATHS)), ALSO | TRAIN | audit | {"ROBOTSTXT_RFC_MODE": mode})
    if mode == "report":
        assert (pages_of(site), ours(result)["would_forbid/rule_of/CCBot"]) == (sorted(PATHS), 2)
        assert "Disallow: /cc (line 12) for CCBot, such as" in "".join(result.logged("INFO"))
    status, out, _ = scrapy("robots", "audit", log)
    assert (status, "Content-Usage: /news train-ai=n (line 11) for CCBot\n" in out) == (0, True)
    scrapy("robots", "audit", "--html", "page.html", log)
    assert "Disallow: /gpt for GPTBot" in (tmp_path / "page.html").read_text()

    records = read(log)
    of = {r["url"].removeprefix(site.url()): r for r in records if r["type"] == "request"}
    forged = [
        of["/gpt"] | {"rule_of": "CCBot"},
        of["/news"] | {"rule_of": "GPTBot"},
        of["/ours"] | {"rule_of": "GPTBot"},
        of["/a"] | {"url": site.url("/gpt")},
        of["/a"] | {"url": site.url("/news")},
        of["/cc"] | {"rule_of": 5},
    ]
    assert failures(scrapy, records + forged) == [len(records) + n for n in range(1, 7)]


@pytest.mark.parametrize(
    ("added", "changed"), [("Disallow: /p", 1), ("Crawl-delay: 5\nDisallow:", None)]
)
def test_a_new_refusal_for_a_listed_crawler_is_a_change(scrapy, web, tmp_path, added, changed):
    before, log = rules("Crawl-delay: 0.4", "Disallow: /x"), tmp_path / "log"
    site = web.site(in_turn(before, f"{before}User-agent: CCBot\n{added}\n"))
    settings = ALSO | {"ROBOTSTXT_RFC_CACHE_TTL": 0.6, "ROBOTSTXT_RFC_AUDIT_FILE": log}
    stats = ours(crawl(site.urls(2), settings))
    assert (stats.get("changed"), stats.get("newly_forbidden")) == (changed, changed)
    assert scrapy("robots", "audit", log)[0] == 0


def test_robots_answers_as_the_crawl_does(web):
    site, answers = web.site(ROBOTS), []

    class Asker(Recorder):
        async def start(self):
            answers.append(await Robots.from_crawler(self.crawler).explain(site.url("/gpt")))
            return
            yield

    crawl([], ALSO, Asker)
    assert [(one.allowed, one.line, one.rule_of) for one in answers] == [(False, 6, "GPTBot")]


@pytest.mark.real
@pytest.mark.parametrize("source", [[], ["--file", "robots.txt"]])
def test_check_names_whose_rule_it_was(scrapy, web, tmp_path, source):
    site = site_with(web, ROBOTS)
    (tmp_path / "robots.txt").write_text(ROBOTS)
    check = ["robots", "check", *source, "--purpose", "ai-train", "-s", f"{NAME}=GPTBot,CCBot"]
    found = map(json.loads, scrapy(*check, "--json", *map(site.url, PATHS))[1].splitlines())
    assert [one.get("rule_of") for one in found] == [None, None, "GPTBot", None, "CCBot", "CCBot"]
    assert scrapy(*check, site.url("/gpt"))[:2] == (
        1,
        f"disallow  {site.url('/gpt')}  Disallow: /gpt (line 6), group GPTBot ({NAME})\n",
    )


@pytest.mark.real
def test_a_large_file_is_read_off_the_reactor(web, monkeypatch):
    threads, read = [], others._read
    monkeypatch.setattr(
        others, "_read", lambda *given: threads.append(threading.current_thread()) or read(*given)
    )
    site = web.site("User-agent: CCBot\n" + "".join(f"Disallow: /p{n}$\n" for n in range(1, 5000)))
    assert crawl(site.urls(3), ALSO).ok == [site.url("/p0")]
    assert [thread is threading.main_thread() for thread in threads] == [False]


def test_names_above_the_same_rules_share_them_and_a_hostile_file_is_refused():
    names = tuple(f"bot{n}" for n in range(100))
    shared = "".join(f"User-agent: {name}\n" for name in names)
    shared += "".join(f"Disallow: /{n:040}\n" for n in range(2000))
    apart = "".join(f"User-agent: {name}\nDisallow: /{name}\n" for name in names)
    plain, hostile = RobotsTxt.parse(shared), RobotsTxt.parse(shared + apart)
    unread = memory_size(plain)
    decisions = [decide(Options(also_obey=names), one, ("Us",), "/a") for one in (plain, hostile)]
    assert [decision.reason for decision in decisions] == [None, "too_complex"]
    assert 2 * unread < memory_size(plain) < 10 * unread


LINES = [f"User-agent: {name}" for name in ("A", "B", "Us", "*", "A, B")]
LINES += [f"{kind}: {path}" for kind in ("Allow", "Disallow") for path in ("/", "/a", "/*b", "")]
LINES += ["Crawl-delay: 1", "Content-Usage: /ab train-ai=n", "Content-Usage: /a train-ai=y", ""]


@given(st.lists(st.sampled_from(LINES)), st.sampled_from(["/a", "/ab"]))
def test_a_url_passes_only_if_it_would_for_each_named_crawler(lines, path):
    robots = RobotsTxt.parse("\n".join(lines))
    named = [n for n in "AB" if any(line.startswith("User") and n in line for line in lines)]
    expected = all(robots.policy(name).allows(path) for name in ["Us", *named])
    decision = decide(Options(also_obey=("A", "B")), robots, ("Us",), path)
    assert decision.passes == expected
    said = [robots.policy(name).permits("ai-train", path) for name in ["Us", *named]]
    assert bool(decision.opt_out(("ai-train",))) == (False in said)


def test_a_usage_line_is_only_for_the_names_above_it():
    robots = RobotsTxt.parse("User-agent: B\nContent-Usage: train-ai=n\nUser-agent: A\nAllow: /")
    decision = decide(Options(also_obey=("A", "B")), robots, ("Us",), "/")
    assert decision.opt_out(("ai-train",)).rule_of == "B"

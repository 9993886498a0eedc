"""Exceptions that are smaller than switching robots.txt off."""

import json
import re

import pytest
from scrapy import Request

from tests.harness.crawling import crawl
from tests.harness.spiders import Recorder
from tests.harness.web import Reply, gaps, in_turn, rules

pytestmark = pytest.mark.virtual

HOSTS = "ROBOTSTXT_RFC_HOSTS"


@pytest.mark.parametrize("where", ["project", "custom_settings", "JSON", "as warned"])
def test_skipping_the_rules_keeps_the_pace(web, where):
    site, other = (web.site(rules("Disallow: /", "Crawl-delay: 0.2")) for _ in range(2))
    hosts = {site.host: {"obey_rules": False}, other.host: {"obey_rules": None}}

    class Own(Recorder):
        custom_settings = {HOSTS: hosts} if where == "custom_settings" else None

    given = {"project": hosts, "JSON": json.dumps(hosts), "as warned": repr(hosts)}
    settings = {HOSTS: given[where]} if where in given else None
    result = crawl([*site.urls(2), other.url("/")], settings, Own)
    assert (len(site.fetched), other.fetched) == (2, [])
    assert min(gaps(site.hits)) >= 0.2
    assert result.stats["robotstxt/overridden/obey_rules"] == 2
    assert "2 let through by your settings" in result.logged("INFO")[-1]


def test_exact_name_then_longest_suffix_key_by_key(web):
    proxy = web.site(rules("Disallow: /", "Crawl-delay: 999"))
    hosts = {
        "*.shop.test": {"obey_rules": True},
        "A.Shop.Test.": {"Obey_Rules": "False"},
        "*.test": {"obey_rules": False, "obey_crawl_delay": False},
    }
    names = ["a.shop.test", "b.shop.test", "shop.test", "test"]
    requests = [Request(f"http://{name}/", meta={"proxy": proxy.url()}) for name in names]
    result = crawl(requests, {HOSTS: hosts})
    assert sorted(result.ok) == ["http://a.shop.test/", "http://shop.test/"]


@pytest.mark.parametrize("name", ["bücher.test", "straße.test", "λόγος.test"])
def test_a_name_beyond_ascii_is_spelled_as_in_a_request(web, name):
    proxy = web.site(rules("Disallow: /"))
    urls = [f"http://{name}/", f"http://www.{name}/"]
    hosts = {key: {"obey_rules": False} for key in (name, f"*.{name}")}
    result = crawl([Request(url, meta={"proxy": proxy.url()}) for url in urls], {HOSTS: hosts})
    assert (len(result.ok), result.reasons) == (2, [])


def test_unreachable_allow_holds_first(web):
    back, down = (
        web.site(in_turn(Reply(status=503), rules("Disallow: /"))),
        web.site(Reply("", 500)),
    )
    settings = {"ROBOTSTXT_RFC_UNREACHABLE": "allow", "ROBOTSTXT_RFC_HOLD": 1}
    result = crawl([back.url("/"), down.url("/")], settings)
    assert (back.fetched, down.fetched) == ([], ["/"])
    assert down.hits[-1].time - down.hits[0].time >= 1
    assert result.stats["robotstxt/overridden/unreachable"] == 1
    assert result.logged("ERROR") == []


def test_obey_rules_for_the_whole_project(web):
    site, slow = web.site(rules("Disallow: /")), web.site(rules("Disallow: /", "Crawl-delay: 999"))
    result = crawl([site.url("/"), slow.url("/")], {"ROBOTSTXT_RFC_OBEY_RULES": "False"})
    assert (result.ok, result.reasons) == ([site.url("/")], ["crawl_delay"])


@pytest.mark.parametrize(
    ("robots", "page", "level"),
    [
        (Reply(status=503), "ok", "WARNING"),
        (Reply(status=503), "ok", "ERROR"),
        (rules("Crawl-delay: 0.3"), "ok", "WARNING"),
        (rules("Crawl-delay: 0.3"), "ok", "ERROR"),
        (rules(*(f"Disallow: /*{n}*x" for n in range(2600))), "ok", "WARNING"),
        (rules("Disallow: /"), "ok", "ERROR"),
        (rules("Content-Signal: ai-train=no"), "ok", "ERROR"),
        ("", Reply(status=429, headers={"Retry-After": 1}), "WARNING"),
        ("", Reply(status=429, headers={"Retry-After": 1}), "ERROR"),
    ],
    ids=lambda value: value if value in ("WARNING", "ERROR") else "",
)
def test_the_setting_that_a_message_ends_with_gets_the_page(web, robots, page, level):
    site = web.site(robots, {"/": in_turn(page, "ok")})
    settings = {"ROBOTSTXT_RFC_HOLD": 0, "ROBOTSTXT_RFC_MAX_CRAWL_DELAY": 0.1}
    settings["ROBOTSTXT_RFC_PURPOSE"] = "ai-train" if "ai-train" in str(robots) else None
    first = crawl([site.url("/")], settings)
    [message] = first.logged(level)
    exec(re.search(f"{HOSTS} = .*$", message)[0], {}, settings)
    site.pages["/"] = in_turn(page, "ok")
    assert (first.ok, crawl([site.url("/")], settings).ok) == ([], [site.url("/")])


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("MODE", "dry", "MODE must be one of enforce, report"),
        ("UNREACHABLE", True, "UNREACHABLE must be one of drop, allow"),
        ("OBEY_RULES", "nope", "OBEY_RULES must be True or False"),
        ("BLOCKED_THRESHOLD", 50, "BLOCKED_THRESHOLD must be a share above 0 and up to 1"),
        ("HOSTS", ["a.test"], "HOSTS must be a dict"),
        ("HOSTS", "{a.test: {}}", "or that as JSON"),
        ("HOSTS", "{[]: {}}", "or that as JSON"),
        pytest.param("HOSTS", "[" * 100_000, "or that as JSON", id="nested"),
        ("EXEMPT_HOSTS", {"a.test": {"hold": 5}}, "EXEMPT_HOSTS must be a list of host names"),
        ("PURPOSE", {"ai-train": False}, "PURPOSE must be one or a list of"),
        ("HOSTS", {"https://a.test/": {}}, "with no scheme or port, not 'https://a.test/'"),
        ("HOSTS", {"a.test": False}, "HOSTS['a.test'] must be a dict"),
        ("HOSTS", {"a.test": {"obey": 0}}, "HOSTS['a.test'] must be one of mode, unreachable"),
        ("HOSTS", {"a.test": {"hold": -1}}, "HOSTS['a.test']['hold'] must be a number of seconds"),
    ],
)
def test_a_bad_value_stops_the_crawl(web, name, value, words):
    site = web.site()
    with pytest.raises(ValueError, match=re.escape(words)):
        crawl([site.url("/")], {f"ROBOTSTXT_RFC_{name}": value})
    assert site.hits == []


@pytest.mark.real
def test_check_tells_of_exceptions(scrapy, web, tmp_path):
    leave, reported = (web.site(rules("Disallow: /")) for _ in range(2))
    flaky = web.site(Reply(status=503))
    hosts = {
        leave.host: {"obey_rules": False},
        flaky.host: {"unreachable": "allow", "Hold": 600},
        reported.host: {"mode": "report"},
    }
    check = ["robots", "check", "-s", f"{HOSTS}={json.dumps(hosts)}"]
    status, out, _ = scrapy(*check, leave.url("/"), flaky.url("/"))
    assert out.splitlines() == [
        f'allow     {leave.url("/")}  your setting "obey_rules" overrides: Disallow: / (line 2),'
        " group *",
        f'allow     {flaky.url("/")}  your setting "unreachable" overrides: robots.txt is'
        " unreachable (HTTP 503)",
    ]
    assert (status, flaky.paths) == (0, ["/robots.txt"])
    status, out, _ = scrapy(*check, reported.url("/"))
    assert (status, out.endswith("; only reported, not enforced\n")) == (1, True)
    (tmp_path / "draft.txt").write_text(rules("Disallow: /"))
    assert scrapy(*check, "--file", "draft.txt", leave.url("/"))[1].startswith("disallow")


@pytest.mark.parametrize("by_host", [False, True])
@pytest.mark.real
def test_a_command_enforces_on_its_own_requests(scrapy, web, by_host):
    site = web.site(rules("Disallow: /map"))
    hosts = json.dumps({site.host: {"mode": "report"}})
    setting = f"{HOSTS}={hosts}" if by_host else "ROBOTSTXT_RFC_MODE=report"
    status, _, err = scrapy("robots", "check", "-s", setting, "--urls", site.url("/map.xml"))
    assert (status, site.fetched, "Disallow: /map" in err) == (2, [], True)

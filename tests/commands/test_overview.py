"""What `scrapy robots audit` says of throttled hosts, and the figures on its page."""

import json
from datetime import timedelta

import pytest
from parsel import Selector

from tests.commands.made_up_logs import Run
from tests.harness.web import rules
from tests.released.world import FROZEN, FROZEN_2

OLD = rules("Disallow: /cart")
NEW = OLD + "Disallow: /p/\n"


@pytest.fixture
def logs(tmp_path):
    first, second, third = Run("prices", 0), Run("prices", 2), Run("stock", 3)
    for run, text, drops in (first, OLD, ["/cart"]), (second, NEW, ["/cart", "/p/", "/p/"]):
        run.robots("shop.test", text)
        run.robots("dated.test", f"# {run.id}\n{OLD}")
        for path in drops:
            run.drop("shop.test", path)
    first.robots("down.test", error="HTTP 503")
    first.drop("down.test", "/", "unreachable")
    first.robots("other.test", OLD)
    first.pause("busy.test", 100)
    first.time += timedelta(seconds=40)
    first.pause("busy.test", 100)
    third.pause("busy.test", 1, 503, dropping=300)
    third.robots("down.test")
    third.robots("gone.test", error="HTTP 500")
    third.robots("other.test", OLD + "User-agent: OtherBot\nDisallow: /")
    third.robots("shop.test", OLD, source="httpcache")
    third.drop("shop.test", "/cart", mode="report")
    return [run.save(tmp_path) for run in (third, first, second)]


@pytest.fixture
def page(scrapy, tmp_path):
    def make(*logs, status=0):
        assert scrapy("robots", "audit", "--html", "page.html", *logs)[0] == status
        selector = Selector((tmp_path / "page.html").read_text("utf-8"))
        return lambda css: [
            " ".join(one.css("::text").getall()) or one.get() for one in selector.css(css)
        ]

    return make


def test_the_text_and_json_name_the_throttled_hosts(scrapy, logs):
    out = scrapy("robots", "audit", *logs)[1]
    assert "     7 min  busy.test       2    5 min  429, 503; given up\n" in out
    [host] = json.loads(scrapy("robots", "audit", "--json", *logs)[1])["throttled"]
    assert host == {
        "host": "busy.test",
        "seconds": 140 + 300,
        "pauses": 2,
        "longest": 300,
        "statuses": [429, 503],
        "given_up": True,
    }


def test_the_figures(page, logs):
    texts = page(*logs)
    assert texts("nav a") == [
        "5 requests dropped on 2 hosts",
        "1 request would be dropped on 1 host",
        "1 file changed 2 newly forbidden that no crawl noticed",
        "1 host throttled us paused for 7 min in all",
        "2 hosts unreachable 1 still down at the last try",
    ]
    by_spider, *by_host, cart, new, _ = texts("#disallow li")
    assert by_spider == "prices 5 shop.test and 1 more"
    assert by_host == ["shop.test 4 prices", "down.test 1 prices"]
    assert (cart, new) == ("Disallow: /cart 2 shop.test", "Disallow: /p/ 2 shop.test")
    days = texts("figure:first-of-type span::attr(data-tip)")
    assert days == ["2 Mar: 2", "3 Mar: no crawl", "4 Mar: 3", "5 Mar: none"]
    assert texts("#changed > ol ins") == ["+Disallow: /p/"]
    assert texts("#changed details .name") == ["https://other.test/robots.txt"]
    assert texts("#unreachable .name") == ["down.test  is back", "gone.test  still down"]
    assert texts(".fault") == []


def test_one_pause_that_each_request_in_flight_has_recorded(page, tmp_path):
    run = Run("prices")
    for wait in [0.01] * 15 + [5, 0]:
        run.pause("busy.test", 5)
        run.time += timedelta(seconds=wait)
    assert page(run.save(tmp_path))("#throttled li") == [
        "busy.test 10 s 2 pauses · longest 5 s · HTTP 429"
    ]


def test_the_lines_that_concern_us_come_first(page, tmp_path):
    others = "".join(f"User-agent: Bot{n}\nDisallow: /\n" for n in range(600))
    ours = "".join(f"Disallow: /x{n}/\n" for n in range(50))
    before, after = Run("a", 0), Run("a", 1)
    before.robots("a.test", OLD)
    after.robots("a.test", others + rules() + "\n" + ours + "Disallow: /p/\n")
    after.drop("a.test", "/p/")
    texts = page(before.save(tmp_path), after.save(tmp_path))
    assert texts(".change > pre ins")[0] == "+Disallow: /p/"
    assert texts(".change > pre del") == ["-Disallow: /cart"]
    assert texts(".change details ins")[0] == "+User-agent: Bot0"


def test_blanks_and_half_spaces_are_ordinary_text(page, tmp_path):
    path = "/a\u200cb"
    before, after = Run("a", 0), Run("a", 1)
    before.robots("a.test", OLD)
    after.robots("a.test", f"{OLD}Disallow: {path}\nAllow:\t/x # a\xa0b \u202e\x1b\n")
    after.drop("a.test", path)
    texts = page(before.save(tmp_path), after.save(tmp_path))
    assert texts("ins") == [f"+Disallow: {path}", "+Allow:\t/x # a\xa0b \\u202e\\x1b"]
    assert texts("code") == [f"Disallow: {path}"]
    assert "u200c" not in texts("main")[0]


def test_a_site_that_gives_each_agent_its_own_file_has_not_changed(page, tmp_path):
    logs = []
    for day, (agent, text) in enumerate([("a", OLD), ("b", NEW)] * 2):
        run = Run(agent, day)
        run.robots("a.test", text)
        run.lines[-1] = json.dumps(json.loads(run.lines[-1]) | {"fetched_as": agent}) + "\n"
        logs.append(run.save(tmp_path))
    assert page(*logs)("nav a")[1] == "0 files changed"


def test_a_rule_is_summed_over_its_hosts(page, tmp_path):
    run = Run("prices")
    for host in "a.test", "b.test", "b.test":
        run.robots(host, OLD)
        run.drop(host, "/cart")
    assert page(run.save(tmp_path))("#disallow li")[-1] == "Disallow: /cart 3 b.test and 1 more"


def test_what_a_store_repeats_is_no_new_failure_and_no_recovery(page, tmp_path):
    first, second = Run("prices", 0), Run("stock", 1)
    first.robots("down.test", error="HTTP 503")
    for host in "down.test", "told.test":
        second.robots(host, error="HTTP 503", source="redis")
        second.robots(host, OLD, source="redis")
    texts = page(first.save(tmp_path), second.save(tmp_path))
    assert texts("#unreachable .name") == ["down.test  still down", "told.test  still down"]
    assert texts("#unreachable li .note")[0] == "2 Mar · 1 failure · HTTP 503"


def test_pauses_that_outlast_the_logs_fill_the_last_column(page, tmp_path):
    run = Run("prices")
    for _ in range(2):
        run.pause("busy.test", 86400)
        run.time += timedelta(hours=2)
    assert page(run.save(tmp_path))("figure span::attr(data-tip)")[-1] == "23:00: 60 min"


@pytest.mark.parametrize("log", [FROZEN / "audit-allowed.jsonl", FROZEN_2 / "audit.jsonl"])
def test_the_logs_of_earlier_releases(page, log):
    texts = page(log)
    assert texts("#time h2") == ["Hour by hour"]
    assert "down.test  still down" in texts("#unreachable .name")


def test_years_of_logs_and_an_empty_run(page, tmp_path):
    assert page(Run("idle").save(tmp_path))("nav b") == ["0"] * 4
    late = Run("late", 3000)
    late.pause("busy.test", 1e12)
    texts = page(Run("idle").save(tmp_path), late.save(tmp_path))
    assert (texts("#time h2"), len(texts(".axis span"))) == (["5 weeks at a time"], 86)


def test_faults_show_on_the_page(page, logs):
    logs[1].write_text(logs[1].read_text().replace('"line": 2', '"line": 1'))
    logs[2].write_text(logs[2].read_text() + '{"v": 9, "type": "run"}\n')
    texts = page(*logs, status=2)
    assert texts(".fault") == [
        "Records that do not reproduce: 1. Logs that could not be read, and are left out: 1."
    ]
    assert texts("nav b")[0] == "2"


def test_a_log_is_never_overwritten(scrapy, logs):
    before = logs[0].read_bytes()
    status, _, err = scrapy("robots", "audit", "--html", *logs)
    assert (status, "must end in .html" in err, logs[0].read_bytes()) == (2, True, before)

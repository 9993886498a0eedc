"""`scrapy robots state`, and what a crawl and `check` say of the state that they meet."""

import json
import re
from contextlib import closing
from itertools import pairwise

import pytest

from scrapy_robots_rfc._stores.protocol import Key, StoredOutage
from scrapy_robots_rfc._stores.redis.store import RedisStore
from tests.harness.crawling import crawl
from tests.harness.web import Reply, in_turn, rules, wait_until

FOR_A_DAY = Reply(status=429, headers={"Retry-After": "86400"})


@pytest.fixture(params=["state_file", "redis"])
def store(request, tmp_path):
    if request.param == "redis":
        return {"ROBOTSTXT_RFC_REDIS_URL": request.getfixturevalue("server").url}
    return {"ROBOTSTXT_RFC_STATE_FILE": str(tmp_path / "state.db")}


@pytest.fixture
def robots(scrapy, store):
    [(name, value)] = store.items()
    return lambda *args: scrapy("robots", *args, "-s", f"{name}={value}")


def test_a_pause_is_explained_shown_and_cleared(web, store, robots):
    site = web.site(rules("Crawl-delay: 0.1"), {"*": in_turn(FOR_A_DAY, "ok")})
    neighbour = web.site("", {"*": FOR_A_DAY}, host=site.host + "0")
    first = crawl([site.url("/a"), neighbour.url("/a")], store)
    assert "earlier run" not in "".join(first.logged("WARNING") + first.logged("ERROR"))

    second = crawl([site.url("/b")], store)
    account = rf"paused until 20\S+ \S+ UTC\. An earlier run .* robots state --clear {site.host}$"
    [warning], [error] = second.logged("WARNING"), second.logged("ERROR")
    assert re.search(account, warning)
    assert re.search(account, error)
    assert "forbidden by robots.txt" not in error
    status, _, err = robots("check", site.url("/b"), site.url("/c"))
    assert (status, err.count(f"{site.host} paused, so a crawl would drop its requests")) == (0, 1)
    assert re.search(rf"^paused +{site.host} +for 24 h more, until 20", robots("state")[1])

    assert "(copies: 1, pauses: 1)" in robots("state", "--clear", site.url("/b"))[1]
    state = json.loads(robots("state", "--json", site.host)[1])
    assert (state["pause"], state["files"], state["delay"]) == (None, [], 0.1)
    assert crawl([site.url("/b"), neighbour.url("/b")], store).ok == [site.url("/b")]
    assert (site.fetched, neighbour.paths) == (["/a", "/b"], ["/robots.txt", "/a"])


@pytest.mark.virtual
def test_a_short_pause_is_explained_only_to_a_crawl_that_meets_it(web, tmp_path):
    store = {"ROBOTSTXT_RFC_STATE_FILE": tmp_path / "state.db", "RETRY_ENABLED": False}
    site = web.site("", {"/a": Reply(status=429, headers={"Retry-After": "100"})})
    crawl([site.url("/a")], store)
    for target, lines in (web.site(), 0), (site, 1):
        result = crawl(target.urls(2), store)
        said = [line for line in result.logged("INFO") if line.startswith("Requests wait, because")]
        assert (len(result.ok), len(said)) == (2, lines)


def test_changes_and_outages(web, store, robots, tmp_path, request):
    site = web.site(in_turn(rules("Disallow: /a"), rules("Disallow: /a", "Disallow: /\x1b[2J")))
    steady = web.site(rules("Crawl-delay: 0.01 # \x07"))
    down = web.site(in_turn(Reply("", 503, {"Retry-After": 600}), ""))  # to outlast this test
    settings = store | {"ROBOTSTXT_RFC_CACHE_TTL": 0.001, "ROBOTSTXT_RFC_HOLD": 0}
    crawl([site.url("/"), steady.url("/"), down.url("/")], settings)
    crawl([site.url("/")], settings)

    def contents():
        if "ROBOTSTXT_RFC_REDIS_URL" not in store:
            return {path.name: path.read_bytes() for path in tmp_path.iterdir()}
        client = request.getfixturevalue("server").client
        return {key: client.dump(key) for key in client.keys("*:http*")}

    before = contents()
    unreachable, changed = robots("state")[1].splitlines()
    assert re.match(
        rf"unreachable  {down.url()}/robots.txt \(acmebot\) +HTTP 503.* for", unreachable
    )
    assert re.match(rf'changed +{site.url()}.* s ago: adds "Disallow: /\\x1b\[2J"$', changed)
    assert robots("state", site.host)[1].endswith("     Disallow: /a\n    +Disallow: /\\x1b[2J\n")
    out = robots("state", steady.host)[1]
    assert "fresh, HTTP 200, Crawl-delay 0.01 s for Scrapy\n    User-agent: *\n" in out
    assert "\x07" not in out
    [file] = json.loads(robots("state", "--json", down.host)[1])["files"]
    assert (file["copy"], file["outage"]["problem"]) == (None, "HTTP 503, Retry-After: 600")

    steady.pages["/robots.txt"] = rules("Disallow: /shut")
    urls = site.url("/"), steady.url("/"), steady.url("/shut"), down.url("/")
    assert "a crawl would" not in robots("check", *urls)[2]  # for another agent
    err = robots("check", *urls, "-s", "USER_AGENT=AcmeBot/2")[2]
    by_copy, by_outage = (line for line in err.splitlines() if "a crawl would" in line)
    assert f"s old, so a crawl would allow {steady.url('/shut')};" in by_copy
    assert f"so a crawl would hold or drop {down.url('/')};" in by_outage
    assert contents() == before

    for one in site, down:
        robots("state", "--clear", one.host)
    assert robots("state")[1].startswith("No host is paused, unreachable or recently changed")
    assert [key for key in contents() if "previous" in str(key)] == []


@pytest.mark.parametrize("for_one_host", [False, True])
def test_a_change_for_a_crawler_that_we_also_obey(web, scrapy, tmp_path, for_one_host):
    site = web.site(in_turn("", "User-agent: GPTBot\nDisallow: /a\n"))
    path = str(tmp_path / "state.db")
    name, value = "ROBOTSTXT_RFC_ALSO_OBEY", "GPTBot"
    if for_one_host:
        name, value = "ROBOTSTXT_RFC_HOSTS", json.dumps({site.host: {"also_obey": value}})
    settings = {"ROBOTSTXT_RFC_STATE_FILE": path, "ROBOTSTXT_RFC_CACHE_TTL": 0.001, name: value}
    crawl([site.url("/a")], settings)
    assert "now forbids" in "".join(crawl([site.url("/a")], settings).logged("WARNING"))

    state = "robots", "state", "-s", f"ROBOTSTXT_RFC_STATE_FILE={path}"
    assert "ago: nothing that concerns Scrapy\n" in scrapy(*state)[1]
    for host in [], [site.host]:
        assert 'ago: adds "Disallow: /a"\n' in scrapy(*state, *host, "-s", f"{name}={value}")[1]


def test_many_hosts_take_few_round_trips_to_redis(server, scrapy):
    with closing(RedisStore(server.url, 300)) as store, store.batch():
        for n in range(120):
            store.save_outage(
                Key(f"http://{n}.test", "a"), StoredOutage(0, 60, 1, f"problem {n}", 503)
            )
    server.client.config_resetstat()
    out = scrapy("robots", "state", "--json", "-s", f"ROBOTSTXT_RFC_REDIS_URL={server.url}")[1]
    found = {one["url"]: one["problem"] for one in json.loads(out)["unreachable"]}
    assert found == {f"http://{n}.test/robots.txt": f"problem {n}" for n in range(120)}
    assert server.commands()["time"] <= 5  # each round trip that reads records asks for the time


def test_clearing_does_not_disturb_running_crawls(web, store, robots, launch):
    site = web.site(rules("Crawl-delay: 0.1"))
    workers = [launch(site.urls(15, f"/{name}"), store) for name in "ab"]
    wait_until(lambda: {path[1] for path in site.fetched} == {"a", "b"})
    assert robots("state", "--clear", site.host)[1].startswith("Cleared")
    for result in [worker.finish() for worker in workers]:
        assert (len(result["ok"]), [key for key in result["stats"] if "errors" in key]) == (15, [])
    assert min(b.time - a.time for a, b in pairwise(site.hits)) >= 0.1


def test_bad_input_is_named_and_makes_no_file(scrapy, web, tmp_path):
    (tmp_path / "notes").write_text("These are my notes.\n" * 100)
    dead = web.dead_url("/0").replace("http://", "redis://:secret@")
    for args, says in [
        ([], "neither ROBOTSTXT_RFC_STATE_FILE nor"),
        (["--clear", "a.test", "-s", "ROBOTSTXT_RFC_STATE_FILE=typo"], "no such file"),
        (["--clear", "a.test", "-s", "ROBOTSTXT_RFC_STATE_FILE=notes"], "not a state file"),
        (["-s", f"ROBOTSTXT_RFC_REDIS_URL={dead}"], "cannot use Redis at 127."),
        (["--clear", "*.test"], "is not a host name"),
        (["--clear", "a.test", "b.test"], "one HOST at most"),
    ]:
        status, _, err = scrapy("robots", "state", *args)
        assert (status, says in err, "secret" in err) == (2, True, False), err
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]
    url = web.site(rules()).url("/")
    status, _, err = scrapy("robots", "check", url, "-s", f"ROBOTSTXT_RFC_REDIS_URL={dead}")
    assert (status, "so a crawl may differ" in err) == (0, True)
    assert scrapy("robots", "check", url, "-s", "ROBOTSTXT_RFC_STATE_FILE=new")[::2] == (0, "")

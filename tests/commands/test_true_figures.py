"""The figures of `audit` and its page are those of the crawls' own stats."""

import json
import random
import re
from argparse import Namespace
from collections import Counter

import pytest
from parsel import Selector
from scrapy import Request

from scrapy_robots_rfc._cli import audit
from tests.harness.crawling import crawl
from tests.harness.web import Reply, in_turn, rules

pytestmark = pytest.mark.virtual

DAY = 86400
SINCE_VERSION_4 = ("fetched_as", "hours_limit", "backoff")


class Jobs:
    """Daily crawls with one state file, and the sum of their stats."""

    def __init__(self, folder, clock):
        self._folder, self._clock = folder, clock
        self.logs, self.stats, self.by_spider = [], Counter(), Counter()

    def run(self, urls, name="shop", days=1.1, agent="AcmeBot", **options):
        self._clock.now += days * DAY
        self.logs.append(self._folder / f"{len(self.logs)}.jsonl")
        files = {"STATE_FILE": self._folder / "state", "AUDIT_FILE": self.logs[-1]}
        options = files | {"AUDIT_ALLOWED": True, "HOLD": 0} | options
        settings = {f"ROBOTSTXT_RFC_{key}": value for key, value in options.items()}
        stats = crawl(urls, settings | {"USER_AGENT": agent}, errors=True, name=name).stats
        ours = {key[10:]: n for key, n in stats.items() if key.startswith("robotstxt/")}
        assert "internal_errors" not in ours
        self.stats.update(ours)
        self.by_spider[name] += ours.get("forbidden", 0)
        return ours.get("newly_forbidden", 0)

    def audit(self, status=0, **options):
        opts = Namespace(**{"url": None, "urls": False, "json": False, "html": None} | options)
        assert audit.run(list(map(str, reversed(self.logs))), opts, None) == status

    def page(self, status=0):
        self.audit(status, html=str(page := self._folder / "page.html"))
        selector = Selector(page.read_text("utf-8"))
        return lambda css: [
            " ".join(one.css("::text").getall()) or one.get() for one in selector.css(css)
        ]

    def rewrite_as_version_3(self):
        for log in self.logs:
            records = [json.loads(line) | {"v": 3} for line in log.read_text().splitlines()]
            for record in records:
                of_type = ("mode", "agents") if record["type"] in ("run", "robots") else ()
                for field in SINCE_VERSION_4 + of_type:
                    record.pop(field, None)
            log.write_text("".join(json.dumps(record) + "\n" for record in records))


@pytest.fixture
def jobs(tmp_path, virtual_clock):
    virtual_clock.set_utc(1_800_000_000)
    return Jobs(tmp_path, virtual_clock)


def assert_costs(jobs, total, each):
    for _ in "as written", "as version 3":
        texts = jobs.page()
        assert texts("nav a[href='#changed']")[0].endswith(f"changed {total} newly forbidden")
        assert texts(".change .value") == [f"{cost} newly forbidden" for cost in each]
        jobs.rewrite_as_version_3()


@pytest.mark.parametrize(
    ("old", "new", "cost"),
    [
        (["Disallow: /shop/cart/"], ["Disallow: /shop/"], 3),
        (["Disallow: /"], ["Disallow: /admin/"], 0),
        (["Disallow: /", "Allow: /docs/"], ["Disallow: /"], 4),
        (["Disallow: /shop/"], ["Disallow: /shop/", "Crawl-delay: 999"], 6),
        (["Crawl-delay: 999"], ["Disallow: /"], 0),
    ],
    ids=["widens", "loosens", "removes an Allow", "adds a delay", "was too slow"],
)
def test_what_a_change_costs(web, jobs, old, new, cost):
    site = web.site(rules(*old))
    counts = {"/shop/cart/": 5, "/shop/p": 3, "/admin/": 2, "/docs/": 4}
    urls = [url for path, count in counts.items() for url in site.urls(count, path)]
    jobs.run(urls)
    site.pages["/robots.txt"] = rules(*new)
    assert jobs.run(urls) == cost
    assert_costs(jobs, cost, [cost] if cost else [])


def test_a_rule_for_each_of_two_agents(web, jobs):
    site = web.site(rules("Disallow: /x"))
    urls = site.urls(2, "/a") + site.urls(8, "/b")
    for agent in "One", "Two":
        jobs.run(urls, agent.lower(), agent=agent)
    site.pages["/robots.txt"] = "User-agent: One\nDisallow: /a\nUser-agent: Two\nDisallow: /b"
    assert [jobs.run(urls, agent.lower(), agent=agent) for agent in ("One", "Two")] == [2, 8]
    [change] = jobs.page()(".change")
    assert 'adds "Disallow: /b", "Disallow: /a"' in change
    assert "By spider: two 8, one 2." in change
    assert_costs(jobs, 10, [10])


def test_one_line_on_two_ports(web, jobs):
    first, second = (web.site(rules("Disallow: /x"), host="a.test") for _ in range(2))
    jobs.run(urls := first.urls(4) + second.urls(1))
    first.pages["/robots.txt"] = second.pages["/robots.txt"] = rules("Disallow: /p")
    assert jobs.run(urls) == 5
    assert_costs(jobs, 5, [4, 1])


def test_a_rule_that_is_added_removed_and_added_again(web, jobs):
    site = web.site()
    for count, rule in enumerate(["/x", "/p", "/x", "/p"], 1):
        site.pages["/robots.txt"] = rules("Disallow: /x", f"Disallow: {rule}")
        jobs.run(site.urls(count))
    jobs.run(site.urls(1))
    verbs = [re.search(r"It (\w+)", text)[1] for text in jobs.page()(".change")]
    assert verbs == ["adds", "adds", "removes"]
    assert_costs(jobs, 7, [5, 2])


def test_a_change_within_a_run_and_old_visiting_hours(web, jobs):
    site = web.site(in_turn(rules("Crawl-delay: 40"), rules("Disallow: /p")))
    cost = jobs.run(site.urls(6), CACHE_TTL=100)
    slow = web.site(rules("Request-rate: 1/1h 0000-2359"))
    jobs.run(slow.urls(2), OBEY_VISIT_TIME=True)
    slow.pages["/robots.txt"] = rules("Disallow: /p")
    assert (0 < cost < 6, jobs.run(slow.urls(2), OBEY_VISIT_TIME=True)) == (True, 0)
    assert jobs.page()(".change .value") == [f"{cost} newly forbidden"]


def test_crawls_with_no_store_notice_nothing_and_the_page_says_so(web, jobs):
    site = web.site(rules("Disallow: /p0"))
    jobs.run(site.urls(3), STATE_FILE=None)
    site.pages["/robots.txt"] = rules("Disallow: /p")
    assert [jobs.run(site.urls(3), days=days, STATE_FILE=None) for days in (1, 8)] == [0, 0]
    assert jobs.page()(".change .value") == ["2 newly forbidden that no crawl noticed"]


def test_requests_of_two_agents_in_one_run(web, jobs):
    files = dict.fromkeys(["One", "Two"], rules("Disallow: /x"))
    site = web.site(lambda hit: files[hit.headers["User-Agent"]])

    def requests():
        pairs = [(url, agent) for url in site.urls(3) for agent in files]
        return [Request(url, headers={"User-Agent": a}, dont_filter=True) for url, a in pairs]

    files["Two"] = rules("Disallow: /p")
    jobs.run(requests())
    files["One"] = rules("Disallow: /p1")
    assert jobs.run(requests()) == 1
    assert jobs.page()(".change .value") == ["1 newly forbidden"]


def test_a_page_of_report_mode_says_what_it_cannot_know(web, jobs):
    busy = web.site(rules("Disallow: /p0", "Crawl-delay: 2"), {"/p1": Reply(status=429)})
    jobs.run(busy.urls(2) + web.site().urls(1), MODE="report")
    for _ in "as written", "as version 3":
        texts = jobs.page()
        assert texts(".mode")[0].startswith("These crawls ran in report mode.")
        assert texts("nav a") == [
            "1 request would be dropped on 1 host",
            "0 files changed",
            "? throttling is not recorded",
            "0 hosts unreachable",
        ]
        assert texts("#hosts")[0].count("Report mode in 1 run") == 2
        assert "was dropped" not in texts("body")[0]
        jobs.rewrite_as_version_3()


@pytest.mark.parametrize("options", [{"MODE": "report"}, {"BACKOFF_CODES": []}], ids=str)
def test_a_quiet_crawl_that_records_no_pauses(web, jobs, options):
    jobs.run(web.site("", {"*": Reply(status=429)}).urls(1), AUDIT_ALLOWED=False, **options)
    assert "? throttling is not recorded" in jobs.page()("nav a")


PATHS = ["/", "/a", "/a/b", "/b", "/b/", "/*.pdf$", "/c"]
PAGES = ["/", "/a", "/a/b/1", "/a/c.pdf", "/b/2", "/c"]


def some_file(chance):
    if (luck := chance.random()) < 0.2:
        return Reply(status=404 if luck < 0.08 else 503)
    lines = []
    for agent in "*", *chance.sample(["One", "Two", "GPTBot"], chance.randint(0, 2)):
        lines.append(f"User-agent: {agent}")
        for path in chance.sample(PATHS, chance.randint(1, 3)):
            lines.append(f"{chance.choice(['Allow', 'Disallow', 'Disallow'])}: {path}")
        extras = ["Crawl-delay: 2", "Crawl-delay: 999", "Content-Signal: search=no"]
        lines += [line for line in extras if chance.random() < 0.12]
    return "\n".join(lines)


def numbers(rows):
    return {name: int(count) for name, count, *_ in map(str.split, rows)}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow_after(1)
def test_every_figure_of_seeded_crawls(web, jobs, capsys, seed):
    chance = random.Random(seed)
    sites = [web.site(some_file(chance), host=f"{name}.test") for name in "aabcde"]
    busy = web.site(host="busy.test")
    hosts = {"d.test": {"mode": "report"}, "e.test": {"obey_rules": False}}
    spiders = {"one": {"PURPOSE": "search"}, "two": {"ALSO_OBEY": ["GPTBot"]}}
    pauses = 0
    for _ in range(7):
        for site in sites:
            if (luck := chance.random()) < 0.4:
                site.pages["/robots.txt"] = some_file(chance)
            elif luck < 0.6 and isinstance(site.pages["/robots.txt"], str):
                site.pages["/robots.txt"] += "\n# edited"
        refusals = [Reply(status=429, headers={"Retry-After": "5"})] * chance.randint(0, 1) * 3
        busy.pages["*"] = in_turn(*refusals, "ok")
        pauses += bool(refusals)
        name = chance.choice([*spiders])
        urls = [site.url(path) for site in sites for path in chance.sample(PAGES, 4)]
        days = chance.choice([0.2, 1.1, 1.1, 4])
        jobs.run(urls + busy.urls(3), name, days, name.title(), HOSTS=hosts, **spiders[name])

    stats = jobs.stats
    jobs.audit(json=True)
    sums = json.loads(capsys.readouterr().out)
    assert sums["requests"] == {
        "allow": stats["allowed"],
        "exempt": stats["exempt"] + stats["overridden"],
        "disallow": stats["forbidden"],
        "would_disallow": stats["would_forbid"],
    }
    texts = jobs.page()
    for effect, stat in ("disallow", "forbidden"), ("would_disallow", "would_forbid"):
        assert texts(f"nav a[href='#{effect}'] b") == [str(stats[stat])]
        by_host = {key.split("/")[2]: n for key, n in stats.items() if f"{stat}/host/" in key}
        assert numbers(texts(f"#{effect} .three > :nth-child(2) li")) == by_host
        by_rule = texts(f"#{effect} .three > :nth-child(3) .value")
        assert sum(map(int, by_rule)) == stats[stat]
    assert numbers(texts("#disallow .three > :first-child li")) == +jobs.by_spider
    assert (
        sum(numbers(texts("#overridden .three > :first-child li")).values()) == stats["overridden"]
    )
    columns = texts("figure:first-of-type span::attr(data-tip)")
    assert (
        sum(int(n) for tip in columns for n in re.findall(r": (\d+)$", tip)) == stats["forbidden"]
    )

    def noticed(text):
        return sum(map(int, re.findall(r"(\d+) newly forbidden(?! that)", text)))

    assert noticed(texts("nav a[href='#changed']")[0]) == stats["newly_forbidden"] > 0
    assert sum(map(noticed, texts(".change .value"))) == stats["newly_forbidden"]
    down = [int(text.split()[0]) for text in texts("#unreachable .value")]
    assert sum(down) == stats["forbidden/reason/unreachable"]
    failures = re.findall(r"(\d+) failure", texts("#unreachable")[0])
    assert sum(map(int, failures)) == stats["response_status_count/503"]
    assert (
        re.search(r"(\d+) pause", texts("#throttled li")[0])[1]
        == str(sums["pauses"])
        == str(pauses)
    )


@pytest.mark.parametrize("names", ["whole late", "late whole", "late early", "early whole late"])
def test_a_log_beside_its_rotated_parts(web, jobs, tmp_path, names):
    site = web.site(rules("Disallow: /x"))
    jobs.run(site.urls(1))
    site.pages["/robots.txt"] = rules("Disallow: /p")
    # The records of these requests are alike in every field, and each of them counts.
    again = [Request(site.url("/p"), dont_filter=True) for _ in range(3)]
    assert jobs.run(site.urls(4) + again) == 7
    lines = jobs.logs.pop().read_text().splitlines(keepends=True)
    late = [
        json.dumps(json.loads(line) | {"time": "2027-01-18T00:00:00Z"}) + "\n"
        for line in lines[-4:]
    ]
    parts = {"whole": lines[:-4] + late, "early": lines[:-4], "late": late}
    for name in reversed(names.split()):
        jobs.logs.append(tmp_path / name)
        jobs.logs[-1].write_text("".join(parts[name]))
    texts = jobs.page(status=1)  # a later part cannot be verified by itself
    assert texts("nav a")[:2] == [
        "7 requests dropped on 1 host",
        "1 file changed 7 newly forbidden",
    ]
    assert "(unnamed)" not in texts("body")[0]

"""Asking the crawl's own copy, from a spider, a pipeline and the shell."""

import pytest
from scrapy import Request
from scrapy.spiders import SitemapSpider

from scrapy_robots_rfc import Robots, RobotsTxtMiddleware
from scrapy_robots_rfc._crawl.robots import Explanation
from tests.harness.crawling import crawl
from tests.harness.spiders import Recorder
from tests.harness.web import Reply, in_turn, redirect, rules

FILE = rules(
    "Disallow: /shut",
    "Sitemap: /map.xml",
    "Sitemap: http://[",
    "User-agent: Slow",
    "Crawl-delay: 250",
    "Disallow: /open",
)
REACTORS = [
    [],
    ["-s", "TWISTED_REACTOR=twisted.internet.selectreactor.SelectReactor"],
    ["-s", "TWISTED_REACTOR_ENABLED=False"],
]
ASKER = """
import scrapy
from scrapy_robots_rfc import Robots

class Pipeline:
    @classmethod
    def from_crawler(cls, crawler):
        pipeline = cls()
        pipeline.robots, pipeline.sites = Robots.from_crawler(crawler), crawler.spider.sites.split()
        return pipeline

    async def open_spider(self):
        print("open", await self.robots.allows(self.sites[0] + "/shut"))

    async def process_item(self, item):
        print("item", await self.robots.crawl_delay(self.sites[3], agent="Slow"))
        return item

    async def close_spider(self):
        print("close", await self.robots.allows(self.sites[0] + "/open"))

class Asker(scrapy.Spider):
    name = "asker"
    custom_settings = {"ITEM_PIPELINES": {Pipeline: 1}}

    @classmethod
    def from_crawler(cls, crawler, **arguments):
        spider = super().from_crawler(crawler, **arguments)
        spider.robots = Robots.from_crawler(crawler)
        return spider

    async def start(self):
        site = self.sites.split()[1]
        print("start", await self.robots.sitemaps(site) == [site + "/map.xml"])
        yield scrapy.Request(site + "/open")

    async def parse(self, response):
        print("parse", (await self.robots.explain(self.sites.split()[2] + "/shut")).line)
        yield {}
"""


class Asks(Recorder):
    async def start(self):
        self.answer = await self.ask(Robots.from_crawler(self.crawler))
        async for request in super().start():
            yield request


def ask(question, targets=(), settings=None):
    result = crawl(targets, settings, Asks, ask=question)
    return result.crawler.spider.answer, result


@pytest.mark.parametrize("reactor", REACTORS)
def test_from_every_part_of_a_project(scrapy, project, web, reactor):
    sites = [web.site(FILE) for _ in range(4)]
    (project / "spiders.py").write_text(ASKER)
    urls = " ".join(site.url() for site in sites)
    _, out, err = scrapy("crawl", "asker", "-a", f"sites={urls}", *reactor)
    assert out.splitlines() == ["open False", "start True", "parse 2", "item 250.0", "close True"]
    assert [site.paths.count("/robots.txt") for site in sites] == [1] * 4
    assert "'robotstxt/allowed': 1," in err
    assert "robotstxt/forbidden" not in err


@pytest.mark.parametrize("reactor", REACTORS)
@pytest.mark.parametrize("with_url", [False, True])
def test_from_the_shell(scrapy, project, web, reactor, with_url):
    site, other = web.site(FILE), web.site(FILE)
    robots = "__import__('scrapy_robots_rfc').Robots.from_crawler(crawler)"
    question = f"__import__('asyncio').run({robots}.explain({other.url('/shut')!r})).rule"
    code = f"{question}, fetch({other.url('/open')!r})"
    _, out, _ = scrapy("shell", *[site.url("/shut")] * with_url, "-c", code, *reactor)
    assert out == "('Disallow: /shut', None)\n"
    assert other.paths == ["/robots.txt", "/open"]


def test_another_agents_delay_does_not_slow_the_crawl(web):
    site = web.site(FILE)

    async def question(robots):
        url = site.url("/open")
        as_slow = Request(url, meta={"robotstxt_user_agent": "Slow"})
        return [
            await robots.explain(url, agent="Slow"),
            await robots.crawl_delay(url, agent=["Other", "Slow"]),
            await robots.allows(as_slow),
            await robots.allows(url),
            await robots.crawl_delay(url),
            await robots.allows("data:,x"),
            await robots.sitemaps("data:,x"),
        ]

    answer, result = ask(question, site.urls(2), {"CLOSESPIDER_TIMEOUT": 20})
    assert answer == [
        Explanation(False, "Disallow: /open", 7, "rule"),
        250,
        False,
        True,
        None,
        True,
        [],
    ]
    assert sorted(site.paths) == ["/p0", "/p1", "/robots.txt"]
    assert "robotstxt/crawl_delay/max" not in result.stats


@pytest.mark.parametrize("mode", ["enforce", "report"])
def test_answers_follow_the_exceptions_and_not_the_mode(web, mode):
    plain, leave, own = (web.site(FILE) for _ in range(3))
    down, flaky = (web.site(Reply(status=503)) for _ in range(2))
    settings = {
        "ROBOTSTXT_RFC_MODE": mode,
        "ROBOTSTXT_RFC_HOLD": 0,
        "ROBOTSTXT_RFC_EXEMPT_HOSTS": [own.host],
        "ROBOTSTXT_RFC_HOSTS": {
            leave.host: {"obey_rules": False},
            flaky.host: {"unreachable": "allow"},
        },
    }

    async def question(robots):
        assert await robots.sitemaps(down.url()) == []
        return [await robots.explain(s.url("/shut")) for s in (plain, leave, own, down, flaky)]

    answer, result = ask(question, settings=settings)
    assert [(verdict.allowed, verdict.reason) for verdict in answer] == [
        (False, "rule"),
        (True, "obey_rules"),
        (True, "exempt_hosts"),
        (False, "unreachable"),
        (True, "unreachable"),
    ]
    assert own.hits == []
    assert result.logged("ERROR") == []


@pytest.mark.virtual
def test_a_question_waits_out_an_outage(web):
    site = web.site(in_turn(Reply(status=503), FILE))
    answer, result = ask(lambda robots: robots.allows(site.url("/open")))
    assert (answer, result.stats["robotstxt/held"]) == (True, 0)


class Needs:
    @classmethod
    def from_crawler(cls, crawler):
        Robots.from_crawler(crawler)
        return cls()


@pytest.mark.parametrize(
    ("settings", "advice"), [({"ADDONS": {}}, "add ADDONS"), ({"ROBOTSTXT_OBEY": False}, "report")]
)
def test_without_the_add_on(settings, advice):
    with pytest.raises(ValueError, match=f"Robots needs the add-on.*{advice}"):
        crawl([], {**settings, "ITEM_PIPELINES": {Needs: 1}})


def test_robot_parser_as_on_the_built_in(web):
    site, down, flaky = web.site(FILE), web.site(Reply(status=503)), web.site(Reply(status=503))
    parsers = {}

    class Own(RobotsTxtMiddleware):
        async def process_request(self, request):
            if not request.url.endswith("/robots.txt"):
                parser = await self.robot_parser(request)
                parsers[request.url] = parser and parser.allowed(request.url, "AcmeBot")
            return await super().process_request(request)

    settings = {
        "DOWNLOADER_MIDDLEWARES": {Own: 100},
        "ROBOTSTXT_RFC_HOLD": 0,
        "ROBOTSTXT_RFC_HOSTS": {flaky.host: {"unreachable": "allow"}},
    }
    urls = [site.url("/open"), site.url("/shut"), down.url("/"), flaky.url("/")]
    crawl(urls, settings)
    assert [parsers[url] for url in urls] == [True, False, False, None]
    assert site.paths == ["/robots.txt", "/open"]


@pytest.mark.parametrize("how", ["robot_parser", "crawl_delay", "sitemaps", "allows"])
def test_a_middleware_may_ask_about_our_own_request_for_robots_txt(web, how):
    site = web.site(FILE)

    class Own(RobotsTxtMiddleware):
        def __init__(self, crawler):
            super().__init__(crawler)
            self.ask = getattr(self if how == "robot_parser" else Robots(crawler), how)

        async def process_request(self, request):
            await self.ask(request.url if how == "allows" else request)
            return await super().process_request(request)

    crawl([site.url("/open")], {"DOWNLOADER_MIDDLEWARES": {Own: 100}, "CLOSESPIDER_TIMEOUT": 10})
    assert site.paths == ["/robots.txt", "/open"]


class Maps(SitemapSpider):
    name = "maps"

    def parse(self, response):
        pass


def mapped(web, robots="Sitemap: /map.xml\nPage: for people", **pages):
    site = web.site(robots, pages)
    entries = f"<urlset><url><loc>{site.url('/page')}</loc></url></urlset>"
    site.pages["/map.xml"] = Reply(entries, headers={"Content-Type": "text/xml"})
    return site


@pytest.mark.parametrize("mode", ["enforce", "report"])
def test_a_sitemap_spider_costs_one_fetch(web, mode):
    site, later, missing = mapped(web), mapped(web), web.site(Reply(status=404))
    target = mapped(web)
    moved = web.site(redirect(target.url("/robots.txt")))
    urls = [later.url("/first"), *(s.url("/robots.txt") for s in (site, later, missing, moved))]
    crawl([], {"ROBOTSTXT_RFC_MODE": mode}, Maps, sitemap_urls=urls)
    assert site.paths == ["/robots.txt", "/map.xml", "/page"]
    assert sorted(later.paths) == ["/first", "/map.xml", "/page", "/robots.txt"]
    assert missing.paths == moved.paths == ["/robots.txt"]
    assert target.fetched == ["/map.xml", "/page"]


def test_a_sitemap_spider_reads_a_stored_copy(web, tmp_path):
    site = mapped(web)
    for _ in range(2):
        settings = {"ROBOTSTXT_RFC_STATE_FILE": tmp_path / "state"}
        crawl([], settings, Maps, sitemap_urls=[site.url("/robots.txt")])
    assert site.paths == ["/robots.txt", *["/map.xml", "/page"] * 2]


def test_a_sitemap_spider_fetches_what_we_were_refused(web):
    site = mapped(web, in_turn(Reply(status=403), "Sitemap: /map.xml"))
    crawl([], {}, Maps, sitemap_urls=[site.url("/robots.txt")])
    assert site.fetched == ["/map.xml", "/page"]

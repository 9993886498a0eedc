"""The real scrapy-splash, with a stand-in for the renderer."""

import html
import json

import pytest
import scrapy

from tests.harness.crawling import crawl
from tests.harness.web import Reply, gaps, rules
from tests.stacks.helpers import NO_HOLD, SHUT, json_endpoint, needs, only_for, visit

pytestmark = [
    needs("scrapy_splash"),
    # scrapy-splash 0.11 imports a name that newer versions of Scrapy lack.
    pytest.mark.skipif(
        scrapy.version_info >= (2, 16),
        reason="needs Scrapy 2.15",
    ),
    pytest.mark.filterwarnings("ignore"),
]

VIEW = '<html><head></head><body><pre style="white-space: pre-wrap;">{}</pre></body></html>'


def render(arguments):
    reply = visit(arguments["url"], follow=True)[1]
    text = reply.body.decode()
    page = text if text.startswith("<") else VIEW.format(html.escape(text))
    if arguments.get("history"):
        headers = [{"name": name, "value": value} for name, value in reply.headers.items()]
        history = [{"response": {"status": reply.status, "headers": headers}}]
        result = json.dumps({"html": page, "history": history})
        return Reply(result.encode(), headers={"Content-Type": "application/json"})
    return Reply(page.encode(), headers={"Content-Type": "text/html; charset=utf-8"})


@pytest.fixture
def splash(web):
    return json_endpoint(web, render)


def run(splash, urls, middlewares=None, settings=None, **args):
    from scrapy_splash import SplashRequest

    settings = {
        "SPLASH_URL": splash.url(),
        "DOWNLOADER_MIDDLEWARES": {"scrapy_splash.SplashMiddleware": 725, **(middlewares or {})},
        "REQUEST_FINGERPRINTER_CLASS": "scrapy_splash.SplashRequestFingerprinter",
        **(settings or {}),
    }
    # Its default policy calls a method that newer versions of Scrapy lack.
    requests = [
        SplashRequest(url, args={"wait": 1, **args}, slot_policy="single_slot") for url in urls
    ]
    return crawl(requests, settings)


def test_each_site_keeps_its_own_rules_and_delay(web, splash):
    slow, quick = web.site(SHUT + "Crawl-delay: 0.5"), web.site(rules())
    result = run(splash, [*slow.urls(4), slow.url("/shut"), *quick.urls(8)])
    assert (result.reasons, len(result.ok), len(splash.calls)) == (["rule"], 12, 12)
    assert min(gaps(slow.hits)) >= 0.5
    assert quick.hits[-1].time < slow.hits[-1].time
    assert result.stats["robotstxt/allowed"] == 12


def test_a_url_that_splash_gets_in_another_spelling_keeps_its_sites_delay(web, splash):
    site = web.site(rules("Crawl-delay: 0.3"))
    assert len(run(splash, site.urls(3, '/say"')).ok) == 3
    assert min(gaps(site.hits)) >= 0.3


class RendersAll:
    def process_request(self, request):
        options = {"endpoint": "render.html", "slot_policy": "scrapy_default"}
        request.meta.setdefault("splash", options)


@pytest.mark.parametrize(
    ("middlewares", "settings", "plain"),
    [({RendersAll: 700}, {}, 0), ({}, {"ROBOTSTXT_RFC_INHERIT_META": ["splash"]}, 0), ({}, {}, 1)],
)
def test_rules_are_read_through_the_renderer(web, splash, middlewares, settings, plain):
    site = web.site(only_for("Via", "endpoint", SHUT, Reply(status=403)))
    result = run(splash, [site.url("/open"), site.url("/find?a=1&b=2")], middlewares, settings)
    assert (result.reasons, site.fetched) == (["rule"], ["/open"])
    assert sum("Via" not in hit.headers for hit in site.hits) == plain
    assert splash.calls[0]["url"] == site.url("/robots.txt")
    assert "wait" not in splash.calls[0]


def test_a_rendered_error_page_does_not_end_an_outage(web, splash):
    site = web.site(Reply("<html><body><h1>Down</h1></body></html>", 503))
    assert run(splash, [site.url("/")], settings=NO_HOLD).reasons == ["unreachable"]


@pytest.mark.parametrize(
    ("robots", "reasons"),
    [(Reply(SHUT), ["rule"]), (Reply("Down", 503), ["unreachable"]), (Reply(SHUT, 404), [])],
    ids=["200", "503", "404"],
)
def test_with_a_proxy_the_sites_true_status_counts(web, splash, robots, reasons):
    site = web.site(robots)
    result = run(splash, [site.url("/shut")], settings=NO_HOLD, proxy="profile")
    assert (result.reasons, splash.paths[0]) == (reasons, "/render.json")
    assert splash.calls[0]["proxy"] == "profile"
    assert all("Via" in hit.headers for hit in site.hits)


def test_an_error_of_splash_itself_is_not_the_sites_answer(web):
    splash = json_endpoint(web, lambda arguments: Reply(b'{"error": 400}', 400))
    result = run(splash, [web.site().url("/")], settings=NO_HOLD, proxy="unknown")
    assert result.reasons == ["unreachable"]


def test_a_purpose_warns_once_that_the_sites_headers_are_not_seen(web, splash):
    site = web.site("", {"/.well-known/tdmrep.json": "[]"})
    result = run(splash, site.urls(2), settings={"ROBOTSTXT_RFC_PURPOSE": "ai-train"})
    [warning] = result.logged("WARNING")
    assert warning.startswith(site.url("/p"))
    assert "without the site's headers" in warning

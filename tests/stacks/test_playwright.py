"""The real scrapy-playwright, with a real Chromium."""

import asyncio
import json
import shutil

import pytest
from scrapy import Request

from scrapy_robots_rfc import abort_disallowed, request_forbidden
from tests.harness.crawling import crawl
from tests.harness.web import HANG, Reply, gaps, in_turn, redirect, rules
from tests.stacks.helpers import NO_HOLD, SHUT, Body, needs, only_for

CHROMIUM = shutil.which("chromium")
pytestmark = [needs("scrapy_playwright"), needs("chromium", bool(CHROMIUM))]

LAUNCH = {
    "executable_path": CHROMIUM,
    "args": [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-quic",
        "--no-pings",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",  # it can reach nothing else
    ],
}
TEXT = {"Content-Type": "text/plain"}
ODD = SHUT + "Disallow: /café\n"
PATHS = ["/open", "/shut", "/find?a=1&b=2", "/café"]


def run(urls, settings=None, meta=None, **options):
    settings = {
        "DOWNLOAD_HANDLERS": {"http": "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler"},
        "PLAYWRIGHT_LAUNCH_OPTIONS": LAUNCH,
        **(settings or {}),
    }
    meta = {"playwright": True, **(meta or {})}
    return crawl([Request(url, meta=meta) for url in urls], settings, **options)


def is_browser(hit):
    return "Sec-Fetch-Mode" in hit.headers


class RendersAll:
    def process_request(self, request):
        request.meta["playwright"] = True


def test_robots_txt_is_read_raw_and_its_delay_kept(web):
    site = web.site(Reply(ODD + "Crawl-delay: 0.5", headers=TEXT))
    urls = [*map(site.url, PATHS), site.url("/more")]
    result = run(urls, {"DOWNLOADER_MIDDLEWARES": {RendersAll: 950}})
    assert result.reasons == ["rule"] * 3
    assert [is_browser(hit) for hit in site.hits] == [False, True, True]
    assert min(gaps(site.hits)) >= 0.5
    assert result.stats["robotstxt/allowed"] == 2


def test_the_browsers_view_is_read_where_plain_clients_are_refused(web):
    from scrapy_playwright.page import PageMethod

    kinds = {
        403: TEXT,
        503: {"Content-Type": "text/plain; charset=utf-8"},
        None: {"Content-Type": "text/html"},
        401: {"Content-Type": "application/octet-stream"},
        406: {"Content-Type": "text/xml"},
    }
    sites = [
        web.site(only_for("Sec-Fetch-Mode", "navigate", Reply(ODD, 200, kind), Reply(status=no)))
        for no, kind in kinds.items()
    ]
    meta = {"playwright_page_methods": [PageMethod("evaluate", "document.body.innerHTML = ''")]}
    result = run([site.url(path) for site in sites for path in PATHS], NO_HOLD, meta)
    assert [site.fetched for site in sites] == [["/open"]] * 5
    assert result.reasons == ["rule"] * 15


def test_the_status_that_the_browser_gets_is_the_answer(web):
    """Chromium fails a navigation, and shows no page, where an error status has no body."""
    answers = [Reply(body, status) for status in (204, 403, 404, 503) for body in ("", "No.")]
    answers[1] = Reply("", headers=TEXT)
    sites = [web.site(only_for("Sec-Fetch-Mode", "navigate", a, Reply("", 403))) for a in answers]
    run([site.url("/") for site in sites], NO_HOLD)
    assert [site.fetched for site in sites] == [["/"]] * 6 + [[]] * 2


def test_robots_txt_does_not_go_round_the_browsers_proxy(web):
    site, proxy = web.site(), web.site(Reply(SHUT, headers=TEXT))
    meta = {"playwright_context_kwargs": {"proxy": {"server": proxy.url()}}}
    assert run([site.url("/shut")], NO_HOLD, meta).reasons == ["rule"]
    assert (site.paths, proxy.paths[0]) == ([], site.url("/robots.txt"))


def test_a_page_that_times_out_on_robots_txt_is_closed(web):
    site = web.site(in_turn(Reply(Body(), headers=TEXT), Reply(SHUT, headers=TEXT)))
    settings = {
        "ROBOTSTXT_RFC_INHERIT_META": ["playwright"],
        "ROBOTSTXT_RFC_TIMEOUT": 8,
        "ROBOTSTXT_RFC_HOLD": 20,
        "PLAYWRIGHT_MAX_PAGES_PER_CONTEXT": 1,
    }
    assert run([site.url("/shut")], settings).reasons == ["rule"]


def test_a_disallowed_final_url_reaches_no_callback(web, tmp_path):
    other = web.site(in_turn(Reply(status=503), SHUT))  # the crawl must not end while this waits
    pages = {
        "/a": redirect("/shut"),
        "/b": redirect(other.url("/shut")),
        "/c": "<script>location = '/shut/too'</script>",
        "/d": redirect(other.url("/open")),
        "/find?a=1%26b": redirect("/find?a=1&b"),
    }
    site, audit, signalled = web.site(SHUT, pages), tmp_path / "audit.jsonl", []

    def note(request):
        signalled.append(request.url)

    settings = {"ROBOTSTXT_RFC_AUDIT_FILE": audit, "PLAYWRIGHT_ABORT_REQUEST": None}
    result = run(map(site.url, pages), settings, signals={request_forbidden: note})
    assert (result.ok, result.reasons) == ([other.url("/open")], ["rule"] * 4)
    assert sorted(signalled) == [site.url(path) for path in pages if path != "/d"]
    assert result.stats["robotstxt/forbidden"] == 4
    records = map(json.loads, audit.read_text().splitlines())
    dropped = {record["url"] for record in records if record.get("verdict") == "disallow"}
    assert dropped == {*map(site.url, ["/shut", "/shut/too", "/find?a=1&b"]), other.url("/shut")}


async def also_styles(request):
    return request.resource_type == "stylesheet" or await abort_disallowed(request)


@pytest.mark.parametrize("predicate", ["scrapy_robots_rfc.abort_disallowed", also_styles])
def test_what_a_page_loads_is_judged(web, predicate):
    other, down = web.site(SHUT), web.site(Reply(status=503))
    sources = ["/shut.js", "/open.js", *map(other.url, ["/shut.js", "/open.js"]), down.url("/a.js")]
    page = "".join(f'<script src="{source}"></script>' for source in sources)
    robots = "User-agent: Own\nDisallow: /shut\nCrawl-delay: 0.1\n" + rules("Disallow: /")
    site = web.site(robots, {"/": page + '<iframe src="/shut.html"></iframe>'})
    opened = []

    async def own_callback(page, request):
        opened.append(request.url)

    meta = {"robotstxt_user_agent": "Own", "playwright_page_init_callback": own_callback}
    hold = {} if predicate is also_styles else NO_HOLD  # with it, the page must not wait it out
    result = run([site.url("/")], {"PLAYWRIGHT_ABORT_REQUEST": predicate, **hold}, meta)
    assert result.ok == opened == [site.url("/")]
    assert (site.fetched, other.fetched, down.fetched) == (["/", "/open.js"], ["/open.js"], [])
    assert result.responses[0].meta["playwright_page_init_callback"] is own_callback


def test_a_load_that_looks_like_its_page_is_judged(web):
    site = web.site(rules("Disallow: /shop/"), {"/shop": '<script src="/shop/"></script>'})
    settings = {"PLAYWRIGHT_ABORT_REQUEST": abort_disallowed}
    result = run([site.url("/shop#top")], settings)
    assert (site.fetched, result.stats["robotstxt/allowed"]) == (["/shop"], 1)


def test_a_page_that_moves_itself_to_a_disallowed_one_is_forbidden(web):
    from scrapy_playwright.page import PageMethod

    pages = {
        "/at-once": "<script>location = '/shut'</script>",
        "/later": '<meta http-equiv="refresh" content="0; url=/shut">',
        "/frame": '<iframe src="/shut"></iframe>',
        "/fine": "<script>location = '/open'</script>",
    }
    site = web.site(SHUT, pages)

    async def until_it_has_moved(page):
        while page.url.endswith(("/at-once", "/later", "/fine")):
            await asyncio.sleep(0.05)
        await page.wait_for_load_state()

    meta = {"playwright_page_methods": [PageMethod(until_it_has_moved)]}
    result = run(map(site.url, pages), {}, meta)
    assert sorted(result.ok) == [site.url("/frame"), site.url("/open")]
    assert [error.rule for error in result.errors] == ["Disallow: /shut"] * 2
    assert sorted(site.fetched) == sorted([*pages, "/open"])
    [warning] = result.logged("WARNING")  # the errbacks have been told of the other two
    assert site.url("/frame") in warning


@pytest.mark.parametrize(("predicate", "warnings"), [(None, 0), (lambda request: False, 1)])
def test_the_users_own_setting_wins(web, predicate, warnings):
    site = web.site(SHUT, {"*": '<img src="/shut.png">'})
    result = run(site.urls(2), {"PLAYWRIGHT_ABORT_REQUEST": predicate})
    assert "/shut.png" in site.fetched
    assert ["is not judged" in line for line in result.logged("WARNING")] == [True] * warnings


def test_by_default_only_a_rule_aborts_a_load(web, tmp_path):
    shut, excepted = web.site(SHUT), web.site(SHUT)
    passing = [web.site(r) for r in (Reply(status=503), HANG, rules("Crawl-delay: 9999"))]
    sources = [*shut.urls(8, "/shut"), *(other.url("/shut") for other in [*passing, excepted])]
    page = "".join(f'<img src="{source}">' for source in sources)
    page += """<iframe src="/shut.html"></iframe><script>
        const call = new XMLHttpRequest(); call.open("GET", "/shut.json", false); call.send();
        document.write(call.responseText)</script>"""
    site = web.site(SHUT, {"/p0": page, "/p1": page, "/shut.json": "SECRET"})
    settings = {
        "ROBOTSTXT_RFC_BLOCKED_THRESHOLD": 0.1,
        "ROBOTSTXT_RFC_HOSTS": {excepted.host: {"obey_rules": False}},
        "ROBOTSTXT_RFC_AUDIT_FILE": tmp_path / "audit.jsonl",
    }
    result = run(site.urls(2), settings)
    assert sorted(site.fetched) == ["/p0", "/p1"]
    assert ["SECRET" in response.text for response in result.responses] == [False] * 2
    assert (shut.fetched, [bool(other.fetched) for other in [*passing, excepted]]) == (
        [],
        [True] * 4,
    )

    assert (result.stats["finish_reason"], result.logged("ERROR")) == ("finished", [])
    assert result.stats["robotstxt/browser/aborted"] == 20
    assert result.stats["elapsed_time_seconds"] < 28  # the fetch that hangs would take 30
    warnings = result.logged("WARNING")
    assert len(warnings) == 2
    for host in (site.host, shut.host):
        [warning] = [line for line in warnings if f'{{"{host}": {{"obey_rules": False}}}}' in line]
        assert "Disallow: /shut" in warning
    records = map(json.loads, (tmp_path / "audit.jsonl").read_text().splitlines())
    unjudged = {record["url"] for record in records if record.get("reason") == "browser_load"}
    assert unjudged == {other.url("/shut") for other in passing}


def test_loads_that_pass_do_not_hide_a_blocked_crawl(web):
    site = web.site(SHUT, {"/": "".join(f'<img src="/{n}.png">' for n in range(9))})
    result = run([site.url("/"), site.url("/shut")], {"ROBOTSTXT_RFC_BLOCKED_THRESHOLD": 0.5})
    assert result.stats["robotstxt/browser/passed"] == 9
    assert result.stats["finish_reason"] == "robotstxt_blocked"


def test_a_load_is_judged_by_its_pages_copy_if_that_has_expired(web):
    page = Reply('<img src="/shut.png"><img src="/open.png">', after=1.2)
    site = web.site(SHUT + "Crawl-delay: 0.1", {"/": page})
    run([site.url("/")], {"ROBOTSTXT_RFC_CACHE_TTL": 1})
    assert site.fetched == ["/", "/open.png"]


def test_report_mode_aborts_nothing(web):
    site = web.site(SHUT + "Crawl-delay: 10", {"/": '<img src="/shut.png"><img src="/open.png">'})
    stats = run([site.url("/")], {"ROBOTSTXT_RFC_MODE": "report"}).stats
    assert sorted(site.fetched) == ["/", "/open.png", "/shut.png"]
    assert (stats["robotstxt/would_forbid"], stats["robotstxt/would_take"]) == (1, 10)


def test_a_third_party_that_a_page_loads_from_gets_no_credentials(web):
    other = web.site()
    site = web.site("", {"/": f'<img src="{other.url("/pixel")}">'})
    settings = {
        "DEFAULT_REQUEST_HEADERS": {"Authorization": "Bearer secret", "X-Api-Key": "secret"}
    }
    run([site.url("/")], settings)
    assert other.paths == ["/robots.txt", "/pixel"]
    assert "secret" not in str(other.hits[0].headers)
    assert site.hits[0].headers["X-Api-Key"] == "secret"


def wants_password(reply):
    challenge = Reply("", 401, {"WWW-Authenticate": "Basic realm=x"})
    return lambda hit: reply if hit.headers["Authorization"] else challenge


@pytest.mark.parametrize(
    "settings",
    [
        {"DEFAULT_REQUEST_HEADERS": {"X-Partner": "secret"}},
        {"PLAYWRIGHT_PROCESS_REQUEST_HEADERS": None, "PLAYWRIGHT_MAX_CONTEXTS": 1},
    ],
    ids=["scrapy's headers", "context's headers"],
)
def test_the_browser_takes_no_login_to_another_origins_file(web, settings):
    is_limited = "PLAYWRIGHT_MAX_CONTEXTS" in settings
    target, third = web.site(Reply(SHUT, headers=TEXT)), web.site(wants_password(""))
    page = f'<img src="{third.url("/pixel")}">'
    site = web.site(wants_password(redirect(target.url("/robots.txt"))), {"/": page})
    login = {"username": "me", "password": "secret"} | (
        {"origin": site.url()} if is_limited else {}
    )
    context = {"extra_http_headers": {"X-Partner": "secret"}, "http_credentials": login}
    settings = {**settings, "PLAYWRIGHT_CONTEXTS": {"default": context}}
    assert run([site.url("/"), site.url("/shut")], settings).reasons == ["rule"]
    asked = [hit for hit in (*target.hits, *third.hits) if hit.path == "/robots.txt"]
    assert sum(map(is_browser, asked)) == 2
    assert {(hit.headers["Authorization"], hit.headers["X-Partner"]) for hit in asked} == {
        (None, None)
    }


@pytest.fixture
def firefox(monkeypatch):
    """Chromium without its own protocol stands in for Playwright's other browsers."""
    from playwright.async_api import BrowserContext, Playwright

    monkeypatch.setattr(Playwright, "firefox", Playwright.chromium)
    monkeypatch.delattr(BrowserContext, "new_cdp_session")
    return {"PLAYWRIGHT_BROWSER_TYPE": "firefox", "ROBOTSTXT_RFC_INHERIT_META": ["playwright"]}


@pytest.mark.parametrize("is_known", [True, False])
def test_another_browser_keeps_its_contexts_headers_at_home(web, firefox, monkeypatch, is_known):
    from playwright.async_api import Browser

    login = {"extra_http_headers": {"X-Partner": "secret"}}
    if not is_known:  # as if the user's code had set them
        real = Browser.new_context
        monkeypatch.setattr(Browser, "new_context", lambda self, **_: real(self, **login))
    target = web.site(Reply(SHUT, headers=TEXT))
    site = web.site(only_for("X-Partner", "secret", redirect(target.url("/robots.txt")), ""))
    plain = web.site(only_for("X-Partner", "secret", Reply(SHUT, headers=TEXT), ""))
    settings = {**firefox, **NO_HOLD, "PLAYWRIGHT_CONTEXTS": {"default": login if is_known else {}}}
    result = run([site.url("/shut"), plain.url("/shut")], settings, errors=True)
    assert sorted(result.reasons) == ["rule", "rule" if is_known else "unreachable"]
    assert [(is_browser(hit), hit.headers["X-Partner"]) for hit in target.hits] == [
        (True, None)
    ] * is_known


def test_loads_are_judged_during_a_stop(web):
    other = web.site(Reply(SHUT, after=0.6))
    page = "".join(f'<img src="{other.url(path)}">' for path in ("/shut", "/open"))
    site = web.site("", {"/": Reply(page, after=1.5), "/fast": ""})
    result = run([site.url("/"), site.url("/fast")], {"CLOSESPIDER_PAGECOUNT": 2})
    assert (result.stats["finish_reason"], other.fetched) == ("closespider_pagecount", ["/open"])

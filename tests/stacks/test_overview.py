"""The page of `scrapy robots audit --html`, in a real Chromium."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.commands.made_up_logs import Run, fleet
from tests.harness.web import rules
from tests.stacks.helpers import needs
from tests.stacks.test_playwright import CHROMIUM, LAUNCH

pytestmark = [needs("playwright"), needs("chromium", bool(CHROMIUM))]


@pytest.fixture
def browse(scrapy, tmp_path):
    """Make the page and pass it to `look`. It must load nothing, and cause no error."""

    def in_browser(look, **options):
        from playwright.sync_api import sync_playwright

        with sync_playwright() as playwright:
            page, events = playwright.chromium.launch(**LAUNCH).new_page(**options), []
            for name in ("request", "console", "pageerror", "dialog"):
                page.on(name, lambda event: events.append(getattr(event, "url", event)))
            page.goto(url := (tmp_path / "page.html").as_uri())
            look(page)
            assert events == [url]

    def run(logs, look, **options):
        assert scrapy("robots", "audit", "--html", "page.html", *logs)[0] == 0
        with ThreadPoolExecutor(1) as thread:  # Playwright runs an event loop of its own
            thread.submit(in_browser, look, **options).result()

    return run


def assert_it_fits(page):
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_broad_crawl_gives_a_small_page_that_finds_every_host(browse, tmp_path):
    def look(page):
        assert page.evaluate("document.querySelectorAll('*').length") < 10_000
        tallest = page.locator("figure.tall .columns > span").last
        assert sum(part.bounding_box()["height"] for part in tallest.locator("i").all()) > 140
        last = "city-shop47.example"
        assert last not in page.text_content("main")
        page.fill("#find input", f" https://{last.upper()}/page")
        assert page.inner_text("#find li").startswith(last)
        assert_it_fits(page)

    browse(list(fleet(tmp_path, hosts=3000, days=3, drops=0.2)), look)


def test_the_search_is_on_a_phones_first_screen_and_finds_what_is_pasted(browse, tmp_path):
    run = Run("prices")
    for host in "xn--bcher-kva.test", "shop.test", "shop.test:8443", "myshop.test", "[::1]:8000":
        run.robots(host, rules(*(f"Disallow: /{n}/" for n in range(9))))
    for number in range(9):
        run.drop("shop.test:8443", f"/{number}/")
    run.pause("shop.test", 30)
    run.pause("paused.test", 30)
    wanted = {
        "https://me:pw@Shop.test.:8443/a?b=http://c/@d": "shop.test",
        "shop.test?a=1": "shop.test",
        ":8443": "shop.test",
        "8443": "shop.test",
        "http://[::1]:8000/": "::1",
        "paused": "paused.test",
        **dict.fromkeys(["https://BÜCHER.test/a", "büch", "xn--bcher"], "bücher.test"),
    }

    def look(page):
        assert page.locator("#find input").bounding_box()["y"] < 200
        for typed, host in wanted.items():
            page.fill("#find input", typed)
            assert page.inner_text("#find .name").split()[0] == host, typed
        page.fill("#find input", "shop.test")
        facts = page.inner_text("#find li")
        assert facts.count("1 dropped on https://shop.test:8443: Disallow") == 9
        assert "Paused for 30 s" in facts
        assert_it_fits(page)

    browse([run.save(tmp_path)], look, viewport={"width": 360, "height": 640})


# The page has a policy that stops scripts too. It is off here, so that the escaping is tested.
def test_what_a_site_wrote_stays_text(browse, web, tmp_path):
    site = web.site()
    markup = f"/</script><img/src={site.url('/x')}><script>alert(1)</script><!--\"'&amp;"
    before, after = Run("a", 0), Run("b", 1)
    before.robots("a.test", rules())
    after.robots("a.test", rules(f"Disallow: {markup}", f"# http://u:secret@b/ \u202e{'x' * 9000}"))
    after.drop("a.test", markup)
    after.add("run", spider=markup)
    after.robots("b.test", error=markup)
    after.drop("b.test", "/", "unreachable")
    after.pause("<b>", 5)

    def look(page):
        page.fill("#find input", "test")
        assert page.locator("img, main script, .name b").count() == 0
        for place in ("#disallow", "#changed ins", "#unreachable", "#find li"):
            assert markup in page.inner_text(place)
        assert [text for text in ("\u202e", "secret") if text in page.content()] == []
        assert_it_fits(page)

    browse([before.save(tmp_path), after.save(tmp_path)], look, bypass_csp=True)
    assert site.hits == []


def test_it_reads_without_scripts(browse, tmp_path):
    def look(page):
        assert "+Disallow: /p/" in page.inner_text("#changed")
        assert not page.is_visible("#find")

    browse(list(fleet(tmp_path, hosts=6, days=4)), look, java_script_enabled=False)

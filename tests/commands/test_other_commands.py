"""`scrapy robots lint`, and Scrapy's own commands under the add-on."""

import json

import pytest

from tests.harness.web import Reply, in_turn, rules


def test_lint_a_file(scrapy, tmp_path):
    (tmp_path / "bad.txt").write_text(rules("Disallow: admin"))
    (tmp_path / "good.txt").write_text(rules("Disallow: /admin"))
    finding = 'bad.txt:2: missing-slash: "admin" is read as "/admin"; write "Disallow: /admin"\n'
    assert scrapy("robots", "lint", "bad.txt") == (1, finding, "")
    assert scrapy("robots", "lint", "good.txt") == (0, "", "")


def test_lint_ignores_codes_and_fails_for_advice_only_if_strict(scrapy, tmp_path):
    (tmp_path / "a.txt").write_text(rules("Dissallow: admin", "Sitemap: /map.xml"))

    def lint(*options):
        status, out, _ = scrapy("robots", "lint", "a.txt", *options)
        return status, [line.split(": ")[1] for line in out.splitlines()]

    assert lint("--ignore", "typo") == (1, ["missing-slash", "bad-sitemap"])
    assert lint("--ignore", "Typo, missing-slash") == (0, ["bad-sitemap"])
    assert lint("--ignore", "typo", "--ignore=missing-slash", "--strict") == (1, ["bad-sitemap"])
    assert lint("--ignore", "typo,missing-slash,bad-sitemap", "--strict") == (0, [])
    assert lint("--ignore", "tpyo") == (2, [])


def test_lint_a_site(scrapy, web):
    site = web.site(rules("Disallow: admin"), {"/draft.txt": Reply(status=404)})
    status, out, _ = scrapy("robots", "lint", site.url("/page"))
    assert (status, out.split(" ")[0]) == (1, site.url("/robots.txt:2:"))
    status, _, err = scrapy("robots", "lint", site.url("/draft.txt"))
    assert status == 2
    assert "HTTP 404" in err
    assert site.paths == ["/robots.txt", "/draft.txt"]


def test_lint_several_sources_as_json(scrapy, web, tmp_path):
    site = web.site(rules("Disallow: /a", "Dissallow: /b"))
    (tmp_path / "good.txt").write_text(rules("Disallow: /admin"))
    sources = ["missing.txt", "-", site.url("/"), "good.txt"]
    stdin = rules("Disallow: admin").encode()
    status, out, err = scrapy("robots", "lint", "--json", *sources, stdin=stdin)
    first, second = map(json.loads, out.splitlines())
    assert first == {
        "file": "standard input",
        "line": 2,
        "code": "missing-slash",
        "message": '"admin" is read as "/admin"; write "Disallow: /admin"',
    }
    assert (second["file"], second["line"], second["code"]) == (site.url("/robots.txt"), 3, "typo")
    assert (status, "cannot read missing.txt" in err) == (2, True)
    assert scrapy("robots", "lint", "-", "good.txt", stdin=stdin)[0] == 1


def test_fetch(scrapy, web, project):
    site = web.site(rules("Disallow: /shut", "Crawl-delay: 0.1"))
    assert scrapy("fetch", site.url("/open"))[1] == "ok\n"
    assert "Every request was forbidden" in scrapy("fetch", site.url("/shut"))[2]
    assert site.fetched == ["/open"]


def test_shell(scrapy, web, project):
    site = web.site(rules("Disallow: /shut", "Crawl-delay: 0.1"))
    code = f"(response.status, fetch({site.url('/shut')!r}), fetch({site.url('/b')!r}))[0]"
    _, out, err = scrapy("shell", site.url("/a"), "-c", code)
    assert out == "200\n"
    assert "Forbidden by robots.txt" in err
    assert site.paths == ["/robots.txt", "/a", "/b"]


@pytest.mark.parametrize("command", ["fetch", "view", "parse"])
def test_a_person_does_not_wait_for_an_unreachable_robots_txt(scrapy, web, project, command):
    site = web.site(Reply("", 503))
    spider = ["--spider", "shop"] if command == "parse" else []
    err = scrapy(command, *spider, site.url("/a"))[2]
    assert site.paths == ["/robots.txt"] * 3
    assert "is unreachable (HTTP 503), so the request is dropped" in err
    assert "Holding" not in err


def test_the_shell_remembers_no_failure(scrapy, web, project):
    site = web.site(in_turn(*[Reply("", 503)] * 3, rules()))
    code = f"(fetch({site.url('/a')!r}), fetch({site.url('/b')!r}))"
    scrapy("shell", "-c", code)
    assert site.paths == [*["/robots.txt"] * 4, "/b"]

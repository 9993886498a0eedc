"""The demo and the examples in the docs run, and the docs name only what exists."""

import ast
import re
import runpy
import shlex
import subprocess
import sys
from glob import glob
from pathlib import Path

import pytest
from scrapy import Request, signals

import scrapy_robots_rfc
from scrapy_robots_rfc._crawl.config import HOST_OPTIONS, SETTINGS
from scrapy_robots_rfc._reporting.reasons import REASONS
from tests.harness.crawling import ROOT, crawl
from tests.harness.web import Reply, rules

PACKAGE = Path(scrapy_robots_rfc.__file__).parent


def text_of(page):
    return (ROOT / page).read_text("utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text_of(page), re.MULTILINE | re.DOTALL)


def run(code):
    names = {"__name__": __name__}
    exec(code, names)
    return names


def settings_in(code):
    return {name: value for name, value in run(code).items() if name.isupper()}


def demo_file():
    return run(text_of("examples/demo.py"))["ROBOTS_TXT"]


def assert_transcript(scrapy, block, folder):
    for command, shown in re.findall(r"^\$ scrapy (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
        words = shlex.split(command)
        words = [one for word in words for one in (folder.glob(word) if "*" in word else [word])]
        _, out, err = scrapy(*words)
        assert out + err == shown


@pytest.fixture
def example(web):
    """The site that stands in for https://example.com."""
    site = web.site(rules("Disallow: /account/", "Sitemap: /map.xml"))
    entries = f"<urlset><url><loc>{site.url('/books')}</loc></url></urlset>"
    site.pages["/map.xml"] = Reply(entries, headers={"Content-Type": "text/xml"})
    return site


def test_the_demo():
    out = subprocess.check_output([sys.executable, ROOT / "examples" / "demo.py"], text=True)
    gaps = [float(gap) for gap in re.findall(r"([\d.]+) s after", out)]
    assert len(gaps) == 4
    assert min(gaps) >= 0.5
    assert re.search(r"/catalogue.pdf +Disallow: /\*\.pdf\$ \(line 5\)", out)

    def lines(text):
        return sorted(re.sub(r"[\d.]+ s after", "", text).splitlines())

    assert lines(blocks("README.md", "text")[0]) == lines(out)


@pytest.mark.parametrize("page", ["README.md", "docs/switching.md", "docs/waiting.md"])
def test_the_settings_that_are_shown_work(example, tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    shown = [settings_in(code) for code in blocks(page, "python") if "class " not in code]
    assert shown
    for settings in shown:
        assert set(settings) <= {"ADDONS", *SETTINGS}
        assert crawl([example.url("/")], settings).ok == [example.url("/")]


def test_the_spiders(example, tmp_path):
    code, file = "".join(blocks("docs/spiders.md", "python")), tmp_path / "spiders.py"
    file.write_text(code.replace("https://example.com", example.url()))
    names = runpy.run_path(file)  # Scrapy reads the source of callbacks
    spiders = [one for one in names.values() if isinstance(one, type) and hasattr(one, "name")]
    items = {}

    def scraped(item, spider):
        items[spider.name] = item

    for spider in spiders:
        crawl([], {}, spider, {signals.item_scraped: scraped})
    assert items == {
        "shop": {"dropped": example.url("/account/"), "rule": "Disallow: /account/"},
        "books": {"url": example.url("/books")},
        "everything": {"url": example.url("/books")},
    }


def test_a_local_robots_txt(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests" / "robots.txt").write_text(rules("Disallow: /books"))
    settings = settings_in(
        blocks("docs/spiders.md", "python")[-1].replace("example.com", example.host)
    )
    crawl([example.url("/books"), example.url("/account/")], settings)
    assert example.paths == ["/account/"]


def test_what_a_monitor_sees_when_a_site_changes(scrapy, example, tmp_path):
    def here(text):
        return text.replace("/var/lib/crawls", str(tmp_path)).replace("example.com", example.host)

    settings = settings_in(here(blocks("docs/monitoring.md", "python")[0]))
    settings["ROBOTSTXT_RFC_CACHE_TTL"] = 0.001  # as if a day had passed between the runs
    assert crawl([example.url("/books")], settings).stats["finish_reason"] == "finished"
    example.pages["/robots.txt"] = rules("Disallow: /books")
    stats = crawl([example.url("/books")], settings).stats
    assert (stats["robotstxt/newly_forbidden"], stats["finish_reason"]) == (1, "robotstxt_blocked")

    outputs = []
    for line in here("".join(blocks("docs/monitoring.md", "sh"))).splitlines():
        words = [one for word in shlex.split(line, comments=True) for one in glob(word) or [word]]
        store = f"ROBOTSTXT_RFC_STATE_FILE={settings['ROBOTSTXT_RFC_STATE_FILE']}"
        status, out, _ = scrapy(*words[1:], "-s", store)
        assert status == 0
        outputs.append(out)
    assert 'adds "Disallow: /books"' in outputs[0]
    assert "+Disallow: /books" in outputs[1]
    assert "Disallow: /books" in (tmp_path / "overview.html").read_text("utf-8")


def test_the_recipe_for_the_shell(scrapy, project, example, monkeypatch):
    monkeypatch.setenv("SCRAPY_PYTHON_SHELL", "python")
    [block] = blocks("docs/spiders.md", "pycon")
    *typed, shown = block.replace("https://example.com", example.url()).splitlines()
    stdin = "".join(line.removeprefix(">>> ") + "\n" for line in typed)
    assert shown in scrapy("shell", stdin=stdin.encode())[1]


def test_the_guide_shows_real_output(scrapy, web, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    proxy = web.site(rules("Disallow: /account/", "Crawl-delay: 60"))
    paths = [*range(10), "account/orders"]
    urls = [Request(f"http://example.com/{path}", meta={"proxy": proxy.url()}) for path in paths]
    result = crawl(urls, settings_in(blocks("docs/switching.md", "python")[0]), name="shop")
    logged = "".join(f"INFO: {line}\n" for line in result.logged("INFO")[-2:])
    logged = re.sub(r"It took \d+ s", "It took 1 s", logged).replace("http:", "https:")
    assert blocks("docs/switching.md", "text") == [logged]
    assert_transcript(scrapy, blocks("docs/switching.md", "console")[0], tmp_path)


@pytest.mark.parametrize("page", ["docs/your-robots-txt.md", "docs/commands.md"])
def test_the_commands_show_real_output(scrapy, tmp_path, page):
    files = {
        "robots.txt": demo_file(),
        "no-gptbot.txt": demo_file() + "User-agent: GPTBot\nDisallow: /\n",
        "no-training.txt": rules("Content-Usage: /news/ train-ai=n"),
        "new.txt": rules("Disallow: /account/"),
        "draft.txt": "User-agent: A\nCrawl-delay: 1\n\nUser-agent: B\nDissallow: admin\n",
        "audit.jsonl": text_of("tests/commands/audit-v1.jsonl"),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert blocks(page, "console")
    for block in blocks(page, "console"):
        assert_transcript(scrapy, block, tmp_path)


def test_the_engine_example_gives_what_its_comments_say():
    [code] = blocks("docs/reference.md", "python")
    names, claims = run(code), re.findall(r"^(\S.*)  # (.*)", code, re.MULTILINE)
    assert len(claims) == 2
    assert [repr(eval(call, names)) for call, _ in claims] == [value for _, value in claims]


def source_trees():
    return [ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")]


def test_troubleshooting_quotes_lines_that_are_logged():
    nodes = (node for tree in source_trees() for node in ast.walk(tree))
    strings = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    cells = re.findall(r"^\| [A-Z]{4,} \| (.*?) \|", text_of("docs/troubleshooting.md"), re.M)
    quoted = re.findall("`(.*?)`", " ".join(cells))
    assert len(quoted) >= len(cells) > 10
    assert [words for words in quoted if words not in strings] == []


def test_the_reference_has_every_stat_that_is_counted_by_name():
    source = "".join(path.read_text("utf-8") for path in PACKAGE.rglob("*.py"))
    stats = set(re.findall(r'(?:stats\.|self\._?)(?:count|keep_largest)\(\s*"([\w/]+)"', source))
    assert len(stats) > 15
    assert {stat for stat in stats if f"`{stat}`" not in text_of("docs/reference.md")} == set()


def test_the_reference_has_every_public_name_and_setting():
    text = (ROOT / "docs" / "reference.md").read_text("utf-8")
    names = [*scrapy_robots_rfc.__all__, *SETTINGS, *HOST_OPTIONS, "robots_file"]
    assert [name for name in names if f"`{name}" not in text] == []


def test_the_docs_explain_each_reason_and_give_the_summarys_advice():
    [listed] = re.findall(r"^\| `reason` \|(.*)", text_of("docs/reference.md"), re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", listed)) == set(REASONS)
    rows = [line.split(" | ") for line in text_of("docs/troubleshooting.md").splitlines()]
    for name, reason in REASONS.items():
        [row] = [row for row in rows if len(row) == 3 and f"`{name}`" in row[0]]
        assert [key for key in reason.lifted_by if f'"{key}"' not in row[2]] == []


def test_the_conformance_page_cites_real_tests():
    cited = set(re.findall(r"`(test_\w+)`", (ROOT / "docs" / "conformance.md").read_text("utf-8")))
    source = "".join(path.read_text("utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    assert len(cited) > 15
    assert cited - set(re.findall(r"def (test_\w+)", source)) == set()


def anchors(path):
    titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere():
    links = [
        (page, page.parent / (file or page.name), anchor)
        for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md")]
        for file, anchor in re.findall(r"]\(([\w./-]*\.(?:md|png))?#?([\w-]*)\)", text_of(page))
        if anchor != "LICENSE"
    ]
    assert len(links) > 50
    assert [
        (page.name, target.name, anchor)
        for page, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors(target))
    ] == []

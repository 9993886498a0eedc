"""`robots_file` judges a host by a local file."""

import json

import pytest

from tests.harness.crawling import crawl
from tests.harness.web import gaps, rules

DRAFT = rules("Disallow: /draft", "Crawl-delay: 5")


@pytest.fixture
def site(web):
    return web.site(rules("Disallow: /live"))


@pytest.fixture
def local(site, tmp_path):
    (tmp_path / "draft.txt").write_text(DRAFT, "utf-8-sig", newline="\r\n")
    return {"ROBOTSTXT_RFC_HOSTS": {site.host: {"robots_file": str(tmp_path / "draft.txt")}}}


@pytest.mark.virtual
def test_the_file_stands_in_for_one_host_and_one_run(web, site, local, tmp_path):
    other, stored = web.site(rules("Disallow: /live")), {"ROBOTSTXT_RFC_STATE_FILE": tmp_path / "s"}
    urls = [one.url(path) for one in (site, other) for path in ("/draft", "/live", "/live2")]
    result = crawl(urls, local | stored)
    assert (sorted(site.paths), other.paths) == (["/live", "/live2"], ["/robots.txt", "/draft"])
    assert min(gaps(site.hits)) >= 5
    assert "Judging by the local file file:///" in result.logged("WARNING")[0]
    for settings, passed in (stored, "/draft"), (local | stored, "/live"):
        result = crawl(urls[:2], settings)
        assert (result.ok, result.stats.get("robotstxt/changed")) == ([site.url(passed)], None)


@pytest.mark.virtual
def test_it_holds_in_an_offline_replay(site, local, tmp_path):
    replay = {"HTTPCACHE_ENABLED": True, "HTTPCACHE_IGNORE_MISSING": True}
    result = crawl([site.url("/draft")], local | replay | {"HTTPCACHE_DIR": str(tmp_path)})
    assert (result.reasons, site.paths) == (["rule"], [])


def test_the_audit_log_and_check_show_that_the_rules_were_local(site, local, scrapy, tmp_path):
    crawl([site.url("/draft")], local | {"ROBOTSTXT_RFC_AUDIT_FILE": tmp_path / "log"})
    record = json.loads((tmp_path / "log").read_text().splitlines()[1])
    assert (record["source"], record["url"]) == ("file", (tmp_path / "draft.txt").as_uri())
    assert scrapy("robots", "audit", "log")[0] == 0
    setting = f"ROBOTSTXT_RFC_HOSTS={json.dumps(local['ROBOTSTXT_RFC_HOSTS'])}"
    status, _, err = scrapy("robots", "check", "-s", setting, site.url("/draft"))
    assert (status, "not fetched; robots_file gives" in err, site.paths) == (1, True, [])


@pytest.mark.virtual
@pytest.mark.parametrize("path", ["missing.txt", ".", "", 5, "https://u:secret@a.test/robots.txt"])
def test_a_file_that_cannot_be_read_stops_the_crawl(site, path):
    with pytest.raises(ValueError, match=r"\['robots_file'\] must be a file") as raised:
        crawl([site.url("/")], {"ROBOTSTXT_RFC_HOSTS": {site.host: {"robots_file": path}}})
    assert ("secret" in str(raised.value), site.paths) == (False, [])

"""A released worker and a new one that share a store act as one crawler."""

import os
from itertools import pairwise
from pathlib import Path

import pytest

from tests.crawling import crawl
from tests.web import gaps, in_turn, rules, wait_until


@pytest.mark.parametrize(
    ("variable", "store", "first"),
    [
        ("RELEASED_SOURCE", "redis", "old"),
        ("RELEASED_SOURCE", "redis", "new"),
        ("RELEASED_SOURCE_2", "redis", "old"),
        ("RELEASED_SOURCE_2", "state_file", "new"),
    ],
)
def test_an_old_and_a_new_worker_keep_one_pace(
    request, web, launch, tmp_path, variable, store, first
):
    if not (source := os.environ.get(variable)):
        pytest.skip(f"{variable} names no folder with a released package")
    released, workers = Path(source).resolve(), {}
    names = sorted(["old", "new"], key=first.__ne__)
    if store == "redis":
        settings = {"ROBOTSTXT_RFC_REDIS_URL": request.getfixturevalue("server").url}
    else:
        settings = {"ROBOTSTXT_RFC_STATE_FILE": tmp_path / "state.db"}

    def robots(hit):
        # This runs in the server's thread, so it must not walk `workers` while the test adds one.
        wait_until(lambda: all(n in workers and "Spider opened" in workers[n].log for n in names))
        return rules("Crawl-delay: 0.2", "Disallow: /shut")

    site = web.site(robots)
    for name in names:
        workers[name] = launch(
            [*site.urls(10, f"/{name}"), site.url("/shut")],
            settings,
            source=released if name == "old" else None,
        )
        wait_until(lambda: site.hits)
    for name, worker in workers.items():
        result = worker.finish()
        assert Path(result["plugin"]).is_relative_to(released) == (name == "old")
        assert (len(result["ok"]), result["failed"]) == (10, {site.url("/shut"): "rule"})
        assert f"robotstxt/{store}/errors" not in result["stats"]
    assert site.paths.count("/robots.txt") == 1
    assert min(gaps(site.hits)) >= 0.2
    # Neither had to wait until the other was done.
    assert sum(a[:4] != b[:4] for a, b in pairwise(site.fetched)) >= 4


@pytest.mark.parametrize("store", ["redis", "state_file"])
def test_an_old_worker_shares_a_store_that_has_a_previous_copy(
    request, web, launch, tmp_path, store
):
    if not (source := os.environ.get("RELEASED_SOURCE_2")):
        pytest.skip("RELEASED_SOURCE_2 names no folder with a released package")
    if store == "redis":
        settings = {"ROBOTSTXT_RFC_REDIS_URL": request.getfixturevalue("server").url}
    else:
        settings = {"ROBOTSTXT_RFC_STATE_FILE": tmp_path / "state.db"}
    site = web.site(in_turn(rules(), rules("Disallow: /shut")))
    urls, stale = [site.url("/shut")], settings | {"ROBOTSTXT_RFC_CACHE_TTL": 0.001}
    crawl(urls, stale)
    crawl(urls, stale)
    result = launch(urls, stale, source=Path(source).resolve()).finish()
    assert result["failed"] == {site.url("/shut"): "rule"}
    assert f"robotstxt/{store}/errors" not in result["stats"]
    assert crawl(urls, settings).stats["robotstxt/newly_forbidden"] == 1
    assert site.paths.count("/robots.txt") == 3

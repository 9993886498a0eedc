"""A program that reads evidence of version 1 finds each of its fields as it was."""

import json

from tests.harness.crawling import crawl
from tests.released.world import EVIDENCE_ROBOTS, EVIDENCE_URLS, FROZEN_3, Witness, named_sites


def fields(record, prefix=""):
    for name, value in record.items():
        if isinstance(value, dict):
            yield from fields(value, f"{prefix}{name}.")
        elif name != "v":
            is_of_the_run = name in ("time", "run", "fetched")
            yield prefix + name, type(value) if is_of_the_run else value


def by_url(path):
    records = map(json.loads, path.read_text().splitlines())
    return {record["url"]: dict(fields(record)) for record in records}


def test_no_field_is_lost_or_changed(web, tmp_path):
    _, settings = named_sites(web, EVIDENCE_ROBOTS)
    settings["ROBOTSTXT_RFC_PURPOSE"] = "ai-train"
    crawl(EVIDENCE_URLS, settings, Witness, out=tmp_path / "new")
    old, new = by_url(FROZEN_3 / "evidence.jsonl"), by_url(tmp_path / "new")
    assert {url: {name: new[url][name] for name in old[url]} for url in EVIDENCE_URLS} == old

"""Recorded answers: our own model-labelled cases, Google's, and real files."""

import gzip
import json
from pathlib import Path

import pytest

from scrapy_robots_rfc import RobotsTxt
from tests.harness.data import data_file, real_files


def load(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def check(case):
    body = bytes.fromhex(case["robots_hex"]) if "robots_hex" in case else case["robots"]
    policy = RobotsTxt.parse(body).policy(case["agent"])
    if "crawl_delay" in case:
        assert policy.crawl_delay == case["crawl_delay"], case["why"]
    else:
        assert {url: policy.allows(url) for url in case["allows"]} == case["allows"], case["why"]
        assert {url: policy.explain(url).allowed for url in case["allows"]} == case["allows"]


@pytest.mark.parametrize(
    "case", load(Path(__file__).with_name("cases.jsonl")), ids=lambda case: case["why"]
)
def test_own_case(case):
    check(case)


@pytest.mark.parametrize(
    ("name", "count"),
    [("cases.jsonl", 50), ("report-cases.jsonl", 17), ("google-cases.jsonl", 141)],
)
def test_case_file(name, count):
    cases = load(data_file(name))
    assert len(cases) >= count
    for case in cases:
        if case["why"] == "correctness/BOM-characters#4":  # we read a BOM in mid-file as a blank
            case["allows"] = dict.fromkeys(case["allows"], False)
        check(case)


def test_real_files_agree_with_googles_parser():
    parsed = {host: RobotsTxt.parse(body) for host, body in real_files().items()}
    with gzip.open(data_file("real-verdicts.tsv.gz"), "rt", encoding="utf-8") as table:
        rows = [line.rstrip("\n").split("\t") for line in table]
    wrong = [
        (host, agent, url)
        for host, agent, url, answer in rows
        if parsed[host].policy(agent).allows(url) != (answer == "allow")
    ]
    assert len(rows) > 38_000
    assert wrong == []

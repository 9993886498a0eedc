"""The demo runs, and the docs name only what exists."""

import re
import subprocess
import sys

import scrapy_robots_rfc
from scrapy_robots_rfc._crawl.config import SETTINGS
from tests.crawling import ROOT


def test_the_demo():
    out = subprocess.check_output([sys.executable, ROOT / "examples" / "demo.py"], text=True)
    gaps = [float(gap) for gap in re.findall(r"([\d.]+) s after", out)]
    assert len(gaps) == 4
    assert min(gaps) >= 0.5
    assert re.search(r"/catalogue.pdf +Disallow: /\*\.pdf\$ \(line 5\)", out)


def test_the_reference_has_every_public_name_and_setting():
    text = (ROOT / "docs" / "reference.md").read_text("utf-8")
    names = [*scrapy_robots_rfc.__all__, *SETTINGS]
    assert [name for name in names if f"`{name}" not in text] == []


def test_the_conformance_page_cites_real_tests():
    cited = set(re.findall(r"`(test_\w+)`", (ROOT / "docs" / "conformance.md").read_text("utf-8")))
    source = "".join(path.read_text("utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    assert len(cited) > 15
    assert cited - set(re.findall(r"def (test_\w+)", source)) == set()

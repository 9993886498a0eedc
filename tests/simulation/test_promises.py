"""Seeded days of faults. `SEEDS=5000-9000 pytest tests/simulation` tries others."""

import os

import pytest

from scrapy_robots_rfc._core import capacity
from scrapy_robots_rfc._stores import client as pauses
from tests.simulation.checks import Checks
from tests.simulation.world import seeded

FIRST, LAST = map(int, os.environ.get("SEEDS", "0-200").split("-"))


def run(seed, monkeypatch, hosts=None):
    monkeypatch.setattr(pauses, "ASK_EVERY", 0.5)  # or asking would be most of the work
    monkeypatch.setattr(capacity, "WAITING_ROOM", 2000 if seed % 3 else 4)
    world = seeded(seed, hosts)
    try:
        Checks(world.run()).all()
    except Exception as error:
        raise AssertionError(f"seed {seed}: {error}") from error
    return world


@pytest.mark.parametrize("seed", range(FIRST, LAST))
def test_a_day(seed, monkeypatch):
    assert run(seed, monkeypatch).web.hits


@pytest.mark.parametrize("seed", [FIRST + 1, FIRST + 3])
def test_a_day_with_hundreds_of_hosts(seed, monkeypatch):
    assert len({hit.site.host for hit in run(seed, monkeypatch, 300).web.hits}) > 100

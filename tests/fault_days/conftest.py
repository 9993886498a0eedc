from functools import partial

import pytest

from tests.fault_days import internals
from tests.fault_days.fleet import Fleet

pytest.register_assert_rewrite("tests.fault_days.checks")


@pytest.fixture
def new_fleet(web, virtual_clock, monkeypatch, tmp_path):
    monkeypatch.setattr(*internals.POLL_INTERVAL, 0.5)  # or polling would be most of the work
    return partial(Fleet, web, virtual_clock, monkeypatch, tmp_path)

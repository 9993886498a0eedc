import fcntl
import gc
import os
import random
import shutil
import sys
from collections import Counter
from functools import partial
from inspect import signature
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, settings

from tests.harness import clock, loopback
from tests.harness.commands import project, scrapy
from tests.harness.crowd import crowd
from tests.harness.processes import launch
from tests.harness.redis_server import RedisServer
from tests.harness.virtual_web import VirtualWeb
from tests.harness.web import Web

__all__ = ["crowd", "launch", "project", "scrapy"]

pytest.register_assert_rewrite("tests.harness.judge", "tests.harness.days.checks")

clock.install()
loopback.confine()
for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
    del os.environ[name]

# Hypothesis times each example by the wall clock, so a stall on a busy machine would fail a test.
settings.register_profile(
    "repeatable", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")


@pytest.fixture(autouse=True)
def _same_jitter():
    """Scrapy varies its delays with the `random` module's own generator."""
    random.seed(0)


@pytest.fixture(autouse=True)
def virtual_clock(request):
    """The clock of a test that is marked `virtual` and not `real`, or else None."""
    marker = request.node.get_closest_marker
    if marker("virtual") and not marker("real"):
        # That clock runs a store's calls on the loop. A real thread could close SQLite's
        # connection in the middle of one, which crashes Python.
        submit = "scrapy_robots_rfc._stores.thread.StoreThread.submit"
        with clock.virtual_time() as virtual, patch(submit, lambda _, call: call()):
            yield virtual
    else:
        yield None


@pytest.fixture
def web(virtual_clock):
    servers = VirtualWeb() if virtual_clock else Web()
    yield servers
    servers.close()


@pytest.fixture
def start_redis(tmp_path_factory):
    if not shutil.which("redis-server"):
        (pytest.fail if os.environ.get("REQUIRE_REDIS") else pytest.skip)("needs redis-server")
    servers = []

    def start(*options):
        servers.append(RedisServer(tmp_path_factory.mktemp("redis"), *options))
        return servers[-1]

    yield start
    for server in servers:
        server.client.close()
        server.stop()


@pytest.fixture
def server(start_redis):
    return start_redis()


@pytest.fixture(params=["redis", "state_file"])
def store(request, tmp_path):
    """The settings of each store that processes can share."""
    if request.param == "redis":
        return {"ROBOTSTXT_RFC_REDIS_URL": request.getfixturevalue("server").url}
    return {"ROBOTSTXT_RFC_STATE_FILE": str(tmp_path / "state.db")}


@pytest.fixture
def closing():
    """Close each store that is passed to this when the test ends."""
    stores = []
    yield lambda store: stores.append(store) or store
    for store in stores:
        store.close()


@pytest.fixture
def run_workers(monkeypatch, tmp_path):
    from tests.harness.workers import runner  # it imports the add-on, so the clock comes first

    return runner(monkeypatch, tmp_path)


@pytest.fixture
def new_fleet(web, virtual_clock, monkeypatch, tmp_path):
    from tests.harness.days import fleet, internals

    monkeypatch.setattr(*internals.POLL_INTERVAL, 0.5)  # or polling would be most of the work
    return partial(fleet.Fleet, web, virtual_clock, monkeypatch, tmp_path)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Modules and tests live to the end, so the garbage collector need never look at them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(10_000)  # Python's own would have a crawl spend 7% of its time there
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """The first worker that comes to a module compiles it, and the others read its bytecode."""
    if not isinstance(collector, pytest.Module):
        return (yield)
    with collector.path.open("r") as module:
        fcntl.flock(module, fcntl.LOCK_EX)
        return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    cases = Counter()
    for item in items:
        if mark := item.get_closest_marker("slow_after"):
            cases[item.function] += 1
            if cases[item.function] > mark.args[0]:
                item.add_marker("slow")


def pytest_terminal_summary(terminalreporter):
    """Sum the skips up in one line. `-rs` lists them."""
    reasons = {report.longrepr[2] for report in terminalreporter.stats.get("skipped", ())}
    if needs := sorted({reason.removeprefix("Skipped: ") for reason in reasons}):
        words = ", ".join(need.removeprefix("needs ") for need in needs)
        terminalreporter.line(f"The skipped tests need: {words}.")


@pytest.hookimpl(trylast=True)
def pytest_unconfigure():
    """A reactor that Ctrl-C has ended leaves its threads, for which Python would wait at exit."""
    reactor = sys.modules.get("twisted.internet.reactor")
    if reactor and reactor.threadpool:
        reactor.threadpool.stop()


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Run a test beside pytest-twisted's reactor and not in it, so that it can `blockon`."""
    pyfuncitem.obj(
        **{name: pyfuncitem.funcargs[name] for name in signature(pyfuncitem.obj).parameters}
    )
    return True

import gc
import os
from inspect import signature

import pytest
from hypothesis import HealthCheck, settings

from tests import loopback
from tests.crowd import crowd
from tests.processes import launch
from tests.virtual import clock
from tests.virtual.web import VirtualWeb
from tests.web import Web

__all__ = ["crowd", "launch"]

pytest.register_assert_rewrite("tests.judge")

clock.install()
loopback.confine()
for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
    del os.environ[name]

# Hypothesis times each example by the wall clock, so a stall on a busy machine would fail a test.
settings.register_profile("untimed", deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("untimed")


@pytest.fixture(autouse=True)
def virtual_clock(request):
    """The clock of a test that is marked `virtual` and not `real`, or else None."""
    marker = request.node.get_closest_marker
    if marker("virtual") and not marker("real"):
        with clock.virtual_time() as virtual:
            yield virtual
    else:
        yield None


@pytest.fixture
def web(virtual_clock):
    servers = VirtualWeb() if virtual_clock else Web()
    yield servers
    servers.close()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Modules and tests live to the end, so the garbage collector need never look at them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Run a test beside pytest-twisted's reactor and not in it, so that it can `blockon`."""
    pyfuncitem.obj(
        **{name: pyfuncitem.funcargs[name] for name in signature(pyfuncitem.obj).parameters}
    )
    return True

import os
from inspect import signature

import pytest

from tests import loopback
from tests.web import Web

loopback.confine()
for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
    del os.environ[name]


@pytest.fixture
def web():
    servers = Web()
    yield servers
    servers.close()


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Run a test beside pytest-twisted's reactor and not in it, so that it can `blockon`."""
    pyfuncitem.obj(
        **{name: pyfuncitem.funcargs[name] for name in signature(pyfuncitem.obj).parameters}
    )
    return True

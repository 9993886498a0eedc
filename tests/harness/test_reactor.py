"""A test that hangs fails alone."""

import asyncio
import os
import subprocess
import sys

import pytest

from tests.harness import reactor
from tests.harness.crawling import ROOT, crawl
from tests.harness.forking import python_path
from tests.harness.spiders import Recorder

HANGING = """
import time
import pytest
from twisted.internet.threads import deferToThread
from tests.harness.crawling import crawl
from tests.harness.reactor import on_reactor
from tests.harness.web import HANG

def test_earlier(web):  # so that no time-out breaks off an import
    assert crawl([web.site().url("/")]).ok

@pytest.mark.timeout(0.5, func_only=True)
def test_waits(web):
    on_reactor(lambda: deferToThread(int))  # Python waits at exit for the pool's threads
    crawl([web.site("", {"/": HANG}).url("/")])

@pytest.mark.timeout(0.1, func_only=True)
def test_blocks():
    on_reactor(lambda: time.sleep(1000))

def test_later(web):
    assert crawl([web.site().url("/")]).ok
"""


class Endless(Recorder):
    async def start(self):
        while True:
            await asyncio.sleep(10)
            self.logger.error("still here")
        yield


@pytest.mark.virtual
def test_a_crawl_that_hangs_does_not_run_on_in_the_next_test(web, monkeypatch):
    monkeypatch.setattr(reactor, "LONGEST_VIRTUAL_CRAWL", 100)
    with pytest.raises(AssertionError, match="still running after 100 virtual seconds"):
        crawl(spider=Endless)
    site = web.site("User-agent: *\nCrawl-delay: 20")
    assert crawl(site.urls(2)).ok == site.urls(2)


def test_pytest_goes_on_and_exits_after_a_time_out(tmp_path):
    (tmp_path / "test_hanging.py").write_text(HANGING)
    command = [sys.executable, "-m", "pytest", "--reactor=asyncio", "--assert=plain", tmp_path]
    command += ["--rootdir", tmp_path, "-ppytest_twisted", "-ppytest_timeout", "-ptests.conftest"]
    environment = {**os.environ, "PYTHONPATH": python_path(), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=90
    )
    assert "2 failed, 2 passed" in done.stdout
    assert "Timeout (>0.5s)" in done.stdout

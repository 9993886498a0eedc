"""The virtual clock itself, on which the other tests rely."""

import time

import pytest
from twisted.internet.task import deferLater

from tests.harness.crawling import crawl
from tests.harness.reactor import on_reactor

pytestmark = pytest.mark.virtual


def test_setting_the_clock_back_after_a_timer_does_not_time_a_crawl_out(web, virtual_clock):
    from twisted.internet import reactor

    on_reactor(lambda: deferLater(reactor, 0))
    virtual_clock.set_utc(time.time() - 86400)
    site = web.site("")
    assert crawl([site.url("/page")]).ok == [site.url("/page")]

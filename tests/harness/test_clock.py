"""The virtual clock itself, on which the other tests rely."""

import time

import pytest
from twisted.internet.task import deferLater

from tests.harness import clock
from tests.harness.crawling import crawl
from tests.harness.pairs import one_site, play
from tests.harness.reactor import on_reactor


@pytest.mark.virtual
def test_setting_the_clock_back_after_a_timer_does_not_time_a_crawl_out(web, virtual_clock):
    from twisted.internet import reactor

    on_reactor(lambda: deferLater(reactor, 0))
    virtual_clock.set_utc(time.time() - 86400)
    site = web.site("")
    assert crawl([site.url("/page")]).ok == [site.url("/page")]


def test_a_virtual_crawl_takes_the_same_course_whatever_ran_before_it(web):
    from twisted.internet import reactor

    def course():
        with clock.virtual_time():
            return [(hit.time, hit.path) for hit in play(one_site(lambda: None, 60)).hits]

    alone = course()
    crawl([web.site().url("/")])
    timers = [reactor._asyncioEventloop.call_later(10**9 - n, int) for n in range(5)]
    try:
        assert course() == alone
    finally:
        for timer in timers:
            timer.cancel()

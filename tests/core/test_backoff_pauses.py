"""How long a host is paused, when its requests go alone, and when it is given up."""

from itertools import pairwise

import pytest

from tests.core.backoff_host import Host

# Retry-After


@pytest.mark.parametrize("handled", [False, True])
def test_retry_after_pauses_the_host_and_then_one_request_goes_alone(handled):
    host = Host()
    assert not host.is_slowed
    setback = host.refuse("a", retry_after=40, handled=handled)
    assert (setback.pause, setback.dropping) == (pytest.approx(40), 0)
    assert host.backoff.is_stopped(host.now + 39)
    assert not host.backoff.is_stopped(host.now + 41)
    assert host.backoff.is_slowing(host.now + 41)
    host.answer()
    assert host.now == pytest.approx(40, abs=0.1)
    assert not host.is_slowed


def test_a_shorter_retry_after_does_not_cut_a_longer_one_short():
    host = Host()
    host.refuse("a", retry_after=40)
    assert host.refuse("b", retry_after=5, sent=0).pause == pytest.approx(40, abs=0.1)


@pytest.mark.parametrize("handled", [False, True])
def test_an_answer_that_was_in_flight_ends_neither_retry_after_nor_its_probe(handled):
    host = Host()
    host.refuse("a", retry_after=40, took=1, handled=handled)
    host.answer(sent=0.5, took=3)
    assert host.backoff.is_stopped(40)
    assert host.backoff.probing


def test_retry_after_beyond_the_longest_delay_drops_the_hosts_requests_until_then():
    host = Host(max_crawl_delay=100)
    host.now = 1000
    first = host.refuse("a", retry_after=500)
    assert (first.dropping, first.retries_used) == (pytest.approx(500), 1)
    assert host.refuse("b", retry_after=200, sent=1000).dropping == 0  # it is announced once
    assert host.backoff.dropping_until == pytest.approx(1500, abs=0.1)


@pytest.mark.parametrize(("clamp", "handled"), [(True, False), (False, True)])
def test_a_long_retry_after_is_cut_short_if_delays_are_clamped_or_it_is_handled(clamp, handled):
    host = Host(max_crawl_delay=100, clamp_crawl_delay=clamp)
    assert host.refuse("a", retry_after=500, handled=handled).pause == pytest.approx(100)
    assert host.backoff.dropping_until < host.now


def test_retry_after_of_a_year_lets_the_host_be_tried_on_the_next_day():
    assert Host().refuse("a", retry_after=365 * 86400).dropping == pytest.approx(86400)


def test_a_status_that_the_spider_handles_pauses_nothing_and_gets_no_free_retry():
    host = Host()
    for page in range(30):
        setback = host.refuse(page, handled=True)
        assert (setback.pause, setback.retries_used) == (0, 1)
        assert not setback.new_episode
        assert not setback.goes_last
        assert not host.is_slowed


def test_a_probe_whose_status_the_spider_handles_lets_the_others_go():
    host = Host()
    host.refuse("a", retry_after=5)
    host.refuse("b", handled=True)
    assert not host.is_slowed


def test_retry_after_on_a_broken_page_pauses_the_host_but_needs_no_probe():
    host = Host()
    host.strike("broken")
    host.refuse("a")
    assert host.refuse("broken", retry_after=5).pause == pytest.approx(5)
    host.answer(sent=host.last_sent)
    assert host.backoff.is_slowing(host.now + 4)
    assert not host.backoff.is_slowing(host.now + 6)


def test_another_workers_pause_does_not_cancel_our_probe():
    host = Host()
    host.refuse("a", retry_after=5)
    host.backoff.pause(host.now, 10, host.options, probe=False)
    assert host.backoff.is_slowing(host.now + 11)


# Pauses of our own


def test_a_host_that_comes_back_after_a_long_outage_is_noticed_within_half_a_minute():
    pauses = [setback.pause for setback in Host(hold=1000).go_down(500)]
    assert 15 < max(pauses) < 31


def test_a_host_that_keeps_asking_for_a_moment_is_asked_ever_more_seldom():
    pauses = [setback.pause for setback in Host(hold=1000).go_down(500, retry_after=0.1)]
    assert 0.5 < pauses[0] < 2
    assert all(later > 1.5 * earlier for earlier, later in pairwise(pauses[:6]))
    assert 40 < max(pauses) < 90


@pytest.mark.parametrize("hold", [0.9, 70])
def test_the_last_pause_ends_with_the_hold(hold):
    setbacks = Host(hold=hold).go_down(hold)
    assert sum(setback.pause for setback in setbacks) == pytest.approx(hold, abs=0.2)
    assert Host(hold=hold).waits_for("a") == pytest.approx(hold, abs=0.1)


def test_refusals_that_were_in_flight_do_not_lengthen_the_pause():
    host = Host()
    pause = [host.refuse(page) for page in range(4)][-1].pause
    assert 0 < [host.refuse(page, sent=0) for page in range(4, 12)][-1].pause < pause


def test_a_broken_page_as_the_probe_lets_the_others_go():
    host = Host()
    host.strike("broken")
    host.refuse("a", retry_after=1)
    assert host.refuse("broken").retries_used
    assert not host.is_slowed


def test_with_no_hold_a_dead_host_is_not_paused_and_no_retry_is_free():
    host = Host(hold=0)
    for page in range(30):
        assert host.refuse(page)[:2] == (0, 1)
        assert not host.is_slowed


@pytest.mark.parametrize("handled", [False, True])
def test_a_pause_is_logged_anew_only_after_a_quiet_while(handled):
    host, logged = Host(), []
    for quiet in 0, 20, 100:
        host.now += quiet
        logged.append(host.refuse(quiet, retry_after=100, handled=handled).new_episode)
        host.answer(quiet)
    assert logged == [True, False, True]


def test_a_refusal_that_pauses_nothing_is_not_logged_and_hides_no_later_pause():
    host = Host()
    assert not host.refuse("a").new_episode
    host.answer()
    assert [setback.new_episode for setback in host.go_down(10)].count(True) == 1


def test_half_a_second_of_retry_after_is_logged_though_the_spider_handles_it():
    assert Host().refuse("a", retry_after=0.5, handled=True).new_episode


def test_a_few_broken_pages_do_not_put_off_the_pause_for_an_outage():
    host = Host(answers=100)
    for page in range(4):
        host.strike(page)
    assert any(host.refuse(page).pause for page in "abc")


def test_a_new_host_is_paused_only_at_its_fourth_refused_page():
    host = Host(answers=0)
    assert [host.refuse(page).pause > 0 for page in range(4)] == [False, False, False, True]


@pytest.mark.parametrize(("refusals_take", "is_paused"), [(1, True), (0.1, False)])
def test_an_answer_that_left_beside_the_refusals_ends_their_pause_if_it_is_far_slower(
    refusals_take, is_paused
):
    host = Host()
    host.refuse("a", took=1)
    for page in "bc":
        host.refuse(page, took=0.05, sent=host.now + 0.05 - refusals_take)
    assert host.is_slowed
    host.answer(sent=0.5)
    assert host.is_slowed == is_paused


def test_a_host_is_remembered_for_some_minutes_after_its_pause():
    host = Host(max_crawl_delay=5000)
    host.refuse("a", retry_after=3000)
    assert not host.backoff.is_forgettable(3000 + 300)
    assert host.backoff.is_forgettable(3000 + 1200)


# After the hold


@pytest.mark.parametrize(("hold", "seconds"), [(10, 10), (120, 100), (1000, 100)])
def test_after_the_hold_new_pages_go_slowly_until_the_host_is_given_up(hold, seconds):
    host = Host(hold=hold)
    host.waits_for("first")
    given_up = [host.refuse(page).dropping > 0 for page in range(99)]
    assert given_up == [False] * 98 + [True]
    assert host.now - hold == pytest.approx(seconds, rel=0.1)


def test_after_the_hold_a_pages_last_retries_are_not_paused():
    host = Host()
    host.waits_for("a")
    assert host.refuse("a").pause == 0
    assert not host.is_slowed


def test_many_refused_pages_do_not_give_a_host_up_within_its_hold():
    host = Host()
    host.now = 1000
    assert not any(host.refuse(page, sent=1000).dropping for page in range(300))


def test_refusals_that_were_in_flight_do_not_lengthen_the_rest_of_a_host_that_is_given_up():
    host = Host()
    host.waits_for("first")
    rest = [host.refuse(page) for page in range(99)][-1].dropping
    ends = host.now + rest
    host.refuse("late", sent=host.last_sent, took=30)
    assert host.backoff.is_stopped(ends - 1)
    assert not host.backoff.is_stopped(ends + 1)


def test_pages_that_are_known_to_be_broken_do_not_give_a_host_up():
    host = Host(answers=10_000)
    for page in range(150):
        host.strike(page)
        host.serve(30)
    host.go_down(130, pages="abcdefgh")
    assert not any(host.refuse(page).dropping for page in range(150))


def test_a_host_that_has_never_answered_is_down_until_it_does():
    host = Host(answers=0)
    assert not host.backoff.is_down
    assert host.refuse("a").goes_last  # another page may show that the host works
    assert host.backoff.is_down
    host.answer()
    assert not host.backoff.is_down


def test_a_host_that_has_answered_is_not_down_within_its_hold():
    host = Host()
    host.go_down(60)
    assert not host.backoff.is_down


def test_a_retry_that_is_paid_for_keeps_its_place():
    host = Host()
    host.waits_for("a")
    assert not host.refuse("a").goes_last

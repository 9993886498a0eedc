"""Whether a refusal is blamed on the page or on the host, and so how long a page is waited for."""

import pytest

from scrapy_robots_rfc._core.backoff import Backoff, Refusal
from scrapy_robots_rfc._core.options import Options
from scrapy_robots_rfc._core.streaks import History
from tests.core.backoff_host import Host
from tests.core.backoff_model import token_bucket


def test_the_example_in_the_modules_docstring():
    backoff, now, seen = Backoff(answers=100), 0, []
    for page, status in zip(
        "ABACDEFGC", [503, 200, 503, 503, 503, 503, 503, 200, 200], strict=True
    ):
        sent = max(now, backoff.paused_until) + 0.125
        now = sent + 0.125
        if status == 200:
            backoff.answered(now, page, sent)
        else:
            seen.append(backoff.refused(now, Refusal(page, status, sent), Options())[:2])
    assert seen == [(0, 0), (0, 2), (0, 0), (0, 0), (0.25, 0), (0.5, 0)]


def retries_used(backoff, page, times, retry_after=None, status=503):
    """Refuse a page at each of these times, and return how many of its retries that costs."""
    refusals = [Refusal(page, status, now, retry_after) for now in times]
    return sum(backoff.refused(one.sent + 0.1, one, Options()).retries_used for one in refusals)


def test_a_page_is_held_though_it_fails_beside_one_that_is_broken():
    backoff = Backoff(answers=5)
    retries_used(backoff, 1, [0])
    backoff.answered(1.1, 2, 1)
    assert retries_used(backoff, 3, [2]) == 0
    assert retries_used(backoff, 1, [3]) > 0
    assert retries_used(backoff, 3, [4, 5, 6]) == 0


@pytest.mark.parametrize("has_passed", [False, True])
def test_retry_after_speaks_for_the_host_once_it_has_passed_for_another_page(has_passed):
    backoff = Backoff(answers=50)
    retries_used(backoff, 1, [0], retry_after=1)
    retries_used(backoff, 2, [0], retry_after=1)
    backoff.answered(2.1, 2 if has_passed else 3, 2)
    assert (retries_used(backoff, 1, [3, 5, 8], retry_after=1) == 0) == has_passed


def test_a_429_with_retry_after_speaks_for_the_host_until_the_page_has_six_strikes():
    backoff, used = Backoff(answers=50), []
    for now in range(0, 70, 10):
        used.append(retries_used(backoff, 1, [now], retry_after=1, status=429))
        backoff.answered(now + 5.1, 2, now + 5)
    assert used == [0] * 6 + [7]


def test_a_lone_page_is_sent_without_a_pause_only_as_often_as_stock_sends_it():
    backoff = Backoff()
    retries_used(backoff, 1, [0, 1])
    assert not backoff.is_stopped(1.1)
    retries_used(backoff, 1, [2])
    assert backoff.is_stopped(2.1)


def test_a_host_that_was_given_up_gets_a_new_hold_after_its_rest():
    backoff = Backoff(answers=50)
    for page in range(125):
        retries_used(backoff, page, [page])
    assert backoff.dropping_until > 400
    assert retries_used(backoff, 1000, [500, 510, 600]) == 0
    assert backoff.dropping_until < 500


def test_a_host_is_down_if_all_of_its_last_pages_stay_refused():
    backoff = Backoff(answers=50)
    retries_used(backoff, "broken", [0])
    backoff.answered(1.5, "good", 1)
    for now in (1.45, 130):
        for page in range(8):
            retries_used(backoff, page, [now])
    assert backoff.is_down


def test_pages_that_stay_refused_when_others_work_again_do_not_mean_that_the_host_is_down():
    backoff = Backoff(answers=50)
    retries_used(backoff, 1, range(0, 100, 10))
    backoff.answered(100.1, 2, 100)
    retries_used(backoff, 1, [101, 230])
    assert not backoff.is_down


@pytest.mark.parametrize("is_broken", [False, True])
def test_the_hold_gets_an_outages_time_back_only_if_its_page_works_afterwards(is_broken):
    backoff = Backoff(answers=50)
    retries_used(backoff, 1, range(0, 100, 10))
    for now in range(100, 180):  # enough answers to get back to full speed
        backoff.answered(now + 0.1, "good", now)
    backoff.answered(180.1, "good" if is_broken else 1, 180)
    assert (retries_used(backoff, 4, range(200, 260, 10)) > 0) == is_broken


@pytest.mark.parametrize(
    ("pages", "expected"), [("AA", [False, True]), ("ABC", [False, False, True])]
)
def test_a_retry_goes_last_if_it_is_a_repeat_or_the_streak_is_long(pages, expected):
    backoff = Backoff(answers=50)
    setbacks = [backoff.refused(1, Refusal(page, 503, 0), Options()) for page in pages]
    assert [setback.goes_last for setback in setbacks] == expected


def test_a_page_with_a_strike_is_held_when_the_whole_host_fails():
    backoff = Backoff(answers=50)
    retries_used(backoff, "struck", [0])
    backoff.answered(1.1, "good", 1)
    for page in range(5):
        retries_used(backoff, page, [2])
    assert retries_used(backoff, "struck", [3, 4]) == 0


def test_an_answer_ends_a_pause_that_was_only_a_guess():
    backoff = Backoff()
    retries_used(backoff, 1, [0, 1, 2])
    backoff.answered(2.15, 2, 1.9)
    assert not backoff.is_slowing(2.15)


def test_an_answer_that_left_before_the_refusals_does_not_end_their_pause():
    backoff = Backoff()
    retries_used(backoff, 1, [1, 2, 3])
    backoff.answered(3.1, 2, 0)
    assert backoff.is_stopped(3.1)


@pytest.mark.parametrize(("times", "is_held"), [([0, 0.2, 0.4, 1], False), ([0, 1, 2, 3], True)])
def test_the_pages_of_a_brief_outage_get_a_strike(times, is_held):
    backoff = Backoff(answers=50)
    retries_used(backoff, 1, times)
    backoff.answered(5.1, 2, 5)
    assert (retries_used(backoff, 1, [10, 60]) == 0) == is_held


def test_a_page_that_was_refused_alone_for_long_slows_nothing_and_is_still_held():
    backoff = Backoff(answers=50)
    retries_used(backoff, 1, [0, 1, 2, 3])
    backoff.answered(5.1, 2, 5)
    assert not backoff.is_slowing(5.1)
    assert retries_used(backoff, 1, [10]) == 0


@pytest.mark.parametrize("then_answered", [["good"], ["good", "waited for"], ["waited for"]])
def test_after_a_wait_in_vain_a_window_is_waited_for_only_if_that_page_has_worked(then_answered):
    backoff = Backoff(answers=50)
    retries_used(backoff, "first", range(10))
    backoff.answered(10.1, "first", 10)  # after an outage, the throttle is on
    retries_used(backoff, "waited for", range(20, 160, 10))
    for now, page in enumerate(then_answered, 160):
        backoff.answered(now + 0.1, page, now)
    retries_used(backoff, "struck", [170])
    backoff.answered(171.1, "good", 171)
    assert retries_used(backoff, "struck", [172]) == 0  # for the time of a few requests
    assert (retries_used(backoff, "struck", [180]) == 0) == ("waited for" in then_answered)


def test_a_host_whose_hold_was_used_up_gets_a_whole_one_after_it_is_given_up():
    host = Host()
    host.go_down(100)
    host.serve(100)
    while not (rest := host.refuse(host.now).dropping):
        pass
    host.now += rest
    assert host.waits_for("a") == pytest.approx(host.options.hold, abs=1)


def test_once_the_hold_is_used_up_one_refusal_still_pauses_nothing():
    host = Host()
    host.waits_for("broken")
    host.serve(100)
    assert host.refuse("a")[:2] == (0, 1)


def test_a_wait_in_vain_uses_up_the_hold_even_if_the_answer_left_between_two_refusals():
    host = Host()
    host.waits_for("broken")
    host.refuse("broken too")
    host.answer(sent=host.last_sent - 0.001)
    host.serve(100)
    assert host.waits_for("a") < 1


def test_a_last_page_that_fails_again_is_not_waited_for_if_those_beside_it_have_worked():
    host = Host()
    host.now = 1
    host.refuse("broken")
    host.answer(sent=0.99)
    assert host.refuse("broken").retries_used == 2


@pytest.mark.parametrize("has_broken_page", [False, True])
def test_two_such_pages_are_waited_for_unless_the_host_has_had_a_broken_one(has_broken_page):
    host = Host()
    if has_broken_page:
        host.refuse("broken")
    host.answer()
    host.refuse("a", sent=host.now)
    host.refuse("b", sent=host.now - 0.005)
    host.answer(sent=host.now - 0.025)
    assert (host.waits_for("a") < 1) == has_broken_page


def test_a_broken_page_that_says_429_without_retry_after_is_not_waited_for():
    host = Host()
    host.strike("broken")
    assert host.waits_for("broken", status=429) < 1


def test_a_brief_outage_late_in_a_crawl_costs_its_page_one_strike():
    host = Host()
    host.now = 1000
    host.go_down(0.5, pages=["a", "b"])
    host.serve(100)
    assert host.waits_for("a") < 1
    free = 0
    while not host.refuse("b", retry_after=1, status=429).retries_used:
        free += 1
        host.answer()
    assert free == 5  # a page that never had a strike gets one more


@pytest.mark.parametrize(("answer_took", "refusal_took"), [(0.01, 2), (5, 30)])
def test_a_page_that_times_out_while_others_are_answered_is_not_waited_for(
    answer_took, refusal_took
):
    host = Host()
    host.now = 100
    host.answer(took=answer_took)
    assert host.refuse("broken", sent=host.now - refusal_took).retries_used == 1


def test_a_host_whose_pages_often_time_out_is_paused_later_but_still_paused():
    host = Host()
    host.now = 100
    host.answer()
    for page in range(30):
        host.refuse(page, sent=70)
    paused = [host.refuse(f"new {page}").pause > 0 for page in range(12)]
    assert not any(paused[:6])
    assert paused[-1]


def test_a_host_with_very_many_broken_pages_does_not_fill_the_memory():
    history = History(0, 0)
    for page in range(110_000):
        history.refused(1, page, 0, has_retry_after=False)
    assert 0 not in history.pages
    assert 50_000 in history.pages


@pytest.mark.parametrize(("answer_took", "refusal_took"), [(0.01, 0.5), (5, 9)])
def test_a_refusal_that_is_little_slower_than_the_answers_may_begin_an_outage(
    answer_took, refusal_took
):
    host = Host()
    host.now = 100
    host.answer(took=answer_took)
    assert host.refuse("a", sent=host.now - refusal_took).retries_used == 0


def test_a_time_out_with_no_answer_meanwhile_may_begin_an_outage():
    host = Host()
    host.answer()
    assert host.refuse("a", took=30).retries_used == 0


def test_a_page_pays_for_its_free_retries_only_once():
    host = Host()
    host.strike("broken")
    assert [host.refuse("broken").retries_used for _ in range(2)] == [2, 1]


def test_an_answer_gives_no_strike_to_a_page_that_left_after_it():
    host = Host()
    host.refuse("before", took=1)
    host.refuse("after", sent=0.9)
    host.answer(sent=0.5)
    host.refuse("new")
    assert host.refuse("before").retries_used
    assert not host.refuse("after").retries_used


def test_a_page_gets_its_strike_from_an_answer_that_left_while_it_was_in_flight():
    host = Host()
    host.refuse("a", took=1)
    host.answer(sent=0.9)
    host.refuse("b")
    assert host.refuse("a").retries_used


def test_a_page_that_has_worked_since_its_refusal_is_waited_for_like_any_other():
    host = Host()
    host.refuse("a")
    host.answer("a")
    assert host.waits_for("a") > 100


def test_retry_after_that_came_with_an_earlier_refusal_has_helped_too():
    host = Host()
    host.refuse("a", retry_after=1)
    host.refuse("a")
    host.answer("a")
    host.strike("b")
    assert host.waits_for("b", retry_after=1) > 100


def test_a_page_that_works_again_without_retry_after_says_nothing_for_that_header():
    host = Host()
    host.refuse("a")
    host.answer("a")
    host.strike("broken")
    assert host.waits_for("broken", retry_after=1) < 1


def test_an_outage_gives_its_time_back_to_the_hold_only_once():
    host = Host()
    host.go_down(50, pages="abc")
    host.answer()
    for page in "abc":
        host.answer(page)
    host.serve(100)
    assert host.waits_for("d") == pytest.approx(host.options.hold, abs=1)


def test_even_a_host_that_refuses_most_requests_is_paused_when_it_refuses_all():
    host = Host(answers=0)
    for page in range(300):
        host.refuse(page, sent=host.now)
        if page % 4 == 0:
            host.answer(sent=host.now)
    host.answer()
    assert any(host.refuse(f"new {page}").pause for page in range(25))


def test_one_refusal_pauses_nothing_however_well_the_host_has_worked():
    assert Host(answers=1_000_000).refuse("a").pause == 0


# Behind a limiter, good pages get strikes too.


@pytest.mark.parametrize("outages", [[10], [10, 3]])
def test_behind_a_limiter_a_struck_page_is_waited_for_through_two_of_the_longest_outages(outages):
    host, lengths = Host(), []
    for seconds in outages:
        began = host.now
        host.go_down(seconds)
        host.answer("down")
        lengths.append(host.now - began)
    host.strike("a")
    assert 2 * max(lengths) < host.waits_for("a") < 3 * max(lengths)


def test_behind_a_limiter_no_page_is_waited_for_beyond_the_hold():
    host = Host(hold=20)
    host.go_down(10)
    host.answer("down")
    host.strike("a")
    assert host.waits_for("a") < 21


@pytest.mark.parametrize(("rate", "least", "most"), [(1, 5, 15), (200, 0.3, 1)])
def test_behind_a_limiter_a_struck_page_gets_a_moment_and_a_few_requests_time(rate, least, most):
    host = Host()
    host.crawl(token_bucket(rate, 5), pages=200, took=0.1 / rate)
    host.strike("a")
    assert least < host.waits_for("a", took=0.1 / rate) < most


def test_after_a_wait_in_vain_a_real_outage_does_not_bring_back_the_wait_for_windows():
    host = Host()
    host.go_down(10)
    host.answer("down")
    host.waits_for("broken")
    host.answer()
    host.go_down(1)
    host.answer("down")
    host.strike("a")
    assert host.waits_for("a") < 15

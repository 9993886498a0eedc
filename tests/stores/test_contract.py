"""What every store promises, as seen by workers that share one."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from scrapy_robots_rfc._core.copies import DAY
from scrapy_robots_rfc._stores.protocol import LEASE, Found
from tests.stores.helpers import (
    BODY,
    DOWN,
    KEY,
    OTHER,
    FileBackEnd,
    RedisBackEnd,
    Worker,
    copy,
)


def about(seconds):
    """Redis's clock runs on while a test does."""
    return pytest.approx(seconds, abs=2)


@pytest.fixture(params=["file", "redis"])
def back_end(request, tmp_path):
    if request.param == "redis":
        return RedisBackEnd(request.getfixturevalue("server"))
    return FileBackEnd(tmp_path / "state.db")


@pytest.fixture
def new(back_end, closing):
    return lambda: closing(Worker(back_end.store()))


@pytest.fixture
def skip(back_end):
    return back_end.skip


def test_one_claim_at_a_time(new):
    a, b = new(), new()
    assert a.look_up(KEY, 100) == Found(None, None, True)
    assert b.look_up(KEY, 100) == Found(None, None, False)
    assert a.look_up(KEY, 100).claimed
    assert b.look_up(OTHER, 100).claimed
    b.release_claim(KEY)
    assert not b.renew_claim(KEY)
    assert not b.look_up(KEY, 100).claimed
    a.release_claim(KEY)
    assert b.look_up(KEY, 100).claimed


def test_the_previous_copy_is_kept_for_a_week_from_the_change(new, skip):
    a = new()
    a.save_previous(KEY, copy())
    skip(7 * DAY - 10)
    a.save_copy(KEY, copy(b"new"))
    found = new().look_up(KEY, 100)
    assert (found.copy.answer.body, found.previous.answer.body) == (b"new", BODY)
    assert found.previous.age == about(7 * DAY - 10)
    skip(20)
    assert a.look_up(KEY, 100).previous is None


def test_each_agent_has_records_and_a_claim_of_its_own(new):
    a, b, beta = new(), new(), KEY._replace(agent="betabot")
    assert a.look_up(KEY, 100).claimed
    a.save_previous(KEY, copy(b"old"))
    a.save_copy(KEY, copy())
    a.save_outage(KEY, DOWN)
    assert b.look_up(beta, 100) == Found(None, None, True)
    b.save_copy(beta, copy(b"for beta"))
    found = a.look_up(KEY, 100)
    assert (found.copy.answer.body, found.outage.status) == (BODY, 503)


def test_a_claim_lasts_a_lease_from_its_last_renewal(new, skip):
    a, b = new(), new()
    a.look_up(KEY, 100)
    skip(LEASE - 5)
    assert a.renew_claim(KEY) is True
    skip(LEASE - 5)
    assert not b.look_up(KEY, 100).claimed
    skip(6)
    assert a.renew_claim(KEY) is False
    assert b.look_up(KEY, 100).claimed


@pytest.mark.parametrize(
    "saved",
    [
        copy(age=30),
        copy(b""),
        copy(None, status=404),
        copy(url="https://www.a.test/r?é", max_age=3600.0),
        copy(bytes(range(256)) * 2000),
        copy(b"<html>", is_challenge=True),
    ],
    ids=["plain", "empty", "missing", "redirected", "large", "challenge"],
)
def test_a_fresh_copy_comes_back_whole_and_needs_no_claim(new, saved):
    a, b = new(), new()
    a.save_copy(KEY, copy(b"an earlier one"))
    a.save_copy(KEY, saved)
    answer = saved.answer._replace(source=b.store.kind)
    assert b.look_up(KEY, 100) == ((answer, about(saved.age)), None, False, None)


@pytest.mark.parametrize(
    ("age", "ttl", "max_age", "due"),
    [
        (90, 100, None, False),
        (110, 100, None, True),
        (110, 100, 500, True),
        (110, 500, 100, True),
        (50, 500, 0, False),
        (70, 500, 0, True),
        (0, 0, None, True),
    ],
)
def test_a_fetch_is_due_once_the_copy_is_stale(new, age, ttl, max_age, due):
    new().save_copy(KEY, copy(age=age, max_age=max_age))
    found = new().look_up(KEY, ttl)
    assert (found.copy.answer.body, found.claimed) == (BODY, due)


def test_a_copy_is_kept_for_a_week(new, skip):
    a = new()
    a.save_copy(KEY, copy())
    skip(6 * DAY)
    assert a.look_up(KEY, DAY).copy.age == about(6 * DAY)
    skip(DAY + 1)
    assert a.look_up(KEY, DAY).copy is None


def test_an_outage_keeps_the_last_good_copy_and_its_backoff(new, skip):
    a, b = new(), new()
    a.save_copy(KEY, copy(age=500))
    a.save_outage(KEY, DOWN)
    found = b.look_up(KEY, 100)
    assert found.copy.answer.body == BODY
    assert found[1:3] == ((about(5), about(50), 3, "HTTP 503", 503), False)
    skip(60)
    assert b.look_up(KEY, 100)[1:3] == ((about(65), about(-10), 3, "HTTP 503", 503), True)
    skip(120)
    assert b.look_up(KEY, 100).outage is None


def test_an_attempt_that_is_all_but_due_is_claimed(new):
    new().save_outage(KEY, DOWN._replace(retry_in=0.09, problem="\x1b[2J\ud800"))
    found = new().look_up(KEY, 100)
    assert found.claimed
    assert found.outage[3:] == (r"\x1b[2J\ud800", 503)


def test_a_copy_ends_the_outage(new):
    a = new()
    a.save_outage(KEY, DOWN)
    a.save_copy(KEY, copy())
    assert new().look_up(KEY, 100).outage is None


def test_one_turn_at_a_time_and_the_delay_runs_from_its_end(new, skip):
    a, b = new(), new()
    assert a.take("h", 10) == 0
    assert b.take("h", 10) == 10
    assert b.take("other", 10) == 0
    skip(8)
    a.give_back_turn("h", 10, used=True)
    wait = b.take("h", 10)
    assert wait == about(10)
    skip(wait)
    assert b.take("h", 10) == 0


def test_the_larger_delay_holds_until_a_turn_is_used_with_a_smaller_one(new, skip):
    a, b = new(), new()
    a.use("h", 15)
    assert b.take("h", 5) == about(15)
    skip(15.1)
    b.use("h", 5)
    assert b.take("h", 0) == about(5)
    assert b.take("h", 12) == about(12)


def test_a_long_delay_outlasts_many_waits(new, skip):
    a = new()
    a.use("h", 1000)
    assert a.take("h", 0) == LEASE
    skip(990)
    assert a.take("h", 0) == about(10)


def test_an_unused_turn_costs_nothing(new):
    a = new()
    assert a.take("h", 60) == 0
    a.give_back_turn("h", 60, used=False)
    assert new().take("h", 60) == 0


def test_workers_are_served_in_the_order_they_asked(new):
    a, b, c = new(), new(), new()
    a.take("h", 5)
    assert (b.take("h", 5), c.take("h", 5)) == (5, 10)
    a.give_back_turn("h", 5, used=False)
    assert c.take("h", 5) > 0
    assert a.take("h", 5) > 0
    assert b.take("h", 5) == 0
    b.give_back_turn("h", 5, used=False)
    assert a.take("h", 5) > 0
    assert c.take("h", 5) == 0


def test_a_place_in_line_lapses_after_its_grace(new, skip):
    a, late, c = new(), new(), new()
    a.use("h", 5)
    late.take("h", 5, grace=8)
    skip(10)
    assert c.take("h", 5) > 0
    skip(4)
    assert c.take("h", 5) == 0


def test_a_worker_that_stops_leaves_the_line(new):
    a, b, c = new(), new(), new()
    a.take("h", 60)
    b.take("h", 60)
    a.give_back_turn("h", 60, used=False)
    b.leave_line("h")
    assert c.take("h", 60) == 0


def test_only_giving_back_by_its_holder_ends_a_turn(new):
    a, b = new(), new()
    a.take("h", 0)
    a.leave_line("h")
    for used in (False, True):
        b.give_back_turn("h", 0, used)
        assert b.take("h", 0) > 0
    assert (a.renew_turn("h"), b.renew_turn("h")) == (True, False)
    assert a.take("h", 0) == 0  # as when the reply to its first call was lost


def test_the_delay_runs_from_the_end_of_a_lost_lease(new, skip):
    a, b = new(), new()
    a.take("h", 10)
    skip(LEASE - 5)
    assert a.renew_turn("h") is True
    skip(LEASE + 3)
    assert a.renew_turn("h") is False
    assert b.take("h", 0) == about(7)
    skip(7.1)
    assert b.take("h", 0) == 0


def test_a_request_sent_on_a_lost_lease_still_starts_the_delay(new, skip):
    a, b = new(), new()
    a.take("h", 10)
    skip(LEASE + 11)
    assert b.take("h", 10) == 0
    a.give_back_turn("h", 10, used=True)
    b.give_back_turn("h", 10, used=False)
    assert b.take("h", 10) == about(10)


def test_a_turn_that_the_store_never_saw_taken_leaves_its_delay(new):
    new().give_back_turn("h", 10, used=True)
    assert new().take("h", 0) == about(10)


def test_no_turn_is_given_during_a_pause(new, skip):
    a, b = new(), new()
    assert a.take("h", 0) == 0
    b.announce_pause("h", 30)
    assert a.take("h", 0) == LEASE  # not even to its holder
    a.leave_line("h")
    assert b.take("other", 0) == 0
    skip(20)
    assert b.take("h", 0) == about(10)
    skip(10.1)
    assert b.take("h", 0) == 0


def test_a_pause_does_not_hold_a_worker_that_would_not_keep_so_long_a_one(new):
    a = new()
    new().announce_pause("h", 15)
    assert a.take_turn("h", 0, 0.5, 16) == about(15)
    assert a.take_turn("h", 0, 0.5, 13) == 0  # as in `about`, Redis's clock may run on for 2 s


def test_a_pause_is_extended_and_never_shortened(new):
    a, b, c = new(), new(), new()
    a.announce_pause("h", 10)
    b.announce_pause("h", 1)
    assert c.new_pauses() == [("h", about(10))]
    assert c.take("h", 0) == about(10)
    b.announce_pause("h", 15)
    for worker in (a, c, new()):
        assert worker.new_pauses() == [("h", about(15))]


def test_each_other_worker_hears_of_a_pause_once(new):
    a, b = new(), new()
    assert b.new_pauses() == []
    for host in ("h", "é.test"):
        a.announce_pause(host, 30)
        assert b.new_pauses() == [(host, about(30))]
        assert a.new_pauses() == b.new_pauses() == []


def test_a_late_worker_learns_the_running_pauses_however_many_came_since(new, skip):
    store = new().store
    with store.batch():
        store.announce_pause("long", 500)
        for n in range(1200):
            store.announce_pause(f"short{n}", 50)
    assert len(new().new_pauses()) == 1201
    skip(100)
    assert new().new_pauses() == [("long", pytest.approx(400, abs=30))]


def test_a_pause_has_bounds(new):
    a = new()
    for host, seconds in {"endless": float("inf"), "none": 0, "past": -5}.items():
        a.announce_pause(host, seconds)
    assert new().new_pauses() == [("endless", about(7 * DAY))]


def test_the_calls_of_a_batch_take_effect_in_order(new):
    store = new().store
    with store.batch():
        before = store.look_up(KEY, 100)
        store.save_copy(KEY, copy())
        after = store.look_up(KEY, 100)
        first = store.take_turn("h", 10, 1)
        store.give_back_turn("h", 10, True)
        pauses = store.new_pauses()
        second = store.take_turn("h", 10, 1)
    assert (before().copy, after().copy.answer.body) == (None, BODY)
    assert (first(), pauses(), second()) == (0, [], about(10))


def test_a_batch_that_its_caller_breaks_off_does_nothing(new):
    a, b = new(), new()
    b.announce_pause("paused", 30)

    def break_off():
        with a.store.batch():
            a.store.new_pauses()
            a.store.take_turn("h", 10, 1)
            raise KeyError

    with pytest.raises(KeyError):
        break_off()
    assert a.new_pauses() == [("paused", about(30))]
    assert b.take("h", 10) == 0


def test_a_worker_keeps_what_it_holds_across_a_probe_in_another_thread(new):
    a = new()
    a.take("h", 10)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(a.store.probe).result()
        assert thread.submit(a.renew_turn, "h").result()
    assert a.renew_turn("h")

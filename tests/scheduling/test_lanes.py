"""The order in which our queue's lanes are served."""

from collections import Counter

import pytest

from scrapy_robots_rfc._admission.lanes import Lane, Lanes, Readiness
from scrapy_robots_rfc._rfc.origins import origin_of


class Queue:
    """Each lane is named by one letter, which is also its host and its slot."""

    def __init__(self):
        self.readiness, self.load, self.may_fetch = {}, Counter(), True
        self.looks = 0
        self.lanes = Lanes(self._readiness, lambda: self.may_fetch, self.load.__getitem__)

    def _readiness(self, lane):
        self.looks += 1
        return self.readiness.get(lane.name, Readiness.READY)

    def add(self, name, size, priority=0, slot=None, host=None):
        host = host or name
        lane = Lane(name, slot or name, host, origin_of(f"http://{host}/"))
        self.lanes.grow(lane, priority, size)

    def pop(self, most=100):
        names = ""
        while len(names) < most and (lane := self.lanes.choose()):
            self.lanes.shrink(lane, lane.size - 1, lane.priority)
            names += lane.name
        return names


@pytest.fixture
def queue():
    return Queue()


def test_slots_take_turns(queue):
    for name, size in zip("abc", (3, 1, 2), strict=True):
        queue.add(name, size)
    assert (queue.pop(), queue.lanes.size) == ("abcaca", 0)


def test_the_least_busy_slot_goes_first(queue):
    queue.add("a", 1), queue.add("b", 1), queue.add("c", 1)
    queue.load.update(a=2, b=1, c=3)
    assert queue.pop() == "bac"


def test_priority_holds_within_a_slot(queue):
    queue.add("a", 2, 0, slot="s"), queue.add("b", 2, 5, slot="s")
    assert queue.pop() == "bbaa"


def test_a_blocked_lane_costs_nothing_until_its_host_is_woken(queue):
    queue.add("a", 3), queue.add("b", 50)
    queue.readiness["a"] = Readiness.BLOCKED
    assert (queue.pop(), queue.looks, queue.lanes.backlog("a")) == ("b" * 50, 51, 3)
    del queue.readiness["a"]
    assert queue.pop() == ""
    assert (queue.lanes.wake("a", False), queue.pop()) == (True, "aaa")


def test_a_host_that_takes_one_at_a_time_wakes_only_its_best_lane(queue):
    queue.add("a", 1, 0, host="h"), queue.add("b", 1, 9, host="h")
    queue.readiness.update(a=Readiness.BLOCKED, b=Readiness.BLOCKED)
    assert queue.pop() == ""
    queue.readiness.clear()
    queue.lanes.wake("h", only_the_best=True)
    assert (queue.pop(), queue.lanes.backlog("h")) == ("b", 1)


def test_new_origins_wait_for_a_free_fetch_and_then_alternate_with_known_ones(queue):
    queue.add("x", 1), queue.add("y", 1), queue.add("a", 4)
    queue.readiness.update(x=Readiness.NEW, y=Readiness.NEW)
    queue.may_fetch = False
    assert queue.pop(2) == "aa"
    queue.may_fetch = True
    assert queue.pop() == "xaya"

"""The limits on requests in flight."""

from math import inf

from scrapy_robots_rfc._pacing.limits import PATIENCE, Places, Sockets, WaitingRoom


class Asker:
    woken = False

    def wake(self):
        self.woken = True


def test_places_go_out_in_the_order_of_asking():
    places, (a, b, c) = Places(lambda: 1), (Asker() for _ in range(3))
    assert [places.take(one) for one in (a, b, c)] == [True, False, False]
    places.leave(a)
    assert (b.woken, c.woken, places.take(c), places.take(b)) == (True, False, False, True)


def test_one_that_leaves_the_line_frees_no_place():
    places, (a, b, c) = Places(lambda: 1), (Asker() for _ in range(3))
    for one in (a, b, c):
        places.take(one)
    places.leave(b)
    assert (list(places.occupants), c.woken) == ([a], False)


def test_the_waiting_room_takes_the_next_when_one_leaves():
    room, (a, b) = WaitingRoom(), (Asker() for _ in range(2))
    for one in (a, b):
        room.enter(one, limit=1)
    assert room.inside == {a}
    room.leave(a)
    assert room.inside == {b}


def test_the_oldest_fetch_is_cut_off_once_it_is_slow_and_another_needs_its_socket():
    sockets, (a, b, c) = Sockets(2), (Asker() for _ in range(3))
    assert [sockets.take(one, n, False) for n, one in enumerate((a, b))] == [0, 0]
    assert (sockets.take(c, 1, False), sockets.cut_off) == (PATIENCE - 1, set())
    assert (sockets.take(c, PATIENCE, False), sockets.cut_off) == (inf, {a})
    sockets.leave(a)
    assert (c.woken, sockets.take(c, PATIENCE, False)) == (True, 0)


def test_slow_fetches_leave_a_quarter_of_the_sockets_to_quick_ones():
    sockets = Sockets(4)
    assert [sockets.take(Asker(), 0, True) for _ in range(4)] == [0, 0, 0, inf]
    assert sockets.take(Asker(), 0, False) == 0

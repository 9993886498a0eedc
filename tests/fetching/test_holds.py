"""When a robots.txt that is unreachable is tried again, and for how long."""

import pytest

from tests.harness.judge import LEAST_WAIT, LONGEST_STEP
from tests.harness.pairs import HOLD, Walker, fetches_in, play
from tests.harness.web import Reply, gaps, in_turn, rules

pytestmark = pytest.mark.virtual

DAY = 86400
DOWN = Reply("", 503)


def one_request(robots, **settings):
    def scene(side):
        side.crawl([side.site(robots=robots, latency=0.001).url("/")], settings=settings)

    return play(scene)


def test_the_steps_between_attempts_double_up_to_30_seconds():
    steps = gaps(one_request(DOWN).hits)[:6]
    for step, longest in zip(steps, [1, 2, 4, 8, 16, LONGEST_STEP], strict=True):
        assert 0.75 * longest <= step <= longest + 0.01  # each is shortened a little, at random


@pytest.mark.parametrize("hold", [HOLD, 10, 0])
def test_the_last_attempt_comes_at_the_end_of_the_hold(hold):
    ours = one_request(DOWN, ROBOTSTXT_RFC_HOLD=hold)
    assert ours.ends == {"unreachable": 1}
    assert sum(gaps(ours.hits)) == pytest.approx(hold, abs=0.5)
    assert hold or len(ours.hits) == 1


def test_the_rest_after_giving_up_grows_to_five_minutes():
    def scene(side):
        urls = side.site(robots=DOWN).urls(150)
        side.crawl([target for url in urls for target in (url, 10)])

    assert 300 <= max(gaps(play(scene).hits)) <= 300 + 10.1  # it ends with the next request


@pytest.mark.parametrize(
    ("closed_ports", "unknown_names", "hold", "seconds"),
    [
        (20, 0, HOLD, HOLD),
        (21, 0, HOLD, LEAST_WAIT),
        (0, 1, HOLD, 10),
        (21, 1, 3, 3),
    ],
)
def test_only_dead_names_and_lists_of_dead_hosts_get_a_short_hold(
    closed_ports, unknown_names, hold, seconds
):
    def scene(side):
        dead = [side.web.dead_url() for _ in range(closed_ports)]
        dead += [f"http://gone{n}.com/" for n in range(unknown_names)]
        # The page that works shows that the fault is not in our own network.
        side.crawl([side.site().url("/"), 1, *dead], settings={"ROBOTSTXT_RFC_HOLD": hold})

    ours = play(scene)
    assert ours.ends == {"unreachable": closed_ports + unknown_names}
    assert seconds <= ours.seconds - 1 <= seconds + 2


@pytest.fixture
def two_requests(virtual_clock, monkeypatch):
    """Crawl a site's /0, and a path of it a long time after that has ended."""
    monkeypatch.setattr("tests.harness.reactor.LONGEST_VIRTUAL_CRAWL", 100 * DAY)

    def crawl(robots, seconds, path="/1"):
        class Later(Walker):
            def _go_on(self, request):
                if request.url.endswith("/0"):
                    virtual_clock.now += seconds
                    yield self.ask(request.url.replace("/0", path))

        return play(lambda side: side.crawl([side.site(robots=robots).url("/0")], spider=Later))

    return crawl


@pytest.mark.parametrize(("path", "ends"), [("/1", {}), ("/private", {"rule": 1})])
def test_the_last_good_copy_outlasts_any_outage(two_requests, path, ends):
    ours = two_requests(in_turn(rules("Disallow: /private"), DOWN), 40 * DAY, path)
    assert len(fetches_in(ours.hits)) > 1
    assert (len(ours.got), ours.ends) == (2 - len(ends), ends)


def test_an_outage_that_nobody_watched_gets_a_new_hold(two_requests):
    first = []

    def robots(hit):
        first.append(hit.time)
        return DOWN if hit.time - first[0] < HOLD + 3600 + 60 else rules()

    ours = two_requests(robots, 3600)
    assert (len(ours.got), ours.ends) == (1, {"unreachable": 1})


@pytest.mark.parametrize(("seconds", "fetches"), [(DAY - 5, 1), (DAY + 5, 2)])
def test_retry_after_is_kept_for_a_day_at_most(two_requests, seconds, fetches):
    ours = two_requests(in_turn(Reply("", 503, {"Retry-After": 10 * DAY}), rules()), seconds)
    assert (len(fetches_in(ours.hits)), len(ours.got)) == (fetches, fetches - 1)

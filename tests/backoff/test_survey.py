"""Requests that a survey has put back, when they come again in another shape or another run."""

import asyncio
from itertools import count

import pytest

from tests.backoff.test_giving_up import ONE_TRY, SHORT_HOLD
from tests.backoff.test_whose_fault import error, number
from tests.harness.pairs import play

pytestmark = pytest.mark.virtual


def test_a_request_that_a_middleware_signs_anew_is_put_back_twice_at_most():
    passes = count()

    class Signs:
        def process_request(self, request):
            if not request.url.endswith(".txt"):
                request._set_body(str(next(passes)))

    def scene(side):
        settings = SHORT_HOLD | ONE_TRY | {"DOWNLOADER_MIDDLEWARES": {Signs: 543}}
        side.crawl(side.serve(lambda hit: error(503)).urls(120), settings=settings)

    ours = play(scene)
    assert len(ours.failures) == 120
    assert next(passes) <= 3 * 120


def test_a_job_that_was_stopped_in_a_survey_searches_its_whole_backlog_again(tmp_path):
    settings = SHORT_HOLD | ONE_TRY | {"JOBDIR": str(tmp_path), "DOWNLOAD_DELAY": 0.1}

    good, stops = set(), []

    def answer(hit):
        if number(hit) > 280 and not stops:
            stops.append(asyncio.ensure_future(hit.crawler.engine.close_spider_async()))
        return number(hit) not in good and error(503)

    def scene(side):
        side.crawl(side.serve(answer).urls(300, "/"), settings=settings)
        assert side.stat("scheduler/enqueued") > 450
        assert "backoff" not in side.ends
        side.restart()
        good.update(range(60, 80))
        side.crawl([], settings=settings)

    assert set(play(scene).ends) == {503}

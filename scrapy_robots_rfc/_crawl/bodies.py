"""Reading the response for robots.txt."""

import time

from scrapy.http import Response

from .._core import answers, bodies
from .._core.answers import Answer
from .._core.bodies import BadBody
from .._rfc.lines import SIZE_LIMIT
from .hops import Hop


def bounded(response: Response, hop: Hop) -> Response:
    """Return the response with a plain body that is at most one byte over the size limit."""
    body = b""
    if answers.has_rules(response.status):
        if "download_stopped" in response.flags and hop.received <= bodies.WIRE_LIMIT:
            raise BadBody("a signal handler stopped the download")
        body = bodies.decoded(response.body, _header(response, "Content-Encoding"))
        hop.status_is_lost = hop.status_is_lost and not bodies.is_text_view(body)
        body = bodies.file_in(body)[: SIZE_LIMIT + 1]
    response.headers.pop("Content-Encoding", None)
    return response if body == response.body else response.replace(body=body)


def answer_in(response: Response, hop: Hop, source: str) -> Answer:
    status = response.status
    if answers.is_unreachable(status):
        asked, date = _header(response, "Retry-After"), _header(response, "Date")
        retry_after = answers.retry_after_in(asked, time.time(), date)
        return Answer(hop.url, status, problem=f"HTTP {status}", retry_after=retry_after)
    # A response that a middleware made, as those for Selenium do, has not been bounded yet.
    body = bounded(response, hop).body if answers.has_rules(status) else None
    max_age = answers.max_age_in(_header(response, "Cache-Control"))
    return Answer(hop.url, status, body, max_age=max_age, source=source)


def _header(response: Response, name: str) -> str:
    return b",".join(response.headers.getlist(name)).decode("latin-1")

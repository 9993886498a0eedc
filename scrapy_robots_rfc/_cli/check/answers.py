"""Saying on stderr how each site answered for robots.txt and tdmrep.json, and what follows."""

import re
from collections.abc import Iterable

from ..._admission.trips import Listener, RobotsCopy
from ..._core.answers import Answer
from ..._core.copies import Copy
from ..._fetch.records import Fetch, FetchListener
from ..._optouts.tdmrep import PATH, TdmRep
from ..._rfc.internal import has_groups
from ..._rfc.origins import Origin
from ..._rfc.robots import RobotsTxt
from ..terminal import complain

_HTML = re.compile(rb"<(?:!doctype\s+html|html|head|body)\b", re.IGNORECASE)
_ALLOWED = "so everything is allowed"


class RobotsAnswers(Listener):
    """Keeps the lines about robots.txt, so that they can be printed in the order of the URLs."""

    def __init__(self) -> None:
        self._lines: dict[Origin, str | None] = {}

    def answered(self, fetch: Fetch, answer: Answer, copy: RobotsCopy) -> None:
        self._lines[fetch.origin] = describe_answer(fetch.origin.robots_url, answer)

    def show(self, first: Iterable[Origin] = ()) -> None:
        for origin in [*first, *self._lines]:
            if line := self._lines.pop(origin, None):
                complain(line)


class TdmRepAnswers(FetchListener):
    """Says on stderr how a site answered for tdmrep.json, unless it simply gave a file."""

    def answered(self, fetch: Fetch, answer: Answer, copy: Copy[TdmRep]) -> None:
        account = f"unreachable ({answer.problem})" if answer.problem else f"HTTP {answer.status}"
        if answer.body is None:
            account += ", so it reserves nothing"
        elif copy.file and copy.file.problem:
            account += f", but {copy.file.problem}, so what it may reserve is allowed"
        elif answer.status == 200:
            return
        complain(f"{fetch.origin.name}{PATH}: {account}")


def describe_answer(url: str, answer: Answer) -> str | None:
    """Say in a line how a site answered and what follows, unless it simply gave a file."""
    if answer.source == "file":
        return f"{url}: not fetched; robots_file gives {answer.url}, {_content_of(answer)}"
    where = url if answer.url == url else f"{url}, redirected to {answer.url}"
    if answer.problem:
        return f"{where}: unreachable ({answer.problem})"
    content = _content_of(answer)
    if (answer.url, answer.status, content) == (url, 200, _size_of(answer.body or b"")):
        return None
    return f"{where}: HTTP {answer.status}, {content}"


def _size_of(body: bytes) -> str:
    return f"{len(body)} bytes"


def _content_of(answer: Answer) -> str:
    if answer.is_challenge:
        return f"a bot challenge, which counts as no file, {_ALLOWED}"
    if answer.body is None:
        if answer.status and answer.status < 400:
            return f"a redirect that leads to no file, {_ALLOWED}"
        return f"which counts as no file, {_ALLOWED}"
    robots = RobotsTxt.parse(answer.body)
    if robots.truncated:
        size = "longer than 2 MiB; only the lines before that limit are read"
    else:
        size = _size_of(answer.body)
    if has_groups(robots):
        return size
    if _HTML.search(answer.body):
        return f"an HTML page with no rules, {_ALLOWED}"
    return f"{size}, no User-agent line, {_ALLOWED}"

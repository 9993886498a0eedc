"""Saying on stderr how each site answered for robots.txt and its other files, and what follows."""

import re
from collections.abc import Iterable

from ..._admission.events import Listener
from ..._admission.trips import RobotsCopy
from ..._core.answers import Answer
from ..._core.copies import Copy
from ..._core.readings import read_from
from ..._fetch.records import Fetch, FetchListener
from ..._optouts.sources import Document, FileSource, Reading
from ..._rfc.internal import has_groups
from ..._rfc.origins import Origin
from ..._rfc.robots import RobotsTxt
from ..terminal import complain

_HTML = re.compile(rb"<(?:!doctype\s+html|html|head|body)\b", re.IGNORECASE)
_OPTS_OUT = "it refuses every purpose but search"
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


class FileAnswers(FetchListener):
    """Says on stderr how a site answered for a file with opt-outs, unless it simply gave one."""

    def __init__(self, source: FileSource) -> None:
        self._source = source

    def answered(self, fetch: Fetch, answer: Answer, copy: Copy[Document]) -> None:
        account = f"unreachable ({answer.problem})" if answer.problem else f"HTTP {answer.status}"
        file = copy.file
        is_linked = self._source.is_linked
        if answer.problem or read_from(copy, Reading(self._source)).problem:
            account += f", so {_OPTS_OUT if is_linked else 'what it may reserve is allowed'}"
        elif answer.body is None:
            account += ", so it reserves nothing"
        elif file and file.problem:
            outcome = _OPTS_OUT if is_linked else "only what it plainly reserves is disallowed"
            account += f", but {file.problem}, so {outcome}"
        elif file and file.is_stand_in:
            account += f", but it is no {self._source.title} that we can read, so it says nothing"
        elif answer.status == 200:
            return
        complain(f"{fetch.url}: {account}")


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

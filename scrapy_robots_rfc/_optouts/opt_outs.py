"""A site's no to a purpose or to following links, as the audit log stores it and checks it."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from .._rfc.groups import FieldLine
from .._rfc.purposes import PURPOSES, Statement, Usage
from .._rfc.robots import ROBOTS_TARGET
from .._rfc.spelling import target_of
from .page import Page
from .sources import FILE_SOURCES, SOURCES

# The `reason` of a request that an opt-out forbids.
NOFOLLOW = "nofollow"
PURPOSE = "purpose"

_TITLES = [source.title for source in SOURCES]
_FILES = {source.title: source for source in FILE_SOURCES}


class OptOut(NamedTuple):
    """A site's no to one purpose, or to following a page's links."""

    against: str  # a purpose, or NOFOLLOW
    statement: Statement
    page: str | None = None  # for NOFOLLOW, the URL of the page with the link
    rule_of: str | None = None  # the crawler whose group says it, if that is not our own
    is_unread: bool = (
        False  # the site said nothing that we know of, but links to a file that we lack
    )

    @property
    def rule(self) -> str:
        return self.statement.rule

    @property
    def line(self) -> int | None:
        return self.statement.line

    def to_record(self) -> dict[str, Any]:
        record = {"refused": self.against, **self.statement._asdict(), "page": self.page}
        record["unread"] = self.is_unread
        return {key: value for key, value in record.items() if value not in (None, False)}

    @classmethod
    def from_record(cls, record: object) -> "OptOut":
        """Raise ValueError, with the cause, for what `to_record` cannot have written."""
        if not isinstance(record, Mapping):
            raise ValueError("the refusal is not an object")
        for key in ("name", "value"):
            if not isinstance(record.get(key), str):
                raise ValueError(f'the refusal has no text under "{key}"')
        for key, known in (("refused", (*PURPOSES, NOFOLLOW)), ("source", _TITLES)):
            if record.get(key) not in known:
                raise ValueError(f'the refusal\'s "{key}" is not one of {", ".join(known)}')
        if (line := record.get("line")) is not None and type(line) is not int:
            raise ValueError('the refusal\'s "line" is not a whole number')
        text = record["source"], record["name"], record["value"]
        if not isinstance(page := record.get("page"), str | None):
            raise ValueError('the refusal\'s "page" is not text')
        statement = Statement(False, *text, line, record.get("image") is True)
        is_unread = record.get("unread") is True
        if is_unread and (record["source"] not in _FILES or record["refused"] == NOFOLLOW):
            raise ValueError('the refusal is "unread", but its source is no file')
        return cls(record["refused"], statement, page, is_unread=is_unread)

    def applies_to(self, url: str, tokens: Iterable[str]) -> bool:
        """Read the quoted text again, and return whether it forbids this URL to this agent."""
        _, source, name, value, _, image, _ = self.statement
        pair = [(name, value)]
        page = Page(pair * (source == "header"), pair * (source == "meta"), tokens, image)
        if self.against == NOFOLLOW:
            again = page.saying(NOFOLLOW)
        elif source == "robots.txt":
            again = Usage.of_lines([FieldLine(0, name, value, True)]).statement(self.against, url)
        elif source in _FILES:
            again = _FILES[source].parse_quote(name, value).statement(self.against, url)
        else:
            again = page.statement(self.against)
        return again is not None and not again.allowed


def is_robots_txt(url: str) -> bool:
    """No opt-out applies to robots.txt, as no rule does (RFC 9309 2.2.2). Spiders may fetch it."""
    return "robots.txt" in url and target_of(url) == ROBOTS_TARGET

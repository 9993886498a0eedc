"""A site's no to a purpose or to following links, as the audit log stores it and checks it."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from .._rfc.purposes import PURPOSES, Statement
from .._rfc.robots import ROBOTS_TARGET
from .._rfc.spelling import target_of
from .page import Page
from .sources import SOURCES, FileSource, Source, as_pair

# The `reason` of a request that an opt-out forbids.
NOFOLLOW = "nofollow"
PURPOSE = "purpose"

_BY_TITLE = {source.title: source for source in SOURCES}  # as records name them


class OptOut(NamedTuple):
    """A site's no to one purpose, or to following a page's links."""

    against: str  # a purpose, or NOFOLLOW
    source: Source
    statement: Statement
    page: str | None = None  # for NOFOLLOW, the URL of the page with the link
    rule_of: str | None = None  # the crawler whose group says it, if that is not our own
    is_unread: bool = False  # the site said nothing, but links to a file that we lack

    @property
    def rule(self) -> str:
        """The text in the form of its source. Pass it through `printable` to show it."""
        return (as_pair if self.is_unread else self.source.quote)(self.statement)

    @property
    def line(self) -> int | None:
        return self.statement.line

    def to_record(self) -> dict[str, Any]:
        record = {"refused": self.against, "source": self.source.title, **self.statement._asdict()}
        record |= {"page": self.page, "unread": self.is_unread}
        return {key: value for key, value in record.items() if value not in (None, False)}

    @classmethod
    def from_record(cls, record: object) -> "OptOut":
        """Raise ValueError, with the cause, for what `to_record` cannot have written."""
        if not isinstance(record, Mapping):
            raise ValueError("the refusal is not an object")
        for key in ("name", "value"):
            if not isinstance(record.get(key), str):
                raise ValueError(f'the refusal has no text under "{key}"')
        for key, known in (("refused", (*PURPOSES, NOFOLLOW)), ("source", (*_BY_TITLE,))):
            if record.get(key) not in known:
                raise ValueError(f'the refusal\'s "{key}" is not one of {", ".join(known)}')
        if (line := record.get("line")) is not None and type(line) is not int:
            raise ValueError('the refusal\'s "line" is not a whole number')
        source = _BY_TITLE[record["source"]]
        if not isinstance(page := record.get("page"), str | None):
            raise ValueError('the refusal\'s "page" is not text')
        statement = Statement(
            False, record["name"], record["value"], line, record.get("image") is True
        )
        is_unread = record.get("unread") is True
        if is_unread and (not isinstance(source, FileSource) or record["refused"] == NOFOLLOW):
            raise ValueError('the refusal is "unread", but its source is no file')
        return cls(record["refused"], source, statement, page, is_unread=is_unread)

    def applies_to(self, url: str, tokens: Iterable[str]) -> bool:
        """Read the quoted text again, and return whether it forbids this URL to this agent."""
        reader = self.source.parse_quote(self.statement, tokens)
        if self.against == NOFOLLOW:
            again = reader.saying(NOFOLLOW) if isinstance(reader, Page) else None
        else:
            again = reader.statement(self.against, url)
        return again is not None and not again.allowed


def is_robots_txt(url: str) -> bool:
    """No opt-out applies to robots.txt, as no rule does (RFC 9309 2.2.2). Spiders may fetch it."""
    return "robots.txt" in url and target_of(url) == ROBOTS_TARGET

"""The list of the sources of opt-outs, and the record of what one of them said.

To add a source that is a file, write its reader and add it to `FILE_SOURCES`. The crawl, `Robots`,
`evidence`, the audit log and the commands all take it from there.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple, Protocol
from urllib.parse import urljoin, urlsplit

from w3lib.url import safe_url_string

from .._rfc.internal import licenses_for
from .._rfc.origins import Origin, origin_of
from .._rfc.purposes import LABELS, PURPOSES, TDM_RESERVATION, Statement, as_field
from .._rfc.robots import Policy
from . import robots_txt, rsl, tdmrep
from .page import Page, as_tag

MOST_LINKS = 10  # to files of one source, from one group of robots.txt or from one response
_LONGEST_URL = 2000


class Reader(Protocol):
    """The text of one source, ready to be asked."""

    def statement(self, purpose: str, url: str) -> Statement | None:
        """Return its yes or no to a purpose."""

    def doubt(self, purpose: str, url: str) -> str | None:
        """Where it gives no statement, say why it may have been meant to."""


class Document(Reader, Protocol):
    """The reader of a whole file."""

    problem: str | None  # why it, or a part of it, cannot be read
    is_stand_in: bool  # it is no such file at all, but for example the site's home page
    has_terms: bool  # it says something, and so is no stub that a middleware has made up

    def size(self) -> int:
        """Return an upper estimate of the bytes kept."""


@dataclass(frozen=True, eq=False)
class Source:
    """One kind of place in which a site can opt out of a purpose."""

    name: str  # in evidence, in stats, and as the type of an audit record
    title: str  # in an opt-out's record, and in messages
    quote: Callable[[Statement], str]  # writes a statement as the site did
    # Makes a reader of one statement, for our product tokens. `audit` checks a record with it.
    parse_quote: Callable[[Statement, Iterable[str]], Reader]


@dataclass(frozen=True, eq=False)
class FileSource(Source):
    """A kind of file that we fetch. Any site may have it at `path`, or else sites link to it."""

    purposes: tuple[str, ...]  # those that it can speak of
    size_limit: int
    parse: Callable[[bytes], Document]  # it gets up to one byte past the limit, and must not raise
    path: str | None = None
    links_in: Callable[[Policy], Iterable[str]] = lambda policy: ()

    @property
    def is_linked(self) -> bool:
        """Whether a site has told us that it has the file, so that to lack it is no silence."""
        return self.path is None


def as_pair(statement: Statement) -> str:
    return f"{statement.name}: {statement.value}"


ROBOTS_TXT = Source(
    name="robots_txt",
    title="robots.txt",
    quote=as_field,
    parse_quote=lambda said, tokens: robots_txt.Line(said.name, said.value),
)
TDMREP = FileSource(
    name="tdmrep",
    title="tdmrep.json",
    purposes=tuple(LABELS[TDM_RESERVATION]),
    size_limit=tdmrep.SIZE_LIMIT,
    parse=tdmrep.TdmRep.parse,
    quote=tdmrep.as_object,
    parse_quote=lambda said, tokens: tdmrep.TdmRep([(said.name, said.value)]),
    path=tdmrep.PATH,
)
LICENSE = FileSource(
    name="license",
    title="licence",
    purposes=PURPOSES,
    size_limit=rsl.SIZE_LIMIT,
    parse=rsl.License.parse,
    quote=as_pair,
    parse_quote=lambda said, tokens: rsl.License.quoted(said.value),
    links_in=licenses_for,
)
HEADER = Source(
    name="header",
    title="header",
    quote=as_field,
    parse_quote=lambda said, tokens: Page([(said.name, said.value)], (), tokens, said.image),
)
META = Source(
    name="meta",
    title="meta",
    quote=as_tag,
    parse_quote=lambda said, tokens: Page((), [(said.name, said.value)], tokens, said.image),
)

FILE_SOURCES = (TDMREP, LICENSE)
SOURCES = (ROBOTS_TXT, *FILE_SOURCES, HEADER, META)  # in the order in which they are asked


class Reading(NamedTuple):
    """What one source said, as far as we could read it. With only a `source`, it said nothing."""

    source: Source
    reader: Reader | None = None
    problem: str | None = None  # why we do not have its text
    url: str | None = None  # of a file
    outage: str | None = None  # why the file is unreachable. `reader` may then be an older copy.
    rule_of: str | None = None  # the other crawler whose group has it, or links to it
    provenance: Any = None  # that of a file's copy, for `evidence` and the audit log
    is_checked: bool = True  # False if we did not look, as in an offline replay that lacks the file
    is_made_up: bool = False  # perhaps: a downloader middleware has answered in the site's place
    in_response: bool = False  # the page's own response has it, or links to it


Said = tuple[Reading, ...]  # all that was read for one URL


def files_for(
    origin: Origin, groups: Iterable[tuple[Policy, str | None]], purposes: Iterable[str]
) -> list[Reading]:
    """Return the files to ask before a request is sent, as readings that are yet to be filled in.

    `groups` are the policies that we obey, each with the other crawler whose it is.
    """
    found: dict[tuple[Source, str | None], Reading] = {}
    for source in FILE_SOURCES:
        if set(purposes).isdisjoint(source.purposes):
            continue
        if source.path:
            found[source, None] = Reading(source, url=origin.name + source.path)
        for policy, rule_of in groups:
            for file in linked(source, origin.robots_url, source.links_in(policy)):
                found.setdefault((source, file.url), file._replace(rule_of=rule_of))
    return list(found.values())


def linked(source: FileSource, base: str, links: Iterable[str]) -> Iterator[Reading]:
    """Yield a reading for each link. One that we will not follow comes with its problem."""
    for number, link in enumerate(islice(links, MOST_LINKS + 1)):
        url, problem = _target(base, link[: _LONGEST_URL + 1])
        if number == MOST_LINKS:
            problem = f"the site links to more than {MOST_LINKS}"
        yield Reading(source, None, problem, url)


@lru_cache(maxsize=256)
def _target(base: str, link: str) -> tuple[str, str | None]:
    """Return a link's URL in one spelling and without a login, and why it is of no use."""
    with suppress(ValueError):
        parts = urlsplit(url := safe_url_string(urljoin(base, link)))
        origin = origin_of(url)
        if origin and parts.scheme in ("http", "https") and len(link) <= _LONGEST_URL:
            return origin.name + (parts.path or "/") + "?" * bool(parts.query) + parts.query, None
    return link.rpartition("@")[2][:200], "it has no http or https URL that we can use"

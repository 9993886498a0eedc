"""The one rule for purposes: a pure function of what each source said.

- A no from any source is an opt-out of the purpose, whatever the others say.
- A file that the site links to, and that we cannot read, counts as an opt-out of every purpose but
  `search`.
- Any other source that we cannot read is no opt-out, but leaves a doubt.
- No opt-out applies to robots.txt itself.

A crawl, `Robots`, `evidence`, `check`, `recheck` and `audit` differ only in how they get the
readings.
"""

from collections.abc import Iterable, Iterator

from .._rfc.purposes import Statement
from .opt_outs import OptOut, is_robots_txt
from .rsl import INLINE
from .sources import FileSource, Reading, Said, Source

# The words in `evidence`, from the one that outranks the others
WORDS = NO, UNREADABLE, NOT_CHECKED, YES, NOTHING = (
    "no",
    "unreadable",
    "not checked",
    "yes",
    "nothing",
)


def first_opt_out(said: Said, purposes: Iterable[str], url: str) -> OptOut | None:
    """Return the opt-out that forbids a URL. A site's own words come before a file that we lack."""
    if is_robots_txt(url):
        return None
    unread = None
    for reading in said:
        for purpose in purposes:
            if statement := _statement(reading, purpose, url):
                if not (statement.allowed or statement.overridden):
                    return OptOut(purpose, reading.source, statement, rule_of=reading.rule_of)
            elif not unread and purpose != "search" and _is_linked(reading):
                unread = _for_lack_of(reading, purpose, url)
    return unread


def permits(said: Said, purpose: str, url: str) -> bool | None:
    """Return False for an opt-out, else True if a source says yes, else None."""
    if first_opt_out(said, (purpose,), url):
        return False
    ours = (_statement(one, purpose, url) for one in said if not one.rule_of)
    return any(statement and statement.allowed for statement in ours) or None


def doubts(said: Said, purposes: Iterable[str], url: str) -> Iterator[tuple[Reading, str]]:
    """Yield each source that may forbid a URL by now for all we know, and why we cannot tell."""
    for reading in () if is_robots_txt(url) else said:
        if why := reading.outage or reading.problem:
            yield reading, why
        elif not getattr(reading.reader, "is_stand_in", False):  # a stand-in is no such file
            silent = (one for one in purposes if not _statement(reading, one, url))
            if why := next(filter(None, (_doubt(reading, one, url) for one in silent)), None):
                yield reading, why


def word_for(said: Said, source: Source, purpose: str, url: str) -> str:
    """Sum up what the readings of one source say of a purpose."""
    words = (_word(one, purpose, url) for one in said if one.source is source)
    return min(words, key=WORDS.index, default=NOT_CHECKED)


def _word(reading: Reading, purpose: str, url: str) -> str:
    if not reading.is_checked:
        return NOT_CHECKED
    if statement := _statement(reading, purpose, url):
        return NO if not statement.allowed else NOTHING if reading.rule_of else YES
    return UNREADABLE if _doubt(reading, purpose, url) else NOTHING


def _is_linked(reading: Reading) -> bool:
    return isinstance(reading.source, FileSource) and reading.source.is_linked


def _statement(reading: Reading, purpose: str, url: str) -> Statement | None:
    statement = reading.reader.statement(purpose, url) if reading.reader else None
    if statement and reading.url and _is_linked(reading):
        return statement._replace(name=reading.url)
    return statement


def _doubt(reading: Reading, purpose: str, url: str) -> str | None:
    if isinstance(reading.source, FileSource) and purpose not in reading.source.purposes:
        return None
    return reading.problem or (reading.reader.doubt(purpose, url) if reading.reader else None)


def _for_lack_of(reading: Reading, purpose: str, url: str) -> OptOut | None:
    if not (why := _doubt(reading, purpose, url)):
        return None
    value = f"cannot be read ({why[:300]})"
    statement = Statement(False, reading.url or INLINE, value)
    return OptOut(purpose, reading.source, statement, rule_of=reading.rule_of, is_unread=True)

"""Work on a large file in pieces.

One call into `re` holds the GIL until it returns. A thread that reads 2 MiB in one call would
stop the reactor for as long, so each call gets a chunk of whole lines.
"""

import heapq
import re
from collections.abc import Callable, Iterable, Iterator

CHUNK = 32 * 1024
_RUN = 4096
_WHOLE_CHARACTERS = re.compile(rb".{1,%d}[\x80-\xbf]{0,3}" % CHUNK, re.DOTALL)


def _cut(text: bytes, start: int, end: int, before: bytes = b"\n") -> int:
    cut = text.find(before, start + CHUNK, end)
    return end if cut < 0 else cut


def chunks(text: bytes, before: bytes = b"\n") -> list[bytes]:
    """Return the text in pieces, cut before an LF or another given byte."""
    if len(text) <= CHUNK:
        return [text]
    pieces, start = [], 0
    while start < len(text):
        cut = _cut(text, start, len(text), before)
        pieces.append(text[start:cut])
        start = cut
    return pieces


def replace_each(character: re.Pattern[bytes], by: bytes, text: bytes) -> bytes:
    """Replace a pattern for one UTF-8 character, in a line of any length."""
    if len(text) <= CHUNK:
        return character.sub(by, text)
    return b"".join([character.sub(by, piece[0]) for piece in _WHOLE_CHARACTERS.finditer(text)])


def sorted_in_runs(texts: Iterable[str]) -> list[str]:
    """Sort as `sorted` does."""
    found = list(texts)
    if len(found) <= _RUN:
        found.sort()
        return found
    runs = [sorted(found[at : at + _RUN]) for at in range(0, len(found), _RUN)]
    return list(heapq.merge(*runs))


def search(pattern: re.Pattern[bytes], text: bytes, start: int = 0) -> re.Match[bytes] | None:
    """Search for a pattern that stays within one line."""
    while len(text) - start > CHUNK:
        cut = _cut(text, start, len(text))
        if found := pattern.search(text, start, cut):
            return found
        start = cut
    return pattern.search(text, start)


def searcher_for(
    text: bytes,
) -> Callable[[re.Pattern[bytes], bytes, int], re.Match[bytes] | None]:
    """Return `search`, or for a short text the method that it would only call."""
    return search if len(text) > CHUNK else re.Pattern.search


def find_each(
    pattern: re.Pattern[bytes], text: bytes, start: int, end: int
) -> Iterator[re.Match[bytes]]:
    """Yield the matches of a pattern that stays within one line."""
    while start < end:
        cut = _cut(text, start, end)
        yield from pattern.finditer(text, start, cut)
        start = cut

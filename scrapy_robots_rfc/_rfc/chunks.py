"""Work on a large file in pieces.

One call into `re` holds the GIL until it returns. A thread that reads 2 MiB in one call would
stop the reactor for as long, so each call gets a chunk of whole lines.
"""

import re
from collections.abc import Iterator

CHUNK = 32 * 1024


def _cut(text: bytes, start: int, end: int) -> int:
    cut = text.find(b"\n", start + CHUNK, end)
    return end if cut < 0 else cut


def chunks(text: bytes) -> Iterator[bytes]:
    """Yield the text in pieces that each start with the LF before a line."""
    start = 0
    while start < len(text):
        cut = _cut(text, start, len(text))
        yield text[start:cut]
        start = cut


def search(pattern: re.Pattern[bytes], text: bytes, start: int = 0) -> re.Match[bytes] | None:
    """Search for a pattern that stays within one line."""
    while len(text) - start > CHUNK:
        cut = _cut(text, start, len(text))
        if found := pattern.search(text, start, cut):
            return found
        start = cut
    return pattern.search(text, start)


def find_each(
    pattern: re.Pattern[bytes], text: bytes, start: int, end: int
) -> Iterator[re.Match[bytes]]:
    """Yield the matches of a pattern that stays within one line."""
    while start < end:
        cut = _cut(text, start, end)
        yield from pattern.finditer(text, start, cut)
        start = cut

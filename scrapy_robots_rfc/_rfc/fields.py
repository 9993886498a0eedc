"""Records that RFC 9309 leaves to others (2.2.4), read only when somebody asks."""

from typing import NamedTuple

from . import groups, lines
from .chunks import find_each, search


class FieldLine(NamedTuple):
    """One line of a field that the engine does not act on."""

    number: int
    name: str  # in lower case
    value: str  # without its comment and outer blanks
    in_group: bool  # False: it stands before the first `User-agent` line


def for_group(text: bytes, group: str | None, names: tuple[str, ...]) -> list[FieldLine]:
    """Return the named lines before any group, then those that belong to ours as a delay does."""
    wanted, closing = lines.other_fields(names)
    if not search(wanted, text):
        return []
    first = search(lines.AGENT, text)
    spans = [(0, first.start() if first else len(text))]
    return _read(text, spans + (groups.spans(text, group, closing) if group else []), names)


def anywhere(text: bytes, names: tuple[str, ...]) -> list[FieldLine]:
    """Return the named lines of the whole file, whichever group they stand in."""
    return _read(text, [(0, len(text))], names)


def _read(text: bytes, spans: groups.Spans, names: tuple[str, ...]) -> list[FieldLine]:
    wanted, _ = lines.other_fields(names)
    first = search(lines.AGENT, text)
    counter = lines.LineCounter(text)
    return [
        FieldLine(
            counter.number_at(line.start()),
            line[1].decode().lower(),
            lines.to_str(line[2].strip()),
            first is not None and first.start() < line.start(),
        )
        for span in spans
        for line in find_each(wanted, text, *span)
    ]


def without_groups(text: bytes) -> bytes:
    """Keep only the lines that count in a file with no group, each at its own line number."""
    kept, last = [], 0
    counter = lines.LineCounter(text)
    for line in find_each(lines.NEEDS_NO_GROUP, text, 0, len(text)):
        number = counter.number_at(line.start())
        kept.append((b"\n" * (number - last) or lines.ADDED_END) + line[0].strip())
        last = number
    return b"".join(kept)

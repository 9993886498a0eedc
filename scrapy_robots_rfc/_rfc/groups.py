"""Finding the groups for one name without reading the others (RFC 9309 2.2.1)."""

from collections.abc import Iterator

from . import lines
from .names import lines_naming


def spans(text: bytes, name: str) -> Iterator[tuple[int, int]]:
    """Yield, for each group that has the name, the text from that line to the group's end.

    Starting at our own line leaves out a delay that was meant for agents named earlier.
    """
    naming = lines_naming(name)
    end = 0
    while ours := naming.search(text, end):
        # Only a rule ends a run of User-agent lines, and the next such line ends the group.
        rule = lines.RULE.search(text, ours.end())
        following = lines.AGENT.search(text, rule.end()) if rule else None
        end = following.start() if following else len(text)
        yield ours.start(), end

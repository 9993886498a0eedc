"""The groups that a file has for other crawlers, whose rules a user may choose to obey too."""

from . import groups, lines
from .matcher import WILDCARD_LIMIT
from .purposes import LICENSE, USAGE_FIELDS, Usage
from .robots import Policy, RobotsTxt
from .rules import PAST_THE_LIMIT

# Each distinct policy with the names that share it, in the order of the user's list.
Others = dict[Policy, list[str]]

# A hostile file can give each name a policy that is nearly as large as the file. These limits are
# for all names together, and a policy past them disallows every URL.
_MOST_BYTES = 2 * lines.SIZE_LIMIT
_MOST_WILDCARDS = 4 * WILDCARD_LIMIT


def others_in(robots: RobotsTxt, names: tuple[str, ...]) -> Others:
    """Return the policies of those names that have a group of their own."""
    known = robots._others or {}
    if (others := known.get(names)) is None:
        others = _read(robots._text, names)
        robots._others = {**known, names: others}  # replaced whole, so that a thread may add one
    return others


def _read(text: bytes, names: tuple[str, ...]) -> Others:
    others: Others = {}
    # Sites often list dozens of crawlers above one set of rules, which is then read only once.
    by_content: dict[object, Policy] = {}
    lowered = text.lower()
    size = 0
    wildcards = 0
    kinds = (lines.other_fields(fields) for fields in (USAGE_FIELDS, (LICENSE,)))
    closings = [closing for line, closing in kinds if lines.search(line, text)]
    for name in names:
        group = name.lower()
        is_mentioned = not group.isascii() or group.encode() in lowered
        if not (spans := groups.spans_of(text, group) if is_mentioned else None):
            continue
        # A line such as Content-Usage applies only to the names above it, so two names with the
        # same rules may still differ in their opt-outs.
        each = [spans, *(groups.spans_of(text, group, closing) for closing in closings)]
        content = tuple(tuple(end for _, end in one) for one in each)
        if content not in by_content:
            size += sum(end - start for start, end in spans)
            wildcards += sum(text.count(b"*", *span) for span in spans)
            if size > _MOST_BYTES or wildcards > _MOST_WILDCARDS:
                return {**others, _past_the_limit(): [name]}
            by_content[content] = policy = Policy(text, group, spans)
            # An opt-out before the first group is for everyone, so it is not blamed on this name.
            policy._usage = Usage.of_group_alone(text, group)
        others.setdefault(by_content[content], []).append(name)
    return others


def _past_the_limit() -> Policy:
    policy = Policy(b"", None, [])
    policy._rules().paths = PAST_THE_LIMIT
    return policy

"""Finding the lines that are read as they are written, but seldom do what their author wants."""

import re
from collections.abc import Iterator
from itertools import islice

from .._rfc import lines
from .._rfc.internal import group_of, rule_lines, text_of
from .._rfc.names import ANYONE, written_names
from .._rfc.robots import RobotsTxt
from . import Finding, _quoted

# Comparing an agent with "*" may read the whole file, so a large file has fewer agents compared.
_BYTES_COMPARED = 4 * 1024 * 1024
_RULES_COMPARED = 200
_SITEMAP_URL = re.compile(rb"(?:https?|ftp)://[^\s/?#]+(?:[/?#].*)?", re.IGNORECASE)


def advise(body: bytes) -> list[Finding]:
    robots = RobotsTxt.parse(body)
    findings = []
    first_lines: dict[str, int] = {}  # by agent
    for number, _, name, _, value in lines.each_line(text_of(robots)):
        if name == "sitemap" and not _SITEMAP_URL.fullmatch(value):
            advice = 'write a whole URL, as in "Sitemap: https://example.com/sitemap.xml"'
            message = f"{_quoted(value)} may be ignored by crawlers; {advice}"
            findings.append(Finding(number, "bad-sitemap", message))
        elif name == "user-agent":
            for agent in written_names(value):
                first_lines.setdefault(agent, number)
    return sorted([*findings, *_open_groups(robots, first_lines)])


def _open_groups(robots: RobotsTxt, first_lines: dict[str, int]) -> Iterator[Finding]:
    """An agent with a group of its own does not also get the rules for "*" (RFC 9309 2.2.1)."""
    anyone = robots.policy(ANYONE)
    if not anyone.allows("/"):  # the site is closed, and names the agents that it lets in
        return
    closed = {}  # for each Disallow, a path that it closes
    for allow, value, line in islice(rule_lines(anyone), _RULES_COMPARED):
        path = value.strip().removesuffix(b"$").replace(b"*", b"x")
        if not allow and not anyone.allows(path):
            closed[line] = path
    reported = set()
    most = min(_BYTES_COMPARED // len(text_of(robots)), 500) if closed else 0
    for agent, number in islice(first_lines.items(), most):
        policy = robots.policy(agent)
        if group_of(policy) == ANYONE or (own := tuple(rule_lines(policy))) in reported:
            continue
        # An Allow for a part of the site shows that the author meant to open that part.
        general = {None, *(line for _, value, line in own if not value.strip().strip(b"/*"))}
        verdicts = {line: policy.explain(path) for line, path in closed.items()}
        if lost := [line for line, one in verdicts.items() if one.allowed and one.rule in general]:
            reported.add(own)  # agents with the same rules get one finding
            more = f" and {len(lost) - 1} more" if len(lost) > 1 else ""
            yield Finding(
                number,
                "open-group",
                f"{_quoted(agent)} has its own group, so it does not get {_quoted(lost[0])}{more}"
                ' from the group for "*"; repeat the rules that should hold for it too',
            )

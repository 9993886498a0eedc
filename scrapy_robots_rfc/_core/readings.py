"""Turning the copies of a site's files into the readings that the rule for purposes takes."""

from typing import Any

from .._optouts.robots_txt import Group
from .._optouts.sources import ROBOTS_TXT, Reading, Said
from .copies import Copy
from .decision import Decision


def read_from(copy: Copy[Any], file: Reading) -> Reading:
    """Fill in a file's reading from its copy."""
    provenance = copy.provenance
    outage = copy.outage.problem if copy.outage else None
    status = (provenance and provenance.status) or 0
    if copy.file is None:
        problem: str | None = outage or "its host has asked for a long pause"
    elif copy.is_denial:
        problem = "the site denies it to us"
    elif 300 <= status < 400:
        problem = "it redirects to no file that we may fetch"
    elif status >= 400 and status not in (404, 410):
        # RFC 9309 lets us crawl after any 4xx, but only these two say that there is no file.
        problem = f"the site answers HTTP {status}"
    else:
        problem = None
    return file._replace(
        reader=None if problem else copy.file,
        problem=problem,
        outage=outage,
        provenance=provenance,
        is_made_up=copy.is_made_up,
        is_checked=not (provenance and provenance.is_guess),
    )


def said_in_robots(decision: Decision, copy: Copy[Any]) -> Said:
    """Return what the robots.txt that a decision rests on says, or why we cannot tell."""
    whole = read_from(copy, Reading(ROBOTS_TXT))
    if whole.problem or copy.file is None:
        return (whole,)
    return tuple(
        whole._replace(reader=Group(policy, copy.file.truncated), rule_of=rule_of)
        for policy, rule_of in decision.groups
    )

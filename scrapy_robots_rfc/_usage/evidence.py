"""`evidence`: why a response was let through, as a dict that a spider can store with its item."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from scrapy.http import Response

from .._admission.passages import PASSAGES, Passage
from .._core.copies import Provenance
from .._core.text import public_url
from .._reporting.words import iso_time
from .._rfc.internal import field_lines, statement_for
from .._rfc.purposes import LABELS, TDM_RESERVATION, USAGE_FIELDS, Statement, Usage, garbled_in
from .._rfc.robots import Policy

VERSION = 1
NOTHING, UNREADABLE, NOT_CHECKED = "nothing", "unreadable", "not checked"

# How many opt-out lines of a robots.txt are searched for garbled words. That runs on the reactor,
# and a hostile file has thousands.
_LINES_READ_AGAIN = 200


def evidence(response: Response) -> dict[str, Any]:
    """Return what the crawl knew when it let a response through, ready for JSON."""
    if not isinstance(response, Response):
        raise TypeError(f"evidence takes a Response, not a {type(response).__name__}")
    found: dict[str, Any] = {
        "v": VERSION,
        "url": public_url(response.url),
        **dict.fromkeys(("time", "run", "agent", "mode")),
        "verdict": NOT_CHECKED,
        **dict.fromkeys(("reason", "rule", "line", "rule_of")),
        "also_obeyed": [],
        "cached": "cached" in response.flags,
        **dict.fromkeys(("robots_txt", "tdmrep")),
        "purposes": {},
    }
    if passage := PASSAGES.get(response.request) if response.request else None:
        found.update(_verdict_in(passage))
        found["purposes"] = {
            purpose: {
                "robots_txt": _said_in_robots_txt(passage, purpose),
                "tdmrep": _said_in_tdmrep(passage, purpose),
                **dict(_said_in_response(passage, purpose)),
            }
            for purpose in passage.options.purpose
        }
    return found


def _verdict_in(passage: Passage) -> dict[str, Any]:
    found: dict[str, Any] = {
        "url": public_url(passage.url),
        "time": iso_time(passage.time),
        "run": passage.run,
        "agent": passage.tokens[0] if passage.tokens else None,
        "mode": passage.options.mode,
    }
    if passage.exemption:
        return found | {"verdict": "exempt", "reason": passage.exemption}
    if (decision := passage.decision) is None:  # a middleware answered before we could judge
        return found
    verdict = decision.verdict()
    return found | {
        "agent": decision.agent,
        "verdict": decision.outcome,
        "reason": decision.override or decision.reason,
        "rule": verdict.rule,
        "line": verdict.line,
        "rule_of": decision.rule_of,
        "also_obeyed": [name for names in (decision.others or {}).values() for name in names],
        "robots_txt": _described(passage.robots and passage.robots[1]),
        "tdmrep": _described(passage.tdmrep and passage.tdmrep[1]),
    }


def _described(file: Provenance | None) -> dict[str, Any] | None:
    if file is None or file.is_guess:
        return None
    fetched = None if file.fetched is None else iso_time(file.fetched)
    return {"sha256": file.digest, "fetched": fetched, "status": file.status, "source": file.source}


def _answer(statement: Statement | None, is_garbled: bool) -> str:
    if statement:
        return "yes" if statement.allowed else "no"
    return UNREADABLE if is_garbled else NOTHING


def _why_unread(file: Provenance | None) -> str | None:
    """Return the answer for a file that the crawl treats as empty without having read it.

    The site may have denied us the file, or an offline replay from HTTPCACHE may lack it (a guess).
    """
    if file is None or file.is_denial:
        return UNREADABLE
    if file.is_guess:
        return NOT_CHECKED
    is_lost_redirect = file.status is not None and 300 <= file.status < 400
    return UNREADABLE if is_lost_redirect else None


def _said_in_robots_txt(passage: Passage, purpose: str) -> str:
    decision = passage.decision
    if not (decision and passage.robots):
        return NOT_CHECKED
    robots, provenance = passage.robots
    if answer := _why_unread(provenance):
        return answer
    if not (robots and decision.policy and passage.has_checked_purposes):
        return NOT_CHECKED
    if decision.opt_out((purpose,)):
        return "no"
    statement = statement_for(decision.policy, purpose, decision.url)
    is_garbled = not statement and bool(_garbled(decision.policy).statement(purpose, decision.url))
    return _answer(statement, is_garbled or robots.truncated)


@lru_cache(maxsize=16)
def _garbled(policy: Policy) -> Usage:
    """Index the lines that speak of a purpose in words which we do not know."""
    return Usage(field_lines(policy, USAGE_FIELDS)[:_LINES_READ_AGAIN], read=garbled_in)


def _said_in_tdmrep(passage: Passage, purpose: str) -> str:
    if passage.tdmrep is None:
        return NOT_CHECKED
    file, provenance = passage.tdmrep
    if answer := _why_unread(provenance):
        return answer
    assert file
    is_garbled = bool(file.problem) and purpose in LABELS[TDM_RESERVATION]
    return _answer(file.statement(purpose, passage.url), is_garbled)


def _said_in_response(passage: Passage, purpose: str) -> Iterator[tuple[str, str]]:
    for source in ("header", "meta"):
        if passage.page is None or source in passage.page.unseen:
            yield source, NOT_CHECKED
        else:
            part = passage.page.only(source)
            yield source, _answer(part.statement(purpose), part.is_garbled(purpose))

"""Reading again the text that an audit record gives for a purpose, nofollow or visiting hours."""

from collections.abc import Callable
from functools import lru_cache, partial

from .._rfc.names import tokens_of
from .._rfc.robots import Policy, RobotsTxt
from .._rfc.rulings import Grounds
from .._signals.hours import HOURS, VisitingHours
from .._signals.refusals import NOFOLLOW, PURPOSE, Refusal, first_refusal, is_robots_txt
from .records import Record, seconds_in

CitedFile = Callable[[], RobotsTxt | None]

_hours_of = lru_cache(maxsize=16)(VisitingHours.of)


def fault_in_refusal(record: Record, cited: CitedFile) -> str | None:
    """Return why a record's `refusal` does not support it, or None if it does."""
    given, url = record["refusal"], record["url"]
    grounds: Grounds | None
    if given["refused"] == HOURS:
        reason, policy = "crawl_delay", _policy(record, cited())
        terms = seconds_in(given, "at"), seconds_in(given, "limit")
        with_rates = record["max_crawl_delay"] is not None
        grounds = _hours_of(policy).too_slow(*terms, with_rates) if policy else None
        if grounds is None:
            return "the recorded robots.txt asks for no such wait at that time"
    else:
        grounds = refusal = Refusal.from_record(given)
        reason = NOFOLLOW if refusal.refused == NOFOLLOW else PURPOSE
        if not refusal.holds(url, _tokens(record)):
            return f"the quoted text does not refuse {refusal.refused}"
        if reason == PURPOSE and refusal.refused not in record["purpose"]:
            return f"{refusal.refused} was no purpose of the crawl"
        if refusal.statement.source == "robots.txt":
            policy = _policy(record, cited())
            if not policy or policy._statement(refusal.refused, url) != refusal.statement:
                return "the quoted line is not the one that the recorded robots.txt answers with"
    said = [record[key] for key in ("verdict", "reason", "rule", "line")]
    if said != ["disallow", reason, grounds.rule, grounds.line]:
        return "the verdict, reason, rule or line is not that of its refusal"
    return None


def missed_refusal(record: Record, robots: RobotsTxt | None) -> str | None:
    """Return what is wrong with letting a request go, if robots.txt refuses its purpose."""
    policy, url = _policy(record, robots), record["url"]
    if policy is None or record["verdict"] == "disallow" or is_robots_txt(url):
        return None
    refusal = first_refusal(record["purpose"], partial(policy._statement, url=url))
    return refusal and f"let through, though line {refusal.line} refuses {refusal.refused}"


def _tokens(record: Record) -> tuple[str, ...]:
    """A header or tag may name any of a request's tokens, and `agent` is only one."""
    return tokens_of(record.get("agents") or record["agent"])


def _policy(record: Record, robots: RobotsTxt | None) -> Policy | None:
    return robots.policy(tokens_of(record["agent"])) if robots else None

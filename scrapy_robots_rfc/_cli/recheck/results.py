"""What `recheck` finds for a URL, from the judgement that `check` would give it."""

from dataclasses import replace
from typing import NamedTuple

from ..._core.options import Options
from ..judgements import Judgement

ALLOWED, REFUSED, UNKNOWN = "allowed", "refused", "unknown"

# The other reasons for which a crawl drops a request say nothing about the use of the page.
_REASONS_AGAINST_USE = ("rule", "purpose")


class Result(NamedTuple):
    """Whether a stored page may be used. These are the fields that `--json` prints."""

    status: str
    reason: str | None
    why: str  # for people
    source: str | None = None  # where the site's words stand, or what could not be asked
    rule: str | None = None
    line: int | None = None
    rule_of: str | None = None  # the other crawler whose group has those words
    final_url: str | None = None  # if the page redirects

    @classmethod
    def of(cls, judgement: Judgement) -> "Result":
        decision, reason = judgement.decision, judgement.reason
        if decision.passes:
            return cls(ALLOWED, reason, judgement.why if reason else "")
        if reason not in _REASONS_AGAINST_USE:
            source = "page" if reason == "backoff" else "robots.txt"
            return cls(UNKNOWN, reason, judgement.why, source)
        source = decision.grounds.to_record()["source"] if decision.grounds else "robots.txt"
        if source != "robots.txt":  # `why` would name our group in robots.txt, which had no part
            judgement = Judgement(replace(decision, policy=None))
        verdict, why = decision.verdict(), judgement.why
        return cls(REFUSED, reason, why, source, verdict.rule, verdict.line, decision.rule_of)


def without_tdmrep(problem: str, options: Options) -> Result:
    """A crawl goes on if tdmrep.json is unreachable, but we cannot say that a page may be kept."""
    why = f"tdmrep.json is unreachable ({problem})"
    if options.unreachable == "allow":
        return Result(ALLOWED, "unreachable", f'your setting "unreachable" overrides: {why}')
    return Result(UNKNOWN, "unreachable", why, "tdmrep.json")

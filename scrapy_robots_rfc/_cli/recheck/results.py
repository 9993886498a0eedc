"""What `recheck` finds for a URL, from the judgement that `check` would give it."""

from dataclasses import replace
from typing import NamedTuple

from ..._core.options import Options
from ..._optouts.opt_outs import OptOut
from ..._optouts.rule import doubts
from ..._optouts.sources import FileSource, Reading, Said
from ..judgements import Judgement

ALLOWED = "allowed"
REFUSED = "refused"
UNKNOWN = "unknown"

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
        decision = judgement.decision
        reason = judgement.reason
        if decision.passes:
            return cls(ALLOWED, reason, judgement.why if reason else "")
        if reason not in _REASONS_AGAINST_USE:
            source = "page" if reason == "backoff" else "robots.txt"
            return cls(UNKNOWN, reason, judgement.why, source)
        source = decision.grounds.to_record()["source"] if decision.grounds else "robots.txt"
        if source != "robots.txt":  # `why` would name our group in robots.txt, which had no part
            judgement = Judgement(replace(decision, policy=None))
        verdict = decision.verdict()
        why = judgement.why
        if isinstance(decision.grounds, OptOut) and decision.grounds.is_unread:
            return cls(UNKNOWN, "unreadable", why, source, rule_of=decision.rule_of)
        return cls(REFUSED, reason, why, source, verdict.rule, verdict.line, decision.rule_of)

    def unless_in_doubt(self, said: Said, options: Options, url: str) -> "Result":
        """A crawl goes on without a source that it cannot read. But then we cannot say allowed."""
        result = self
        for reading, why in doubts(said, options.purpose, url) if self.status == ALLOWED else ():
            name = _name_of(reading)
            title = reading.source.title
            if not reading.outage:
                return Result(UNKNOWN, "unreadable", f"{name} cannot be read: {why}", title)
            why = f"{name} is unreachable ({why})"
            if options.unreachable != "allow":
                return Result(UNKNOWN, "unreachable", why, title)
            if not result.reason:
                why = f'your setting "unreachable" overrides: {why}'
                result = Result(ALLOWED, "unreachable", why)
        return result


def _name_of(reading: Reading) -> str:
    source = reading.source
    if isinstance(source, FileSource) and source.is_linked:
        return f"the {source.title} {reading.url or 'in the page'}"
    return f"the page's {source.title} text" if reading.in_response else source.title

"""The reasons to forbid a request, and all that the log, the summary and the commands say of each.

A reason's name is public. It is `RobotsForbidden.reason`, ends a stat's name, and is stored in the
audit log.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from .._core.decision import DELAY_OVERRIDES
from .._core.options import PREFIX
from .._core.text import printable
from .._rfc.matcher import WILDCARD_LIMIT
from .words import setting_for


class Reason(NamedTuple):
    """What we tell the user of one reason."""

    words: str = ""  # what to say when there is no line of the site's to quote
    advice: str = ""  # what to do about it, which `lifted_by` completes
    lifted_by: Mapping[str, object] = {}  # the options of a host that let such requests through
    kind: str = "rule"  # its colour in the charts of `scrapy robots audit`

    def advice_for(self, host: str) -> str:
        if not self.lifted_by:
            return self.advice
        return f"{self.advice}: {setting_for(host, **self.lifted_by)}"


_WITH_PERMISSION = "If you have the site's permission"

REASONS = {
    "rule": Reason(advice=_WITH_PERMISSION, lifted_by={"obey_rules": False}),
    "too_complex": Reason(
        words=f"the rules hold more than {WILDCARD_LIMIT} wildcards",
        advice=_WITH_PERMISSION,
        lifted_by={"obey_rules": False},
    ),
    "unreachable": Reason(
        words="robots.txt is unreachable",
        advice="To crawl it without its rules",
        lifted_by={"unreachable": "allow"},
        kind="down",
    ),
    "backoff": Reason(
        words="the host refuses our requests",
        advice=f"Try it again later, or raise {PREFIX}HOLD to wait longer.",
        kind="throttled",
    ),
    # The summary words its advice, since that holds the delay that the site has asked for.
    "crawl_delay": Reason(words=f"Crawl-delay is above {PREFIX}MAX_CRAWL_DELAY", kind="slow"),
    "purpose": Reason(advice=_WITH_PERMISSION, lifted_by={"purpose": []}, kind="optout"),
    "nofollow": Reason(advice=_WITH_PERMISSION, lifted_by={"obey_nofollow": False}, kind="optout"),
}

# For a request that an option let through, the audit log has that option's name as the reason.
_OVERRIDDEN = {"obey_rules": "too_complex", **dict.fromkeys(DELAY_OVERRIDES, "crawl_delay")}


def reason_named(name: str) -> Reason:
    """Look up a reason, or an option that overrides one. A later release's log may have others."""
    return REASONS.get(_OVERRIDDEN.get(name, name), Reason())


def cause_of(
    reason: str,
    rule: str | None,
    line: int | None,
    rule_of: str | None = None,
    show: Callable[[str, int], str] = printable,
) -> str:
    """Say briefly why a URL was forbidden. `rule_of` is another crawler whose rule that is.

    `show` shortens and escapes a site's text.
    """
    whose = f" for {show(rule_of, 80)}" if rule_of else ""
    if rule is not None and reason not in DELAY_OVERRIDES:
        return show(rule, 200) + ("" if line is None else f" (line {line})") + whose
    if rule_of:
        return f"the rules{whose} are too many or hold too many wildcards"
    return reason_named(reason).words or show(reason, 40)

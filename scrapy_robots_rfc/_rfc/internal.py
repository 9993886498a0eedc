"""What the rest of this package needs from a `RobotsTxt` or a `Policy`, beyond their public API.

These are functions, so that the public classes show users nothing that we do not promise.
"""

from collections.abc import Callable, Iterator
from operator import attrgetter

from . import groups, lines
from .others import others_in
from .purposes import Statement
from .robots import Policy, RobotsTxt
from .rules import KINDS, RankedRules

# These two may run for every request, and an `attrgetter` costs less than a Python function.
# The text that is kept of the whole file. Its length shows how long reading it would take.
text_of: Callable[[RobotsTxt | Policy], bytes] = attrgetter("_text")
# The lower-case name in the `User-agent` lines that apply, which may be "*". None if none apply.
group_of: Callable[[Policy], str | None] = attrgetter("_group")


def has_groups(robots: RobotsTxt) -> bool:
    """Whether the file has any `User-agent` line."""
    return bool(lines.search(lines.AGENT, robots._text))


def field_lines(policy: Policy, names: tuple[str, ...]) -> list[groups.FieldLine]:
    """Return the lines with these field names that are for the policy's agent or for everyone."""
    return groups.fields_for_group(policy._text, policy._group, names)


def rule_lines(policy: Policy) -> Iterator[tuple[bool, bytes, str]]:
    """Yield for each of the agent's rules whether it allows, its value, and its whole line."""
    spans = policy._spans()
    for pattern, allow in KINDS:
        for span in spans:
            for rule in lines.find_each(pattern, policy._text, *span):
                yield bool(allow), rule[1], lines.to_str(rule[0].strip())


def statement_for(policy: Policy, purpose: str, url: str | bytes) -> Statement | None:
    """Return the line from which `Policy.permits` takes its yes or no."""
    return policy._usage_lines().statement(purpose, url)


def licenses_for(policy: Policy) -> tuple[str, ...]:
    """Return the values of the `License` lines that are for the policy's agent."""
    return policy._usage_lines().licenses


def usage_statements(policy: Policy) -> Iterator[tuple[str, str, Statement]]:
    return policy._usage_lines().statements()


def ranked_rules(policy: Policy) -> RankedRules:
    return policy._rules()


def prepare_rules(robots: RobotsTxt, tokens: tuple[str, ...]) -> None:
    """Do the slow work of an agent's first `allows` and `explain`. This may run in a thread."""
    policy = robots._kept_policy(tokens) or robots._new_policy(tokens)
    if policy._places is None:
        policy._rules()
        policy._find_places()


def has_prepared_rules(robots: RobotsTxt, tokens: tuple[str, ...]) -> bool:
    policy = robots._kept_policy(tokens)
    return policy is not None and policy._places is not None


def prepare_others(robots: RobotsTxt, names: tuple[str, ...], purposes: tuple[str, ...]) -> None:
    """Do the slow work of judging by other crawlers' groups. This may run in a thread."""
    for policy in others_in(robots, names):
        if policy._places is None:
            policy._rules()
            policy._find_places()
        prepare_purposes(policy, purposes)


def prepare_purposes(policy: Policy, purposes: tuple[str, ...]) -> None:
    """Do the slow work of the first `permits` for each purpose. This may run in a thread."""
    for purpose in purposes:
        policy._usage_lines().prepare(purpose)


def has_prepared_purposes(policy: Policy, purposes: tuple[str, ...]) -> bool:
    return policy._usage is not None and policy._usage.prepared.issuperset(purposes)


def memory_size(robots: RobotsTxt) -> int:
    """Return an upper estimate of the bytes that a file and its policies keep."""
    size = len(robots._text) + sum(200 + sum(map(len, tokens)) for tokens, _ in robots._policies)
    others = [policy for found in (robots._others or {}).values() for policy in found]
    for policy in {policy for _, policy in robots._policies}.union(others):
        size += 300 + (policy._usage.size if policy._usage else 0)
        if rules := policy._ranked or policy._screen:
            size += rules.size()
    return size

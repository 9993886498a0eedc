"""robots.txt as a source of opt-outs. `_rfc/purposes.py` reads its lines."""

from functools import lru_cache
from typing import NamedTuple

from .._rfc.groups import FieldLine
from .._rfc.internal import field_lines, statement_for
from .._rfc.purposes import PAIR_FIELDS, Statement, Usage, garbled_in
from .._rfc.robots import Policy

# How many opt-out lines are searched for garbled words. That runs on the reactor, and a hostile
# file has thousands.
_LINES_READ_AGAIN = 200


class Group(NamedTuple):
    """What the file tells one agent."""

    policy: Policy
    is_truncated: bool = False

    def statement(self, purpose: str, url: str) -> Statement | None:
        return statement_for(self.policy, purpose, url)

    def doubt(self, purpose: str, url: str) -> str | None:
        if garbled := _garbled(self.policy).statement(purpose, url):
            return f"line {garbled.line} has words that we cannot read"
        return "it is longer than 2 MiB" if self.is_truncated else None


class Line(NamedTuple):
    """One line of our own group, as a statement quotes it."""

    name: str
    value: str

    def statement(self, purpose: str, url: str) -> Statement | None:
        return Usage.of_lines([FieldLine(0, self.name, self.value, True)]).statement(purpose, url)

    def doubt(self, purpose: str, url: str) -> None:
        return None


@lru_cache(maxsize=16)
def _garbled(policy: Policy) -> Usage:
    """Index the lines that speak of a purpose in words which we do not know."""
    return Usage.of_lines(field_lines(policy, PAIR_FIELDS)[:_LINES_READ_AGAIN], garbled_in)

"""`/.well-known/tdmrep.json`, in which a site reserves its rights to text and data mining."""

import json
import re
from collections.abc import Iterable
from itertools import accumulate, compress

from .._rfc.matcher import WILDCARD_LIMIT, FirstMatch, TooComplex
from .._rfc.purposes import LABELS, TDM_RESERVATION, WORDS, Statement, check_purpose, strictest
from .._rfc.spelling import patterns_of, rooted

PATH = "/.well-known/tdmrep.json"
SIZE_LIMIT = 512 * 1024
NESTING_LIMIT = 16

_WORDS = WORDS[TDM_RESERVATION]
# The closing quote is optional. Otherwise an unclosed string would take quadratic time to search.
_NOT_BRACKETS = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|[^\[\]{}"]+', re.DOTALL)


def can_refuse(purposes: Iterable[str]) -> bool:
    """Whether the file is worth fetching for these purposes."""
    return any(purpose in LABELS[TDM_RESERVATION] for purpose in purposes)


def _rules_in(body: bytes) -> list[tuple[str, str]]:
    """Return each location and its value. Raise ValueError for a file that we cannot use."""
    if len(body) > SIZE_LIMIT:
        raise ValueError(f"it is larger than {SIZE_LIMIT // 1024} KiB")
    text = body.decode(json.detect_encoding(body), "replace")
    depths = accumulate(1 if mark in "[{" else -1 for mark in _NOT_BRACKETS.sub("", text))
    if max(depths, default=0) > NESTING_LIMIT:
        raise ValueError(f"it is nested more than {NESTING_LIMIT} deep")
    try:
        # Numbers stay text, so 1, 1.0 and "1" are alike, and `true` is none of them.
        rules = json.loads(text, parse_int=str, parse_float=lambda n: f"{float(n):g}")
    except ValueError as error:
        raise ValueError(f"it is not JSON: {error}") from None
    if not isinstance(rules, list):
        raise ValueError("it is not a JSON array")
    return [
        (location.strip(), value.strip() if isinstance(value, str) else "")
        for rule in rules
        if isinstance(rule, dict) and isinstance(location := rule.get("location"), str)
        for value in [rule.get(TDM_RESERVATION)]
    ]


class TdmRep:
    """One origin's reservations. The first location that matches a URL holds."""

    def __init__(self, rules: list[tuple[str, str]], problem: str | None = None) -> None:
        self.problem = problem  # why the file says nothing
        paths = (path.replace("\n", "%0A").encode("utf-8", "surrogatepass") for path, _ in rules)
        patterns = [
            rooted(pattern, _WORDS.get(value, True))
            for pattern, (_, value) in zip(patterns_of(paths), rules, strict=False)
        ]
        self._rules = list(compress(rules, patterns))
        try:
            self._paths = FirstMatch(list(filter(None, patterns)))
        except TooComplex:
            self._rules, self._paths = [], FirstMatch([])
            self.problem = f"it has more than {WILDCARD_LIMIT} wildcards"

    @classmethod
    def parse(cls, body: bytes) -> "TdmRep":
        """Read a file. No content makes this raise."""
        try:
            return cls(_rules_in(body))
        except ValueError as error:
            return cls([], str(error))

    def statement(self, purpose: str, url: str | bytes) -> Statement | None:
        if check_purpose(purpose) not in LABELS[TDM_RESERVATION] or not self._rules:
            return None
        rules = (self._rules[at] for at in self._paths.places(url))
        return strictest(
            *(
                Statement(_WORDS[rule[1]], "tdmrep.json", *rule)
                for rule in rules
                if rule[1] in _WORDS
            )
        )

    def size(self) -> int:
        """Return an upper estimate of the bytes kept."""
        texts = sum(240 + 4 * (len(path) + len(value)) for path, value in self._rules)
        return 600 + texts + self._paths.size()

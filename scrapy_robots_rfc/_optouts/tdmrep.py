"""`/.well-known/tdmrep.json`, in which a site reserves its rights to text and data mining.

The standard asks for an array of objects with a `location` and a `tdm-reservation`. Many files
that mean to reserve have another shape, so we look for those two anywhere in the JSON. A file that
is no JSON at all is searched for them as text.
"""

import html
import json
import re
from collections.abc import Iterable
from itertools import accumulate, compress

from .._rfc.matcher import WILDCARD_LIMIT, FirstMatch, TooComplex
from .._rfc.purposes import LABELS, TDM_RESERVATION, WORDS, Statement, check_purpose, strictest
from .._rfc.spelling import patterns_of, rooted, split_url

PATH = "/.well-known/tdmrep.json"
SIZE_LIMIT = 512 * 1024
NESTING_LIMIT = 16

_WORDS = WORDS[TDM_RESERVATION]
# Of several values, `max` gives the strictest.
_RESERVED = "1"
_OPEN = "0"
_UNREADABLE = ""
_VALUES = {
    **dict.fromkeys(("0", "false", "no"), _OPEN),
    **{word: _RESERVED for word, allowed in _WORDS.items() if not allowed},
}
# Keys are compared by their letters alone, in lower case.
_NOT_LETTERS = re.compile(r"[^a-z]")
# For a file that is no JSON
_BRACES = re.compile(r"[{}]")
_LOOSE_VALUE = re.compile(
    r"""tdm.?reserv(?:ation|ed)\W?\s{0,9}[:=]\s{0,9}\W?(\w+)""", re.IGNORECASE
)
_LOOSE_LOCATION = re.compile(
    r"""location\W?\s{0,9}[:=]\s{0,9}["']?([/*][^\s"',]*)""", re.IGNORECASE
)
_JSON_START = re.compile(r"\s*[\[{]")
_VALUE_KEYS = ("tdmreservation", "tdmreserved", "reservation")
_LOCATION_KEYS = ("location", "locations", "path", "paths")
# Some authors take a location for a regular expression, as in "^/news/.*".
_REGEX_MARKS = re.compile(r"\A\^|\.\*\0?\Z")  # in a pattern, a final "$" has become "\0"
# The closing quote is optional. Otherwise an unclosed string would take quadratic time to search.
_NOT_BRACKETS = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?|[^\[\]{}"]+', re.DOTALL)


def _document_in(text: str) -> object:
    """Raise ValueError, with the cause, for a file that we cannot use."""
    depths = accumulate(1 if mark in "[{" else -1 for mark in _NOT_BRACKETS.sub("", text))
    if max(depths, default=0) > NESTING_LIMIT:
        raise ValueError(f"it is nested more than {NESTING_LIMIT} deep")
    try:
        # Numbers stay text, so 1, 1.0 and "1" are alike.
        return json.loads(text, parse_int=str, parse_float=lambda n: f"{float(n):g}")
    except ValueError as error:
        raise ValueError(f"it is not JSON: {error}") from None


def _collect(node: object, rules: list[tuple[str, str]], locations: Iterable[str] = ()) -> set[str]:
    """Add each location and its value to `rules`. Return the values that have no location yet.

    Those belong to the nearest object around them that has one. An object's own rule is added after
    the rules within it, because those are its exceptions and the first match decides.
    """
    values: set[str] = set()
    locations = list(locations)
    count = len(rules)
    if isinstance(node, list):
        for item in node:
            values |= _collect(item, rules)
    elif isinstance(node, dict):
        for key, item in node.items():
            name = _NOT_LETTERS.sub("", key.lower())
            if key.startswith(("/", "*")):  # as in {"/news/": {"tdm-reservation": 1}}
                _collect(item, rules, [key])
            elif name in _VALUE_KEYS and not isinstance(item, dict | list):
                values.add(_VALUES.get(str(item).strip().lower(), _UNREADABLE))
            elif name in _LOCATION_KEYS and (paths := _paths_in(item)):
                locations += paths
            else:
                values |= _collect(item, rules)
    if not values and len(rules) == count:
        # A path without a value is a broken rule. Another location may be a postal address.
        locations = [path for path in locations if path[0] in "/*"]
    rules += [(location, max(values, default=_UNREADABLE)) for location in locations]
    return set() if locations else values


def _salvaged(text: str) -> list[tuple[str, str]]:
    """Return the rules that a broken file plainly has.

    A reservation whose location is not certain applies to the whole site.
    """
    rules = []
    for part in filter(_LOOSE_VALUE.search, _BRACES.split(html.unescape(text).replace("\\/", "/"))):
        values = [_VALUES.get(word.lower()) for word in _LOOSE_VALUE.findall(part)]
        locations = _LOOSE_LOCATION.findall(part)
        if len(values) == len(locations):
            rules += [(path, value) for path, value in zip(locations, values, strict=True) if value]
        elif _RESERVED in values:
            rules.append(("/", _RESERVED))
    return rules


def _paths_in(item: object) -> list[str]:
    items = item if isinstance(item, list) else [item]
    return [path.strip() for path in items if isinstance(path, str) and path.strip()]


def _pattern(written: str, value: str) -> str:
    """Repair a location as a rule of robots.txt is repaired: only where that reserves more."""
    if value == _RESERVED:
        written = _REGEX_MARKS.sub("", written) or "/"
        if url := split_url(written):
            return url[2]
    return rooted(written, value != _RESERVED)


def as_object(statement: Statement) -> str:
    return f'{{"location": "{statement.name}", "{TDM_RESERVATION}": {statement.value}}}'


class TdmRep:
    """One origin's reservations. The first location that matches a URL decides."""

    is_stand_in = False  # it is what many sites serve for any unknown path, such as their home page

    def __init__(self, rules: list[tuple[str, str]], problem: str | None = None) -> None:
        self.problem = problem  # why the file, or a part of it, cannot be read
        self.has_terms = bool(rules)
        paths = (path.replace("\n", "%0A").encode("utf-8", "surrogatepass") for path, _ in rules)
        patterns = [
            _pattern(pattern, value)
            for pattern, (_, value) in zip(patterns_of(paths), rules, strict=False)
        ]
        self._rules = list(compress(rules, patterns))
        try:
            self._paths = FirstMatch(list(filter(None, patterns)))
        except TooComplex:
            # We cannot tell which URLs a reservation is for, so it applies to all.
            self._rules = [("/", _RESERVED)] * any(value == _RESERVED for _, value in rules)
            self._paths = FirstMatch([""] * len(self._rules))
            self.problem = f"it has more than {WILDCARD_LIMIT} wildcards"

    @classmethod
    def parse(cls, body: bytes) -> "TdmRep":
        """Read a file. No content makes this raise."""
        text = body[:SIZE_LIMIT].decode(json.detect_encoding(body), "replace")
        try:
            if len(body) > SIZE_LIMIT:
                raise ValueError(f"it is larger than {SIZE_LIMIT // 1024} KiB")
            document = _document_in(text)
        except ValueError as error:
            broken = cls(_salvaged(text), str(error))
            broken.is_stand_in = not (_JSON_START.match(text) or broken._rules)
            return broken
        rules: list[tuple[str, str]] = []
        if values := _collect(document, rules):
            rules.append(("/", max(values)))  # a value without a location is for the whole site
        if not rules and document != []:
            return cls([], f'it has no "{TDM_RESERVATION}"')
        path = next((path for path, value in rules if value == _UNREADABLE), None)
        return cls(rules, path and f'"{TDM_RESERVATION}" is not 1 or 0 for {path[:80]!r}')

    def statement(self, purpose: str, url: str | bytes) -> Statement | None:
        if check_purpose(purpose) not in LABELS[TDM_RESERVATION] or not self._rules:
            return None
        rules = (self._rules[at] for at in self._paths.places(url))
        return strictest(
            *(Statement(_WORDS[rule[1]], *rule) for rule in rules if rule[1] in _WORDS)
        )

    def doubt(self, purpose: str, url: str) -> str | None:
        return self.problem if purpose in LABELS[TDM_RESERVATION] else None

    def size(self) -> int:
        """Return an upper estimate of the bytes kept."""
        texts = sum(240 + 4 * (len(path) + len(value)) for path, value in self._rules)
        return 600 + texts + self._paths.size()

"""What a crawl is for, and what `Content-Signal` and `Content-Usage` say about that.

Both fields may stand in robots.txt, with an optional path, or in a response's headers. Their values
are pairs of a label and a word, such as `ai-train=no`.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from .groups import FieldLine, fields_for_group, fields_set_apart
from .matcher import FirstMatch, TooComplex
from .spelling import patterns_of

CONTENT_SIGNAL = "content-signal"
CONTENT_USAGE = "content-usage"
TDM_RESERVATION = "tdm-reservation"
USAGE_FIELDS = (CONTENT_SIGNAL, CONTENT_USAGE)

PURPOSES = ("search", "ai-input", "ai-train", "mining")

# Each field's or directive's own label for our purposes. It says nothing about a purpose left out.
LABELS = {
    CONTENT_SIGNAL: {"search": "search", "ai-input": "ai-input", "ai-train": "ai-train"},
    CONTENT_USAGE: {"search": "search", "ai-input": "ai-use", "ai-train": "train-ai"},
    TDM_RESERVATION: dict.fromkeys(("ai-input", "ai-train", "mining"), TDM_RESERVATION),
    **{
        directive: dict.fromkeys(("ai-input", "ai-train"), directive)
        for directive in ("noai", "noml", "noimageai")
    },
}
# Templates still carry the labels of earlier drafts of `Content-Usage`. A broad label answers for
# the purposes that no narrower label speaks of, so these are in order from narrow to broad.
BROAD_LABELS = {
    "ai": ("ai-input", "ai-train"),
    "tdm": ("ai-input", "ai-train", "mining"),
    "bots": PURPOSES,
    "all": PURPOSES,
}
# These name one kind of training. A crawl for "ai-train" may be of that kind, so their no counts.
NARROW_LABELS = ("genai", "train-genai")
# Each field's words for no and yes. The first two are the ones that its specification defines.
WORDS = {
    CONTENT_SIGNAL: {"no": False, "yes": True, "disallow": False, "allow": True},
    CONTENT_USAGE: {"n": False, "y": True},
    TDM_RESERVATION: {"1": False, "0": True, "true": False, "yes": False},
}
_LOOSE_NO = ("no", "n", "false", "0", "disallow")

# The audit log quotes a site's text for every URL that the text forbids, so a text longer than this
# is cut down to the words that decide.
QUOTE_LIMIT = 1000

# The look-behind lets a match start only where a word does, which keeps the search linear.
_PAIR = re.compile(r"""(?<![\w-])([\w-]+)\s*=\s*["']?([\w-]*)(?![\w-]*\s*=)""")
# In `Content-Usage` only "/" starts a path, since the IETF's draft lets "*" start a label.
_PATH = {CONTENT_SIGNAL: re.compile(r"[/*][^ \t\n]*|"), CONTENT_USAGE: re.compile(r"/[^ \t\n]*|")}
_STRAY_BYTE = re.compile(r"\\x(?=[89a-f][0-9a-f])")  # a non-UTF-8 byte after `lines.to_str`

_Reader = Callable[[str, str], dict[str, bool]]  # such as `answers_in`


class Statement(NamedTuple):
    """A site's yes or no to one purpose, with the text that says it."""

    allowed: bool
    source: str  # "robots.txt", "tdmrep.json", "header" or "meta"
    name: str  # of the field, header or tag, in lower case; in tdmrep.json, the location
    value: str
    line: int | None = None  # in robots.txt
    image: bool = False  # the text says no only because the response is an image

    @property
    def rule(self) -> str:
        """The text in the form of its source. Pass it through `printable` to show it."""
        if self.source == "meta":
            return f'<meta name="{self.name}" content="{self.value}">'
        if self.source == "tdmrep.json":
            return f'{{"location": "{self.name}", "{TDM_RESERVATION}": {self.value}}}'
        return f"{self.name.title()}: {self.value}"


def check_purpose(purpose: object) -> str:
    if not isinstance(purpose, str) or purpose not in PURPOSES:
        raise ValueError(f"a purpose is one of {', '.join(PURPOSES)}, not {purpose!r}")
    return purpose


def strictest(*statements: Statement | None) -> Statement | None:
    """Return the first no, or else the first yes."""
    return min(filter(None, statements), key=lambda one: one.allowed, default=None)


def pairs_in(field: str, text: str) -> list[tuple[str, str | None]]:
    """Return each label with its word, or with None if its value is no word."""
    if field == CONTENT_SIGNAL:
        return _PAIR.findall(text.lower())
    import http_sf  # only crawls with a purpose pay for loading it

    try:
        members = http_sf.parse(text.encode("ascii"), tltype="dictionary")
    except ValueError:
        return []
    assert isinstance(members, dict)
    return [
        (label, str(member[0]) if isinstance(member[0], http_sf.Token) else None)
        for label, member in members.items()
        if isinstance(member, tuple)
    ]


def answers_in(field: str, text: str, *, lenient: bool = True) -> dict[str, bool]:
    """Return the answer for each purpose that a value speaks of.

    A `lenient` reading also takes earlier drafts' labels, and a no that is spelt loosely.
    """
    said: dict[str, bool] = {}
    for label, word in pairs_in(field, text):
        if lenient and field == CONTENT_SIGNAL and word in _LOOSE_NO:
            said[label.replace("_", "-")] = False
        elif word in WORDS[field]:
            said[label] = WORDS[field][word] and said.get(label, True)
    answers = {purpose: said[label] for purpose, label in LABELS[field].items() if label in said}
    if field == CONTENT_USAGE and lenient:
        for label in filter(said.__contains__, BROAD_LABELS):
            answers = dict.fromkeys(BROAD_LABELS[label], said[label]) | answers
        if not all(said.get(label, True) for label in NARROW_LABELS):
            answers["ai-train"] = False
    return answers


def garbled_in(field: str, text: str) -> dict[str, bool]:
    """Return the purposes that a value may be meant for, but gives no answer that we can read."""
    pairs = pairs_in(field, text)
    if not pairs:
        return dict.fromkeys(LABELS[field], False) if text else {}
    unknown = {label for label, word in pairs if word not in WORDS[field]}
    return {purpose: False for purpose, label in LABELS[field].items() if label in unknown}


def pair_for(field: str, purpose: str, allowed: bool) -> str:
    """Write an answer as the field's specification does."""
    no, yes, *_ = WORDS[field]
    label = LABELS[field].get(purpose, "tdm")  # only earlier drafts had a label for "mining"
    return f"{label}={yes if allowed else no}"


def split_path(line: FieldLine) -> tuple[str, str]:
    """Return a line's path, which may be empty, and what it says of that path."""
    path = _PATH[line.name].match(line.value)
    assert path  # the pattern also matches nothing
    return path[0], line.value[path.end() :].strip()


def _statements_in(line: FieldLine, read: _Reader) -> dict[str, Statement]:
    path, text = split_path(line)
    answers, quote = read(line.name, text), line.value
    if len(quote) > QUOTE_LIMIT:
        pairs = ", ".join(pair_for(line.name, *answer) for answer in answers.items())
        quote = f"{path} {pairs}".lstrip()
    return {
        purpose: Statement(allowed, "robots.txt", line.name, quote, line.number)
        for purpose, allowed in answers.items()
    }


def _opt_outs_in(field: str, text: str) -> dict[str, bool]:
    return {purpose: False for purpose, allowed in answers_in(field, text).items() if not allowed}


class _Field:
    """One field's lines, and for each purpose an index of them."""

    def __init__(self, lines: list[FieldLine], read: _Reader) -> None:
        paths = (_STRAY_BYTE.sub("%", split_path(line)[0]) for line in lines)
        patterns = patterns_of(path.encode("utf-8", "surrogatepass") for path in paths)
        statements = (_statements_in(line, read) for line in lines)
        self._lines = list(zip(patterns, statements, strict=True))
        self._indexes: dict[str, tuple[FirstMatch, list[Statement | None]]] = {}

    def statement(self, purpose: str, url: str | bytes) -> Statement | None:
        if purpose not in self._indexes:
            self._indexes[purpose] = self._index(purpose)
        paths, statements = self._indexes[purpose]
        return strictest(*(statements[at] for at in paths.places(url)))

    def _index(self, purpose: str) -> tuple[FirstMatch, list[Statement | None]]:
        """Order the lines by length of path, and then no before yes before silence."""
        lines = [(pattern, said.get(purpose)) for pattern, said in self._lines]
        lines.sort(key=lambda line: (-len(line[0]), line[1].allowed if line[1] else 2))
        statements = [statement for _, statement in lines]
        try:
            return FirstMatch([pattern for pattern, _ in lines]), statements
        except TooComplex:
            # With too many wildcards we cannot tell which URLs a no is for, so it holds for all.
            no = strictest(*statements)
            if not no or no.allowed:
                return FirstMatch([]), []
            return FirstMatch([""]), [no._replace(value=pair_for(no.name, purpose, False))]

    def each_line(self) -> Iterator[tuple[str, dict[str, Statement]]]:
        """Yield the pattern and the statements of each line."""
        return iter(self._lines)

    def size(self) -> int:
        quotes = sum(len(one.value) for _, said in self._lines for one in said.values())
        return 4000 + quotes + sum(1600 + 10 * len(pattern) for pattern, _ in self._lines)


class Usage:
    """What robots.txt tells one agent about each purpose.

    Within a field, the line with the longest matching path answers. Between fields, a no wins.
    """

    def __init__(
        self,
        lines: Iterable[FieldLine],
        apart: Iterable[FieldLine] = (),
        read: _Reader = answers_in,
    ) -> None:
        """`apart` are lines in another agent's group. They can opt out, but permit nothing."""
        by_name: dict[str, list[FieldLine]] = {}
        for line in lines:
            # Only `Content-Signal` counts before any group, where it is for everyone.
            if line.name == CONTENT_SIGNAL or (line.name == CONTENT_USAGE and line.in_group):
                by_name.setdefault(line.name, []).append(line)
        self._fields = [_Field(lines, read) for lines in by_name.values()]
        if others := list(apart):
            self._fields.append(_Field(others, _opt_outs_in))
        self.prepared: frozenset[str] = frozenset()  # the purposes whose indexes are built
        # An upper estimate of the bytes kept, once every purpose has its index.
        self.size = 200 + sum(field.size() for field in self._fields)

    @classmethod
    def of(cls, text: bytes, group: str | None) -> "Usage":
        """Read the lines for one group of a file.

        Authors append `Content-Signal` to a file as they do `Sitemap`, and mean it for everyone.
        """
        ours = fields_for_group(text, group, USAGE_FIELDS)
        apart = fields_set_apart(text, (CONTENT_SIGNAL,))
        return cls(ours, () if set(ours).issuperset(apart) else apart)

    def statements(self) -> Iterator[tuple[str, str, Statement]]:
        """Yield the pattern, the purpose and the statement of each answer in the file."""
        for field in self._fields:
            for pattern, said in field.each_line():
                yield from ((pattern, *answer) for answer in said.items())

    def statement(self, purpose: str, url: str | bytes) -> Statement | None:
        check_purpose(purpose)
        return strictest(*(field.statement(purpose, url) for field in self._fields))

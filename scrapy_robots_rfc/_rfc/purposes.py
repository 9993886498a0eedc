"""What a crawl is for, and what `Content-Signal` and `Content-Usage` say about that.

Both fields may stand in robots.txt, with an optional path, or in a response's headers. Their values
are pairs of a label and a word, such as `ai-train=no`. `DisallowAITraining` takes only a path.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from .groups import FieldLine, fields_for_group, fields_set_apart
from .matcher import FirstMatch, TooComplex
from .names import ANYONE
from .spelling import patterns_of, rooted

CONTENT_SIGNAL = "content-signal"
CONTENT_USAGE = "content-usage"
TDM_RESERVATION = "tdm-reservation"
NO_TRAINING = "disallowaitraining"
TRAINING = "allowaitraining"  # it lifts a no, but does not count as a yes
LICENSE = "license"
PAIR_FIELDS = (CONTENT_SIGNAL, CONTENT_USAGE)
USAGE_FIELDS = (*PAIR_FIELDS, NO_TRAINING, TRAINING)
_TITLES = {NO_TRAINING: "DisallowAITraining", TRAINING: "AllowAITraining"}

PURPOSES = ("search", "ai-input", "ai-train", "mining")

# Each field's or directive's own label for our purposes. It says nothing about a purpose left out.
LABELS = {
    CONTENT_SIGNAL: {"search": "search", "ai-input": "ai-input", "ai-train": "ai-train"},
    CONTENT_USAGE: {"search": "search", "ai-input": "ai-use", "ai-train": "train-ai"},
    TDM_RESERVATION: dict.fromkeys(("ai-input", "ai-train", "mining"), TDM_RESERVATION),
    NO_TRAINING: {"ai-train": NO_TRAINING},
    **{
        directive: dict.fromkeys(("ai-input", "ai-train"), directive)
        for directive in ("noai", "noml", "noimageai")
    },
}
# Templates still carry the labels of earlier drafts of `Content-Usage`. A broad label decides for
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
    TDM_RESERVATION: {"1": False, "0": True, "true": False, "yes": False, "reserved": False},
}
# Authors mix the vocabularies up, so a no counts in either field with any of these labels.
PURPOSE_OF = {
    **{label: purpose for field in PAIR_FIELDS for purpose, label in LABELS[field].items()},
    **dict.fromkeys((*NARROW_LABELS, "ai-training"), "ai-train"),
    "mining": "mining",
}
_LOOSE_NO = re.compile(
    r"""(?<![\w-])([\w-]+)["']?\s*[=:]\s*["']?
    (?:no?|false|\??0|disallow(?:ed)?|deny)(?![\w-])(?!\s*=)""",
    re.VERBOSE,
)

# The audit log quotes a site's text for every URL that the text forbids, so a text longer than this
# is cut down to the words that decide.
QUOTE_LIMIT = 1000

# The look-behind lets a match start only where a word does, which keeps the search linear.
_PAIR = re.compile(r"""(?<![\w-])([\w-]+)\s*=\s*["']?([\w-]*)(?![\w-]*\s*=)""")
# In `Content-Usage` only "/" starts a path, since the IETF's draft lets "*" start a label.
_PATH = {CONTENT_SIGNAL: re.compile(r"[/*][^ \t\n]*|"), CONTENT_USAGE: re.compile(r"/[^ \t\n]*|")}
_STRAY_BYTE = re.compile(r"\\x(?=[89a-f][0-9a-f])")  # a non-UTF-8 byte after `lines.to_str`
# RSL asks for a whole URL in a `License` line. A path or an XML file's name leaves no doubt either,
# even in brackets or quotes, or with words after it.
_LINK = re.compile(
    r"""[<"']?((?:[a-z][a-z0-9+.-]*:/)?/[^\s<>"]+?|[\w./-]+\.xml)[>"']?(?:\s|\Z)""", re.IGNORECASE
)
_HOST_FIRST = re.compile(r"\A(?=[\w-]+(?:\.[\w-]+)+/)")

_Reader = Callable[[str, str], dict[str, bool]]  # such as `choices_in`


class Statement(NamedTuple):
    """A site's yes or no to one purpose, with the text that says it."""

    allowed: bool
    name: str  # of the field, header or tag, in lower case; or a location, or a licence's URL
    value: str
    line: int | None = None  # in robots.txt
    image: bool = False  # the text says no only because the response is an image
    overridden: bool = False  # another source overrides it, as a TDMRep tag does a header


def link_in(value: str) -> str | None:
    """Return the target of a `License` line, unless it has only a name such as "MIT"."""
    found = _LINK.match(value)
    return _HOST_FIRST.sub("//", found[1]) if found else None


def title_of(field: str) -> str:
    return _TITLES.get(field) or field.title()


def as_field(statement: Statement) -> str:
    """Write a statement as a line of robots.txt, or as a header."""
    return f"{title_of(statement.name)}: {statement.value}"


def check_purpose(purpose: object) -> str:
    if not isinstance(purpose, str) or purpose not in PURPOSES:
        raise ValueError(f"a purpose is one of {', '.join(PURPOSES)}, not {purpose!r}")
    return purpose


def strictest(*statements: Statement | None) -> Statement | None:
    """Return the first no, or else the first yes."""
    return min(
        filter(None, statements), key=lambda one: (one.allowed, one.overridden), default=None
    )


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


def choices_in(field: str, text: str) -> dict[str, bool]:
    """Return a yes or a no for each purpose that a value speaks of.

    A yes counts only in the field's own words and syntax. A no counts however it is spelt.
    """
    yeses = {label for label, word in pairs_in(field, text) if WORDS[field].get(word or "")}
    noes = {label.replace("_", "-") for label in _LOOSE_NO.findall(text.lower())}
    choices = {purpose: True for purpose, label in LABELS[field].items() if label in yeses}
    choices |= {purpose: False for label, purpose in PURPOSE_OF.items() if label in noes}
    for label, purposes in BROAD_LABELS.items():
        if label in noes or (label in yeses and field == CONTENT_USAGE):
            choices = dict.fromkeys(purposes, label not in noes) | choices
    return choices


def garbled_in(field: str, text: str) -> dict[str, bool]:
    """Return the purposes that a value may be meant for, but has no yes or no that we can read."""
    pairs = pairs_in(field, text)
    if not pairs:
        return dict.fromkeys(LABELS[field], False) if text else {}
    unknown = {label for label, word in pairs if word not in WORDS[field]}
    return {purpose: False for purpose, label in LABELS[field].items() if label in unknown}


def pair_for(field: str, purpose: str, allowed: bool) -> str:
    """Write a yes or a no as the field's specification does."""
    no, yes, *_ = WORDS[field]
    label = LABELS[field].get(purpose, "tdm")  # only earlier drafts had a label for "mining"
    return f"{label}={yes if allowed else no}"


def split_path(line: FieldLine) -> tuple[str, str]:
    """Return a line's path, which may be empty, and what it says of that path."""
    if line.name not in _PATH:
        return rooted(line.value, line.name == TRAINING), ""
    path = _PATH[line.name].match(line.value)
    assert path  # the pattern also matches nothing
    return path[0], line.value[path.end() :].strip()


def _statements_in(line: FieldLine, read: _Reader) -> dict[str, Statement]:
    path, text = split_path(line)
    if line.name not in PAIR_FIELDS:  # as with `Disallow`, an empty path says nothing
        quote = line.value if len(line.value) <= QUOTE_LIMIT else "/"
        said = Statement(line.name == TRAINING, line.name, quote, line.number)
        return {"ai-train": said} if path else {}
    choices = read(line.name, text)
    quote = line.value
    if len(quote) > QUOTE_LIMIT:
        pairs = ", ".join(pair_for(line.name, *choice) for choice in choices.items())
        quote = f"{path} {pairs}".lstrip()
    return {
        purpose: Statement(allowed, line.name, quote, line.number)
        for purpose, allowed in choices.items()
    }


class _Field:
    """One field's lines, and for each purpose an index of them."""

    def __init__(self, lines: list[FieldLine], read: _Reader, may_permit: bool) -> None:
        self._may_permit = may_permit  # if not, a yes only makes an exception to these lines' no
        paths = (_STRAY_BYTE.sub("%", split_path(line)[0]) for line in lines)
        patterns = patterns_of(path.encode("utf-8", "surrogatepass") for path in paths)
        statements = (_statements_in(line, read) for line in lines)
        self._lines = list(zip(patterns, statements, strict=True))
        self._indexes: dict[str, tuple[FirstMatch, list[Statement]]] = {}

    def statement(self, purpose: str, url: str | bytes) -> Statement | None:
        if purpose not in self._indexes:
            self._indexes[purpose] = self._index(purpose)
        paths, statements = self._indexes[purpose]
        found = strictest(*(statements[at] for at in paths.places(url)))
        return None if found and found.allowed and not self._may_permit else found

    def _index(self, purpose: str) -> tuple[FirstMatch, list[Statement]]:
        """Order the lines that speak of a purpose by length of path, and then no before yes."""
        lines = [(pattern, said[purpose]) for pattern, said in self._lines if purpose in said]
        lines.sort(key=lambda line: (-len(line[0]), line[1].allowed))
        statements = [statement for _, statement in lines]
        try:
            return FirstMatch([pattern for pattern, _ in lines]), statements
        except TooComplex:
            # With too many wildcards we cannot tell which URLs a no is for, so it applies to all.
            no = strictest(*statements)
            if not no or no.allowed:
                return FirstMatch([]), []
            value = pair_for(no.name, purpose, False) if no.name in PAIR_FIELDS else "/"
            return FirstMatch([""]), [no._replace(value=value)]

    def choices(self) -> Iterator[tuple[str, str, Statement]]:
        """Yield each pattern, purpose and statement, but for a yes that can change nothing."""
        opted_out = {key for _, said in self._lines for key, one in said.items() if not one.allowed}
        for pattern, said in self._lines:
            for purpose, statement in said.items():
                if self._may_permit or purpose in opted_out:
                    yield pattern, purpose, statement

    def size(self) -> int:
        quotes = sum(len(one.value) for _, said in self._lines for one in said.values())
        return 4000 + quotes + sum(1600 + 10 * len(pattern) for pattern, _ in self._lines)


def _fields(lines: Iterable[FieldLine], read: _Reader, may_permit: bool = True) -> list[_Field]:
    by_name: dict[str, list[FieldLine]] = {}
    for line in lines:
        by_name.setdefault(NO_TRAINING if line.name == TRAINING else line.name, []).append(line)
    return [_Field(lines, read, may_permit) for lines in by_name.values()]


def _in_group(text: bytes, group: str | None, names: tuple[str, ...]) -> list[FieldLine]:
    return [line for line in fields_for_group(text, group, names) if line.in_group]


def _licenses_for(text: bytes, group: str | None) -> list[FieldLine]:
    """Return the `License` lines for a group. Its own displace the others (RSL 4.4)."""
    apart = fields_set_apart(text, (LICENSE,))
    is_apart = set(apart).__contains__
    if own := [line for line in _in_group(text, group, (LICENSE,)) if not is_apart(line)]:
        return own
    wider = [*fields_for_group(text, ANYONE, (LICENSE,)), *apart]
    return list(dict.fromkeys(wider))


class Usage:
    """What robots.txt tells one agent about each purpose, and the licences that it points to.

    Within a field, the longest matching path that speaks of the purpose decides. Between fields, a
    no wins. Where the agent's own lines are silent, the wider ones decide.
    """

    def __init__(
        self, own: list[_Field], wider: Iterable[_Field] = (), licenses: Iterable[FieldLine] = ()
    ) -> None:
        self._own = own
        self._wider = list(wider)
        self.licenses = tuple(dict.fromkeys(filter(None, (link_in(one.value) for one in licenses))))
        self.prepared: frozenset[str] = frozenset()  # the purposes whose indexes are built
        # An upper estimate of the bytes kept, once every purpose has its index.
        self.size = 200 + sum(field.size() for field in (*own, *self._wider))
        self.size += sum(100 + 4 * len(url) for url in self.licenses)

    @classmethod
    def of_lines(cls, lines: Iterable[FieldLine], read: _Reader = choices_in) -> "Usage":
        return cls(_fields(lines, read))

    @classmethod
    def of_group_alone(cls, text: bytes, group: str) -> "Usage":
        """Read another crawler's group, without the lines that are for everyone."""
        own = _fields(_in_group(text, group, USAGE_FIELDS), choices_in)
        return cls(own, (), _in_group(text, group, (LICENSE,)))

    @classmethod
    def of(cls, text: bytes, group: str | None) -> "Usage":
        """Read the lines for one group of a file.

        Authors put these lines before the groups, or append them as they do `Sitemap`, and mean
        them for everyone. Of all such lines, only a `Content-Signal` at the top can permit.
        """
        ours = _in_group(text, group, USAGE_FIELDS)
        top = fields_for_group(text, None, USAGE_FIELDS)
        signals = [line for line in top if line.name == CONTENT_SIGNAL]
        apart = fields_set_apart(text, USAGE_FIELDS)
        after = _fields(() if set(ours).issuperset(apart) else apart, choices_in, False)
        before = _fields((line for line in top if line.name != CONTENT_SIGNAL), choices_in, False)
        licenses = _licenses_for(text, group)
        if group in (ANYONE, None):  # our lines are for everyone too, so none is wider
            return cls([*_fields(signals + ours, choices_in), *before, *after], (), licenses)
        anyone = _fields(_in_group(text, ANYONE, USAGE_FIELDS), choices_in, False)
        wider = [*_fields(signals, choices_in), *before, *anyone, *after]
        return cls(_fields(ours, choices_in), wider, licenses)

    def statements(self) -> Iterator[tuple[str, str, Statement]]:
        """Yield the pattern, the purpose and the statement of each yes or no that can count."""
        for field in (*self._own, *self._wider):
            yield from field.choices()

    def prepare(self, purpose: str) -> None:
        for field in (*self._own, *self._wider):
            field.statement(purpose, "/")
        self.prepared |= {purpose}

    def statement(self, purpose: str, url: str | bytes) -> Statement | None:
        check_purpose(purpose)
        for fields in (self._own, self._wider):
            if said := [one for field in fields if (one := field.statement(purpose, url))]:
                return strictest(*(one for one in said if one.name != TRAINING))
        return None

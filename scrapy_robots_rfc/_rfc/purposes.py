"""What a crawl is for, and what `Content-Signal` and `Content-Usage` values say of that."""

import re
from typing import NamedTuple

CONTENT_SIGNAL = "content-signal"
CONTENT_USAGE = "content-usage"
TDM_RESERVATION = "tdm-reservation"

PURPOSES = ("search", "ai-input", "ai-train", "mining")

# For each signal, its label for each of our purposes. A purpose left out gets no answer from it.
LABELS = {
    CONTENT_SIGNAL: {"search": "search", "ai-input": "ai-input", "ai-train": "ai-train"},
    CONTENT_USAGE: {"search": "search", "ai-input": "ai-use", "ai-train": "train-ai"},
    TDM_RESERVATION: dict.fromkeys(("ai-input", "ai-train", "mining"), TDM_RESERVATION),
    "noai": dict.fromkeys(("ai-input", "ai-train"), "noai"),
    "noimageai": dict.fromkeys(("ai-input", "ai-train"), "noimageai"),
}
# Each signal's words for no and yes. The first two are the ones that its authors define.
WORDS = {
    CONTENT_SIGNAL: {"no": False, "yes": True, "disallow": False, "allow": True},
    CONTENT_USAGE: {"n": False, "y": True},
    TDM_RESERVATION: {"1": False, "0": True},
}

# A site's text is repeated in the record of every URL that it refuses, so a longer one is
# cut down to the words that decide.
QUOTE_LIMIT = 1000

# The look-behind starts each word once, which keeps the search linear.
_PAIR = re.compile(r"""(?<![\w-])([\w-]+)\s*=\s*["']?([\w-]*)(?![\w-]*\s*=)""")


class Statement(NamedTuple):
    """One yes or no, with the text that says it."""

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


def answers_in(field: str, text: str) -> dict[str, bool]:
    """Return the answer for each purpose that a value speaks of."""
    said: dict[str, bool] = {}
    for label, word in pairs_in(field, text):
        if word in WORDS[field]:
            said[label] = WORDS[field][word] and said.get(label, True)
    return {purpose: said[label] for purpose, label in LABELS[field].items() if label in said}


def pair_for(field: str, purpose: str, allowed: bool) -> str:
    """Write an answer as the field's authors define it."""
    no, yes, *_ = WORDS[field]
    return f"{LABELS[field][purpose]}={yes if allowed else no}"

"""What one response says in its headers and meta tags."""

from collections.abc import Iterable, Iterator

from .._rfc.purposes import (
    CONTENT_SIGNAL,
    CONTENT_USAGE,
    LABELS,
    QUOTE_LIMIT,
    TDM_RESERVATION,
    WORDS,
    Statement,
    answers_in,
    check_purpose,
    pair_for,
    strictest,
)
from .directives import PageDirectives, add_up, directives_in

ROBOTS_HEADER = "x-robots-tag"
HEADERS = (ROBOTS_HEADER, CONTENT_SIGNAL, CONTENT_USAGE, TDM_RESERVATION)

# Characters of directives that are read from one response, which is judged on the reactor.
DIRECTIVES_LIMIT = 64 * 1024


def _statement(allowed: bool, source: str, name: str, value: str, deciding: str) -> Statement:
    return Statement(allowed, source, name, value if len(value) <= QUOTE_LIMIT else deciding)


class Page:
    """One response's header lines and meta tags, as they bear on one agent."""

    def __init__(
        self,
        headers: Iterable[tuple[str, str]],
        tags: Iterable[tuple[str, str]],
        tokens: Iterable[str],
        is_image: bool = False,
    ) -> None:
        """Take (name, value) header lines, (name, content) meta tags, and our product tokens."""
        self._names = {token.lower() for token in tokens}
        self._is_image = is_image
        self._values: dict[tuple[str, str], list[str]] = {}
        for source, pairs in (("header", headers), ("meta", tags)):
            for name, value in pairs:
                self._values.setdefault((source, name.strip().lower()), []).append(value.strip())

    def directives(self) -> PageDirectives:
        lines = self._directive_lines()
        return add_up(one for _, _, line in lines for one in directives_in(line, self._names))

    def saying(self, directive: str) -> Statement | None:
        """Return the first header or tag that gives a directive such as "nofollow"."""
        for source, name, line in self._directive_lines():
            if (directive, "") in directives_in(line, self._names):
                said = _statement(False, source, name, line, directive)
                return said._replace(image=directive == "noimageai")
        return None

    def statement(self, purpose: str) -> Statement | None:
        """Return the header or tag that answers for a purpose. Any no wins."""
        check_purpose(purpose)
        directives = ("noai", "noimageai") if self._is_image else ("noai",)
        return strictest(
            self._preference(CONTENT_SIGNAL, purpose),
            self._preference(CONTENT_USAGE, purpose),
            self._reservation() if purpose in LABELS[TDM_RESERVATION] else None,
            *(self.saying(word) for word in directives if purpose in LABELS[word]),
        )

    def _directive_lines(self) -> Iterator[tuple[str, str, str]]:
        left = DIRECTIVES_LIMIT
        for (source, name), lines in self._values.items():
            ours = name == "robots" or name in self._names
            if ours if source == "meta" else name == ROBOTS_HEADER:
                for line in dict.fromkeys(lines):
                    if left <= 0:
                        return
                    yield source, name, line[:left]
                    left -= len(line)

    def _preference(self, field: str, purpose: str) -> Statement | None:
        # The lines of one header are one dictionary (RFC 9651 4.2).
        value = ", ".join(filter(None, self._values.get(("header", field), ())))
        if not value or (allowed := answers_in(field, value).get(purpose)) is None:
            return None
        return _statement(allowed, "header", field, value, pair_for(field, purpose, allowed))

    def _reservation(self) -> Statement | None:
        for source in ("meta", "header"):  # TDMRep lets a tag override a header
            value = ", ".join(self._values.get((source, TDM_RESERVATION), ()))
            words = {word.strip() for word in value.split(",")}
            for word, allowed in WORDS[TDM_RESERVATION].items():
                if word in words:
                    return _statement(allowed, source, TDM_RESERVATION, value, word)
        return None

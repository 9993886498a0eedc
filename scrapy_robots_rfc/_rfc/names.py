"""Who we are, and which `User-agent` lines name us (RFC 9309 2.2.1)."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import repeat

from . import lines

Agent = str | bytes | Iterable[str | bytes]

ANYONE = "*"

# Letters and digits of any script, with the accents and vowel signs that `\w` leaves out, and the
# bytes that are letters in a file saved as Latin-1.
_NAME_CHARS = r"[\w.\-\u0300-\u036f\u0900-\u0eff\udcc0-\udcff]"
_LEADING_NAME = re.compile(rf"\*(?![^ \t\v\f\r])|{_NAME_CHARS}+")
_TOKEN = re.compile(rf"\*|{_NAME_CHARS}*")
_LIST_ITEM = re.compile(rf"\s*(?:\*|{_NAME_CHARS}+(?:/[^\s();]*)?)?\s*")
_COMPATIBLE = re.compile(r"\bcompatible\s*;\s*([^\s;,()]+)", re.IGNORECASE)
_WORD_OR_BRACKET = re.compile(r"[()]|[^\s;,()]+")
# A word's leading name, unless it begins an address or is mere punctuation.
_PRODUCT = re.compile(rf"(?!www\.|[._-]*(?![\w.-]))({_NAME_CHARS}+)(?!{_NAME_CHARS}|://|@)", re.I)
# Words that browsers put into a User-Agent header, and that crawlers copy. They name no crawler.
_BOILERPLATE = re.compile(
    "mozilla|applewebkit|khtml|like|gecko|chrome|chromium|headlesschrome|crios|safari|firefox"
    "|fxios|version|mobile|edge?|edga|edgios|opr|opera|presto|msie|trident|samsungbrowser"
    "|yabrowser|vivaldi|ubuntu|compatible",
    re.IGNORECASE,
)


def tokens_of(agent: Agent) -> tuple[str, ...]:
    """Return our product tokens, most preferred first, from any accepted form of agent."""
    if isinstance(agent, (str, bytes)):
        return _tokens_in(agent)
    if isinstance(agent, (tuple, Iterable)):
        items = tuple(agent)
        if all(map(isinstance, items, repeat((str, bytes)))):
            return _tokens_in_each(items)
    raise TypeError(f"expected a token, a User-Agent header or a list of tokens, not {agent!r}")


@lru_cache(maxsize=256)
def _tokens_in_each(agents: tuple[str | bytes, ...]) -> tuple[str, ...]:
    return tuple(token for agent in agents for token in _tokens_in(agent)) or (ANYONE,)


@lru_cache(maxsize=256)
def _tokens_in(agent: str | bytes) -> tuple[str, ...]:
    text = agent.decode("utf-8", "replace") if isinstance(agent, bytes) else agent
    items = text.split(",")
    if len(items) > 1 and all(map(_LIST_ITEM.fullmatch, items)):
        return tuple(_token_in_header(item) for item in items if item.strip()) or (ANYONE,)
    return (_token_in_header(text),)


def _token_in_header(header: str) -> str:
    """Prefer the name after "compatible;", and then the first name outside brackets."""
    words = []
    depth = 0
    for word in _WORD_OR_BRACKET.findall(header):
        if word in "()":
            depth = depth + 1 if word == "(" else max(depth - 1, 0)
        elif not depth:
            words.append(word)
    products = _products(words)
    for name in _products(_COMPATIBLE.findall(header)) + products:
        if not _BOILERPLATE.fullmatch(name):
            return name
    return products[0] if products else ANYONE


def _products(words: list[str]) -> list[str]:
    return [product[1] for word in words if (product := _PRODUCT.match(word))]


@lru_cache(maxsize=256)
def lines_naming(name: str) -> re.Pattern[bytes]:
    """Find the `User-agent` lines that may name a token, or the catch-all.

    Group 1 holds a value with a comma or a byte outside ASCII, which is for `names_in` to read.
    """
    if name == ANYONE:
        plain = rb"\*(?![^\s#])"
    else:
        plain = re.escape(name.encode("utf-8", "surrogatepass")) + rb"(?![\w.\x80-\xff-])"
    return lines.agent_line(rb"(?:%b|([^#\n,\x80-\xff]*[,\x80-\xff][^#\n]*))" % plain)


def names_in(value: bytes) -> list[str]:
    """Return the names that a `User-agent` value gives, in lower case."""
    return [name.lower() for name in written_names(value)]


def written_names(value: bytes) -> list[str]:
    """Return each token of a list with commas, or else the value's leading name, if any."""
    text = value.strip().decode("utf-8", "surrogateescape")
    if "," in text:
        items = [item.strip() for item in text.split(",")]
        if all(_TOKEN.fullmatch(item) for item in items):
            return [item for item in items if item]
    name = _LEADING_NAME.match(text)
    return [name[0]] if name else []

"""Who we are, and which `User-agent` lines name us (RFC 9309 2.2.1)."""

import re
from collections.abc import Iterable
from functools import lru_cache

from . import lines

Agent = str | bytes | Iterable[str | bytes]

ANYONE = "*"

_NAME_CHARS = r"[A-Za-z0-9_.-]"
_NAME = re.compile(_NAME_CHARS + "+")
_CATCH_ALL = rb"\*(?![^\s#])"
_LIST_ITEM = re.compile(rf"\s*(?:\*|{_NAME_CHARS}+(?:/[^\s();]*)?)?\s*")
_COMPATIBLE = re.compile(r"\bcompatible\s*;\s*([^\s;,()]+)", re.IGNORECASE)
_WORD_OR_BRACKET = re.compile(r"[()]|[^\s;,()]+")
# A word's leading name, unless it begins an address or is mere punctuation.
_PRODUCT = re.compile(rf"(?!www\.|[._-]*(?![\w.-]))({_NAME_CHARS}+)(?!{_NAME_CHARS}|://|@)", re.I)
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
    if isinstance(agent, Iterable):
        items = list(agent)
        if all(isinstance(item, (str, bytes)) for item in items):
            return tuple(token for item in items for token in _tokens_in(item)) or (ANYONE,)
    raise TypeError(f"expected a token, a User-Agent header or a list of tokens, not {agent!r}")


@lru_cache(maxsize=256)
def _tokens_in(agent: str | bytes) -> tuple[str, ...]:
    text = agent.decode("latin-1") if isinstance(agent, bytes) else agent
    items = text.split(",")
    if len(items) > 1 and all(map(_LIST_ITEM.fullmatch, items)):
        return tuple(_token_in_header(item) for item in items if item.strip()) or (ANYONE,)
    return (_token_in_header(text),)


def _token_in_header(header: str) -> str:
    words, depth = [], 0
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
    """Find the `User-agent` lines that name a token, or the catch-all."""
    if name == ANYONE:
        return lines.agent_line(_CATCH_ALL)
    return lines.agent_line(f"{re.escape(name)}(?!{_NAME_CHARS})".encode())


def name_in(value: bytes) -> str | None:
    """Return the name that a `User-agent` value gives, if any."""
    if re.match(_CATCH_ALL, value):
        return ANYONE
    name = _NAME.match(value.decode("latin-1"))
    return name[0] if name else None

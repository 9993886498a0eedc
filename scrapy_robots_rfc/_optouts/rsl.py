"""Licences in RSL 1.0 (Really Simple Licensing), and the ways in which a site points to one.

A document has `content` elements, each with a path pattern and some `license` elements. We can meet
no condition but attribution, so only a licence that grants a purpose for nothing allows it. Most
real documents stray from the specification, so we also read draft tokens, commas, repeated
elements, whole URLs and a wrong namespace, and we skip unknown elements.
"""

import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from html import escape
from typing import Any, NamedTuple

from .._rfc.matcher import WILDCARD_LIMIT, FirstMatch
from .._rfc.purposes import PURPOSES, QUOTE_LIMIT, Statement, check_purpose
from .._rfc.spelling import hosts_of, patterns_of, rooted, split_url

NAMESPACE = "https://rslstandard.org/rsl"
MEDIA_TYPE = "application/rsl+xml"
INLINE = "inline"  # stands for the URL of a licence that is written in a page
SIZE_LIMIT = 512 * 1024
INLINE_LIMIT = 64 * 1024  # for all of a page's licences, since those are read on the reactor

_AI = ("ai-input", "ai-train")
# The purposes that each usage token covers. Some are from drafts.
_COVERS = {
    "all": PURPOSES,
    "ai-all": _AI,
    "search": ("search",),
    **dict.fromkeys(("ai-train", "train-ai"), ("ai-train",)),
    **dict.fromkeys(("ai-input", "ai-use"), ("ai-input",)),
    "ai-index": (),
}
# These may mean only a part of a purpose. So they prohibit it, but do not grant it.
_TOUCHES = {
    "ai-summarize": ("ai-input",),
    "tdm": (*_AI, "mining"),
    "*": PURPOSES,
}
_SPELLINGS = {"licence": "license", "prohibit": "prohibits"}  # of elements' names
_FREE = ("free", "attribution")
_TERMS = ("permits", "prohibits", "payment", "reporting")
_TOKENS_QUOTED = 12

_TOKEN = re.compile(r"[^\s,;|]+")
_is_about_ai = re.compile(r"(?:^|-)(?:gen)?ai(?:-|$)|train").search
_ROOT = re.compile(rb"<(?:[\w.-]{1,40}:)?rsl[\s/>]|<(html|head|body)[\s>]", re.IGNORECASE)
_COMMENT = re.compile(rb"<!--(?:(?!<!--).){0,2000}?-->", re.DOTALL)
# The start of a `content` URL that has a host but no scheme, and of one that has "." for the site.
_BARE_HOST = re.compile(r"\A(?://)?(?=[\w-]+(?:\.[\w-]+)+(?::\d+)?/)")
_HERE = re.compile(r"\A\.(?:/|\Z)")
_LEADING_BLANKS = re.compile(rb"\A(?:\xef\xbb\xbf|\s)+")
_NO_TEXT = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]|\xef\xbf[\xbe\xbf]|&#")
_WRAPPING = re.compile(r"\A\s*(?:<!\[CDATA\[\s*)?(?:<\?xml[^>]*>)?|\]\]>\s*\Z")
# One link of a `Link` header, and one of its parameters (RFC 8288 3).
_LINK = re.compile(r'<([^<>]*)>((?:[^<"]|"[^"]*"){0,1000})')
_PARAMETER = re.compile(r';\s*(rel|type)\s*=\s*(?:"([^"]*)"|\'?([^\s;,\']*))', re.IGNORECASE)


def is_link_to_license(rel: str, media_type: str) -> bool:
    return "license" in rel.lower().split() and is_media_type(media_type)


def is_media_type(written: str) -> bool:
    return written.partition(";")[0].strip().lower() == MEDIA_TYPE


def links_in_header(line: str) -> Iterator[str]:
    """Yield the targets of a `Link` header that are RSL licences."""
    for target, parameters in _LINK.findall(line) if MEDIA_TYPE in line.lower() else ():
        said = {name.lower(): a or b for name, a, b in reversed(_PARAMETER.findall(parameters))}
        if is_link_to_license(said.get("rel", ""), said.get("type", "")):
            yield target.strip()


class _Stance(IntEnum):
    """What one `license` element does with one purpose."""

    PROHIBITS = 0
    CHARGES = 1  # it names the purpose, on a condition that we cannot meet
    GRANTS = 2  # it names the purpose, for nothing
    CHARGES_FOR_ALL = 3  # it has such a condition, and no list of uses
    FREE_FOR_ALL = 4  # it is free, and has no list of uses
    LEAVES_OUT = 5

    @property
    def allows(self) -> bool:
        return self in (_Stance.GRANTS, _Stance.FREE_FOR_ALL)


# Among one `content` element's licences the first of these decides, so one free grant is enough.
# Among `content` elements with equal paths the order of `_Stance` decides, which is stricter.
_AMONG_LICENSES = (
    *(_Stance.GRANTS, _Stance.PROHIBITS, _Stance.CHARGES),
    *(_Stance.FREE_FOR_ALL, _Stance.CHARGES_FOR_ALL, _Stance.LEAVES_OUT),
)


def tokens_in(element: Any) -> list[str]:
    return _tokens(" ".join(element.itertext()))


def _tokens(text: str) -> list[str]:
    return _TOKEN.findall(text.lower().replace("_", "-"))


def _touched_by(token: str) -> tuple[str, ...]:
    """Return the purposes that a token may mean, even if no version of RSL defines it."""
    if (known := _COVERS.get(token, _TOUCHES.get(token))) is not None:
        return known
    if "train" in token:
        return ("ai-train",)
    return _AI * bool(_is_about_ai(token)) + ("mining",) * ("mining" in token)


def name_of(element: Any) -> str:
    name = str(element.tag).rpartition("}")[2].lower()
    return _SPELLINGS.get(name, name)


def _children(parent: Any, *names: str) -> list[Any]:
    """Return the children with these names, but for those of another vocabulary.

    Authors group elements in others of their own, such as `licenses`, so we look inside those.
    """
    ours = ("", str(parent.tag).rpartition("}")[0])
    found = []
    for child in parent.iterchildren("*"):
        if child.tag.rpartition("}")[0] not in ours and "rslstandard.org" not in child.tag:
            continue
        if (name := name_of(child)) in names:
            found.append(child)
        elif name not in ("content", "license", *_TERMS) and len(child):
            found += _children(child, *names)  # lxml bounds the depth at 256
    return found


def _names_a_price(payment: Any) -> bool:
    amounts = (amount.text or "" for amount in _children(payment, "amount"))
    return bool(re.search("[1-9]", "".join(amounts) + payment.get("amount", "")))


def _type_of(element: Any, default: str) -> str:
    return str(element.get("type", "").strip().lower() or default)


def _quoted_list(name: str, kind: str, tokens: Iterable[str]) -> str:
    text = " ".join([token[:40] for token in tokens][:_TOKENS_QUOTED])
    return f'<{name} type="{escape(kind[:40])}">{escape(text)}</{name}>'


class _LicenseTerms:
    """One `license` element."""

    def __init__(self, element: Any, needs_server: bool) -> None:
        lists: dict[str, list[str]] = {}
        conditions = []  # as they are quoted
        children = _children(element, "permits", "prohibits")
        if any(name_of(one) == "permits" and one.getparent() is element for one in children):
            # A list in an unknown element may have conditions, so it cannot add to the licence's.
            children = [
                one for one in children if one.getparent() is element or name_of(one) != "permits"
            ]
        for child in children:
            tokens = tokens_in(child)
            kind = _type_of(child, "usage")
            if not tokens and name_of(child) == "prohibits":  # as in <prohibits type="ai-train"/>
                lists.setdefault("prohibits", []).extend(_tokens(" ".join(child.attrib.values())))
            elif kind == "usage":
                lists.setdefault(name_of(child), []).extend(tokens)
            elif tokens:  # who we are, or where, which we cannot tell
                conditions.append(_quoted_list(name_of(child), kind, tokens))
        payments = _children(element, "payment")
        for payment in payments:
            if (kind := _type_of(payment, "")) not in _FREE:
                conditions.append(f'<payment type="{escape(kind[:40])}"/>')
            elif _names_a_price(payment):
                conditions.append("<payment><amount/></payment>")
        conditions += ["<reporting/>" for _ in _children(element, "reporting")]
        self._permits = lists.get("permits")
        self._prohibits = lists.get("prohibits", [])
        self._condition = "".join(conditions[:1])
        self._has_condition = needs_server or bool(conditions)
        self._has_payment = bool(payments)

    def stance(self, purpose: str) -> tuple[_Stance, str] | None:
        """Return what the licence does with a purpose, and the elements that do it."""
        if tokens := [token for token in self._prohibits if purpose in _touched_by(token)]:
            return _Stance.PROHIBITS, _quoted_list("prohibits", "usage", tokens)
        if self._permits is None:
            if self._has_condition:
                return _Stance.CHARGES_FOR_ALL, self._condition
            return (_Stance.FREE_FOR_ALL, "") if self._has_payment else None
        if tokens := [token for token in self._permits if purpose in _COVERS.get(token, ())]:
            stance = _Stance.CHARGES if self._has_condition else _Stance.GRANTS
            return stance, _quoted_list("permits", "usage", tokens) + self._condition
        tokens = sorted(self._permits, key=lambda token: bool(_is_about_ai(token)))
        if purpose == "search" and tokens and _is_about_ai(tokens[0]):
            return None  # a list of AI uses alone is not meant to keep search engines out
        return _Stance.LEAVES_OUT, _quoted_list("permits", "usage", tokens)


class _ContentRule(NamedTuple):
    """What one `content` element does with one purpose."""

    host: str  # "" for whichever site points to the licence
    pattern: str  # "" for all that the pointer covers
    stance: _Stance
    quote: str  # the deciding elements, as RSL that says the same

    def rank(self) -> tuple[float, int]:
        """Put the narrowest path first. An empty one may be a single page, or the whole site."""
        length = len(self.pattern.rstrip("*")) or 1
        is_narrowest = not self.pattern and not self.stance.allows
        return -float("inf") if is_narrowest else -length, self.stance


def _rules_in(content: Any) -> Iterator[tuple[str, _ContentRule]]:
    written = re.sub("[\t\r\n]", "", content.get("url", "")).strip()
    server = (content.get("server") or content.getroottree().getroot().get("server", "")).strip()
    elements = _children(content, "license")
    if not elements or _children(content, *_TERMS):  # the terms lack their `license` element
        elements.append(content)
    licenses = [_LicenseTerms(element, bool(server)) for element in elements]
    [pattern] = patterns_of([_HERE.sub("/", _BARE_HOST.sub("https://", written)).encode()])
    host = ""
    if whole := split_url(pattern):
        host = "" if "*" in whole[0] else whole[0].removeprefix("www.")
        pattern = whole[2]
    start = f'<content url="{escape(written) if len(written) <= QUOTE_LIMIT else ""}"'
    start += f' server="{escape(server[:200])}">' if server else ">"
    for purpose in PURPOSES:
        if stances := [found for one in licenses if (found := one.stance(purpose))]:
            stance, terms = min(stances, key=lambda found: _AMONG_LICENSES.index(found[0]))
            quote = f"{start}<license>{terms}</license></content>"
            yield purpose, _ContentRule(host, rooted(pattern, False), stance, quote)


def _tree_of(body: bytes, recover: bool) -> Any:
    """Raise SyntaxError for broken XML. With `recover`, return what is left of it, if anything."""
    from lxml import etree  # only crawls with a purpose pay for loading it

    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, load_dtd=False, recover=recover
    )
    try:
        return etree.fromstring(body, parser)
    except SyntaxError:
        if recover:
            return None
        raise


def root_in(body: bytes) -> tuple[Any, str | None]:
    """Return the `rsl` element, and why the document is broken. One that is no RSL has neither."""
    text = _LEADING_BLANKS.sub(b"", body[:SIZE_LIMIT])
    problem = f"it is larger than {SIZE_LIMIT // 1024} KiB" if len(body) > SIZE_LIMIT else None
    try:
        root = _tree_of(text, recover=False)
    except SyntaxError as error:
        # Without its zero bytes, UTF-16 can be searched too. And a parser that recovers would pass
        # on characters that no text may hold.
        text = _NO_TEXT.sub(b"?", text.replace(b"\0", b"").decode("utf-8", "replace").encode())
        text = _COMMENT.sub(b"", text)
        if not (start := _ROOT.search(text)) or start[1]:
            return None, None
        return _tree_of(text[start.start() :], True), problem or f"it is not XML: {error.msg}"
    is_lone_content = name_of(root) == "content" and _children(root, "license", *_TERMS)
    if not (name_of(root) == "rsl" or "rslstandard.org" in root.tag or is_lone_content):
        return None, None
    dtd = root.getroottree().docinfo.internalDTD
    if dtd is not None and (dtd.entities() or dtd.system_url):
        problem = "it has entities or a DTD, which we do not read"
    return root, problem


class _Index:
    """Some rules for one purpose, of which the first that matches a URL decides."""

    def __init__(self, rules: Iterable[_ContentRule]) -> None:
        self._rules = sorted(rules, key=_ContentRule.rank)
        self._paths = FirstMatch([rule.pattern for rule in self._rules])

    def matches(self, url: str) -> list[_ContentRule]:
        """Return the rule for the URL as written, and that for the URL as a server resolves it."""
        return [self._rules[at] for at in self._paths.places(url)]


class License:
    """One RSL document."""

    is_stand_in = False  # it is no RSL at all, such as an HTML page, and says nothing

    def __init__(self, root: Any, problem: str | None = None) -> None:
        self.problem = problem  # why it cannot be read. Its opt-outs still count, if any are left.
        contents = [] if root is None else _children(root, "content")
        if root is not None and _children(root, "license", *_TERMS):  # terms for the whole site
            contents.append(root)
        self.has_terms = bool(contents)
        found = [rule for content in contents for rule in _rules_in(content)]
        if "".join({rule.pattern.rstrip("*") for _, rule in found}).count("*") > WILDCARD_LIMIT:
            self.problem = f"it has more than {WILDCARD_LIMIT} wildcards"
            found = [(purpose, rule) for purpose, rule in found if "*" not in rule.pattern]
        self._size = 1000 + sum(900 + len(rule.quote) + 20 * len(rule.pattern) for _, rule in found)
        by_key: dict[tuple[str, str], list[_ContentRule]] = {}
        for purpose, rule in found:
            if not (self.problem and rule.stance.allows):
                by_key.setdefault((purpose, rule.host), []).append(rule)
        self._indexes = {key: _Index(rules) for key, rules in by_key.items()}
        # A narrower path that is free, but lists no uses, lifts a charge and not a prohibition.
        self._without_free = {
            key: _Index(rule for rule in rules if rule.stance is not _Stance.FREE_FOR_ALL)
            for key, rules in by_key.items()
            if any(rule.stance is _Stance.PROHIBITS for rule in rules)
        }

    @classmethod
    def parse(cls, body: bytes) -> "License":
        """Read a document. No content makes this raise."""
        root, problem = root_in(body)
        document = cls(root, problem)
        document.is_stand_in = root is None and not problem
        return document

    @classmethod
    def inline(cls, text: str) -> "License":
        """Read the text of a `script` element."""
        return cls.parse(_WRAPPING.sub("", text).encode("utf-8", "replace"))

    @classmethod
    def quoted(cls, value: str) -> "License":
        """Read the `value` of one of our own statements again."""
        return cls.inline(f"<rsl>{value}</rsl>")

    def statement(self, purpose: str, url: str) -> Statement | None:
        """Return the terms for a URL. The rule adds the licence's URL, which we do not know."""
        hosts = {"", *(host.removeprefix("www.") for host in hosts_of(url))}
        keys = [(check_purpose(purpose), host) for host in hosts]
        rule = _deciding(self._indexes, keys, url)
        if rule and rule.stance is _Stance.FREE_FOR_ALL:
            wider = _deciding(self._without_free, keys, url)
            rule = wider if wider and wider.stance is _Stance.PROHIBITS else rule
        return Statement(rule.stance.allows, INLINE, rule.quote) if rule else None

    def doubt(self, purpose: str, url: str) -> str | None:
        return self.problem

    def size(self) -> int:
        """Return an upper estimate of the bytes kept."""
        return self._size + 1500 * len(self._indexes)


def _deciding(
    indexes: dict[tuple[str, str], _Index], keys: list[tuple[str, str]], url: str
) -> _ContentRule | None:
    """Return the narrowest rule. If a URL has two readings, an opt-out for either counts."""
    matches = (indexes[key].matches(url) for key in keys if key in indexes)
    strictest = (min(rules, key=lambda rule: rule.stance.allows) for rules in matches if rules)
    return min(strictest, key=_ContentRule.rank, default=None)

"""Where the release that wrote version 1 audit logs could have judged otherwise.

Each check names one thing that is now read differently, and asks whether it bears on this URL and
agent. A record of a file without any of them has no excuse.
"""

import re
from collections.abc import Sequence

from . import groups, lines
from .delays import longest_delay
from .matcher import WILDCARD_LIMIT
from .names import ANYONE, names_in, tokens_of
from .robots import Policy, RobotsTxt
from .spelling import target_of

_ASCII_NAME = re.compile(rb"\*(?!\S)|[\w.-]*")
_WHOLE_URL = re.compile(r"(?i)[a-z]+\s*:?\s*(?:https?|ftp)://")
_URL_AS_PATH = re.compile(r"(?i)/(?:https?|ftp)://")


def reads_differently(body: bytes, url: str, agent: Sequence[str]) -> bool:
    """Return whether that release could have given another verdict, rule or delay."""
    tokens = tokens_of(agent)
    text = lines.read_text(body)  # with its tags and odd blanks left in, as they were then
    then, now = RobotsTxt(text, False).policy(tokens), RobotsTxt.parse(body).policy(tokens)
    return (
        _outcome(then, url) != _outcome(now, url)
        or _names_differ(text, tokens)
        or _had_anothers_delay(text, then)
        or _whole_url_bears(text, then, url)
        or _dot_segments_decide(then, url)
    )


def _outcome(policy: Policy, url: str) -> object:
    return policy.explain(url), policy.crawl_delay, policy.too_complex, policy._group


def _names_differ(text: bytes, tokens: tuple[str, ...]) -> bool:
    """A value named only its leading ASCII name: no more of a list, and no whole `Jäger`."""
    ours = {ANYONE, *map(str.lower, tokens)}
    for _, _, field, _, value in lines.each_line(text):
        leading = _ASCII_NAME.match(value) if field == "user-agent" else None
        if leading and ours & ({leading[0].decode().lower()} ^ set(names_in(value))):
            return True
    return False


def _had_anothers_delay(text: bytes, policy: Policy) -> bool:
    """A delay reached as far as the rules do."""
    spans = groups.spans(text, policy._group) if policy._group else []
    return longest_delay(text, spans) != policy.crawl_delay


def _whole_url_bears(text: bytes, policy: Policy, url: str) -> bool:
    """`Disallow: https://a.test/b` was the path `/https://a.test/b`."""
    if _WHOLE_URL.match(policy.explain(url).rule or ""):
        return True
    spans = groups.spans(text, policy._group) if policy._group else []
    rules = [rule[0].strip() for span in spans for rule in lines.DISALLOW.finditer(text, *span)]
    return any(_WHOLE_URL.match(lines.to_str(rule)) for rule in rules) and (
        bool(_URL_AS_PATH.match(target_of(url))) or text.count(b"*") > WILDCARD_LIMIT
    )


def _dot_segments_decide(policy: Policy, url: str) -> bool:
    """A URL was judged only as written."""
    target = target_of(url)
    return policy._rules().best(url, target) != policy._rules().deciding(url, target)

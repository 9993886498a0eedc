"""Finding the places where an RSL licence strays from its specification."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from .._core.text import printable
from .._optouts.rsl import NAMESPACE, License, name_of, root_in, tokens_in
from .._rfc import groups
from .._rfc.internal import text_of
from .._rfc.purposes import LICENSE, link_in
from .._rfc.robots import RobotsTxt
from .._rfc.spelling import split_url
from . import Finding, _quoted

_USAGE_TOKENS = ("all", "ai-all", "ai-train", "ai-input", "ai-index", "search")
_MOST_FINDINGS = 200


def license_lines(robots: bytes) -> dict[str, int]:
    """Return the targets of a robots.txt's `License` lines, each with the number of its first."""
    found: dict[str, int] = {}
    for line in groups.fields_anywhere(text_of(RobotsTxt.parse(robots)), (LICENSE,)):
        if link := link_in(line.value):
            found.setdefault(link, line.number)
    return found


def is_license(body: bytes) -> bool:
    """Whether a file is meant as an RSL document, even if it is a broken one."""
    return not License.parse(body).is_stand_in


def lint_license(body: bytes) -> list[Finding]:
    if problem := License.parse(body).problem:
        message = f"{printable(problem, 200)}, so it refuses every purpose but search"
        return [Finding(1, "unread-license", message)]
    root, _ = root_in(body)
    skipped = body[: len(body) - len(body.lstrip())].count(b"\n")  # the parser did not see these
    return [
        Finding(element.sourceline + skipped, "loose-license", message)
        for element, message in islice(_loose_parts(root), _MOST_FINDINGS)
    ]


def _loose_parts(root: Any) -> Iterator[tuple[Any, str]]:
    if root.tag != f"{{{NAMESPACE}}}rsl":
        yield root, f'other crawlers may not know this for RSL; write <rsl xmlns="{NAMESPACE}">'
    lists = set()
    for element in root.iter("*"):
        name = name_of(element)
        kind = element.get("type", "usage")
        if name == "content" and split_url(url := element.get("url", "")):
            yield (
                element,
                f"{_quoted(url)} is a whole URL, which others may not match; write a path",
            )
        if name not in ("permits", "prohibits"):
            continue
        if (key := (element.getparent(), name, kind)) in lists:
            yield element, f"others may read only one <{name}> of each type; join them"
        lists.add(key)
        if "," in (element.text or ""):
            yield element, "others may not read commas; write spaces between the words"
        for token in tokens_in(element) if kind == "usage" else ():
            if token not in _USAGE_TOKENS:
                advice = f"write one of {', '.join(_USAGE_TOKENS)}"
                yield element, f"{_quoted(token)} is no use that RSL 1.0 defines; {advice}"

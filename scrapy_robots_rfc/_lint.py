"""Where a robots.txt is read otherwise than its author is likely to think."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple
from urllib.parse import quote_from_bytes

from ._core.text import printable, without_logins
from ._rfc import groups, lines
from ._rfc.groups import LICENSE, FieldLine, is_license_url, seconds_in
from ._rfc.matcher import WILDCARD_LIMIT
from ._rfc.names import written_names
from ._rfc.purposes import (
    CONTENT_SIGNAL,
    CONTENT_USAGE,
    LABELS,
    USAGE_FIELDS,
    WORDS,
    pair_for,
    pairs_in,
    split_path,
)
from ._rfc.robots import RobotsTxt
from ._rfc.spelling import patterns_of, rooted, split_url
from ._usage.hours import VISIT_TIME, timed_rate_in, visit_time_in

RFC_SIZE = 500 * 1024

# Fields that other crawlers define. We skip them, and their authors expect that.
_EXTENSIONS = re.compile(
    rb"(?:host|clean-param|content-signal|content-usage|license|visit-time|acap-[\w-]+)\s*:",
    re.IGNORECASE,
)
_HTML = re.compile(
    rb"^[ \t]*(?:<[^\n]{0,200}?)?<(?:!doctype\s+html|html|head|body|meta|script)\b", re.I | re.M
)
_WHOLE_PAGE = re.compile(rb"<(?:!doctype|html|body)\b", re.IGNORECASE)
_FIELD_NAME = re.compile(rb"([\w-]+)\s*:(?!//)")
_FULL_URL = re.compile(rb"(?:https?|ftp)://[^/?]*/?(.*)", re.IGNORECASE)
# What gets put around a path: quotes, "./" or a host.
_DRESSING = re.compile(rb"""\A["' ]*(?:\.|www\.[\w.-]+(?=/))?/|\A["']|["']\Z""")
_PLAIN_DELAY = re.compile(rb"\d*\.?\d*")
_VISIBLE = bytes(range(0x21, 0x7F))
_GROUPS_COMPARED = 20
_OF_MARKUP = ("skipped", "not-utf8", "bad-license")


class Finding(NamedTuple):
    line: int
    code: str
    message: str


@dataclass(eq=False)
class _Group:
    names: set[str] = field(default_factory=set)
    has_rules: bool = False
    wildcards: int = 0
    first_line: int = 0
    between: str = ""  # a line that is no rule, since the last User-agent line
    delay_line: int = 0  # the latest
    earlier_delay_line: int = 0  # one that a User-agent line has followed


def _quoted(text: bytes | str) -> str:
    text = text if isinstance(text, str) else lines.to_str(text)
    return f'"{printable(without_logins(text), 80)}"'


def lint(body: bytes) -> list[Finding]:
    text = lines.read_text(body)
    tidy = lines.tidied(text)
    findings = [*_whole_file(body, text), *_pasted(text), *_Walk(body).findings(tidy)]
    findings += map(Finding._make, _other_fields(tidy))
    # Among real rules, a stray tag is just a line that is skipped.
    if (html := _HTML.search(text)) and (_WHOLE_PAGE.search(text) or not lines.AGENT.search(tidy)):
        # Each line of the page would be a finding of its own.
        findings = [finding for finding in findings if finding.code not in _OF_MARKUP]
        line = text.count(b"\n", 0, html.start())
        message = "this is an HTML page, and its markup is skipped; serve plain text, or a 404"
        findings.append(Finding(line, "html", message))
    return sorted(findings)


def _whole_file(body: bytes, text: bytes) -> Iterator[Finding]:
    encoding, bom = lines.byte_order_mark(body)
    if encoding and bom != codecs.BOM_UTF8:
        message = f"read as {encoding.upper()}, which most crawlers cannot; save the file as UTF-8"
        yield Finding(1, "not-utf8", message)
    elif bom and not encoding:
        yield Finding(1, "not-utf8", "a broken byte order mark is skipped; save the file as UTF-8")
    if len(body) > RFC_SIZE:
        yield Finding(
            lines.read_text(body[:RFC_SIZE]).count(b"\n"),
            "too-large",
            "the file passes 500 KiB here, where other crawlers may stop reading; shorten it",
        )
    if len(body) > lines.SIZE_LIMIT:
        message = "the file passes 2 MiB here, so this line and the rest are not read; shorten it"
        yield Finding(text.count(b"\n"), "too-large", message)


def _pasted(text: bytes) -> Iterator[Finding]:
    """Report tags and odd blanks on the lines whose reading they change."""
    for number, line in enumerate(text.split(b"\n")):
        if line.isascii() and b"<" not in line:
            continue
        split = lines.with_tags_as_line_ends(b"\n" + line)
        tidy = lines.tidied(split)
        if not _fields_in(tidy):
            continue
        if _fields_in(lines.with_plain_blanks(line)) != _fields_in(tidy):
            message = "<br> and <pre> are read as line ends, unlike elsewhere; write plain lines"
            yield Finding(number, "html-tag", message)
        if _fields_in(split) != _fields_in(tidy):
            yield Finding(
                number,
                "odd-blank",
                "a no-break space, zero-width space or byte order mark is read as a blank, unlike"
                " elsewhere; remove it",
            )


def _fields_in(text: bytes) -> list[bytes]:
    return [line for _, line, name, _, _ in lines.each_line(text) if name]


class _Walk:
    """One pass over the lines, as the parser's own patterns read them."""

    def __init__(self, body: bytes) -> None:
        self._robots = RobotsTxt.parse(body)
        self._groups: list[_Group] = []
        self._reported: set[bytes] = set()
        self._seen: dict[tuple[str, bool], dict[_Group, int]] = {}

    def findings(self, text: bytes) -> Iterator[Finding]:
        for number, line, name, written, value in lines.each_line(text):
            for code, message in self._line(number, line, name, written, value):
                yield Finding(number, code, message)
        yield from self._too_complex()

    def _line(
        self, number: int, line: bytes, name: str | None, written: bytes, value: bytes
    ) -> Iterator[tuple[str, str]]:
        if self._groups and name not in ("user-agent", "allow", "disallow"):
            self._groups[
                -1
            ].between = f"{name.capitalize() if name else 'the text'} on line {number}"
        if name is None:
            yield from self._skipped(line)
            return
        proper = name.capitalize()
        try:
            value.decode()
        except UnicodeDecodeError:
            escaped = _quoted(quote_from_bytes(value, _VISIBLE).encode())
            yield "not-utf8", f"bytes that are not UTF-8 are read as {escaped}; save it as UTF-8"
        if written.lower() != name.encode():
            yield "typo", f'{_quoted(written)} is read as "{proper}"; write "{proper}"'
        if not line[len(written) :].lstrip().startswith(b":"):
            fixed = _quoted(b"%b: %b" % (proper.encode(), value))
            yield "missing-colon", f"read as if it had a colon; write {fixed}"

        if name == "user-agent":
            yield from self._agent(number, value)
        elif name == "sitemap":
            return
        elif not self._groups:
            advice = 'put a line such as "User-agent: *" above it'
            yield "no-group", f"{proper} before any User-agent line is ignored; {advice}"
        elif name in ("allow", "disallow"):
            yield from self._rule(number, proper, value)
        else:
            yield from self._delay_owners(number, proper)
            yield from _delay(proper, value)

    def _delay_owners(self, number: int, proper: str) -> Iterator[tuple[str, str]]:
        group = self._groups[-1]
        group.delay_line = number
        if earlier := group.earlier_delay_line:
            yield (
                "delay-owner",
                f"{proper} is read as only for the agents named after line {earlier}, but others"
                ' may give it to the whole group; add "Disallow:" after that line',
            )

    def _first(self, kind: bytes) -> bool:
        first = kind not in self._reported
        self._reported.add(kind)
        return first

    def _skipped(self, line: bytes) -> Iterator[tuple[str, str]]:
        known = "User-agent, Allow, Disallow, Crawl-delay or Sitemap"
        advice = f'write {known} and a colon, or start the line with "#"'
        name = _FIELD_NAME.match(line)
        if not name:
            yield "skipped", f"{_quoted(line)} is skipped; {advice}"
        # A file with one Noindex line often has hundreds.
        elif not _EXTENSIONS.match(line) and self._first(name[1].lower()):
            yield "skipped", f"every {_quoted(name[1])} line is skipped; {advice}"

    def _agent(self, number: int, value: bytes) -> Iterator[tuple[str, str]]:
        if not self._groups or self._groups[-1].has_rules:
            self._groups.append(_Group(first_line=number))
        group = self._groups[-1]
        if group.between:
            yield (
                "joined-groups",
                f"{group.between} does not end a group, so the agents above it also get what"
                ' follows here; add "Disallow:" after that line',
            )
            group.between = ""
        group.earlier_delay_line = group.delay_line
        names = written_names(value)
        if not names:
            advice = 'write "*", or a name of letters, digits, "_", "-" and "."'
            yield "agent-name", f"{_quoted(value)} names no crawler; {advice}"
            return
        group.names.update(map(str.lower, names))
        name, advice = names[0].encode("utf-8", "surrogateescape"), "one ASCII name on each line"
        rest, reading = value[len(name) :], f"{_quoted(value)} names only {_quoted(name)}"
        if len(names) > 1:
            yield "agent-name", f"{_quoted(value)} is read as a list; write {advice}"
        elif not name.isascii():
            yield "agent-name", f"{_quoted(name)} is read whole, unlike elsewhere; write {advice}"
        elif re.match(
            rb"(?:/[\w.]*)?\s*[,;]\s*\w|[\x80-\xff]" if name != b"*" else rb"\s*\S", rest
        ):
            yield "agent-name", f"{reading}; write {advice}"
        # Copied block lists are full of these, so the first stands for all.
        elif re.match(rb"\s+\w", rest) and self._first(b"two words"):
            yield "agent-name", f"{reading}, as a blank ends any name; write the product token"

    def _rule(self, number: int, proper: str, value: bytes) -> Iterator[tuple[str, str]]:
        group, allow = self._groups[-1], proper == "Allow"
        group.has_rules = True
        [strict] = patterns_of([value])
        pattern = rooted(strict, allow)
        if pattern != strict:
            reading = "is ignored" if allow else f"is read as {_quoted(b'/' + value)}"
            url = _FULL_URL.fullmatch(value)
            path = url[1] if url else _DRESSING.sub(b"", value)
            if not allow and (whole := split_url(strict)):
                host = printable(whole[0] + whole[1], 80)
                reading = f'is read as {_quoted(b"/" + path)} on "{host}" only'
            fixed = _quoted(b"%b: /%b" % (proper.encode(), path))
            code, where = ("full-url", " in that host's file") if url else ("missing-slash", "")
            yield code, f"{_quoted(value)} {reading}; write {fixed}{where}"
        elif re.search(rb"\s/", value):
            yield "several-paths", f"{_quoted(value)} is read as one path; write one on each line"
        if not pattern:
            return
        group.wildcards += pattern.count("*")
        if other := self._opposite(pattern, allow, group):
            yield (
                "tie",
                f"line {other} says the opposite for {_quoted(value)}, and Allow wins a tie;"
                " remove one of the two",
            )
        self._seen.setdefault((pattern, allow), {}).setdefault(group, number)

    def _opposite(self, pattern: str, allow: bool, group: _Group) -> int | None:
        """Return the line of the opposite rule, here or in a group that is merged with this."""
        others = self._seen.get((pattern, not allow), {})
        for other in islice(reversed(others), _GROUPS_COMPARED):
            if other is group or not other.names.isdisjoint(group.names):
                return others[other]
        return None

    def _too_complex(self) -> Iterator[Finding]:
        wildcards: dict[str, int] = {}
        suspects: dict[_Group, str] = {}
        for group in self._groups:
            for name in sorted(group.names):
                before = wildcards.get(name, 0)
                wildcards[name] = before + group.wildcards
                if before <= WILDCARD_LIMIT < wildcards[name]:
                    suspects.setdefault(group, name)
        for group, name in islice(suspects.items(), _GROUPS_COMPARED):
            if self._robots.policy(name).too_complex:
                yield Finding(
                    group.first_line,
                    "too-complex",
                    f'more than {WILDCARD_LIMIT} wildcards for "{printable(name, 80)}" are read as'
                    " disallowing everything; write fewer",
                )


def _delay(proper: str, value: bytes) -> Iterator[tuple[str, str]]:
    is_rate = proper == "Request-rate"
    if is_rate and timed_rate_in(lines.to_str(value)):
        return
    seconds = seconds_in(value, is_rate)
    if seconds is None:
        example = "Request-rate: 1/10s" if is_rate else "Crawl-delay: 10"
        yield "bad-delay", f'{_quoted(value)} is ignored; write a value as in "{example}"'
    elif not is_rate and not _PLAIN_DELAY.fullmatch(value):
        number = f"{seconds:f}".rstrip("0").rstrip(".")
        advice = f'write "Crawl-delay: {number}"'
        yield "loose-delay", f"{_quoted(value)} is read as {number} seconds; {advice}"


# An author who mixes up the two fields still shows what was meant.
_MEANT_PURPOSE = {
    label: purpose for field in USAGE_FIELDS for purpose, label in LABELS[field].items()
}
_MEANT_ANSWER = {**WORDS[CONTENT_SIGNAL], **WORDS[CONTENT_USAGE]}


def _other_fields(text: bytes) -> Iterator[tuple[int, str, str]]:
    """Yield line number, code and message."""
    for line in groups.fields_anywhere(text, (*USAGE_FIELDS, LICENSE, VISIT_TIME)):
        if not line.in_group and line.name in (CONTENT_USAGE, VISIT_TIME):
            advice = 'put a line such as "User-agent: *" above it'
            message = f"{line.name.capitalize()} before any User-agent line is ignored; {advice}"
            yield line.number, "no-group", message
        elif line.name == LICENSE and not is_license_url(line.value):
            yield line.number, "bad-license", f"{_quoted(line.value)} is ignored; write a whole URL"
        elif line.name == VISIT_TIME and not visit_time_in(line.value):
            advice = 'write times in UTC, as in "Visit-time: 2200-0600"'
            yield line.number, "bad-hours", f"{_quoted(line.value)} is ignored; {advice}"
        elif line.name in USAGE_FIELDS and (problem := _says_nothing(line)):
            yield line.number, "says-nothing", problem


def _says_nothing(line: FieldLine) -> str | None:
    """Describe the first part of a value that was meant as an answer and gives none."""
    field, text = line.name, split_path(line)[1]
    read = pairs_in(field, text)
    counted = {
        pair for pair in read if pair[0] in LABELS[field].values() and pair[1] in WORDS[field]
    }
    # The lenient reading finds what the author meant. An unknown label may be a newer one.
    meant = [pair for pair in pairs_in(CONTENT_SIGNAL, text) if pair[0] in _MEANT_PURPOSE]
    lost = [pair for pair in meant if pair not in counted]
    if counted and not lost:
        return None
    label, word = lost[0] if lost else ("ai-train", "no")
    fixed = pair_for(field, _MEANT_PURPOSE[label], _MEANT_ANSWER.get(word or "", False))
    part = f"{label}={word}" if counted else line.value
    form = "" if read else "pairs in lower case, with commas between them, "
    return f'{_quoted(part)} says nothing; write {form}as in "{field.title()}: {fixed}"'

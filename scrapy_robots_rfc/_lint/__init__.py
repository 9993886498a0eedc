"""Finding the places where a robots.txt is read otherwise than its author probably meant."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple
from urllib.parse import quote_from_bytes

from .._core.text import printable, without_logins
from .._optouts.hours import VISIT_TIME, timed_rate_in, visit_time_in
from .._rfc import groups, lines
from .._rfc.groups import FieldLine, is_license_url, seconds_in
from .._rfc.matcher import WILDCARD_LIMIT
from .._rfc.names import names_in, written_names
from .._rfc.purposes import (
    BROAD_LABELS,
    CONTENT_SIGNAL,
    CONTENT_USAGE,
    LABELS,
    NARROW_LABELS,
    NO_TRAINING,
    PAIR_FIELDS,
    USAGE_FIELDS,
    WORDS,
    choices_in,
    link_in,
    pair_for,
    pairs_in,
    split_path,
    title_of,
)
from .._rfc.robots import RobotsTxt
from .._rfc.spelling import patterns_of, rooted, split_url

RFC_SIZE = 500 * 1024  # how much a crawler has to read (RFC 9309 2.5)

# These fail a file only with --strict. A new code goes here, so that an upgrade breaks nobody's CI.
ADVICE = (
    "bad-sitemap",
    "old-label",
    "open-group",
    "signal-owner",
    "loose-license",
    "unread-license",
)
CODES = (
    *("agent-name", "bad-delay", "bad-hours", "bad-license", "delay-owner", "full-url", "html"),
    *("html-tag", "joined-groups", "loose-delay", "missing-colon", "missing-slash", "no-group"),
    *("not-utf8", "odd-blank", "says-nothing", "several-paths", "skipped", "tie", "too-complex"),
    *("too-large", "typo", *ADVICE),
)

# Fields that other crawlers define. We skip them, and their authors expect that.
_EXTENSIONS = re.compile(
    rb"(?:host|clean-param|acap-[\w-]+|%b)\s*:" % b"|".join(lines.OTHER_FIELDS.values()),
    re.IGNORECASE,
)
_HTML = re.compile(
    rb"^[ \t]*(?:<[^\n]{0,200}?)?<(?:!doctype\s+html|html|head|body|meta|script)\b", re.I | re.M
)
_WHOLE_PAGE = re.compile(rb"<(?:!doctype|html|body)\b", re.IGNORECASE)
_FIELD_NAME = re.compile(rb"([\w-]+)\s*:(?!//)")
_FULL_URL = re.compile(rb"(?:https?|ftp)://[^/?]*/?(.*)", re.IGNORECASE)
# What authors put around a path: quotes, "./" or a host.
_AROUND_PATH = re.compile(rb"""\A["' ]*(?:\.|www\.[\w.-]+(?=/))?/|\A["']|["']\Z""")
_PLAIN_DELAY = re.compile(rb"\d*\.?\d*")
_VISIBLE = bytes(range(0x21, 0x7F))
_GROUPS_COMPARED = 20  # bounds the time that a file with thousands of groups takes
_NO_GROUP = 'before any User-agent line is ignored; put a line such as "User-agent: *" above it'
_CAUSED_BY_MARKUP = ("skipped", "not-utf8", "bad-license")
# The labels and words of both usage fields, since an author may use one field's in the other.
_MEANT_PURPOSE = {
    label: purpose for field in PAIR_FIELDS for purpose, label in LABELS[field].items()
}
_EARLIER_LABELS = (*BROAD_LABELS, *NARROW_LABELS)
_MEANT_CHOICE = {**WORDS[CONTENT_SIGNAL], **WORDS[CONTENT_USAGE]}


class Finding(NamedTuple):
    line: int
    code: str
    message: str


@dataclass(eq=False)
class _WrittenGroup:
    names: set[str] = field(default_factory=set)
    has_rules: bool = False
    wildcards: int = 0
    first_line: int = 0
    between: str = ""  # describes a line since the last User-agent line that is no rule
    delay_line: int = 0  # the number of the latest line with a delay
    earlier_delay_line: int = 0  # the latest such line that has a User-agent line after it


def _quoted(text: bytes | str) -> str:
    text = text if isinstance(text, str) else lines.to_str(text)
    return f'"{printable(without_logins(text), 80)}"'


def lint(body: bytes) -> list[Finding]:
    text = lines.read_text(body)
    tidy = lines.tidied(text)
    findings = [*_whole_file(body, text), *_tags_and_blanks(text), *_other_fields(tidy)]
    findings += _LineChecks(body, tidy).findings
    findings += [*_loose_usage_lines(tidy), *_signals_set_apart(tidy)]
    # A stray tag among real rules does not make the file an HTML page.
    if (html := _HTML.search(text)) and (_WHOLE_PAGE.search(text) or not lines.AGENT.search(tidy)):
        # One finding replaces the many that the page's markup has caused.
        findings = [finding for finding in findings if finding.code not in _CAUSED_BY_MARKUP]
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


def _tags_and_blanks(text: bytes) -> Iterator[Finding]:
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


class _LineChecks:
    """One pass over the lines, as the parser's own patterns read them. It fills `findings`."""

    def __init__(self, body: bytes, text: bytes) -> None:
        self.findings: list[Finding] = []
        self._groups: list[_WrittenGroup] = []
        self._reported_once: set[bytes] = set()
        # For each pattern and whether it is allowed: the line that first has it in each group.
        self._rules: dict[tuple[str, bool], dict[_WrittenGroup, int]] = {}
        for number, line, name, written, value in lines.each_line(text):
            self._number = number
            if self._groups and name not in ("user-agent", "allow", "disallow"):
                what = name.capitalize() if name else "the text"
                self._groups[-1].between = f"{what} on line {number}"
            if name:
                self._field(line, name, written, value)
            else:
                self._skipped(line)
        self._too_complex(RobotsTxt.parse(body))

    def _report(self, code: str, message: str) -> None:
        self.findings.append(Finding(self._number, code, message))

    def _report_once(self, kind: bytes, code: str, message: str) -> None:
        if kind not in self._reported_once:
            self._reported_once.add(kind)
            self._report(code, message)

    def _skipped(self, line: bytes) -> None:
        known = "User-agent, Allow, Disallow, Crawl-delay or Sitemap"
        advice = f'write {known} and a colon, or start the line with "#"'
        if _EXTENSIONS.match(line):
            return
        if not (name := _FIELD_NAME.match(line)):
            self._report("skipped", f"{_quoted(line)} is skipped; {advice}")
        else:
            # A file with one Noindex line often has hundreds, so only the first is reported.
            message = f"every {_quoted(name[1])} line is skipped; {advice}"
            self._report_once(name[1].lower(), "skipped", message)

    def _field(self, line: bytes, name: str, written: bytes, value: bytes) -> None:
        proper = name.capitalize()
        try:
            value.decode()
        except UnicodeDecodeError:
            reading = f"are read as {_quoted(quote_from_bytes(value, _VISIBLE))}"
            self._report("not-utf8", f"bytes that are not UTF-8 {reading}; save it as UTF-8")
        if written.lower() != name.encode():
            self._report("typo", f'{_quoted(written)} is read as "{proper}"; write "{proper}"')
        if not line[len(written) :].lstrip().startswith(b":"):
            fixed = _quoted(b"%b: %b" % (proper.encode(), value))
            self._report("missing-colon", f"read as if it had a colon; write {fixed}")

        if name == "user-agent":
            self._agent(value)
        elif name == "sitemap":
            return
        elif not self._groups:
            self._report("no-group", f"{proper} {_NO_GROUP}")
        elif name in ("allow", "disallow"):
            self._rule(proper, value)
        else:
            self._delay(proper, value)

    def _agent(self, value: bytes) -> None:
        if not self._groups or self._groups[-1].has_rules:
            self._groups.append(_WrittenGroup(first_line=self._number))
        group = self._groups[-1]
        if group.between:
            self._report(
                "joined-groups",
                f"{group.between} does not end a group, so the agents above it also get what"
                ' follows here; add "Disallow:" after that line',
            )
            group.between = ""
        group.earlier_delay_line = group.delay_line
        names = written_names(value)
        quoted = _quoted(value)
        if not names:
            advice = 'write "*", or a name of letters, digits, "_", "-" and "."'
            self._report("agent-name", f"{quoted} names no crawler; {advice}")
            return
        group.names.update(map(str.lower, names))
        name = names[0].encode("utf-8", "surrogateescape")
        rest = value[len(name) :]
        reading = f"{quoted} names only {_quoted(name)}"
        another_name = rb"\s*\S" if name == b"*" else rb"(?:/[\w.]*)?\s*[,;]\s*\w|[\x80-\xff]"
        advice = "write one ASCII name on each line"
        if len(names) > 1:
            self._report("agent-name", f"{quoted} is read as a list; {advice}")
        elif not name.isascii():
            self._report("agent-name", f"{_quoted(name)} is read whole, unlike elsewhere; {advice}")
        elif re.match(another_name, rest):
            self._report("agent-name", f"{reading}; {advice}")
        elif re.match(rb"\s+\w", rest):
            # Copied lists of bad bots are full of names with blanks, so only the first is reported.
            message = f"{reading}, as a blank ends any name; write the product token"
            self._report_once(b"two words", "agent-name", message)

    def _rule(self, proper: str, value: bytes) -> None:
        group = self._groups[-1]
        allow = proper == "Allow"
        quoted = _quoted(value)
        group.has_rules = True
        [as_written] = patterns_of([value])
        pattern = rooted(as_written, allow)
        if pattern != as_written:
            reading = "is ignored" if allow else f"is read as {_quoted(b'/' + value)}"
            url = _FULL_URL.fullmatch(value)
            path = url[1] if url else _AROUND_PATH.sub(b"", value)
            if not allow and (whole := split_url(as_written)):
                host = printable(whole[0] + whole[1], 80)
                reading = f'is read as {_quoted(b"/" + path)} on "{host}" only'
            fixed = _quoted(b"%b: /%b" % (proper.encode(), path))
            code, where = ("full-url", " in that host's file") if url else ("missing-slash", "")
            self._report(code, f"{quoted} {reading}; write {fixed}{where}")
        elif re.search(rb"\s/", value):
            self._report("several-paths", f"{quoted} is read as one path; write one on each line")
        if not pattern:
            return
        group.wildcards += pattern.count("*")
        # Groups that share a name are merged, so the opposite rule may stand in an earlier one.
        opposites = self._rules.get((pattern, not allow), {})
        for other in islice(reversed(opposites), _GROUPS_COMPARED):
            if other is group or not other.names.isdisjoint(group.names):
                conflict = f"line {opposites[other]} says the opposite for {quoted}"
                self._report("tie", f"{conflict}, and Allow wins a tie; remove one of the two")
                break
        self._rules.setdefault((pattern, allow), {}).setdefault(group, self._number)

    def _delay(self, proper: str, value: bytes) -> None:
        group = self._groups[-1]
        is_rate = proper == "Request-rate"
        group.delay_line = self._number
        if earlier := group.earlier_delay_line:
            self._report(
                "delay-owner",
                f"{proper} is read as only for the agents named after line {earlier}, but others"
                ' may give it to the whole group; add "Disallow:" after that line',
            )
        if is_rate and timed_rate_in(lines.to_str(value)):
            return
        seconds = seconds_in(value, is_rate)
        quoted = _quoted(value)
        if seconds is None:
            example = "Request-rate: 1/10s" if is_rate else "Crawl-delay: 10"
            self._report("bad-delay", f'{quoted} is ignored; write a value as in "{example}"')
        elif not is_rate and not _PLAIN_DELAY.fullmatch(value):
            number = f"{seconds:f}".rstrip("0").rstrip(".")
            advice = f'write "Crawl-delay: {number}"'
            self._report("loose-delay", f"{quoted} is read as {number} seconds; {advice}")

    def _too_complex(self, robots: RobotsTxt) -> None:
        """Our count of wildcards includes repeated rules, so the parser has to confirm it."""
        wildcards: dict[str, int] = {}
        suspects: dict[_WrittenGroup, str] = {}
        for group in self._groups:
            for name in sorted(group.names):
                before = wildcards.get(name, 0)
                wildcards[name] = before + group.wildcards
                if before <= WILDCARD_LIMIT < wildcards[name]:
                    suspects.setdefault(group, name)
        for group, name in islice(suspects.items(), _GROUPS_COMPARED):
            if robots.policy(name).too_complex:
                count = f'more than {WILDCARD_LIMIT} wildcards for "{printable(name, 80)}"'
                message = f"{count} are read as disallowing everything; write fewer"
                self.findings.append(Finding(group.first_line, "too-complex", message))


def _other_fields(text: bytes) -> Iterator[Finding]:
    """Report lines about purposes, licences and visiting hours that have no effect."""
    for line in groups.fields_anywhere(text, (*USAGE_FIELDS, "license", VISIT_TIME)):
        if not line.in_group and line.name not in (CONTENT_SIGNAL, "license"):
            message = _NO_GROUP
            if line.name != VISIT_TIME:  # we take its no for everyone's
                message = message.replace("is ignored", "is ignored by most crawlers")
            yield Finding(line.number, "no-group", f"{title_of(line.name)} {message}")
        elif line.name == "license" and not is_license_url(line.value):
            fate = "may be ignored" if link_in(line.value) else "is ignored"
            message = f"{_quoted(line.value)} {fate}; write a whole URL"
            yield Finding(line.number, "bad-license", message)
        elif line.name == VISIT_TIME and not visit_time_in(line.value):
            advice = 'write times in UTC, as in "Visit-time: 2200-0600"'
            yield Finding(line.number, "bad-hours", f"{_quoted(line.value)} is ignored; {advice}")
        elif line.name in PAIR_FIELDS and (finding := _says_nothing(line)):
            yield finding


def _loose_usage_lines(text: bytes) -> Iterator[Finding]:
    """Report the names and labels that we read, and that a stricter crawler does not."""
    counter = lines.LineCounter(text)
    for found in lines.other_fields(PAIR_FIELDS)[0].finditer(text):
        number = counter.number_at(found.start())
        name = lines.proper_name(found[1])
        if found[1].lower() != name.encode():
            message = f'{_quoted(found[1])} is read as "{name.title()}"; write "{name.title()}"'
            yield Finding(number, "typo", message)
        if name != CONTENT_USAGE:
            continue
        value = split_path(FieldLine(number, name, lines.to_str(found[2].strip()), True))[1]
        labels = dict(pairs_in(name, value))
        if labels.keys().isdisjoint(_EARLIER_LABELS):
            continue
        own = (f"{label}={labels[label]}" for label in LABELS[name].values() if label in labels)
        now = choices_in(name, value).items() - choices_in(name, ", ".join(own)).items()
        if pairs := sorted(pair_for(name, *choice) for choice in now if choice[0] in LABELS[name]):
            message = f"{_quoted(value)} has a label of an earlier draft, which others may ignore"
            yield Finding(number, "old-label", f'{message}; add "{", ".join(pairs)}"')


def _may_opt_out(line: FieldLine) -> bool:
    if line.name in PAIR_FIELDS:
        return False in choices_in(line.name, split_path(line)[1]).values()
    return link_in(line.value) is not None if line.name == "license" else line.name == NO_TRAINING


def _signals_set_apart(text: bytes) -> Iterator[Finding]:
    """Report an opt-out after the last group, unless that group is for every agent anyway."""
    apart = groups.fields_set_apart(text, (*USAGE_FIELDS, "license"))
    opt_outs = list(filter(_may_opt_out, apart))
    if not opt_outs:
        return
    last: list[str] = []  # the names of the last group
    everyone = {"*"}
    closed = False
    for _, _, name, _, value in lines.each_line(text):
        if name == "user-agent":
            if closed:
                last = []
                closed = False
            last += written_names(value)
            everyone.update(names_in(value))
        closed |= name in ("allow", "disallow")
    if everyone - set(map(str.lower, last)):
        message = (
            "this line is read as an opt-out for every agent, but other crawlers give it to"
            f" {_quoted(', '.join(last))} alone; write it in each group that it is for"
        )
        yield from (Finding(line.number, "signal-owner", message) for line in opt_outs)


def _says_nothing(line: FieldLine) -> Finding | None:
    """Report the first part of a value that is no yes or no by its field's specification."""
    field = line.name
    text = split_path(line)[1]
    read = pairs_in(field, text)
    labels = {*LABELS[field].values(), *(_EARLIER_LABELS if field == CONTENT_USAGE else ())}
    counted = {pair for pair in read if pair[0] in labels and pair[1] in WORDS[field]}
    # `Content-Signal` has the more lenient syntax, so reading any value by it shows what was meant.
    # A label that we do not know may come from a newer specification, and is not reported.
    meant = [pair for pair in pairs_in(CONTENT_SIGNAL, text) if pair[0] in _MEANT_PURPOSE]
    lost = [pair for pair in meant if pair not in counted]
    is_about_use = field == CONTENT_SIGNAL and dict(read).get("use")  # a key of Cloudflare's
    if (counted or is_about_use) and not lost:
        return None
    label, word = lost[0] if lost else ("ai-train", "no")
    fixed = pair_for(field, _MEANT_PURPOSE[label], _MEANT_CHOICE.get(word or "", False))
    part = f"{label}={word}" if counted else line.value
    form = "" if read else "pairs in lower case, with commas between them, "
    advice = f'write {form}as in "{field.title()}: {fixed}"'
    choices = choices_in(field, text)
    if choices and (not lost or choices.get(_MEANT_PURPOSE[label]) is False):
        message = f"{_quoted(part)} is read as a no, but says nothing to a stricter crawler"
        return Finding(line.number, "says-nothing", f"{message}; {advice}")
    return Finding(line.number, "says-nothing", f"{_quoted(part)} says nothing; {advice}")

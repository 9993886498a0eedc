"""Lines about purposes, licences and visiting hours that say less than their author thinks."""

from collections.abc import Iterator

from . import fields
from .display import printable, without_logins
from .fields import FieldLine
from .licenses import LICENSE, is_license_url
from .purposes import CONTENT_SIGNAL, CONTENT_USAGE, LABELS, WORDS, pair_for, pairs_in
from .usage import USAGE_FIELDS, split_path
from .windows import VISIT_TIME, visit_time_in

# An author who mixes up the two fields still shows what was meant.
_MEANT_PURPOSE = {
    label: purpose for field in USAGE_FIELDS for purpose, label in LABELS[field].items()
}
_MEANT_ANSWER = {**WORDS[CONTENT_SIGNAL], **WORDS[CONTENT_USAGE]}


def findings(text: bytes) -> Iterator[tuple[int, str, str]]:
    """Yield line number, code and message."""
    for line in fields.anywhere(text, (*USAGE_FIELDS, LICENSE, VISIT_TIME)):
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


def _quoted(text: str) -> str:
    return f'"{printable(without_logins(text), 80)}"'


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

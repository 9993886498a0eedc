"""The building blocks of the overview page. Every string is escaped, unless it is `Html`."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timezone
from html import escape
from itertools import pairwise
from math import ceil
from typing import TypeVar

from ..._core.changes import Difference
from ..._core.copies import DAY
from ..._core.text import printable, without_logins
from .totals import HOUR

T = TypeVar("T")

LONGEST_TEXT = 300
ROWS_SHOWN = 8
ROWS_FOLDED = 100
_MOST_COLUMNS = 92
_COLUMNS_NUMBERED = 24
_LABELS_SHOWN = 5
_LINES_NAMED = 3


class Html(str):
    """Markup that `tag` has made."""


Content = str | Iterable["Content"] | None


def _markup(content: Content) -> str:
    if isinstance(content, Html):
        return content
    if isinstance(content, str):
        return escape(plain(content))
    return "".join(map(_markup, content or ()))


def plain(text: str, limit: int | None = LONGEST_TEXT) -> str:
    """Shorten a text, and escape what could hide or reorder the text around it."""
    text = without_logins(text)
    if limit and len(text) > limit:
        text = text[:limit] + "..."
    if text.isprintable():
        return text
    return "".join(char if _is_ordinary(char) else printable(char) for char in text)


def _is_ordinary(char: str) -> bool:
    """Tabs, blanks of any width and the joiners of many scripts are unprintable to Python."""
    return char in "\t\u200c\u200d" or unicodedata.category(char) == "Zs"


def described(difference: Difference) -> str:
    parts = []
    for verb, lines in ("adds", difference.added), ("removes", difference.removed):
        named = ", ".join(f'"{plain(line, 80)}"' for line in lines[:_LINES_NAMED])
        more = f" and {len(lines) - _LINES_NAMED:,} more" if lines[_LINES_NAMED:] else ""
        parts += [f"{verb} {named}{more}"] if lines else []
    return "; ".join(parts)


def tag(selector: str, *content: Content, **attributes: str) -> Html:
    """Make an element. The selector is its name, with each class after a dot."""
    name, *classes = selector.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    pairs = "".join(f' {key.replace("_", "-")}="{escape(v)}"' for key, v in attributes.items())
    return Html(f"<{name}{pairs}>{_markup(content)}</{name}>")


def date(unix_time: float, form: str = "%b %Y") -> str:
    time = datetime.fromtimestamp(unix_time, timezone.utc)
    return f"{time.day} {time.strftime(form)}"


def span_of_days(times: list[float]) -> str:
    return " to ".join(dict.fromkeys(date(time, "%b") for time in (times[0], times[-1])))


def ranking(
    items: Sequence[T], draw: Callable[[T], Html], shown: int = ROWS_SHOWN, most: int = ROWS_FOLDED
) -> Iterator[Html]:
    """Show the first items and fold away the next, so that the page's size has a bound."""
    yield tag("ol", map(draw, items[:shown]))
    if folded := items[shown:most]:
        left_out = len(items) - most
        rest = tag("p.note", f"{left_out:,} more are left out.") if left_out > 0 else None
        summary = tag("summary", f"Show {len(folded):,} more")
        yield tag("details.more", summary, tag("ol", map(draw, folded)), rest)


def row(name: Content, note: Content, value: str, bar: Content, trend: Content = None) -> Html:
    return tag(
        "li.row",
        tag("span.name", name),
        tag("span.value", value),
        tag("span.bar", bar),
        tag("span.note", note),
        trend,
    )


def part(kind: str, share: float, side: str = "width") -> Html:
    """One coloured part of a bar or a column."""
    return tag(f"i.{kind}", style=f"{side}:{100 * share:.3g}%")


class Timeline:
    """The columns that all charts share: hours if the logs are of one day, else days or weeks."""

    def __init__(self, hours: set[int]) -> None:
        first = min(hours, default=0)
        last = max(hours, default=0)
        self._start = first - first % DAY
        days = int((last - self._start) // DAY) + 1
        if days == 1:
            self.title = "Hour by hour"
            self._step = float(HOUR)
            self.columns = 24
        else:
            weeks = ceil(days / 7 / _MOST_COLUMNS) if days > _MOST_COLUMNS else 0
            self.title = {0: "Day by day", 1: "Week by week"}.get(weeks, f"{weeks} weeks at a time")
            self._step = DAY * (7 * weeks or 1)
            self.columns = ceil(days * DAY / self._step)
        self._with_runs = set(map(self.column_of, hours))
        self.has_gaps = len(self._with_runs) < self.columns

    def column_of(self, unix_time: float) -> int:
        """A time outside the logs, such as that of an earlier change, goes to the nearest end."""
        return min(max(int((unix_time - self._start) // self._step), 0), self.columns - 1)

    def spread(self, start: float, end: float) -> Iterator[tuple[int, int]]:
        """Yield the columns that a span of time touches, each with its seconds."""
        start, end = (min(time, self._start + self.columns * self._step) for time in (start, end))
        first = self.column_of(start)
        last = self.column_of(end)
        borders = (self._start + column * self._step for column in range(first + 1, last + 1))
        for column, (begins, ends) in enumerate(pairwise([start, *borders, end]), first):
            yield column, ceil(ends - begins)

    def label(self, column: int) -> str:
        if self._step == HOUR:
            return f"{column:02}:00"
        return date(self._start + column * self._step, "%b")

    def chart(
        self,
        title: str,
        series: dict[str, Counter[int]],
        size: str,
        show: Callable[[float], str] = "{:,}".format,
    ) -> Html:
        """Draw stacked columns. `series` has the values of each colour, by column."""
        totals = [sum(values[at] for values in series.values()) for at in range(self.columns)]
        top = max(totals)
        columns = []
        for at, total in enumerate(totals):
            is_idle = not total and at not in self._with_runs
            value = show(total) if total else "no crawl" if is_idle else "none"
            parts = [part(kind, of[at] / top, "height") for kind, of in series.items() if of[at]]
            number = tag("b", value) if total and self.columns <= _COLUMNS_NUMBERED else None
            name = "span.idle" if is_idle else "span"
            tip = f"{self.label(at)}: {value}"
            columns.append(tag(name, parts, number, data_tip=tip, tabindex="-1"))
        peak = f"highest: {show(top)} ({self.label(totals.index(top))})"
        # A narrow screen has room for a number on each column only if there are few.
        crowded = ".crowded" if self.columns > _COLUMNS_NUMBERED // 4 else ""
        return tag(
            f"figure.{size}{crowded}",
            tag("figcaption", tag("b", title), tag("span.note", peak)),
            tag("div.columns", columns, role="img", aria_label=f"{title}; {peak}"),
        )

    def axis(self) -> Html:
        every = ceil(self.columns / _LABELS_SHOWN)
        labels = (None if at % every else tag("b", self.label(at)) for at in range(self.columns))
        return tag("div.axis", (tag("span", label) for label in labels))

    def trend(self, values: Counter[int]) -> Html:
        """Draw one row's own columns, as small as a word."""
        top = max(values.values(), default=0) or 1
        bars = (f"M{at}.5 20v-{max(20 * value / top, 1):.0f}" for at, value in values.items())
        box = f"0 0 {self.columns} 20"
        path = tag("path", d="".join(bars))
        return tag("svg", path, viewBox=box, preserveAspectRatio="none", aria_hidden="true")

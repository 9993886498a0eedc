"""The overview: one HTML page that sums up audit logs for someone who will not read one.

All sums are made here and each list is cut short, so the page opens at once however large the logs
are. It needs no script, except to search the hosts that the lists leave out.
"""

import base64
import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from importlib.resources import files
from operator import attrgetter

from ..._reporting.reasons import cause_of
from ..._reporting.words import about, counted, moment
from ..audit_records import host_in
from ..diffs import diff
from .figures import Figures, Outages, Sum
from .history import FileChange, History, Loss
from .markup import Content, Html, Timeline, date, part, plain, ranking, row, tag
from .totals import Throttled, Totals, stretches

# The kinds of loss, each of which has a colour in overview.css.
_LEGEND = {
    "rule": "Disallow rule",
    "changed": "Line that the site has added",
    "optout": "Opt-out",
    "slow": "Delay too long",
    "throttled": "Host refused us",
    "down": "robots.txt unreachable",
}
# For each effect that `effect_in` returns: its section's title, and what became of its requests.
_EFFECTS = {
    "disallow": ("What robots.txt cost us", "dropped"),
    "would_disallow": ("What enforcing would cost", "only reported"),
    "overridden": ("What our own settings let through", "let through"),
}
_CHANGES_SHOWN, _CHANGES_FOLDED, _DIFF_LINES = 4, 100, 40


def overview_page(totals: Totals, history: History, logs: int, faults: list[str]) -> str:
    """Return the page. `faults` says in sentences what was wrong with the logs."""
    style, script = (
        files(__package__).joinpath(f"overview.{kind}").read_text("utf-8") for kind in ("css", "js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    # Should a site's text ever get past `tag`, it still could run nothing and load nothing.
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    page = _Overview(totals, history)
    hosts = json.dumps(page.host_index(), separators=(",", ":")).replace("<", "\\u003c")
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>robots.txt overview</title>\n<style>{style}</style></head>\n"
        f"<body>{tag('main', page.header(logs, faults), page.sections())}\n"
        f'<script type="application/json" id="hosts">{hosts}</script>\n'
        f"<script>{script}</script></body></html>\n"
    )


def _cause(loss: Loss) -> str:
    return cause_of(loss.reason, loss.rule, None, loss.rule_of)


def _section(name: str, title: str, note: str, *content: Content) -> Html:
    return tag("section", tag("h2", title), tag("p.note", note) if note else None, content, id=name)


class _Overview:
    """Draws the sections, which share one timeline."""

    def __init__(self, totals: Totals, history: History) -> None:
        self._totals, self._history = totals, history
        self._timeline = Timeline(history.hours)
        self._figures = figures = Figures(history, self._timeline)
        self._throttled, self._outages = totals.throttled(), figures.outages
        self._changes = [one for one in figures.changes if one[1].difference]
        self._other_changes = [one for one in figures.changes if not one[1].difference]

    # The top of the page

    def header(self, logs: int, faults: list[str]) -> Html:
        history = self._history
        hours = history.hours
        days = dict.fromkeys(map(date, (min(hours), max(hours)) if hours else ()))
        hosts = {*map(host_in, history.answers), *self._figures.by_host}
        extent = (
            " to ".join(days) or "No dated records",
            f"{counted(len(history.spiders), 'run')} of"
            f" {counted(len(set(history.spiders.values())), 'spider')}",
            counted(len(hosts), "host"),
            counted(logs, "audit log"),
        )
        return tag(
            "header",
            tag("h1", "robots.txt overview"),
            tag("p.note", " · ".join(extent), " · times are UTC"),
            tag("p.fault", " ".join(faults)) if faults else None,
            tag("nav", self._tiles()),
        )

    def _tiles(self) -> Iterator[Html]:
        def tile(target: str, kind: str, number: int, noun: str, what: str, note: str) -> Html:
            label = f"{noun}{'' if number == 1 else 's'} {what}"
            figure = tag("b", f"{number:,}"), tag("span", label)
            if not number:
                return tag("a.none", figure, href=f"#{target}")
            return tag(f"a.{kind}", figure, tag("span.note", note), href=f"#{target}")

        for effect in ("disallow", "would_disallow"):
            if (total := self._figures.totals[effect]) or effect == "disallow":
                hosts = {loss.host for loss in self._history.losses if loss.effect == effect}
                what = "dropped" if effect == "disallow" else "would be dropped"
                yield tile(
                    effect, "rule", total, "request", what, f"on {counted(len(hosts), 'host')}"
                )
        origins = len({change.edit.origin for _, change in self._changes})
        note = f"new lines dropped {counted(self._figures.dropped_by_new_lines, 'request')}"
        yield tile("changed", "changed", origins, "file", "changed", note)
        note = f"paused for {about(sum(one.seconds for one in self._throttled))} in all"
        yield tile("throttled", "throttled", len(self._throttled), "host", "throttled us", note)
        note = f"{sum(not one.is_back for one in self._outages):,} still down at the last try"
        yield tile("unreachable", "down", len(self._outages), "host", "unreachable", note)

    # The sections

    def sections(self) -> Iterator[Content]:
        yield self._over_time()
        yield self._cost("disallow")
        if self._figures.totals["would_disallow"] or self._totals.waits():
            yield self._cost("would_disallow", self._waits())
        yield self._changed()
        yield tag("div.pair", self._throttling(), self._unreachable())
        if self._figures.totals["overridden"]:
            yield self._cost("overridden")
        box = tag("input", type="search", placeholder="example.com", aria_label="Host")
        search = tag("h2", "Find a host"), box, tag("ol"), tag("p.note", role="status")
        yield tag("section", search, id="find", hidden="")  # until overview.js shows it

    def _over_time(self) -> Html:
        timeline, charts, kinds = self._timeline, [], set()
        for effect in ("disallow", "would_disallow"):
            if sums := dict(self._figures.by(effect, self._figures.kind_of, lambda loss: "")):
                kinds |= set(sums)
                series = {kind: sums[kind].columns for kind in _LEGEND if kind in sums}
                charts.append(timeline.chart(f"Requests {_EFFECTS[effect][1]}", series, "tall"))
        changed = Counter(timeline.column_of(change.time) for _, change in self._changes)
        paused = self._paused(*self._totals.pauses)
        down = Counter(at for one in self._outages for at in {*map(timeline.column_of, one.times)})
        if changed:
            charts.append(timeline.chart("Files changed", {"changed": changed}, "low"))
        if paused:
            charts.append(timeline.chart("Time paused", {"throttled": paused}, "low", about))
        if down:
            charts.append(timeline.chart("Hosts unreachable", {"down": down}, "low"))
        legend = (tag("span", tag(f"i.{k}"), text) for k, text in _LEGEND.items() if k in kinds)
        content = (tag("p.legend", legend), charts, timeline.axis()) if charts else None
        note = "A dot marks a time with no crawl." if timeline.has_gaps else ""
        return _section("time", timeline.title, note if charts else "Nothing to show.", content)

    def _paused(self, *hosts: str) -> Counter[int]:
        """Return the seconds of the hosts' pauses, by column."""
        columns: Counter[int] = Counter()
        for host in hosts:
            for stretch in stretches(self._totals.pauses[host]):
                columns.update(dict(self._timeline.spread(*stretch)))
        return columns

    def _cost(self, effect: str, *more: Content) -> Html:
        title, fate = _EFFECTS[effect]
        if not self._figures.totals[effect]:
            return _section(effect, title, f"No request was {fate}.", more)
        by = partial(self._figures.by, effect)
        host, spider = attrgetter("host"), attrgetter("spider")
        lists = (
            self._ranked("By spider", by(spider, host)),
            self._ranked("By host", by(host, spider)),
            self._ranked("By rule", by(_cause, host), partial(tag, "code")),
        )
        note = f"Requests {fate}. The small chart in each row shows when."
        if effect != "overridden":
            note += " The pages behind a dropped link are never seen, so they are not counted."
        return _section(effect, title, note, tag("div.three", lists), more)

    def _ranked(
        self, title: str, sums: list[tuple[str, Sum]], name: Callable[[str], str] = str
    ) -> Html:
        def draw(item: tuple[str, Sum]) -> Html:
            key, one = item
            bar = [part(k, one.kinds[k] / sums[0][1].total) for k in _LEGEND if k in one.kinds]
            [(largest, _)] = one.names.most_common(1)
            others = f" and {len(one.names) - 1:,} more" if len(one.names) > 1 else ""
            trend = self._timeline.trend(one.columns)
            return row(name(key), largest + others, f"{one.total:,}", bar, trend)

        return tag("div", tag("h3", title), ranking(sums, draw))

    def _waits(self) -> Content:
        if not (waits := self._totals.waits()):
            return None
        longest = max(wait.seconds for wait in waits.values())

        def draw(host: str) -> Html:
            seconds, requests, delay = waits[host]
            note = f"{counted(requests, 'request')}, {delay:g} s apart"
            return row(host, note, about(seconds), part("slow", seconds / (longest or 1)))

        return tag("h3", "Time that Crawl-delay would take"), ranking([*waits], draw)

    def _changed(self) -> Html:
        note = "Changes to what a site asks of our crawler, the costliest first."
        listed = ranking(self._changes, self._change, _CHANGES_SHOWN, _CHANGES_FOLDED)
        others = None
        if self._other_changes:
            summary = f"{counted(len(self._other_changes), 'edit')} with no effect on our crawler"
            folded = ranking(self._other_changes, self._change, _CHANGES_SHOWN, _CHANGES_FOLDED)
            others = tag("details.more", tag("summary", summary), folded)
        if not self._changes:
            note = "No site changed what it asks of our crawler."
        return _section("changed", "Which files changed", note, listed, others)

    def _change(self, item: tuple[int, FileChange]) -> Html:
        cost, ((origin, old, new), time, difference) = item
        lines = diff(self._history.bodies.read(old), self._history.bodies.read(new))
        if len(lines) > _DIFF_LINES:
            lines[_DIFF_LINES:] = [f"... {counted(len(lines) - _DIFF_LINES, 'more line')}"]
        notes = [f"First seen {moment(time)}."]
        notes += [f"It {difference}."] if difference else []
        if None in (old, new):
            notes.append("The file is gone." if old else "There was no file before.")
        return tag(
            "li.change",
            tag("span.name", f"{origin}/robots.txt"),
            tag("span.value", f"{cost:,} dropped by it") if cost else None,
            tag("p.note", (f"{note} " for note in notes)),
            tag("pre", (tag({"+": "ins", "-": "del"}.get(one[0], "span"), one) for one in lines)),
        )

    def _throttling(self) -> Html:
        def draw(one: Throttled) -> Html:
            notes = [counted(one.pauses, "pause"), f"longest {about(one.longest)}"]
            notes += [f"HTTP {', '.join(map(str, one.statuses))}"] if one.statuses else []
            if dropped := self._figures.dropped(one.host, "backoff"):
                notes.append(f"{dropped:,} dropped")
            bar = part("throttled", one.seconds / (self._throttled[0].seconds or 1))
            trend = self._timeline.trend(self._paused(one.host))
            return row(one.host, " · ".join(notes), about(one.seconds), bar, trend)

        note = "How long each host was paused after it refused a page."
        note = note if self._throttled else "No host had to be paused."
        return _section("throttled", "Who throttled us", note, ranking(self._throttled, draw))

    def _unreachable(self) -> Html:
        def draw(one: Outages) -> Html:
            state = tag("span.back", "is back") if one.is_back else tag("span.gone", "still down")
            days = " to ".join(dict.fromkeys(date(one.times[at], "%b") for at in (0, -1)))
            note = f"{days} · {counted(len(one.times), 'failure')} · {one.error}"
            bar = part("down", one.dropped / self._outages[0].dropped) if one.dropped else None
            trend = self._timeline.trend(Counter(map(self._timeline.column_of, one.times)))
            return row([one.host, " ", state], note, f"{one.dropped:,} dropped", bar, trend)

        note = "Hosts whose robots.txt could not be fetched, and the requests that this cost."
        note = note if self._outages else "Every robots.txt could be fetched."
        return _section("unreachable", "Who was unreachable", note, ranking(self._outages, draw))

    # What overview.js searches

    def host_index(self) -> list[tuple[str, str]]:
        """Return every host with a line about it, the costliest first."""
        facts: defaultdict[str, list[str]] = defaultdict(list)
        by_host = self._figures.by_host.items()
        for host, losses in sorted(by_host, key=lambda item: -sum(n for _, n in item[1])):
            for effect, (_, fate) in _EFFECTS.items():
                causes: Counter[str] = Counter()
                for loss, count in losses:
                    if loss.effect == effect:
                        causes[_cause(loss)] += count
                if causes:
                    [(cause, count)] = causes.most_common(1)
                    share = "all" if len(causes) == 1 else f"{count:,}"
                    facts[host].append(f"{causes.total():,} {fate} ({share}: {plain(cause)})")
        for _, change in self._changes:
            facts[host_in(change.edit.origin)].append(
                f"on {date(change.time, '%b')} its file {change.difference}"
            )
        for throttled in self._throttled:
            facts[throttled.host].append(f"paused for {about(throttled.seconds)}")
        for outage in self._outages:
            facts[outage.host].append(f"unreachable ({plain(outage.error)})")
        hosts = dict.fromkeys([*facts, *map(host_in, self._history.answers)])
        return [(plain(host), " · ".join(facts[host][:6])) for host in hosts]

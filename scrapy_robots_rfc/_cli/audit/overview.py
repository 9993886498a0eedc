"""The overview: one HTML page that sums up audit logs for someone who will not read one.

All sums are made here and each list is cut short, so the page opens at once however large the logs
are. It needs no script, except to search the hosts that the lists leave out.
"""

import base64
import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from importlib.resources import files

from ..._core.changes import Difference
from ..._reporting.tally import Tally
from ..._reporting.words import about, counted, moment
from ..diffs import diff
from .changes import FileChange
from .figures import FATES, Figures, cost_in_words, kind_of, words_for
from .markup import Content, Html, Timeline, date, described, part, ranking, row, span_of_days, tag
from .pauses import Throttled, pauses_in
from .search import host_index, pause_notes
from .sites import Outages
from .totals import Loss

# The kinds of loss, each of which has a colour in overview.css.
_LEGEND = {
    "rule": "Disallow rule",
    "changed": "Allowed before a change",
    "optout": "Opt-out",
    "slow": "Delay too long",
    "throttled": "Host refused us",
    "down": "robots.txt unreachable",
}
_TITLES = {
    "disallow": "What robots.txt cost us",
    "would_disallow": "What enforcing would cost",
    "overridden": "What our own settings let through",
}
_CHANGES_SHOWN = 4
_CHANGES_FOLDED = 100
_DIFF_LINES = 40
_SHORT_DIFF = 12  # lines, among which ours are seen at a glance


def overview_page(figures: Figures, logs: int, faults: list[str]) -> str:
    """Return the page. `faults` says in sentences what was wrong with the logs."""
    style, script = (
        files(__package__).joinpath(f"overview.{kind}").read_text("utf-8") for kind in ("css", "js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    # Should a site's text ever get past `tag`, it still could run nothing and load nothing.
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    page = _Overview(figures)
    hosts = json.dumps(host_index(figures), separators=(",", ":")).replace("<", "\\u003c")
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>robots.txt overview</title>\n<style>{style}</style></head>\n"
        f"<body>{tag('main', page.header(logs, faults), page.sections())}\n"
        f'<script type="application/json" id="hosts">{hosts}</script>\n'
        f"<script>{script}</script></body></html>\n"
    )


def _host_of(loss: Loss) -> str:
    return loss.cause.host


def _spider_of(loss: Loss) -> str:
    return loss.spider


def _listing(lines: list[str]) -> Html:
    if len(lines) > _DIFF_LINES:
        lines = [*lines[:_DIFF_LINES], f"... {counted(len(lines) - _DIFF_LINES, 'more line')}"]
    return tag("pre", (tag({"+": "ins", "-": "del"}.get(one[0], "span"), one) for one in lines))


def _costliest_first(difference: Difference, cost: Tally[Loss]) -> Difference:
    by_rule = cost.by(lambda loss: loss.cause.rule)
    return difference._replace(added=sorted(difference.added, key=lambda line: -by_rule[line]))


def _section(name: str, title: str, note: str, *content: Content) -> Html:
    return tag("section", tag("h2", title), tag("p.note", note) if note else None, content, id=name)


class _Overview:
    """Draws the sections, which share one timeline."""

    def __init__(self, figures: Figures) -> None:
        self._figures = figures
        self._totals = figures.totals
        self._sites = figures.sites
        self._timeline = Timeline(figures.totals.hours)
        self._changes = [one for one in figures.changes if one.difference]
        self._other_changes = [one for one in figures.changes if not one.difference]
        # Whether no host of these logs could have had a pause recorded.
        self._is_blind_to_pauses = not self._totals.throttled and (
            self._sites.only_reports or 0 < len(self._sites.unwatched) == len(self._sites.by_host)
        )

    # The top of the page

    def header(self, logs: int, faults: list[str]) -> Html:
        hours = self._totals.hours
        spiders = self._totals.spiders
        days = dict.fromkeys(map(date, (min(hours), max(hours)) if hours else ()))
        extent = (
            " to ".join(days) or "No dated records",
            f"{counted(len(spiders), 'run')} of {counted(len(set(spiders.values())), 'spider')}",
            counted(len(self._sites.by_host), "host"),
            counted(logs, "audit log"),
        )
        box = tag("input", type="search", placeholder="Find a host or URL", aria_label="Host")
        search = box, tag("ol"), tag("p.note", role="status")
        return tag(
            "header",
            tag("h1", "robots.txt overview"),
            tag("p.note", " · ".join(extent), " · times are UTC"),
            tag("div", search, id="find", hidden=""),  # until overview.js shows it
            tag("p.fault", " ".join(faults)) if faults else None,
            self._mode(),
            tag("nav", self._tiles()),
        )

    def _mode(self) -> Html | None:
        sites = self._sites
        if sites.only_reports:
            scope = "These crawls ran in report mode."
        elif sites.reported:
            hosts = f"{len(sites.reported):,} of {counted(len(sites.by_host), 'host')}"
            scope = f"Report mode was on for {hosts}, in some or all runs."
        else:
            return None
        return tag("p.mode", scope, " That mode drops and delays nothing, and records no pause.")

    def _tiles(self) -> Iterator[Html]:
        def tile(target: str, kind: str, number: int, noun: str, what: str, note: str) -> Html:
            label = f"{noun}{'' if number == 1 else 's'} {what}"
            figure = tag("b", f"{number:,}"), tag("span", label)
            if not number:
                return tag("a.none", figure, href=f"#{target}")
            return tag(f"a.{kind}", figure, tag("span.note", note), href=f"#{target}")

        figures = self._figures
        for effect in self._effects():
            losses = figures.by_effect[effect]
            note = f"on {counted(len(losses.by(_host_of)), 'host')}"
            what = "dropped" if effect == "disallow" else "would be dropped"
            yield tile(effect, "rule", losses.total, "request", what, note)
        origins = len({change.origin for change in self._changes})
        note = "" if self._sites.only_reports else cost_in_words(figures.newly_forbidden)
        yield tile("changed", "changed", origins, "file", "changed", note)
        throttled = self._totals.throttled
        if self._is_blind_to_pauses:
            figure = tag("b", "?"), tag("span", "throttling is not recorded")
            yield tag("a.none", figure, href="#throttled")
        else:
            note = f"paused for {about(sum(one.seconds for one in throttled))} in all"
            yield tile("throttled", "throttled", len(throttled), "host", "throttled us", note)
        note = f"{sum(not one.is_back for one in figures.outages):,} still down at the last try"
        yield tile("unreachable", "down", len(figures.outages), "host", "unreachable", note)

    def _effects(self) -> list[str]:
        """Return the effects that the modes of these crawls can have."""
        if self._sites.only_reports:
            return ["would_disallow"]
        return ["disallow", "would_disallow"] if self._sites.reported else ["disallow"]

    # The sections

    def sections(self) -> Iterator[Content]:
        yield self._over_time()
        for effect in self._effects():
            yield self._cost(effect, self._waits() if effect == "would_disallow" else None)
        yield self._changed()
        yield tag("div.pair", self._throttling(), self._unreachable())
        if self._figures.by_effect["overridden"]:
            yield self._cost("overridden")

    def _over_time(self) -> Html:
        timeline = self._timeline
        charts = []
        kinds: set[str] = set()
        for effect in self._effects():
            if by_kind := self._figures.by_effect[effect].split(kind_of):
                kinds.update(by_kind)
                series = {k: self._columns(by_kind[k]) for k in _LEGEND if k in by_kind}
                charts.append(timeline.chart(f"Requests {FATES[effect]}", series, "tall"))
        files_changed = {(timeline.column_of(one.time), one.origin) for one in self._changes}
        changed = Counter(column for column, _ in files_changed)
        paused = self._paused(*self._totals.pauses)
        outages = self._figures.outages
        down = Counter(at for one in outages for at in {*map(timeline.column_of, one.times)})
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

    def _columns(self, losses: Tally[Loss]) -> Counter[int]:
        return Counter(dict(losses.by(lambda loss: self._timeline.column_of(loss.hour)).items()))

    def _paused(self, *hosts: str) -> Counter[int]:
        """Return the seconds of the hosts' pauses, by column."""
        columns: Counter[int] = Counter()
        for host in hosts:
            for pause in pauses_in(self._totals.pauses[host]):
                columns.update(dict(self._timeline.spread(*pause)))
        return columns

    def _cost(self, effect: str, *more: Content) -> Html:
        title = _TITLES[effect]
        if not (losses := self._figures.by_effect[effect]):
            fate = "was dropped" if effect == "disallow" else "would be dropped"
            return _section(effect, title, f"No request {fate}.", more)
        by_rule = losses.split(lambda loss: words_for(loss.cause))
        lists = (
            self._ranked("By spider", losses.split(_spider_of), _host_of),
            self._ranked("By host", losses.split(_host_of), _spider_of),
            self._ranked("By rule", by_rule, _host_of, partial(tag, "code")),
        )
        note = f"Requests {FATES[effect]}. The small chart in each row shows when."
        if effect == "disallow":
            note += " The pages behind a dropped link are never seen, so they are not counted."
        return _section(effect, title, note, tag("div.three", lists), more)

    def _ranked(
        self,
        title: str,
        groups: dict[str, Tally[Loss]],
        named_below: Callable[[Loss], str],
        name: Callable[[str], str] = str,
    ) -> Html:
        top = max(losses.total for losses in groups.values())

        def draw(key: str) -> Html:
            losses = groups[key]
            kinds = losses.by(kind_of)
            bar = [part(kind, kinds[kind] / top) for kind in _LEGEND if kinds[kind]]
            names = losses.by(named_below)
            [(largest, _)] = names.top(1)
            others = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
            trend = self._timeline.trend(self._columns(losses))
            return row(name(key), largest + others, f"{losses.total:,}", bar, trend)

        return tag("div", tag("h3", title), ranking([*groups], draw))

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
        if lost := self._figures.newly_forbidden:
            note += " For 7 days, a dropped request is newly forbidden if the old file allowed it."
        if lost.where(lambda loss: bool(loss.blame and not loss.blame.is_noticed)):
            note += " Between runs, a crawl notices a change only with a state file or Redis."
        listed = ranking(self._changes, self._change, _CHANGES_SHOWN, _CHANGES_FOLDED)
        others = None
        if self._other_changes:
            summary = f"{counted(len(self._other_changes), 'edit')} with no effect on our crawler"
            folded = ranking(self._other_changes, self._change, _CHANGES_SHOWN, _CHANGES_FOLDED)
            others = tag("details.more", tag("summary", summary), folded)
        if not self._changes:
            note = "No site changed what it asks of our crawler."
        return _section("changed", "Which files changed", note, listed, others)

    def _change(self, change: FileChange) -> Html:
        cost = self._figures.cost_of(change)
        bodies = self._figures.bodies
        lines, is_cut = diff(bodies.read(change.old), bodies.read(change.new))
        listing: Content = _listing(lines)
        notes = [f"First seen {moment(change.time)}."]
        if change.difference:
            ours = _costliest_first(change.difference, cost)
            notes.append(f"It {described(ours)}.")
            if len(lines) > _SHORT_DIFF or is_cut:
                # Half the room is kept for the removed lines, if many are added.
                room = max(_DIFF_LINES // 2, _DIFF_LINES - len(ours.removed))
                added = [f"+{line}" for line in ours.added]
                removed = [f"-{line}" for line in ours.removed]
                whole = tag("details", tag("summary", "Show the file's diff"), listing)
                listing = _listing(added[:room] + removed + added[room:]), whole
        if None in (change.old, change.new):
            notes.append("The file is gone." if change.old else "There was no file before.")
        if len(spiders := cost.by(_spider_of)) > 1:
            each = (f"{spider} {count:,}" for spider, count in spiders.top())
            notes.append(f"By spider: {', '.join(each)}.")
        return tag(
            "li.change",
            tag("span.name", change.origin.robots_url),
            tag("span.value", cost_in_words(cost)) if cost else None,
            tag("p.note", (f"{note} " for note in notes)),
            listing,
        )

    def _throttling(self) -> Html:
        throttled = self._totals.throttled

        def draw(one: Throttled) -> Html:
            notes = pause_notes(one)
            if dropped := self._figures.dropped[one.host, "backoff"]:
                notes.append(f"{dropped:,} dropped")
            bar = part("throttled", one.seconds / (throttled[0].seconds or 1))
            trend = self._timeline.trend(self._paused(one.host))
            return row(one.host, " · ".join(notes), about(one.seconds), bar, trend)

        note = "How long each host was paused after it refused a page."
        where = "in report mode, or with back-off switched off"
        if self._is_blind_to_pauses:
            note = f"These logs cannot say, since a crawl records no pause {where}."
        elif unwatched := len(self._sites.unwatched):
            note += f" None is recorded {where}, as was so for {counted(unwatched, 'host')}."
        elif not throttled:
            note = "No host had to be paused."
        return _section("throttled", "Who throttled us", note, ranking(throttled, draw))

    def _unreachable(self) -> Html:
        outages = self._figures.outages

        def draw(one: Outages) -> Html:
            dropped, most = (
                self._figures.dropped[o.host, "unreachable"] for o in (one, outages[0])
            )
            state = tag("span.back", "is back") if one.is_back else tag("span.gone", "still down")
            note = f"{span_of_days(one.times)} · {counted(len(one.times), 'failure')} · {one.error}"
            bar = part("down", dropped / most) if dropped else None
            trend = self._timeline.trend(Counter(map(self._timeline.column_of, one.times)))
            value = "" if self._sites.only_reports else f"{dropped:,} dropped"
            return row([one.host, " ", state], note, value, bar, trend)

        note = "Hosts whose robots.txt could not be fetched, and the requests that this cost."
        note = note if outages else "Every robots.txt could be fetched."
        return _section("unreachable", "Who was unreachable", note, ranking(outages, draw))

"""All that the logs hold on each host, for overview.js to search."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from ..._reporting.tally import Tally
from ..._reporting.words import about, counted
from .figures import FATES, Figures, cost_in_words, words_for
from .markup import date, described, plain, span_of_days
from .pauses import Throttled
from .sites import Site
from .totals import Loss

# A host, its name in Unicode if that differs, its origins, and a line for each fact.
_Entry = tuple[str, str, list[str], list[str]]


def host_index(figures: Figures) -> list[_Entry]:
    """Return every host, the costliest first."""
    totals = figures.totals
    sites = figures.sites.by_host
    losses = totals.losses.split(lambda loss: loss.cause.host)
    facts: defaultdict[str, list[str]] = defaultdict(list)
    for host, site in sites.items():
        facts[host] += _runs(site, figures)
        facts[host] += _losses(losses.get(host, Tally()), len(site.answers) > 1)
        if not totals.verdicts[host, "disallow"] and host not in figures.sites.reported:
            facts[host].append("No request was dropped.")
        for verdict, words in ("allow", "recorded as allowed"), ("exempt", "exempt"):
            if count := totals.verdicts[host, verdict]:
                facts[host].append(f"{count:,} {words}")
    for change in sorted(figures.changes, key=lambda one: one.time):
        what = described(change.difference) if change.difference else "changes nothing for us"
        if cost := figures.cost_of(change):
            what += f" ({cost_in_words(cost)})"
        when = date(change.time, "%b %H:%M")
        facts[change.origin.host].append(f"{when}: {change.origin.robots_url} {what}")
    for throttled in totals.throttled:
        notes = ", ".join(pause_notes(throttled))
        facts[throttled.host].append(f"Paused for {about(throttled.seconds)}: {notes}")
    for host, (seconds, requests, delay) in totals.waits().items():
        each = f"{counted(requests, 'request')}, {delay:g} s apart"
        facts[host].append(f"Crawl-delay would take {about(seconds)}: {each}")
    for one in figures.outages:
        state = "is back" if one.is_back else "still down"
        failures = f"{counted(len(one.times), 'failure')} ({one.error})"
        facts[one.host].append(f"Unreachable {span_of_days(one.times)}, {state}: {failures}")
    for host, site in sites.items():
        facts[host] += _answers(site)
    return [
        (
            plain(host),
            plain(_in_unicode(host)),
            [plain(origin) for origin in sites[host].answers],
            [plain(fact, 1000) for fact in facts[host]],
        )
        for host in dict.fromkeys([*losses, *sites])
    ]


def pause_notes(one: Throttled) -> list[str]:
    notes = [counted(one.pauses, "pause"), f"longest {about(one.longest)}"]
    notes += [f"HTTP {', '.join(map(str, one.statuses))}"] if one.statuses else []
    return notes + ["given up"] * one.given_up


def _runs(site: Site, figures: Figures) -> Iterator[str]:
    spiders = sorted(set(map(figures.totals.spider_of, site.modes)))
    yield f"{counted(len(site.modes), 'run')} of {', '.join(spiders)}"
    if reports := sum(mode == "report" for mode in site.modes.values()):
        yield f"Report mode in {counted(reports, 'run')}, which drops nothing and records no pause"
    elif not site.backs_off:
        yield "Back-off was switched off, so pauses are not recorded"


def _losses(losses: Tally[Loss], with_origin: bool) -> Iterator[str]:
    rows = losses.by(lambda loss: (loss.effect, loss.origin, loss.cause._replace(line=None)))
    for (effect, origin, cause), count in rows.top():
        where = f" on {origin}" if with_origin else ""
        yield f"{count:,} {FATES[effect]}{where}: {words_for(cause)}"


def _answers(site: Site) -> Iterator[str]:
    for origin, answers in site.answers.items():
        last = max(reversed(answers), key=lambda one: one.time)
        how = last.error or (f"HTTP {last.status}" if last.status else "a local file")
        count = counted(len(answers), "answer")
        yield f"{origin}/robots.txt: {count}, the last on {date(last.time, '%b')}: {how}"


def _in_unicode(host: str) -> str:
    with suppress(UnicodeError):
        labels = host.split(".")
        if any(label.startswith("xn--") for label in labels):
            return ".".join(
                label[4:].encode().decode("punycode") if label.startswith("xn--") else label
                for label in labels
            )
    return ""

"""`scrapy robots state`: show what is stored, clear a host, or put a request back."""

import argparse
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any
from urllib.parse import urlsplit

from scrapy.settings import Settings

from .._core.changes import Difference, difference
from .._core.copies import lifetime
from .._core.options import PREFIX
from .._crawl.values import host as read_host
from .._reporting.words import about, iso_time, moment
from .._rfc.origins import origin_of
from .._rfc.robots import RobotsTxt
from .._stores.protocol import Found, Inspector, Key, StoredCopy, StoredOutage, StoreError
from . import set_aside
from .diffs import diff, lines_in
from .inputs import quoted
from .project import Project
from .terminal import InputError, say, say_json, table

Fields = dict[str, Any]


def run(hosts: list[str], opts: argparse.Namespace, settings: Settings) -> int:
    if len(hosts) + (opts.clear is not None) > 1:
        raise InputError("state takes one HOST at most")
    if opts.put_back and opts.clear is not None:
        raise InputError("give either --clear or --put-back")
    given = hosts[0] if hosts else opts.clear
    host = None if given is None else _host_named(given)
    project = Project(settings, opts)
    try:
        if opts.put_back:
            fields = {"put_back": set_aside.put_back(project, opts.spider, host, opts.put_back)}
            lines = list(set_aside.put_back_lines(fields["put_back"]))
        else:
            fields, lines = _of_store(project, host, opts.clear is not None)
        if opts.clear is None and not opts.put_back:
            requests = set_aside.read(project, opts.spider, host)
            fields = {**fields, "set_aside": requests}
            lines += set_aside.listing(requests)
    except StoreError as error:
        raise InputError(str(error)) from None
    if opts.json:
        say_json(fields)
    else:
        for line in lines:
            say(line)
    return 0


def _of_store(project: Project, host: str | None, clears: bool) -> tuple[Fields, list[str]]:
    if (store := project.open_store()) is None:
        if set_aside.has_queue(project) and not clears:
            return {}, ["No store is set here, so there are only the queue's requests to show."]
        raise InputError(f"neither {PREFIX}STATE_FILE nor {PREFIX}REDIS_URL is set here")
    with closing(store):
        state = _StoreView(store, project)
        if host is None:
            fields = state.overview()
            lines = _overview_lines
        elif clears:
            fields = state.clear(host)
            lines = _cleared_lines
        else:
            fields = state.of(host)
            lines = _host_lines
    return fields, list(lines(fields))


def _host_named(text: str) -> str:
    """Return the host in a name or a URL, spelled as a crawl spells it."""
    with suppress(ValueError):
        name = text.strip()
        if name.count(":") < 2 or "/" in name or "[" in name:  # else it is a bare IPv6 address
            name = urlsplit(name if "://" in name else f"//{name}").hostname or ""
        if "*" not in name:
            return read_host("HOST", name)
    raise InputError(f"{quoted(text)} is not a host name such as example.com")


class _StoreView:
    """Turns a store's records into the fields that `--json` prints, and the text is made of."""

    def __init__(self, store: Inspector, project: Project) -> None:
        self._store = store
        self._project = project
        [self._tokens] = project.agents
        self._head = {"store": store.name, "agent": ",".join(self._tokens)}

    def overview(self) -> Fields:
        store = self._store
        outages = self._read(sorted(store.unreachable()))
        replaced = self._read(sorted(store.changed()))
        changes = ((key, self._change(key, found)) for key, found in replaced)
        return {
            **self._head,
            "paused": [{"host": host, **_pause(s)} for host, s in sorted(store.pauses().items())],
            "unreachable": [
                {**_named(key), **_outage(found.outage), "has_copy": bool(found.copy)}
                for key, found in outages
                if found.outage
            ],
            "changed": [{**_named(key), **change} for key, change in changes if change],
        }

    def of(self, host: str) -> Fields:
        seconds = self._store.pauses().get(host)
        files = [self._file(key, found) for key, found in self._read(sorted(self._keys_of(host)))]
        return {
            **self._head,
            "host": host,
            "pause": _pause(seconds) if seconds else None,
            "delay": self._store.delay(host) or None,
            "files": [file for file in files if file["copy"] or file["outage"]],
        }

    def clear(self, host: str) -> Fields:
        before = self.of(host)
        self._store.clear(host, self._keys_of(host))
        counts = {
            "copies": sum(bool(file["copy"]) for file in before["files"]),
            "outages": sum(bool(file["outage"]) for file in before["files"]),
            "pauses": int(bool(before["pause"])),
        }
        return {"store": self._store.name, "host": host, "cleared": counts}

    def _read(self, keys: list[Key]) -> Iterator[tuple[Key, Found]]:
        return zip(keys, self._store.read(keys), strict=True)

    def _keys_of(self, host: str) -> set[Key]:
        return {key for key in self._store.keys_with(host) if _host_of(key) == host}

    def _file(self, key: Key, found: Found) -> Fields:
        change = self._change(key, found)
        if change and found.previous and found.copy:
            change["diff"] = diff(found.previous.answer.body, found.copy.answer.body).lines
        return {
            **_named(key),
            "copy": found.copy and self._copy(key, found.copy),
            "outage": found.outage and _outage(found.outage),
            "change": change,
        }

    def _copy(self, key: Key, copy: StoredCopy) -> Fields:
        answer = copy.answer
        is_robots = _is_origin(key.address)
        return {
            "fetched": iso_time(time.time() - copy.age),
            "age": round(copy.age, 3),
            "fresh": copy.age < lifetime(self._project.config.cache_ttl, answer.max_age),
            "status": answer.status,
            "challenge": answer.is_challenge,
            "delay": _parsed(copy).policy(self._tokens).crawl_delay if is_robots else None,
            "sha256": answer.digest,
            "text": None if answer.body is None else "\n".join(lines_in(answer.body)),
        }

    def _change(self, key: Key, found: Found) -> Fields | None:
        old = found.previous
        new = found.copy
        if not (old and new) or old.answer.digest == new.answer.digest:
            return None
        also_obey = self._project.options(_host_of(key) or "").also_obey
        lines = difference(_parsed(old), _parsed(new), self._tokens, also_obey)
        return {
            "seen": iso_time(time.time() - old.age),
            "age": round(old.age, 3),
            **(lines or Difference([], []))._asdict(),
        }


def _parsed(copy: StoredCopy) -> RobotsTxt:
    return RobotsTxt.parse(copy.answer.body or b"")


def _host_of(key: Key) -> str | None:
    with suppress(ValueError):  # a damaged name belongs to no host
        if origin := origin_of(key.address):
            return origin.host
    return None


def _is_origin(address: str) -> bool:
    return address.count("/") <= 2


def _named(key: Key) -> Fields:
    url = f"{key.address}/robots.txt" if _is_origin(key.address) else key.address
    return {"url": url, "fetched_by": key.agent or None}


def _pause(seconds: float) -> Fields:
    return {"until": iso_time(time.time() + seconds), "seconds": round(seconds, 3)}


def _outage(outage: StoredOutage) -> Fields:
    return {
        "problem": outage.problem,
        "status": outage.status,
        "since": iso_time(time.time() - outage.age),
        "age": round(outage.age, 3),
        "attempts": outage.attempts,
        "retry_in": round(max(outage.retry_in, 0), 3),
    }


# The same fields as text


def _overview_lines(state: Fields) -> Iterator[str]:
    rows = [("paused", one["host"], _pause_text(one)) for one in state["paused"]]
    for one in state["unreachable"]:
        copy = "; the last good copy is used" if one["has_copy"] else ""
        rows.append(("unreachable", _file_text(one), _outage_text(one) + copy))
    rows += [
        ("changed", _file_text(one), _change_text(one, state["agent"])) for one in state["changed"]
    ]
    if not rows:
        yield f"No host is paused, unreachable or recently changed in {state['store']}."
    yield from table([(kind.ljust(11), *rest) for kind, *rest in rows], "<<")


def _host_lines(state: Fields) -> Iterator[str]:
    host = state["host"]
    if not (state["pause"] or state["delay"] or state["files"]):
        yield f"There is nothing for {host} in {state['store']}."
        return
    yield host
    yield f"  pause   {_pause_text(state['pause']) if state['pause'] else 'none'}"
    if state["delay"]:
        yield f"  delay   {state['delay']:g} s between the requests of all workers"
    for file in state["files"]:
        copy = file["copy"]
        outage = file["outage"]
        change = file["change"]
        yield _file_text(file)
        yield f"  copy    {_copy_text(copy, state['agent']) if copy else 'none'}"
        if outage:
            yield f"  outage  {_outage_text(outage)}"
        if change:
            yield f"  change  {_change_text(change, state['agent'])}"
            yield from (f"    {line}" for line in change["diff"])
        elif copy and copy["text"]:
            yield from (f"    {line}" for line in copy["text"].split("\n"))


def _cleared_lines(state: Fields) -> Iterator[str]:
    counts = ", ".join(f"{kind}: {count}" for kind, count in state["cleared"].items() if count)
    if counts:
        yield f"Cleared {state['host']} in {state['store']} ({counts}). Its delay is kept."
        yield "A crawl that is running keeps the pause and the copies that it already has."
    else:
        yield f"There is nothing to clear for {state['host']} in {state['store']}."


def _file_text(file: Fields) -> str:
    return str(file["url"] + (f" ({file['fetched_by']})" if file["fetched_by"] else ""))


def _pause_text(pause: Fields) -> str:
    return f"for {about(pause['seconds'])} more, until {moment(time.time() + pause['seconds'])}"


def _outage_text(outage: Fields) -> str:
    due = f"in {about(outage['retry_in'])}" if outage["retry_in"] else "is due"
    return f"{outage['problem']} for {about(outage['age'])}; attempt {outage['attempts'] + 1} {due}"


def _change_text(change: Fields, agent: str) -> str:
    what = str(Difference(change["added"], change["removed"])) or f"nothing that concerns {agent}"
    return f"{about(change['age'])} ago: {what}"


def _copy_text(copy: Fields, agent: str) -> str:
    status = f"HTTP {copy['status']}" + (", so no file" if copy["text"] is None else "")
    status += ", a bot challenge" if copy["challenge"] else ""
    delay = f", Crawl-delay {copy['delay']:g} s for {agent}" if copy["delay"] else ""
    return f"{about(copy['age'])} old, {'fresh' if copy['fresh'] else 'stale'}, {status}{delay}"

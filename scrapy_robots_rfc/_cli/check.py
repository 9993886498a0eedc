"""`scrapy robots check`: the verdict that a crawl would give each URL."""

from __future__ import annotations

import argparse
import json
import re
import sys
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from scrapy import Request
from scrapy.settings import Settings

from .._crawl.guard import Guard
from .._crawl.identity import KEY
from .._crawl.report import cause_of
from .._crawl.waits import Tasks
from .._rfc.display import printable, public_url
from .._rfc.freshness import Entry
from .._rfc.names import tokens_of
from .._rfc.origins import Origin
from .._rfc.robots import RobotsTxt
from .._rfc.rulings import Ruling, rule_on
from .project import Project, request_for
from .terminal import InputError, batches_of_lines, complain, read_robots, say

_NO_HOST = "http://robots.invalid"  # lets a bare path be spelled as a request's would be
# Wider than a URL's syntax allows, since an unescaped password is what often breaks it.
_MAYBE_LOGIN = re.compile(r"\A(\w+://|)[^/:@]*:(?!//).*@")


class _Target(NamedTuple):
    shown: str
    request: Request
    origin: Origin


def run(urls: list[str], opts: argparse.Namespace, settings: Settings) -> int:
    if not urls and not opts.urls:
        raise InputError("give URLs to check, or --urls FILE")
    if opts.a and not opts.spider:
        raise InputError("-a goes with --spider")
    if opts.agent is not None and not opts.agent.strip():
        raise InputError("--agent is empty")
    project = Project(settings, opts.spider, opts.a)
    check = _Check(urls, opts, project)
    if opts.file is not None:
        check.offline(RobotsTxt.parse(read_robots(opts.file)))
    else:
        project.online(check.online)
    if not check.judged and not check.bad_input:
        raise InputError(f"{opts.urls} holds no URL")
    return 2 if check.bad_input else int(check.unexpected)


class _Check:
    def __init__(self, urls: list[str], opts: argparse.Namespace, project: Project) -> None:
        self._urls = urls
        self._opts = opts
        self._config = project.config
        self._tokens = tokens_of(opts.agent) if opts.agent else project.tokens
        self._delays: dict[str, float] = {}
        self.judged = self.bad_input = self.unexpected = False

    def offline(self, robots: RobotsTxt) -> None:
        self._note_cut(self._opts.file, robots)
        if not robots._has_groups():
            complain(f"{self._opts.file} has no User-agent line, so it allows everything")
        for batch in self._batches():
            for target in batch:
                url = target.request.url.partition("#")[0]
                # Scrapy drops a bare "?", but a rule's author may want to try one.
                if target.shown.partition("#")[0].endswith("?") and "?" not in url:
                    url += "?"
                self._print(target, rule_on(robots, self._tokens, url, self._config.delay_limit))

    async def online(self, guard: Guard) -> None:
        for batch in self._batches():
            entries = await self._fetch_all(guard, batch)
            for target in batch:
                entry = entries.get(target.origin)
                if entry is None:
                    self._print(target, Ruling(target.shown, self._tokens, None, None), exempt=True)
                    continue
                problem = entry.outage.problem if entry.outage else None
                self._print(target, guard.rule(target.request, target.origin, entry), problem)

    async def _fetch_all(self, guard: Guard, batch: list[_Target]) -> dict[Origin, Entry]:
        entries: dict[Origin, Entry] = {}
        wanted = {t.origin: t.request for t in batch if not self._config.exempts(t.origin.host)}
        todo = iter(wanted.items())

        async def fetch() -> None:
            for origin, request in todo:
                entry = guard.rules.current(origin)
                if entry is None:
                    entry = await guard.rules.wait_for(origin, request)
                    self._note_cut(origin.robots_url, entry.robots)
                entries[origin] = entry

        tasks = Tasks()
        for _ in range(min(guard.seats.limit or len(wanted), len(wanted))):
            tasks.start(fetch())
        await tasks.join()
        if missing := wanted.keys() - entries.keys():
            raise InputError(f"could not ask {missing.pop().robots_url}; -L ERROR shows why")
        return entries

    def _note_cut(self, name: str, robots: RobotsTxt | None) -> None:
        if robots and robots.truncated:
            complain(f"{name} is longer than 2 MiB; only the lines before that limit are read")

    def _batches(self) -> Iterator[list[_Target]]:
        listed = batches_of_lines(self._opts.urls) if self._opts.urls else ()
        for lines in chain([[(0, url) for url in self._urls]], listed):
            yield [target for line in lines if (target := self._target(*line))]
            sys.stdout.flush()

    def _target(self, number: int, line: str) -> _Target | None:
        url = line.strip()
        if number and not url:
            return None
        try:
            if re.search("[\0\ud800-\udfff]", url):
                raise ValueError("it is not UTF-8 text")
            if re.search(r"\s\w+://", url):
                raise ValueError("it holds a second URL")
            if url.startswith("/") and self._opts.file is None:
                raise ValueError("a bare path needs --file")
            request, origin = request_for(_NO_HOST + url if url.startswith("/") else url)
        except ValueError as error:
            self.bad_input = True
            source = "standard input" if self._opts.urls == "-" else self._opts.urls
            where = f"{source}, line {number}: " if number else ""
            shown = printable(_MAYBE_LOGIN.sub(r"\1", url), 200)
            complain(f'{where}"{shown}" is no URL: {error}')
            return None
        request.meta[KEY] = self._tokens
        return _Target(public_url(url), request, origin)

    def _print(
        self, target: _Target, ruling: Ruling, problem: str | None = None, exempt: bool = False
    ) -> None:
        verdict = ruling.verdict()
        word = "allow" if verdict.allowed else "disallow"
        self.judged = True
        # A site that is down does not show that its rules are as expected.
        self.unexpected |= word != (self._opts.expect or "allow") or ruling.reason == "unreachable"
        if self._opts.json:
            record = {
                "url": target.shown,
                "allowed": verdict.allowed,
                "reason": "exempt_hosts" if exempt else ruling.reason,
                "rule": verdict.rule,
                "line": verdict.line,
                "agent": ruling.agent,
                "group": ruling.group,
                "crawl_delay": ruling.crawl_delay,
                "error": problem,
            }
            print(json.dumps(record))
            return

        host, delay = target.origin.host, ruling.crawl_delay
        if delay and delay > self._delays.get(host, 0):
            self._delays[host] = delay
            where = self._opts.file if target.origin.name == _NO_HOST else host
            say(f"# {where}: Crawl-delay {delay:g} s")
        if exempt:
            why = "in ROBOTSTXT_RFC_EXEMPT_HOSTS"
        elif ruling.reason or verdict.rule:
            why = cause_of(ruling.reason or "rule", verdict.rule, verdict.line)
        else:
            why = "no rule"
        if ruling.policy:
            why += f", group {ruling.group}" if ruling.group else f", no group for {ruling.agent}"
        elif problem:
            why += f" ({problem})"
        say(f"{word:8}  {target.shown}  {why}")

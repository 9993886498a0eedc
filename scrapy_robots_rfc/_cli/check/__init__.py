"""`scrapy robots check`: the verdict that a crawl would give each URL."""

from __future__ import annotations

import argparse
import sys

from scrapy.settings import Settings

from ..._core.answers import Answer
from ..._core.decision import Decision
from ..._core.text import describe
from ..._rfc.internal import has_groups
from ..._rfc.names import tokens_of
from ..._rfc.origins import Origin
from ..._rfc.robots import RobotsTxt
from ..crawl import Copy, Crawl
from ..inputs import Target, is_url, located, name_of, read_robots, stdin_once
from ..outcomes import Outcome, with_purposes
from ..project import Project, describe_answer, fetch_file, take_options
from ..terminal import InputError, complain, progress
from .output import Printer
from .stored import StoredState
from .url_lists import UrlLists


def run(urls: list[str], opts: argparse.Namespace, settings: Settings) -> int:
    if not urls and not opts.urls:
        raise InputError("give URLs to check, or --urls FILE")
    take_options(opts, settings)
    stdin_once([opts.file, opts.against, *opts.urls])
    opts.urls = list(map(located, opts.urls))
    opts.against = opts.against and located(opts.against)
    lists = UrlLists(urls, opts.urls, paths=opts.file is not None)
    check = _Check(opts, Project(settings, opts.spider, opts.a), lists)
    check.run()
    if not check.judged and not lists.bad_input:
        raise InputError(f"{', '.join(map(name_of, opts.urls))} holds no URL")
    if opts.against is not None and check.judged:
        complain(f"{check.changed} of {check.judged} verdicts change")
    return 2 if lists.bad_input else int(check.unexpected)


def _parse_file(path: str) -> RobotsTxt:
    robots, name = RobotsTxt.parse(read_robots(path)), name_of(path)
    if robots.truncated:
        complain(f"{name} is longer than 2 MiB; only the lines before that limit are read")
    if not has_groups(robots):
        complain(f"{name} has no User-agent line, so it allows everything")
    return robots


class _Check:
    """One run of the command: the files that it judges by, and how the verdicts came out."""

    def __init__(self, opts: argparse.Namespace, project: Project, lists: UrlLists) -> None:
        self._project = project
        self._terms = project.terms
        self._lists = lists
        self._local_batches = lists.local()
        self._agents = list(dict.fromkeys(map(tokens_of, opts.agent))) or [project.terms.tokens]
        self._printer = Printer(opts, len(self._agents) > 1)
        self._expected: str | None = opts.expect
        self._file = None if opts.file is None else _parse_file(opts.file)
        self._old_url: str | None = opts.against if is_url(opts.against or "") else None
        self._old = None if opts.against is None or self._old_url else _parse_file(opts.against)
        self._exempt: set[str] = set()
        # How each robots.txt was answered. These lines are printed in the order of the URLs.
        self._answers: dict[Origin, str | None] = {}
        self._stored: StoredState | None = None
        self.judged = self.changed = 0
        self.unexpected = False  # whether any verdict calls for exit status 1

    def run(self) -> None:
        if self._file and not self._old_url:
            for batch in self._local_batches:
                self._judge(batch, {})
            if not self._lists.needs_network:
                return
        # With --file or --against, the user asks about files and not about a crawl.
        if not (self._file or self._old or self._old_url):
            self._stored = StoredState(self._project, self._words)
        try:
            self._project.online(self._online)
        finally:
            if self._stored:
                self._stored.close()

    async def _online(self, crawl: Crawl) -> None:
        crawl.watch(self._note_answer)
        if self._old_url:
            url, answer = await fetch_file(crawl, self._old_url)
            if line := describe_answer(url, answer):
                complain(line)
            self._old = RobotsTxt.parse(answer.body or b"")
        for batch in self._local_batches:
            self._judge(batch, await self._fetch_copies(crawl, batch))
        async for batch in self._lists.remote(crawl.crawler):
            self._judge(batch, await self._fetch_copies(crawl, batch))
        self._print_answers([])

    def _note_answer(self, origin: Origin, answer: Answer) -> None:
        self._answers[origin] = describe_answer(origin.robots_url, answer)

    def _print_answers(self, first: list[Origin]) -> None:
        for origin in [*first, *self._answers]:
            if line := self._answers.pop(origin, None):
                complain(line)

    async def _fetch_copies(self, crawl: Crawl, batch: list[Target]) -> dict[Origin, Copy]:
        """Get robots.txt for each origin in a batch."""
        requests = {target.origin: target.request for target in batch if self._needs_copy(target)}
        copies: dict[Origin, Copy] = {}
        errors: list[str] = []

        async def fetch(origin: Origin) -> None:
            try:
                copies[origin] = await crawl.copy(origin, requests[origin])
            except Exception as error:
                errors.append(f"could not ask {origin.robots_url} ({describe(error)})")

        def tick() -> None:
            progress.show(f"robots.txt: {len(copies)} of {len(requests)}")

        await crawl.side_by_side(fetch, requests, tick)
        self._print_answers(list(requests))
        if errors:
            raise InputError(errors[0])
        if self._stored:
            self._stored.remark_on(batch, copies)
        return copies

    def _needs_copy(self, target: Target) -> bool:
        host = target.origin.host
        if self._file or host in self._exempt:
            return False
        if self._terms.exempts(host):
            self._exempt.add(host)
            complain(f"{host} is exempt, so its robots.txt is not fetched")
        return host not in self._exempt

    def _judge(self, batch: list[Target], copies: dict[Origin, Copy]) -> None:
        # A parsed file keeps the rules of only a few agents, so we finish one before the next.
        columns = [[self._outcome(t, tokens, copies) for t in batch] for tokens in self._agents]
        for target, *outcomes in zip(batch, *columns, strict=True):
            self.judged += len(outcomes)
            # An unreachable robots.txt fails even `--expect disallow`, since no rule was seen.
            self.unexpected |= any(
                one.reason == "unreachable" and not one.override for one in outcomes
            )
            expected = self._expected
            if self._old:
                outcomes = [one for one in outcomes if one.was and one.was.word != one.word]
                self.changed += len(outcomes)
            else:
                expected = expected or "allow"
            self.unexpected |= any(one.word != expected for one in outcomes)
            self._printer.show(target, outcomes)
        sys.stdout.flush()

    def _words(self, target: Target, copy: Copy) -> list[str]:
        return [self._outcome(target, one, {target.origin: copy}).word for one in self._agents]

    def _outcome(
        self, target: Target, tokens: tuple[str, ...], copies: dict[Origin, Copy]
    ) -> Outcome:
        if target.origin.host in self._exempt:
            return Outcome(Decision(target.shown, tokens), override="exempt_hosts")
        url = target.request.url.partition("#")[0]
        # Scrapy drops a bare "?", but a rule's author may want to try one.
        if self._file and target.shown.partition("#")[0].endswith("?") and "?" not in url:
            url += "?"
        copy = Copy(self._file) if self._file else copies[target.origin]
        outcome = self._by_rules(copy, tokens, url)
        purposes = self._terms.purposes(target.origin.host)
        return with_purposes(outcome, purposes, copy.tdmrep) if purposes else outcome

    def _by_rules(self, copy: Copy, tokens: tuple[str, ...], url: str) -> Outcome:
        robots, problem = copy.robots, copy.problem
        was = Outcome(self._terms.rule(self._old, tokens, url)) if self._old else None
        if self._file or was:  # the user is testing a file, so no setting may override its rules
            return Outcome(self._terms.rule(robots, tokens, url), problem, was=was)
        decision = self._terms.decide(robots, tokens, url)
        reported = self._terms.only_reports(url)
        return Outcome(decision, problem, decision.override, only_reported=reported)

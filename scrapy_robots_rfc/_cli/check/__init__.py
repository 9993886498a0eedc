"""`scrapy robots check`: the verdict that a crawl would give each URL."""

from __future__ import annotations

import argparse
import sys
from dataclasses import replace
from functools import partial

from scrapy.settings import Settings

from ..._rfc.internal import has_groups, statement_for
from ..._rfc.names import tokens_of
from ..._rfc.origins import Origin
from ..._rfc.robots import RobotsTxt
from ..._rfc.rulings import Ruling
from ..._usage.opt_outs import PURPOSE, first_opt_out, is_robots_txt
from ..._usage.tdmrep import TdmRep
from ..crawl import Copy, Crawl, set_purposes
from ..inputs import Target, is_url, located, name_of, read_robots, stdin_once
from ..project import Project, Sites, account_of, fetch_file
from ..terminal import InputError, complain
from . import views
from .url_lists import Lists
from .views import Outcome


def run(urls: list[str], opts: argparse.Namespace, settings: Settings) -> int:
    if not urls and not opts.urls:
        raise InputError("give URLs to check, or --urls FILE")
    if opts.a and not opts.spider:
        raise InputError("-a goes with --spider")
    if not all(agent.strip() for agent in opts.agent):
        raise InputError("--agent is empty")
    if opts.purpose:
        set_purposes(settings, opts.purpose)
    stdin_once([opts.file, opts.against, *opts.urls])
    opts.urls = list(map(located, opts.urls))
    opts.against = opts.against and located(opts.against)
    lists = Lists(urls, opts.urls, paths=opts.file is not None)
    check = _Check(opts, Project(settings, opts.spider, opts.a), lists)
    check.run()
    if not check.judged and not lists.bad_input:
        raise InputError(f"{', '.join(map(name_of, opts.urls))} holds no URL")
    if opts.against is not None and check.judged:
        complain(f"{check.changed} of {check.judged} verdicts change")
    return 2 if lists.bad_input else int(check.unexpected)


def _read(path: str) -> RobotsTxt:
    robots, name = RobotsTxt.parse(read_robots(path)), name_of(path)
    if robots.truncated:
        complain(f"{name} is longer than 2 MiB; only the lines before that limit are read")
    if not has_groups(robots):
        complain(f"{name} has no User-agent line, so it allows everything")
    return robots


def _view(opts: argparse.Namespace, several_agents: bool) -> views.View:
    if opts.json:
        return views.Json()
    if opts.against is not None:
        return views.Changes(several_agents)
    return (views.Table if several_agents else views.Lines)(opts.file and name_of(opts.file))


class _Check:
    """One run of the command: the files that it judges by, and how the verdicts came out."""

    def __init__(self, opts: argparse.Namespace, project: Project, lists: Lists) -> None:
        self._project = project
        self._terms = project.terms
        self._lists = lists
        self._local = lists.local()
        self._agents = list(dict.fromkeys(map(tokens_of, opts.agent))) or [project.terms.tokens]
        self._view = _view(opts, len(self._agents) > 1)
        self._expected: str | None = opts.expect
        self._file = None if opts.file is None else _read(opts.file)
        self._old_url: str | None = opts.against if is_url(opts.against or "") else None
        self._old = None if opts.against is None or self._old_url else _read(opts.against)
        self._exempt: set[str] = set()
        self.judged = self.changed = 0
        self.unexpected = False

    def run(self) -> None:
        if self._file and not self._old_url:
            for batch in self._local:
                self._judge(batch, {})
            if not self._lists.needs_network:
                return
        self._project.online(self._online)

    async def _online(self, crawl: Crawl) -> None:
        sites = Sites(crawl)
        if self._old_url:
            url, answer = await fetch_file(crawl, self._old_url)
            complain(account_of(url, answer))
            self._old = RobotsTxt.parse(answer.body or b"")
        for batch in self._local:
            self._judge(batch, await sites.copies(filter(self._needs_copy, batch)))
        async for batch in self._lists.remote(crawl.crawler):
            self._judge(batch, await sites.copies(filter(self._needs_copy, batch)))
        sites.tell()

    def _needs_copy(self, target: Target) -> bool:
        host = target.origin.host
        if self._file or host in self._exempt:
            return False
        if self._terms.exempts(host):
            self._exempt.add(host)
            complain(f"{host} is exempt, so its robots.txt is not fetched")
        return host not in self._exempt

    def _judge(self, batch: list[Target], copies: dict[Origin, Copy]) -> None:
        # Agent by agent, since a parsed file keeps the rules of only a few agents at a time.
        columns = [[self._outcome(t, tokens, copies) for t in batch] for tokens in self._agents]
        for target, *outcomes in zip(batch, *columns, strict=True):
            self.judged += len(outcomes)
            # A site that is down does not show that its rules are as expected.
            self.unexpected |= any(
                one.reason == "unreachable" and not one.leave for one in outcomes
            )
            expected = self._expected
            if self._old:
                outcomes = [one for one in outcomes if one.was and one.was.word != one.word]
                self.changed += len(outcomes)
            else:
                expected = expected or "allow"
            self.unexpected |= any(one.word != expected for one in outcomes)
            self._view.show(target, outcomes)
        sys.stdout.flush()

    def _outcome(
        self, target: Target, tokens: tuple[str, ...], copies: dict[Origin, Copy]
    ) -> Outcome:
        if target.origin.host in self._exempt:
            return Outcome(Ruling(target.shown, tokens, None, None), leave="exempt_hosts")
        url = target.request.url.partition("#")[0]
        # Scrapy drops a bare "?", but a rule's author may want to try one.
        if self._file and target.shown.partition("#")[0].endswith("?") and "?" not in url:
            url += "?"
        copy = Copy(self._file) if self._file else copies[target.origin]
        outcome = self._by_rules(copy, tokens, url)
        purposes = self._terms.purposes(target.origin.host)
        return for_purposes(outcome, purposes, copy.tdmrep) if purposes else outcome

    def _by_rules(self, copy: Copy, tokens: tuple[str, ...], url: str) -> Outcome:
        robots, problem, _ = copy
        was = Outcome(self._terms.rule(self._old, tokens, url)) if self._old else None
        if self._file or was:  # a file is on trial, and no exception may hide what it says
            return Outcome(self._terms.rule(robots, tokens, url), problem, was=was)
        decision = self._terms.decide(robots, tokens, url)
        reported = self._terms.only_reports(url)
        return Outcome(decision.ruling, problem, decision.override, reported=reported)


def for_purposes(outcome: Outcome, purposes: tuple[str, ...], tdmrep: TdmRep | None) -> Outcome:
    """Refuse what is otherwise allowed if robots.txt, or else tdmrep.json, says no to a purpose."""
    if outcome.was:
        outcome = outcome._replace(was=for_purposes(outcome.was, purposes, tdmrep))
    ruling = outcome.ruling
    if outcome.word != "allow" or is_robots_txt(ruling.url):
        return outcome
    for ask in (
        ruling.policy and partial(statement_for, ruling.policy),
        tdmrep and tdmrep.statement,
    ):
        if ask and (refusal := first_opt_out(purposes, partial(ask, url=ruling.url))):
            refused = replace(ruling, reason=PURPOSE, grounds=refusal)
            return outcome._replace(ruling=refused, leave=None)
    return outcome

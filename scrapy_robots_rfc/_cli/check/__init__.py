"""`scrapy robots check`: the verdict that a crawl would give each URL."""

import argparse
import sys
from functools import cache
from math import inf

from scrapy.settings import Settings

from ..._core.decision import Decision, decide
from ..._core.options import Options
from ..._core.text import describe
from ..._crawl.errand import Errand
from ..._rfc.internal import has_groups
from ..._rfc.origins import Origin
from ..._rfc.robots import RobotsTxt
from ..crawl import Crawl, SiteFiles
from ..inputs import Target, is_url, name_of, read_robots, stdin_once, url_or_path
from ..judgements import Judgement
from ..project import Project
from ..terminal import InputError, complain, progress
from .answers import FileAnswers, RobotsAnswers, describe_answer
from .output import Printer
from .stored import StoredState
from .url_lists import UrlLists


def run(urls: list[str], opts: argparse.Namespace, settings: Settings) -> int:
    if not urls and not opts.urls:
        raise InputError("give URLs to check, or --urls FILE")
    project = Project(settings, opts)
    stdin_once([opts.file, opts.against, *opts.urls])
    opts.urls = list(map(url_or_path, opts.urls))
    opts.against = opts.against and url_or_path(opts.against)
    lists = UrlLists(urls, opts.urls, paths=opts.file is not None, field=opts.field)
    check = _Check(opts, project, lists)
    check.run()
    if opts.against is not None and check.judged:
        complain(f"{check.changed} of {check.judged} verdicts change")
    return 2 if lists.bad_input or not check.judged else int(check.unexpected)


def _parse_file(path: str) -> RobotsTxt:
    robots = RobotsTxt.parse(read_robots(path))
    name = name_of(path)
    if robots.truncated:
        complain(f"{name} is longer than 2 MiB; only the lines before that limit are read")
    if not has_groups(robots):
        complain(f"{name} has no User-agent line, so it allows everything")
    return robots


class _Check:
    """One run of the command: the files that it judges by, and how the verdicts came out."""

    def __init__(self, opts: argparse.Namespace, project: Project, lists: UrlLists) -> None:
        self._project = project
        self._lists = lists
        self._local_batches = lists.local()
        self._printer = Printer(opts, len(project.agents) > 1)
        self._expected: str | None = opts.expect
        self._file = None if opts.file is None else _parse_file(opts.file)
        self._old_url: str | None = opts.against if is_url(opts.against or "") else None
        self._old = None if opts.against is None or self._old_url else _parse_file(opts.against)
        self._exempt: set[str] = set()
        self._answers = RobotsAnswers()
        self._stored: StoredState | None = None
        self.judged = self.changed = 0
        self.unexpected = False  # whether any verdict calls for exit status 1

    def run(self) -> None:
        if self._file and self._file.licenses and self._project.config.options.anywhere("purpose"):
            complain("with --file, the licences that its License lines point to are not read")
        if self._file and not self._old_url:
            for batch in self._local_batches:
                self._judge(batch, {})
            if not self._lists.needs_network:
                return
        # With --file or --against, the user asks about files and not about a crawl.
        if not (self._file or self._old or self._old_url):
            self._stored = StoredState(self._project, self._words)
        try:
            self._project.run_in_crawl(self._online, Errand([self._answers], FileAnswers))
        finally:
            if self._stored:
                self._stored.close()

    async def _online(self, crawl: Crawl) -> None:
        if self._old_url:
            url, answer = await crawl.fetch_file(self._old_url)
            if line := describe_answer(url, answer):
                complain(line)
            self._old = RobotsTxt.parse(answer.body or b"")
        for batch in self._local_batches:
            self._judge(batch, await self._fetch_files(crawl, batch))
        async for batch in self._lists.remote(crawl.crawler):
            self._judge(batch, await self._fetch_files(crawl, batch))
        self._answers.show()

    async def _fetch_files(self, crawl: Crawl, batch: list[Target]) -> dict[Origin, SiteFiles]:
        """Get the files of each origin in a batch."""
        requests = {target.origin: target.request for target in batch if self._needs_files(target)}
        files: dict[Origin, SiteFiles] = {}

        async def fetch(origin: Origin) -> None:
            try:
                files[origin] = await crawl.files_of(
                    origin, requests[origin], self._project.agents, self._old
                )
            except Exception as error:
                raise InputError(f"could not ask {origin.robots_url} ({describe(error)})") from None

        def tick() -> None:
            progress.show(f"robots.txt: {len(files)} of {len(requests)}")

        await crawl.side_by_side(fetch, requests, tick)
        self._answers.show(first=requests)
        if self._stored:
            self._stored.remark_on(batch, files)
        return files

    def _needs_files(self, target: Target) -> bool:
        host = target.origin.host
        if self._file or host in self._exempt:
            return False
        if self._project.options(host).exempt:
            self._exempt.add(host)
            complain(f"{host} is exempt, so its robots.txt is not fetched")
        return host not in self._exempt

    def _judge(self, batch: list[Target], files: dict[Origin, SiteFiles]) -> None:
        # A parsed file keeps the rules of only a few agents, so we finish one before the next.
        columns = [
            [self._judgement(target, tokens, files.get(target.origin)) for target in batch]
            for tokens in self._project.agents
        ]
        for target, *judgements in zip(batch, *columns, strict=True):
            self.judged += len(judgements)
            # An unreachable robots.txt fails even `--expect disallow`, since no rule was seen.
            self.unexpected |= any(
                one.reason == "unreachable" and one.word == "disallow" for one in judgements
            )
            expected = self._expected
            if self._old:
                judgements = [one for one in judgements if one.was and one.was.word != one.word]
                self.changed += len(judgements)
            else:
                expected = expected or "allow"
            self.unexpected |= any(one.word != expected for one in judgements)
            self._printer.show(target, judgements)
        sys.stdout.flush()

    def _words(self, target: Target, files: SiteFiles) -> list[str]:
        return [self._judgement(target, tokens, files).word for tokens in self._project.agents]

    def _judgement(
        self, target: Target, tokens: tuple[str, ...], files: SiteFiles | None
    ) -> Judgement:
        """Judge by a site's `files`. There are none with --file, or for an exempt host."""
        if target.origin.host in self._exempt:
            return Judgement.exempt(target.shown, tokens)
        url = target.request.url.partition("#")[0]
        # Scrapy drops a bare "?", but a rule's author may want to try one.
        if self._file and target.shown.partition("#")[0].endswith("?") and "?" not in url:
            url += "?"
        files = files or SiteFiles(self._file)
        options = self._project.options(target.origin.host)
        if self._file or self._old:
            options = _without_exceptions(options.delay_limit, options.purpose, options.also_obey)

        def judge(robots: RobotsTxt | None) -> Decision:
            decision = decide(options, robots, tokens, url)
            if not options.purpose:
                return decision
            said = files.said(target.origin, decision, options.purpose)
            return decision.with_purposes(options, said)

        was = Judgement(judge(self._old)) if self._old else None
        return Judgement(judge(files.robots), files.problem, was)


@cache
def _without_exceptions(
    delay_limit: float | None, purpose: tuple[str, ...], also_obey: tuple[str, ...]
) -> Options:
    """With --file or --against the user is testing a file, so no setting may override its rules."""
    limit = inf if delay_limit is None else delay_limit
    return Options(max_crawl_delay=limit, purpose=purpose, also_obey=also_obey)

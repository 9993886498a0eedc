"""`scrapy robots lint`: print the findings about files or sites."""

import argparse
from typing import Any

from scrapy.settings import Settings

from .._core.answers import Answer
from .._core.copies import Copy
from .._core.text import printable
from .._crawl.errand import Errand
from .._fetch.records import Fetch, FetchListener
from .._lint import ADVICE, CODES, Finding, lint
from .._lint.advice import advise
from .._lint.licenses import is_license, license_lines, lint_license
from .._optouts.sources import LICENSE, linked
from .crawl import Crawl
from .inputs import is_url, name_of, read_robots, stdin_once, url_or_path
from .project import Project
from .terminal import InputError, complain, progress, say, say_json


class _FetchedLicenses(FetchListener):
    """Keeps the bytes of the licences that were fetched, by URL."""

    def __init__(self) -> None:
        self.by_url: dict[str, bytes | None] = {}

    def answered(self, fetch: Fetch, answer: Answer, copy: Copy[Any]) -> None:
        self.by_url[fetch.url] = answer.body


def run(sources: list[str], opts: argparse.Namespace, settings: Settings) -> int:
    if not sources:
        raise InputError("lint takes at least one FILE or URL; - is standard input")
    ignored = {code.strip().lower() for codes in opts.ignore for code in codes.split(",")}
    if unknown := ignored.difference(CODES):
        raise InputError(f'--ignore: "{min(unknown)}" is none of {", ".join(sorted(CODES))}')
    stdin_once(sources)
    sources = list(dict.fromkeys(map(url_or_path, sources)))
    statuses: list[int] = []
    bodies = _FetchedLicenses()

    def lint_file(path: str) -> int:
        try:
            body = read_robots(path)
            findings = lint_license(body) if is_license(body) else lint(body) + advise(body)
            return _report(name_of(path), findings, ignored, opts)
        except InputError as error:
            complain(str(error))
            return 2

    async def lint_url(crawl: Crawl, source: str) -> int:
        try:
            progress.show(f"robots.txt: {len(statuses)} of {len(sources)}")
            url, answer = await crawl.fetch_file(source)
            if answer.body is not None:
                by_file = await _findings_for_site(crawl, url, answer.body, bodies)
                return max([_report(*file, ignored, opts) for file in by_file.items()])
            complain(f"{url} gives HTTP {answer.status}: no file, so everything is allowed")
        except InputError as error:
            complain(str(error))
        return 2

    async def online(crawl: Crawl) -> None:
        for source in sources:
            statuses.append(await lint_url(crawl, source) if is_url(source) else lint_file(source))

    if not any(map(is_url, sources)):
        return max(map(lint_file, sources))
    Project(settings, opts).run_in_crawl(online, Errand(listener_for=lambda source: bodies))
    return max(statuses)


async def _findings_for_site(
    crawl: Crawl, url: str, body: bytes, bodies: _FetchedLicenses
) -> dict[str, list[Finding]]:
    """Return the findings about a robots.txt and about the licences that it points to, by URL."""
    by_file = {url: lint(body) + advise(body)}
    lines = license_lines(body)
    files = await crawl.read(url, linked(LICENSE, url, lines))
    for number, file in zip(lines.values(), files, strict=False):
        assert file.url
        text = bodies.by_url.get(file.url)
        if text and is_license(text) and not file.problem:
            by_file[file.url] = lint_license(text)
            continue
        if file.problem:
            fault = f"cannot be read ({file.problem}), so it refuses every purpose but search"
        else:
            fault = f"is {'missing' if text is None else 'no RSL document'}, so it says nothing"
        by_file[url].append(
            Finding(number, "unread-license", printable(f"{file.url} {fault}", 400))
        )
    return by_file


def _report(name: str, found: list[Finding], ignored: set[str], opts: argparse.Namespace) -> int:
    findings = sorted(one for one in found if one.code not in ignored)
    for line, code, message in findings:
        if opts.json:
            say_json({"file": name, "line": line, "code": code, "message": message})
        else:
            say(f"{name}:{line}: {code}: {message}")
    return int(any(opts.strict or one.code not in ADVICE for one in findings))

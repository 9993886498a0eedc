"""`scrapy robots lint`: print the findings about files or sites."""

import argparse

from scrapy.crawler import Crawler
from scrapy.settings import Settings

from .._lint import ADVICE, CODES, lint
from .._lint.advice import advise
from .crawl import Crawl
from .inputs import is_url, name_of, read_robots, stdin_once, url_or_path
from .project import Project
from .terminal import InputError, complain, progress, say, say_json


def run(sources: list[str], opts: argparse.Namespace, settings: Settings) -> int:
    if not sources:
        raise InputError("lint takes at least one FILE or URL; - is standard input")
    ignored = {code.strip().lower() for codes in opts.ignore for code in codes.split(",")}
    if unknown := ignored.difference(CODES):
        raise InputError(f'--ignore: "{min(unknown)}" is none of {", ".join(sorted(CODES))}')
    stdin_once(sources)
    sources = list(dict.fromkeys(map(url_or_path, sources)))
    statuses: list[int] = []

    def lint_file(path: str) -> int:
        try:
            return _report(name_of(path), read_robots(path), ignored, opts)
        except InputError as error:
            complain(str(error))
            return 2

    async def lint_url(crawl: Crawl, source: str) -> int:
        try:
            progress.show(f"robots.txt: {len(statuses)} of {len(sources)}")
            url, answer = await crawl.fetch_file(source)
            if answer.body is not None:
                return _report(url, answer.body, ignored, opts)
            complain(f"{url} gives HTTP {answer.status}: no file, so everything is allowed")
        except InputError as error:
            complain(str(error))
        return 2

    async def online(crawler: Crawler) -> None:
        crawl = Crawl(crawler)
        for source in sources:
            statuses.append(await lint_url(crawl, source) if is_url(source) else lint_file(source))

    if not any(map(is_url, sources)):
        return max(map(lint_file, sources))
    Project(settings, opts).run_in_crawl(online)
    return max(statuses)


def _report(name: str, body: bytes, ignored: set[str], opts: argparse.Namespace) -> int:
    findings = sorted(one for one in lint(body) + advise(body) if one.code not in ignored)
    for line, code, message in findings:
        if opts.json:
            say_json({"file": name, "line": line, "code": code, "message": message})
        else:
            say(f"{name}:{line}: {code}: {message}")
    return int(any(opts.strict or one.code not in ADVICE for one in findings))

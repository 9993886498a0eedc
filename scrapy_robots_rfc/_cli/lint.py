"""`scrapy robots lint`."""

import argparse
from urllib.parse import urlsplit

from scrapy.settings import Settings

from .._crawl.guard import Guard
from .._rfc.answers import Answer
from .._rfc.display import public_url
from .._rfc.lint import lint
from .project import Project, request_for
from .terminal import InputError, read_robots, say


def run(sources: list[str], opts: argparse.Namespace, settings: Settings) -> int:
    if len(sources) != 1:
        raise InputError("lint takes one FILE or URL")
    [name] = sources
    name, body = _download(name, settings) if "://" in name else (name, read_robots(name))
    findings = lint(body)
    for finding in findings:
        say(f"{name}:{finding.line}: {finding.code}: {finding.message}")
    return 1 if findings else 0


def _download(source: str, settings: Settings) -> tuple[str, bytes]:
    try:
        request, origin = request_for(source)
    except ValueError as error:
        raise InputError(f"that is no URL: {error}") from None
    # A draft may be published under another name; any other URL stands for its site.
    is_file = urlsplit(request.url).path.endswith(".txt")
    url = public_url(request.url) if is_file else origin.robots_url
    answers: list[Answer] = []

    async def fetch(guard: Guard) -> None:
        answers.append(await guard.fetcher.fetch(url, request))

    Project(settings).online(fetch)
    [answer] = answers
    if answer.problem:
        raise InputError(f"{url} is unreachable ({answer.problem})")
    if answer.body is None:
        raise InputError(f"{url} gives HTTP {answer.status}: no file, so everything is allowed")
    return url, answer.body

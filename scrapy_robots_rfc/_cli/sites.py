"""Getting robots.txt from sites, and saying how they answered."""

import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from scrapy.utils.defer import deferred_from_coro, maybe_deferred_to_future
from twisted.internet.defer import DeferredList

from .._rfc.answers import Answer
from .._rfc.display import describe, public_url
from .._rfc.origins import Origin
from .._rfc.robots import RobotsTxt
from .crawl import Copy, Crawl
from .targets import Target, target_at
from .terminal import InputError, complain, progress

_HTML = re.compile(rb"<(?:!doctype\s+html|html|head|body)\b", re.IGNORECASE)
_ALLOWED = "so everything is allowed"


class Sites:
    """Fetches for many origins side by side, and holds their answers until it can tell them."""

    def __init__(self, crawl: Crawl) -> None:
        self._crawl = crawl
        self._untold: dict[Origin, str] = {}
        crawl.watch(self._answered)

    def _answered(self, origin: Origin, answer: Answer) -> None:
        self._untold[origin] = account_of(origin.robots_url, answer)

    def tell(self, first: Iterable[Origin] = ()) -> None:
        """Say how each robots.txt was answered, on stderr, since scripts read the verdicts."""
        for origin in [*first, *self._untold]:
            if account := self._untold.pop(origin, None):
                complain(account)

    async def copies(self, targets: Iterable[Target]) -> dict[Origin, Copy]:
        causes = {target.origin: target.request for target in targets}
        todo = iter(causes.items())
        copies: dict[Origin, Copy] = {}
        errors: list[str] = []

        async def work() -> None:
            for origin, cause in todo:
                try:
                    copies[origin] = await self._crawl.copy(origin, cause)
                except Exception as error:
                    errors.append(f"could not ask {origin.robots_url} ({describe(error)})")
                advance()

        limit = self._crawl.crawler.settings.getint("CONCURRENT_REQUESTS") or len(causes)
        with progress("robots.txt", len(causes)) as advance:
            workers = [deferred_from_coro(work()) for _ in range(min(limit, len(causes)))]
            if workers:
                await maybe_deferred_to_future(DeferredList(workers))
        self.tell(causes)
        if errors:
            raise InputError(errors[0])
        return copies


async def fetch_file(crawl: Crawl, source: str) -> tuple[str, Answer]:
    """Fetch the robots.txt that a URL stands for, and return its URL with the answer."""
    try:
        _, request, origin = target_at(source)
    except ValueError as error:
        raise InputError(f"that is no URL: {error}") from None
    # A draft may be published under another name; any other URL stands for its site.
    is_file = urlsplit(request.url).path.endswith(".txt")
    url = public_url(request.url) if is_file else origin.robots_url
    answer = await crawl.fetch(url, request)
    if answer.problem:
        raise InputError(f"{url} is unreachable ({answer.problem})")
    return url, answer


def account_of(url: str, answer: Answer) -> str:
    """Say in a line how a site answered, and what follows from that."""
    where = url if answer.url == url else f"{url}, redirected to {answer.url}"
    if answer.problem:
        return f"{where}: unreachable ({answer.problem})"
    return f"{where}: HTTP {answer.status}, {_content_of(answer)}"


def _content_of(answer: Answer) -> str:
    if answer.body is None:
        if answer.status and answer.status < 400:
            return f"a redirect that leads to no file, {_ALLOWED}"
        return f"which counts as no file, {_ALLOWED}"
    robots = RobotsTxt.parse(answer.body)
    if robots.truncated:
        size = "longer than 2 MiB; only the lines before that limit are read"
    else:
        size = f"{len(answer.body)} bytes"
    if robots._has_groups():
        return size
    if _HTML.search(answer.body):
        return f"an HTML page with no rules, {_ALLOWED}"
    return f"{size}, no User-agent line, {_ALLOWED}"

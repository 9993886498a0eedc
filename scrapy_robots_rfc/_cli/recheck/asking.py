"""Asking each origin about its stored pages: its files first, and then perhaps the pages."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from scrapy import Request

from ..._core.answers import Answer
from ..._core.decision import Decision
from ..._core.errors import InternalError
from ..._core.text import describe, public_url
from ..._rfc.origins import Origin, origin_of
from ..._usage.tdmrep import can_reserve
from ..crawl import AGENT, Copy, Crawl, Terms, Visit
from ..outcomes import Outcome, with_purposes
from .findings import ALLOWED, UNKNOWN, Finding, without_tdmrep
from .worksheet import Page, PageNotes, Worksheet

# Back-off needs a few of a site's pages at hand, to tell one broken page from an outage.
_FEWEST_QUEUED = 8
# After this many pages in a row without any response, the site's other pages are not tried.
_MOST_FAILURES = 20
_NO_RESPONSE = "no_response"


class Asker:
    """Gives each page of a worksheet its finding."""

    def __init__(
        self,
        sheet: Worksheet,
        terms: Terms,
        tokens: tuple[str, ...],
        with_pages: bool,
        notes: PageNotes | None,
    ) -> None:
        self._sheet = sheet
        self._terms = terms
        self._tokens = tokens
        self._with_pages = with_pages
        self._notes = notes
        self.origins_done = 0
        self.stored_answers = 0  # those that the state file or Redis gave in place of the site

    async def run(self, crawl: Crawl, tick: Callable[[], None]) -> None:
        crawl.say_nothing()
        crawl.watch(self._count_answer)
        await crawl.side_by_side(partial(self._ask, crawl), self._sheet.all_origins(), tick)

    def _count_answer(self, origin: Origin, answer: Answer) -> None:
        self.stored_answers += answer.source in ("state_file", "redis")

    async def _ask(self, crawl: Crawl, origin: Origin) -> None:
        copy, visits = None, _Visits(crawl, partial(self._visited, crawl))
        is_exempt = self._terms.exempts(origin.host)
        for pages in self._sheet.pages_of(origin):
            if copy is None and not is_exempt:
                try:
                    copy = await crawl.copy(origin, self._request_for(pages[0]))
                except InternalError as error:  # such as a lack of sockets
                    copy = Copy(None, str(error))
            await crawl.let_downloads_go_on()
            for page in pages:
                finding = self._by_files(origin, copy, page.url)
                if copy is None or finding.status != ALLOWED or not self._with_pages:
                    self._sheet.settle(page, finding)
                elif noted := self._notes and self._notes.recall(page.url):
                    self._sheet.settle(page, noted)
                elif await visits.wait_for_room():
                    visits.start(self._request_for(page), page, finding)
                else:
                    why = f"not tried, since {_MOST_FAILURES} pages in a row got no response"
                    self._sheet.settle(page, Finding(UNKNOWN, _NO_RESPONSE, why, "page"))
        await visits.wait_for_all()
        self.origins_done += 1

    def _request_for(self, page: Page) -> Request:
        return Request(page.url, meta={AGENT: self._tokens})

    def _by_files(self, origin: Origin, copy: Copy | None, url: str) -> Finding:
        """Judge by robots.txt and tdmrep.json. An exempt host is not asked, and has no `copy`."""
        if copy is None:
            return Finding.of(Outcome(Decision(url, self._tokens), override="exempt_hosts"))
        options = self._terms.options(origin.host)
        # During an outage a crawl goes by its last copy. We do not, since that copy may be as old
        # as the stored pages.
        robots = copy.robots if options.unreachable == "allow" or not copy.problem else None
        decision = self._terms.decide(robots, self._tokens, url)
        outcome = Outcome(decision, copy.problem, decision.override)
        too_slow = outcome if decision.reason == "crawl_delay" else None
        # A Crawl-delay above our maximum forbids no use of a stored page. But we then cannot fetch
        # tdmrep.json or the page, so the answer is unknown if it depends on those.
        if too_slow:
            outcome = Outcome(replace(decision, outcome="allowed", reason=None))
        finding = Finding.of(with_purposes(outcome, options.purpose, copy.tdmrep))
        if finding.status != ALLOWED:
            return finding
        if too_slow and (self._with_pages or can_reserve(options.purpose)):
            return Finding.of(too_slow)
        if copy.tdmrep_problem:
            return without_tdmrep(copy.tdmrep_problem, options)
        return finding if finding.reason else _unread_in(copy) or finding

    def _visited(self, crawl: Crawl, page: Page, by_files: Finding, visit: Visit) -> Finding:
        finding = self._by_visit(visit) or by_files
        if visit.url != page.url:
            origin = origin_of(visit.url)
            if origin and finding is by_files and (problem := crawl.tdmrep_problem(origin)):
                finding = without_tdmrep(problem, self._terms.options(origin.host))
            finding = finding._replace(final_url=public_url(visit.url))
        self._sheet.settle(page, finding)
        if self._notes:
            self._notes.note(page.url, finding)
        return finding

    def _by_visit(self, visit: Visit) -> Finding | None:
        """Return None if the page was read, and has no objection."""
        if visit.dropped:
            return Finding.of(Outcome(visit.dropped))
        if visit.error:
            why = f"the page is unreachable ({describe(visit.error)})"
            return Finding(UNKNOWN, _NO_RESPONSE, why, "page")
        if visit.status in (404, 410):
            return Finding(UNKNOWN, "gone", f"the page is gone (HTTP {visit.status})", "page")
        if visit.is_challenge or not 200 <= visit.status < 300:
            answer = "a bot challenge" if visit.is_challenge else f"HTTP {visit.status}"
            return Finding(UNKNOWN, "http_status", f"the page answers with {answer}", "page")
        return None


def _unread_in(copy: Copy) -> Finding | None:
    """A crawl takes a denied or broken file for none. The user should know that it was not read."""
    if copy.is_denial:
        why = "the site denies us its robots.txt, which counts as no file"
        return Finding(ALLOWED, "unreadable", why, "robots.txt")
    if copy.tdmrep and copy.tdmrep.problem:
        why = f"tdmrep.json may reserve it, but {copy.tdmrep.problem}"
        return Finding(ALLOWED, "unreadable", why, "tdmrep.json")
    return None


class _Visits:
    """The requests for one origin's pages that are under way."""

    def __init__(self, crawl: Crawl, settle: Callable[[Page, Finding, Visit], Finding]) -> None:
        self._crawl = crawl
        self._settle = settle
        self._sleeper = crawl.sleeper()
        at_once = crawl.crawler.settings.getint("CONCURRENT_REQUESTS_PER_DOMAIN")
        self._most = max(at_once, _FEWEST_QUEUED)
        self._running = self._failures = 0

    async def wait_for_room(self) -> bool:
        """Return whether the site is still worth trying."""
        while self._running >= self._most or (self._running and self._failures >= _MOST_FAILURES):
            await self._sleeper.sleep()
        return self._failures < _MOST_FAILURES

    async def wait_for_all(self) -> None:
        while self._running:
            await self._sleeper.sleep()
        await self._sleeper.sleep(0)  # raises the error, if `_ended` has failed for the last page

    def start(self, request: Request, page: Page, by_files: Finding) -> None:
        self._running += 1
        self._crawl.visit(request, partial(self._ended, page, by_files))

    def _ended(self, page: Page, by_files: Finding, visit: Visit) -> None:
        self._running -= 1
        try:
            finding = self._settle(page, by_files, visit)
        except Exception as error:  # such as a full disk, which Scrapy would only log
            self._sleeper.stop(error)
            return
        has_failed = finding.reason == _NO_RESPONSE and not finding.final_url
        self._failures = self._failures + 1 if has_failed else 0
        self._sleeper.wake()

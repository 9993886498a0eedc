"""Asking each origin about its stored pages: its files first, and then perhaps the pages."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from scrapy import Request

from ..._admission.events import Listener
from ..._admission.identity import AGENT
from ..._admission.trips import RobotsCopy
from ..._core.answers import Answer
from ..._core.decision import decide
from ..._core.errors import InternalError
from ..._core.text import describe, public_url
from ..._fetch.records import Fetch
from ..._optouts.sources import files_for
from ..._rfc.origins import Origin
from ..crawl import Crawl, SiteFiles
from ..judgements import Judgement
from ..project import Project
from .pages import MOST_FAILURES, Visit, Visits, prepare_for_visits
from .results import ALLOWED, REFUSED, UNKNOWN, Result
from .worksheet import PageRow, SavedResults, Worksheet


class StoredAnswers(Listener):
    """Counts the answers that the state file or Redis gave in place of the site."""

    answers = 0

    def answered(self, fetch: Fetch, answer: Answer, copy: RobotsCopy) -> None:
        self.answers += answer.source in ("state_file", "redis")


class Asker:
    """Gives each page of a worksheet its result."""

    def __init__(
        self, sheet: Worksheet, project: Project, with_pages: bool, saved: SavedResults | None
    ) -> None:
        self._sheet = sheet
        self._project = project
        [self._tokens] = project.agents
        self._with_pages = with_pages
        self._saved = saved
        self.origins_done = 0
        self.stored = StoredAnswers()

    async def run(self, crawl: Crawl, tick: Callable[[], None]) -> None:
        prepare_for_visits(crawl)
        await crawl.side_by_side(partial(self._ask, crawl), self._sheet.all_origins(), tick)

    async def _ask(self, crawl: Crawl, origin: Origin) -> None:
        files = None
        visits = Visits(crawl)
        is_exempt = self._project.options(origin.host).exempt
        for pages in self._sheet.pages_of(origin):
            if files is None and not is_exempt:
                try:
                    files = await crawl.files_of(
                        origin, self._request_for(pages[0]), [self._tokens]
                    )
                except InternalError as error:  # such as a lack of sockets
                    files = SiteFiles(None, str(error))
            await crawl.let_downloads_go_on()
            judge = self._judge_by(origin, files)
            for page in pages:
                result = judge(page.url)
                if files is None or result.status != ALLOWED or not self._with_pages:
                    self._sheet.settle(page, result)
                elif earlier := self._saved and self._saved.recall(page.url):
                    self._sheet.settle(page, earlier)
                elif await visits.wait_for_room():
                    on_end = partial(self._visited, page, result)
                    visits.start(self._request_for(page), on_end)
                else:
                    why = f"not tried, since {MOST_FAILURES} pages in a row got no response"
                    self._sheet.settle(page, Result(UNKNOWN, "no_response", why, "page"))
        await visits.wait_for_all()
        self.origins_done += 1

    def _request_for(self, page: PageRow) -> Request:
        return Request(page.url, meta={AGENT: self._tokens})

    def _judge_by(self, origin: Origin, files: SiteFiles | None) -> Callable[[str], Result]:
        """Return what judges a URL by its site's files. An exempt host is not asked for any."""
        tokens = self._tokens
        if files is None:
            return lambda url: Result.of(Judgement.exempt(url, tokens))
        options = self._project.options(origin.host)
        # During an outage a crawl goes by its last copy. We do not, since that copy may be as old
        # as the stored pages.
        robots = files.robots if options.allows_unreachable or not files.problem else None
        for_any_url = decide(options, robots, tokens, origin.robots_url)
        said = files.said(origin, for_any_url, options.purpose)
        needs_more = self._with_pages or files_for(origin, for_any_url.groups, options.purpose)

        def judge(url: str) -> Result:
            decision = decide(options, robots, tokens, url)
            too_slow = decision if decision.reason == "crawl_delay" else None
            # A Crawl-delay above our maximum forbids no use of a stored page. But we then cannot
            # fetch another file or the page, so the result is unknown if it depends on those.
            if too_slow:
                decision = replace(decision, outcome="allowed", reason=None)
            result = Result.of(Judgement(decision.with_purposes(options, said), files.problem))
            if too_slow and needs_more and result.status != REFUSED:
                return Result.of(Judgement(too_slow))
            return result.unless_in_doubt(said, options, url)

        return judge

    def _visited(self, page: PageRow, by_files: Result, visit: Visit) -> None:
        result = self._by_visit(visit) or by_files
        if passage := visit.passage:
            result = result.unless_in_doubt(passage.ruling.said, passage.options, passage.url)
        if visit.url != page.url:
            result = result._replace(final_url=public_url(visit.url))
        self._sheet.settle(page, result)
        if self._saved:
            self._saved.save(page.url, result)

    def _by_visit(self, visit: Visit) -> Result | None:
        """Return None if the page was read, and has no objection."""
        if visit.dropped:
            return Result.of(Judgement(visit.dropped))
        if visit.error:
            why = f"the page is unreachable ({describe(visit.error)})"
            return Result(UNKNOWN, "no_response", why, "page")
        if visit.status in (404, 410):
            return Result(UNKNOWN, "gone", f"the page is gone (HTTP {visit.status})", "page")
        if visit.is_challenge or not 200 <= visit.status < 300:
            what = "a bot challenge" if visit.is_challenge else f"HTTP {visit.status}"
            return Result(UNKNOWN, "http_status", f"the page answers with {what}", "page")
        return None

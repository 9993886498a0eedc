"""Asking a crawl what a site's robots.txt says."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urljoin

from scrapy import Request
from scrapy.exceptions import NotConfigured

from .._admission.lookups import Lookups
from .._admission.requests import DONT_OBEY, origin_for
from .._admission.trips import RobotsCopy
from .._core.copies import Copy
from .._core.decision import decide
from .._core.errors import SetupError
from .._optouts import rule
from .._rfc.internal import has_prepared_purposes, prepare_purposes
from .._rfc.names import Agent, tokens_of
from .._rfc.purposes import check_purpose
from .._rfc.robots import Policy, Verdict
from .._scrapy.shell import open_spider_for_shell
from .addon import Addon, installed_addon, setup_errors_shown
from .parts import built_parts

if TYPE_CHECKING:
    from scrapy.crawler import Crawler
    from typing_extensions import Self


@dataclass(frozen=True, slots=True)
class Explanation(Verdict):
    """A `Verdict`, with why a URL is forbidden or the setting that lets it through."""

    reason: str | None = None
    rule_of: str | None = field(default=None, repr=False)


class _CopyAndAgent(NamedTuple):
    """The crawl's copy of a site's robots.txt, and the agent that the caller asks about."""

    copy: RobotsCopy
    tokens: tuple[str, ...]

    @property
    def policy(self) -> Policy | None:
        """None if robots.txt is unreachable, or the URL's scheme has none."""
        return self.copy.file.policy(self.tokens) if self.copy.file else None


class Robots:
    """Consults the crawl's own copy, fetched if need be. A question counts as no request."""

    def __init__(self, crawler: Crawler) -> None:
        self._crawler = crawler
        if crawler.settings.frozen:  # a spider is built before its crawl's add-ons are loaded
            self._addon()

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def allows(self, url: str | Request, agent: Agent | None = None) -> bool:
        """Return whether the rules and the exceptions let a URL through, in any mode."""
        return (await self.explain(url, agent)).allowed

    async def explain(self, url: str | Request, agent: Agent | None = None) -> Explanation:
        """Judge as `allows` does, and name the deciding rule and the reason."""
        request = _request_for(url)
        if (origin := origin_for(request)) is None:
            return Explanation(True)
        options = self._lookups().options.of(origin.host)
        if request.meta.get(DONT_OBEY):
            return Explanation(True, reason=DONT_OBEY)
        if options.exempt:
            return Explanation(True, reason="exempt_hosts")
        if request.url == origin.robots_url:  # always allowed (RFC 9309 2.2.2)
            return Explanation(True)
        copy, tokens = await self._look_up(request, agent)
        if copy.file is None and copy.outage is None:  # the site was not asked
            is_in_the_way = self._lookups().is_in_the_way(request, origin)
            return Explanation(False, reason="unreachable" if is_in_the_way else "backoff")
        decision = decide(options, copy.file, tokens, request.url)
        verdict = decision.verdict()
        reason = decision.override or decision.reason
        allowed = verdict.allowed or bool(decision.override)
        return Explanation(allowed, verdict.rule, verdict.line, reason, decision.rule_of)

    async def permits(
        self, purpose: str, url: str | Request, agent: Agent | None = None
    ) -> bool | None:
        """Return what robots.txt says of a purpose, and the other files that the crawl reads.

        A no in any of them wins. None means that none says anything that we can read.
        """
        purposes = (check_purpose(purpose),)
        request = _request_for(url)
        copy, tokens = await self._look_up(request, agent)
        lookups = self._lookups()
        origin = origin_for(request)
        if origin is None or (copy.file is None and copy.outage is None):  # the site was not asked
            return None
        decision = decide(lookups.options.of(origin.host), copy.file, tokens, request.url)

        async def ask() -> bool | None:
            for policy in filter(None, (decision.policy, *(decision.others or ()))):
                if not has_prepared_purposes(policy, purposes):  # a large file takes a while
                    await lookups.clock.in_thread(partial(prepare_purposes, policy, purposes))
            said = decision.said
            if not decision.opt_out(purposes):
                said += await lookups.files(request, origin, copy, decision, purpose)
            return rule.permits(said, purpose, request.url)

        return await lookups.thread.run(ask)

    async def crawl_delay(self, url: str | Request, agent: Agent | None = None) -> float | None:
        """Return the seconds that a URL's site asks for, whatever the crawl makes of them."""
        policy = (await self._look_up(_request_for(url), agent)).policy
        return policy.crawl_delay if policy else None

    async def sitemaps(self, url: str | Request, agent: Agent | None = None) -> list[str]:
        """Return the sitemaps of a URL's site, as absolute URLs. `agent` does not change them."""
        request = _request_for(url)
        robots = (await self._look_up(request, agent)).copy.file
        origin = origin_for(request)
        found: dict[str, None] = {}
        if robots and origin:
            for sitemap in robots.sitemaps:
                with suppress(ValueError):  # no URL at all
                    found[urljoin(origin.robots_url, sitemap)] = None
        return list(found)

    async def _look_up(self, request: Request, agent: Agent | None) -> _CopyAndAgent:
        lookups = self._lookups()
        tokens = tokens_of(agent) if agent else None
        return await lookups.thread.run(partial(self._look_up_here, lookups, request, tokens))

    async def _look_up_here(
        self, lookups: Lookups, request: Request, tokens: tuple[str, ...] | None
    ) -> _CopyAndAgent:
        await open_spider_for_shell(self._crawler)
        tokens = tokens or lookups.identity.tokens(request)
        if (origin := origin_for(request)) is None:
            return _CopyAndAgent(Copy(), tokens)
        return _CopyAndAgent(await lookups.copy(request, origin, tokens), tokens)

    def _lookups(self) -> Lookups:
        is_set_up = self._crawler.settings.frozen and self._addon()
        parts = built_parts(self._crawler) if is_set_up else None
        if parts is None:
            raise RuntimeError("Robots cannot answer before the crawl has started: ask in start().")
        return parts.lookups

    @setup_errors_shown()
    def _addon(self) -> Addon:
        if self._crawler.get_addon(Addon) is None:
            raise SetupError(
                'Robots needs the add-on: add ADDONS = {"scrapy_robots_rfc.Addon": 100} to the'
                " settings."
            )
        try:
            return installed_addon(self._crawler)
        except NotConfigured:  # Scrapy would take that for permission to drop the asking component
            raise SetupError(
                "Robots needs the add-on, which ROBOTSTXT_OBEY = False switches off. To ask"
                ' without obeying, set ROBOTSTXT_RFC_MODE = "report" instead.'
            ) from None


def _request_for(url: str | Request) -> Request:
    return url if isinstance(url, Request) else Request(url)

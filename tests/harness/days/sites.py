"""Sites whose answers change with time, and the log of all that they were sent."""

import time
from bisect import bisect_right
from contextvars import ContextVar
from dataclasses import dataclass, field
from math import inf
from urllib.parse import parse_qs, urlsplit

from tests.harness import virtual_web as web
from tests.harness.judge import DEAD, HANGS, Hit, Page, Refuse
from tests.harness.web import Reply, redirect

AGENTS = ("FastBot", "SlowBot")

_exchange = ContextVar("exchange")  # how a site finds the entry that the handler made for it


@dataclass(frozen=True)
class File:
    """A robots.txt that closes one of the folders /0 to /3."""

    closed: int | None = None
    delays: tuple = (0, 0)  # for each agent

    @property
    def body(self):
        rule = "" if self.closed is None else f"/{self.closed}/"
        groups = zip(AGENTS, self.delays, strict=True)
        return "".join(f"User-agent: {a}\nCrawl-delay: {d}\nDisallow: {rule}\n" for a, d in groups)

    def allows(self, url):
        return f"/{self.closed}/" not in url

    def delay(self, agent):
        return self.delays[AGENTS.index(agent)]


@dataclass(frozen=True)
class Text(File):
    """A robots.txt with any text, which must allow the test's pages."""

    body: str = ""


@dataclass(frozen=True)
class Moved:
    to: str  # the URL of the site whose robots.txt is this one's too


OK = Page()


class Timeline:
    """Gives `first`, and then each of `changes` from its number of seconds into the run."""

    def __init__(self, first, *changes):
        self._times, self._answers = zip((-inf, first), *changes, strict=True)

    def __call__(self, hit):
        return self._answers[bisect_right(self._times, hit.arrived) - 1]


@dataclass(eq=False)
class Site:
    """`robots` and `pages` are each an answer, or a function that gives a hit's answer."""

    url: str
    robots: object = field(default=File(), repr=False)
    pages: object = field(default=OK, repr=False)
    latency: float = 0.01

    @property
    def host(self):
        return urlsplit(self.url).hostname.rstrip(".")

    def urls(self, number, folder=0):
        return [f"{self.url}/{folder}/{n}" for n in range(number)]


class Sites:
    """Puts sites on the virtual web, and logs their hits in the order of sending."""

    def __init__(self, virtual_web, sites, rng):
        self.by_url, self.hits = {site.url: site for site in sites}, []
        self._rng, self._began = rng, time.monotonic()
        for site in sites:
            url = urlsplit(site.url)
            virtual_web.site(
                self._reply,
                {"*": self._reply},
                url.hostname,
                latency=lambda site=site: self._latency(site),
                scheme=url.scheme,
            )

    def now(self):
        return time.monotonic() - self._began

    def of(self, url):
        return self.by_url["/".join(url.split("/")[:3])]

    def sending(self, worker, request):
        url, site, rules_of = urlsplit(request.url), self.of(request.url), None
        if url.path == "/robots.txt":
            rules_of = self.by_url[parse_qs(url.query).get("for", [site.url])[0]]
        agent = request.meta.get("robotstxt_user_agent")
        hit = Hit(worker, site, request.url, agent, self.now(), rules_of, callback=request.callback)
        self.hits.append(hit)
        return hit

    def _latency(self, site):
        return site.latency * self._rng.uniform(0.1, 1)

    def _reply(self, _):
        hit = _exchange.get()
        hit.arrived = self.now()
        answer = hit.site.robots if hit.rules_of else hit.site.pages
        answer = answer(hit) if callable(answer) else answer
        if isinstance(answer, Moved) and "?for=" in hit.url:
            answer = Refuse()  # a loop of redirects would count as "no rules"
        hit.answer, body_after = answer, self._latency(hit.site)
        match answer:
            case File():
                return Reply(answer.body, 200, {"Content-Type": "text/plain"}, 0, body_after)
            case Page(after):
                return Reply(after=after, body_after=body_after)
            case Refuse(status, wait, after):
                headers = {"Retry-After": str(wait)} if wait else {}
                return Reply("no", status, headers, after, body_after)
            case Moved(to):
                return redirect(f"{to}/robots.txt?for={hit.site.url}")
        return {HANGS: Reply(after=10_000), DEAD: web.REFUSED}[answer]


class Handler(web.Handler):
    """Logs each download, including those that fail or are cancelled."""

    async def download_request(self, request):
        worker = self._crawler.spider.worker
        hit = worker.sites.sending(worker, request)
        _exchange.set(hit)
        try:
            response = await super().download_request(request)
            hit.is_read = True
            return response
        finally:
            hit.landed = worker.sites.now()

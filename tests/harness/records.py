"""Turns what a side of a pair saw into the records that the judge reads."""

from dataclasses import dataclass
from functools import cache
from urllib.parse import urlsplit

from tests.harness.judge import DEAD, HANGS, NO_SUCH_NAME, End, Hit, Judge, Page, Refuse
from tests.harness.pairs import HOLD
from tests.harness.virtual_web import REFUSED

ERRORS = {
    "CannotResolveHostError",
    "DownloadConnectionRefusedError",
    "DownloadFailedError",
    "DownloadTimeoutError",
}


@dataclass(eq=False)
class Worker:
    """A crawler with the default settings. A side's crawlers are all in one process."""

    process = "the only one"

    def setting(self, name):
        return {"HOLD": HOLD}.get(name)


@dataclass(eq=False)
class Site:
    host: str


@dataclass(frozen=True)
class File:
    """A robots.txt of the worlds, read without the add-on's parser."""

    text: str

    def allows(self, url):
        return not ("Disallow: /private" in self.text and "/private" in url)

    def delay(self, agent):
        return float(self.text.partition("Crawl-delay:")[2] or 0)


def judge_of(side):
    worker_of, site_at = cache(lambda crawler: Worker()), cache(Site)
    names = {site.host for site in side.web.all_sites}
    hits = []
    for hit in side.web.downloads:
        site = site_at(urlsplit(hit.url).hostname)
        hits.append(
            Hit(
                worker_of(hit.crawler),
                site,
                hit.url,
                agent=None,
                sent=hit.sent,
                rules_of=site if hit.path == "/robots.txt" else None,
                arrived=hit.time,
                landed=hit.read if _is_read(hit) else hit.ended,
                answer=_answer(hit) if site.host in names else NO_SUCH_NAME,
                is_read=_is_read(hit),
                method=hit.request.method,
                callback=hit.request.callback,
            )
        )
    ends = [
        End(worker_of(crawler), site_at(urlsplit(url).hostname), url, time, _how(end))
        for crawler, url, time, end in side.outcomes
    ]
    return Judge(hits, ends)


def _is_read(hit):
    return hit.read < float("inf")


def _answer(hit):
    reply = hit.reply
    if not _is_read(hit):
        return DEAD if reply is REFUSED else HANGS
    if reply.status != 200:
        order = reply.headers.get("Retry-After") or reply.headers.get("X-RateLimit-Reset")
        return Refuse(reply.status, order)
    if hit.path == "/robots.txt":
        return File(reply.body)
    return Page(is_cached="Age" in reply.headers)


def _how(end):
    return "failed" if isinstance(end, int) or end in ERRORS else end

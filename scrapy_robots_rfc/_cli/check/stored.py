"""Where the project's state file or Redis would make a crawl differ from what `check` says."""

import time
from collections.abc import Callable

from ..._core.copies import lifetime
from ..._reporting.words import about, moment
from ..._rfc.origins import Origin
from ..._rfc.robots import RobotsTxt
from ..._stores.protocol import Found, Inspector, Key, StoreError
from ..crawl import SiteFiles
from ..inputs import Target
from ..project import Project
from ..terminal import complain

# Returns "allow" or "disallow" for each agent.
Judge = Callable[[Target, SiteFiles], list[str]]


class StoredState:
    """Owns the connection to the project's store, and says each remark once."""

    def __init__(self, project: Project, judge: Judge) -> None:
        self._project = project
        self._judge = judge
        self._remarked: set[str] = set()  # hosts and origins
        self._store: Inspector | None = None
        try:
            self._store = project.open_store(may_be_missing=True)
        except StoreError as error:
            self._give_up(error)

    def remark_on(self, batch: list[Target], live: dict[Origin, SiteFiles]) -> None:
        """Compare the store with the `live` files, which the sites have just given."""
        if not self._store:
            return
        by_origin: dict[Origin, list[Target]] = {}
        for target in batch:
            if target.origin in live:
                by_origin.setdefault(target.origin, []).append(target)
        try:
            pauses = self._store.pauses()
            agent = self._project.fetching_agent
            records = self._store.read([Key(origin.name, agent) for origin in by_origin])
            for (origin, targets), found in zip(by_origin.items(), records, strict=True):
                host = origin.host
                self._remark_once(host, host, self._by_pause(host, pauses.get(host)))
                self._remark_once(origin.name, host, self._by_copy(found, targets, live[origin]))
        except StoreError as error:
            self._give_up(error)

    def close(self) -> None:
        if self._store:
            self._store.close()
            self._store = None

    def _give_up(self, error: StoreError) -> None:
        complain(f"{error}, so a crawl may differ from these verdicts")
        self.close()

    def _remark_once(self, subject: str, host: str, what: str | None) -> None:
        if self._store and what and subject not in self._remarked:
            self._remarked.add(subject)
            complain(f"{self._store.name} has {what}; see `scrapy robots state {host}`")

    def _by_pause(self, host: str, seconds: float | None) -> str | None:
        options = self._project.options(host)
        if not (seconds := min(seconds or 0, options.longest_stored_pause)):
            return None
        effect = "drop its requests" if seconds > options.longest_pause else "wait for it"
        return f"{host} paused, so a crawl would {effect} until {moment(time.time() + seconds)}"

    def _by_copy(self, found: Found, targets: list[Target], live: SiteFiles) -> str | None:
        origin = targets[0].origin
        if self._project.options(origin.host).robots_file:
            return None
        copy = found.copy
        outage = found.outage
        is_waiting = outage is not None and outage.retry_in > 0
        if copy:
            is_fresh = copy.age < lifetime(self._project.config.cache_ttl, copy.answer.max_age)
            if not (is_fresh or is_waiting or live.problem):
                return None  # a crawl would ask the site, as we have
            stored = SiteFiles(RobotsTxt.parse(copy.answer.body or b""), others=live.others)
            what = f"a copy of {origin.robots_url} that is {about(copy.age)} old"
        elif outage and is_waiting:
            stored = SiteFiles(None, outage.problem, live.others)
            what = f"{origin.robots_url} as unreachable for {about(outage.retry_in)} more"
        else:
            return None
        for target in targets:
            words = zip(self._judge(target, live), self._judge(target, stored), strict=True)
            for now, then in words:
                if now != then:
                    effect = then if stored.robots else "hold or drop"
                    return f"{what}, so a crawl would {effect} {target.shown}"
        return None

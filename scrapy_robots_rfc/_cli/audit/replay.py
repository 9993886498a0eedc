"""Judging the records of an audit log again, by the robots.txt files that the log holds."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache

from cachetools import LRUCache

from ..._core import changes
from ..._core.answers import has_rules, is_unreachable
from ..._core.decision import DELAY_OVERRIDES, Decision, decide
from ..._core.options import Options
from ..._fetch.private import leads_to_internal_host
from ..._optouts.hours import HOURS, TooSlow, VisitingHours
from ..._optouts.opt_outs import NOFOLLOW, PURPOSE, OptOut
from ..._optouts.rsl import INLINE
from ..._optouts.rule import first_opt_out
from ..._optouts.sources import ROBOTS_TXT, FileSource, Said, files_for
from ..._reporting.audit import READING
from ..._rfc import groups, lines
from ..._rfc.internal import group_of, ranked_rules
from ..._rfc.matcher import WILDCARD_LIMIT
from ..._rfc.names import ANYONE, names_in, tokens_of
from ..._rfc.origins import Origin
from ..._rfc.robots import Policy, RobotsTxt
from ..._rfc.spelling import target_of
from ..audit_records import (
    Record,
    also_obey_in,
    host_in,
    is_override,
    origin_in,
    rule_of_in,
    seconds_in,
)
from .bodies import Bodies
from .opt_outs import BY_TYPE, NotLatest, RecordedFiles, with_wanted

_PARSED_BYTES = 16 * 1024 * 1024
_ASCII_NAME = re.compile(rb"\*(?!\S)|[\w.-]*")
_WHOLE_URL = re.compile(r"(?i)[a-z]+\s*:?\s*(?:https?|ftp)://")
_URL_AS_PATH = re.compile(r"(?i)/(?:https?|ftp)://")

_hours_of = lru_cache(maxsize=16)(VisitingHours.of)
_options = lru_cache(maxsize=16)(Options)  # slow to build, and most requests have the same

# A run, an origin, and the agent whose copy it is. Before version 4, all agents shared one.
_CopyKey = tuple[str, str, str | None]


class Mismatch(Exception):
    """A record that the log's own evidence does not support."""


class ReadDifferently(Exception):
    """A record that differs only because the earlier release that wrote it read files otherwise."""


class Replay:
    """What one log has shown so far, which its next record has to follow from."""

    def __init__(self, bodies: Bodies) -> None:
        self._bodies = bodies
        # `bodies` has the files of other logs too, but a record may cite only those of its own.
        self._digests: set[str | None] = {None}
        self._parsed: LRUCache[str | None, tuple[int, RobotsTxt]] = LRUCache(
            _PARSED_BYTES, lambda kept: kept[0] + 500
        )
        # For each copy: the SHA-256 of the last good answer, and whether a failure followed it.
        self._latest: dict[_CopyKey, str | None] = {}
        self._files = RecordedFiles(bodies.read)
        self._failing: set[_CopyKey] = set()
        self._also_obey: dict[tuple[str, str], tuple[str, ...]] = {}  # by run and origin, if set
        self._lists: dict[tuple[str, ...], tuple[str, ...]] = {}  # one object for equal lists
        self._given_up: set[tuple[str, str]] = set()  # by run and host
        self._earlier_runs: set[str] = set()  # those of releases that read opt-outs otherwise

    def verify(self, record: Record) -> None:
        """Raise `Mismatch` or `ReadDifferently` unless the record reproduces."""
        kind = record["type"]
        if kind == "robots":
            self._robots(record)
        elif kind in BY_TYPE:
            self._answer(record)
            self._files.note(record)
        elif kind == "request":
            self._request(record)
        elif kind == "change":
            self._change(record)
        elif kind == "backoff":
            self._backoff(record)
        elif kind == "delay":
            self._delay(record)
        elif kind == "run":
            if record.get("reading", 1) < READING:
                self._earlier_runs.add(record.get("run", ""))
        elif kind != "withdrawn":  # `Withdrawals` checks those
            raise Mismatch("this record is of no known type")

    def _robots(self, record: Record) -> None:
        source = _copy_key(record, record["origin"])
        if names := also_obey_in(record):
            self._also_obey[record["run"], record["origin"]] = self._lists.setdefault(names, names)
        if record["error"] is not None:
            self._failing.add(source)
        else:
            self._answer(record)
            self._latest[source] = record["sha256"]
            self._failing.discard(source)

    def _answer(self, record: Record) -> None:
        origin = record["origin"]
        status = record["status"]
        digest = record["sha256"]
        if record["error"] is not None:
            return
        is_answer = status in (None, 429) or not is_unreachable(status)  # 429 may be a challenge
        if not is_answer or (status is not None and has_rules(status) != bool(digest)):
            raise Mismatch(f"the answer recorded for {origin} does not fit HTTP {status}")
        self._take_body(record, digest)

    def _change(self, record: Record) -> None:
        origin = record["origin"]
        old = record["old"]
        new = record["new"]
        self._take_body(record, old)
        if self._latest.get(_copy_key(record, origin), "") != new:
            raise Mismatch(f"{origin}: the change is not to the latest robots.txt in the log")
        before = self._file(old)
        after = self._file(new)
        also_obey = self._also_obey.get((record["run"], origin), ())
        if not changes.difference(before, after, tokens_of(record["agents"]), also_obey):
            raise Mismatch(f"{origin}: recorded a change, but the two files mean the same")

    def _take_body(self, record: Record, digest: str | None) -> None:
        origin = record["origin"]
        if "body" in record:
            if not self._bodies.add(digest, record["body"]):
                raise Mismatch(f"the bytes recorded for {origin} do not have their SHA-256")
            self._digests.add(digest)
        elif digest not in self._digests:
            file = BY_TYPE.get(record["type"], ROBOTS_TXT).title
            raise Mismatch(f"the bytes of {origin}'s {file} are not in the log")

    def _backoff(self, record: Record) -> None:
        host = record["host"]
        url = record["url"]
        status = record["status"]
        seconds_in(record, "pause")
        if url is not None and (host_in(url) != host or not 400 <= status <= 599):
            raise Mismatch(f"HTTP {status} from {url} is no reason to pause {host}")
        if record["dropping"] is not None and seconds_in(record, "dropping"):
            self._given_up.add((record["run"], host))

    def _delay(self, record: Record) -> None:
        host = record["host"]
        digest = record["sha256"]
        delay = record["delay"]
        if digest is None or digest not in self._digests:
            raise Mismatch(f"the robots.txt with the delay of {host} is not in the log")
        asked = self._file(digest).policy(tokens_of(record["agent"])).crawl_delay or 0
        if not 0 < delay <= asked:  # a crawl may have clamped the site's delay
            raise Mismatch(f"{host}: recorded a delay of {delay:g} s, but it is {asked:g} s")

    def _request(self, record: Record) -> None:
        url = record["url"]
        origin = origin_in(url)
        if record.get("mode", "enforce") not in ("enforce", "report"):
            raise ValueError("the mode is unknown")
        if record["verdict"] == "exempt" and not is_override(record):
            return
        if (record["verdict"], record["reason"]) == ("disallow", "backoff"):
            if (record["run"], host_in(url)) not in self._given_up:
                raise Mismatch(f"{url}: dropped, though no record gives up its host")
            return
        if "refusal" in record:
            if fault := self._fault_in_opt_out(record, origin.name):
                raise Mismatch(f"{url}: {fault}")
            return
        is_version_1 = record.get("v", 1) == 1
        decision = self._decide(record, origin.name)
        now = _verdict_of(decision, record)
        then = _recorded_verdict(record)
        if now == then:
            if "purpose" in record and record["verdict"] != "disallow":
                self._check_purposes(record, decision, origin)
            return
        difference = f"{url}: recorded {json.dumps(then)}, but it is {json.dumps(now)}"
        if is_version_1 and record["sha256"] is not None:
            body = self._bodies.read(record["sha256"])
            if reads_differently(body, url, record["agent"]):
                raise ReadDifferently(difference)
        raise Mismatch(difference)

    def _check_purposes(self, record: Record, decision: Decision, origin: Origin) -> None:
        """Raise if a source opts out of a purpose of a request that was let through."""
        url = record["url"]
        purposes = record["purpose"]
        files = self._cited_files(record, origin.name)
        if record["run"] not in self._earlier_runs:  # those read no licences
            files = tuple(with_wanted(files, files_for(origin, decision.groups, purposes)))
        if opt_out := first_opt_out(decision.said + files, purposes, url):
            where = f"line {opt_out.line}" if opt_out.line else opt_out.source.title
            if opt_out.is_unread:
                where = f"the unread {where} {opt_out.statement.name}"
            raise self._judged_otherwise(
                record, f"let through, though {where} refuses {opt_out.against}"
            )

    def _judged_otherwise(self, record: Record, how: str) -> Exception:
        is_earlier = record["run"] in self._earlier_runs
        return (ReadDifferently if is_earlier else Mismatch)(f"{record['url']}: {how}")

    def _cited_files(self, record: Record, origin: str) -> Said:
        try:
            return tuple(self._files.cited(record, origin))
        except NotLatest as title:
            raise Mismatch(
                f"{record['url']}: not judged by the latest {title} in the log"
            ) from None

    def _in_recorded_files(self, record: Record, origin: str, quoted: OptOut) -> OptOut | None:
        """Return the opt-out that the log's own files give for the source that a record quotes.

        The log holds no responses, so for their text, and before version 3, that is the quote.
        """
        source = quoted.source
        name = quoted.statement.name
        if source is ROBOTS_TXT:
            return self._decide(record, origin).opt_out((quoted.against,))
        if not isinstance(source, FileSource):
            return quoted
        if record.get("v", 1) < 3 or (source.is_linked and name == INLINE):
            return quoted
        files = [one for one in self._cited_files(record, origin) if one.source is source]
        if source.is_linked:
            files = [one._replace(rule_of=rule_of_in(record)) for one in files if one.url == name]
        if quoted.is_unread and not files:
            # A link from a public site to a private address is barred without a look at the cache.
            is_at_hand = self._files.was_at_hand(record["run"], name)
            is_barred = leads_to_internal_host(origin_in(origin), name)
            is_right = source.is_linked and quoted.against != "search"
            if is_right and (is_barred or not is_at_hand):
                return quoted._replace(rule_of=rule_of_in(record))
        return first_opt_out(tuple(files), (quoted.against,), record["url"])

    def _fault_in_opt_out(self, record: Record, origin: str) -> str | None:
        """Return why the site's text in a record's `refusal` field does not support the record.

        A request has that field if it was dropped for a purpose, nofollow or visiting hours.
        """
        given = record["refusal"]
        url = record["url"]
        grounds: OptOut | TooSlow | None
        how: str | None = None  # in what way we judge the opt-out otherwise
        if given["refused"] == HOURS:
            reason = "crawl_delay"
            policy = self._decide(record, origin).policy
            at = seconds_in(given, "at")
            limit = seconds_in(given, "limit")
            with_rates = record["max_crawl_delay"] is not None
            grounds = _hours_of(policy).too_slow(at, limit, with_rates) if policy else None
            if grounds is None:
                return "the recorded robots.txt asks for no such wait at that time"
        else:
            grounds = OptOut.from_record(given)
            reason = NOFOLLOW if grounds.against == NOFOLLOW else PURPOSE
            # A header or tag may name any of the request's tokens, and `agent` is only one of them.
            tokens = tokens_of(record.get("agents") or record["agent"])
            if reason == PURPOSE and grounds.against not in record["purpose"]:
                return f"{grounds.against} was no purpose of the crawl"
            if not (grounds.is_unread or grounds.applies_to(url, tokens)):
                return f"the quoted text does not refuse {grounds.against}"
            found = self._in_recorded_files(record, origin, grounds)
            grounds = grounds._replace(rule_of=found.rule_of if found else rule_of_in(record))
            if found != grounds:
                what = "line" if grounds.line else "rule"
                title = grounds.source.title
                how = f"the quoted {what} is not the one that the recorded {title} answers with"
                grounds = grounds._replace(rule_of=rule_of_in(record))
        dropped = Decision(url, (), reason=reason, grounds=grounds)
        if _recorded_verdict(record) != _verdict_of(dropped, record):
            return "the verdict, reason, rule or line is not that of its opt-out"
        if how:
            raise self._judged_otherwise(record, how)
        return None

    def _decide(self, record: Record, origin: str) -> Decision:
        """Judge a request by the file that it cites, and by the settings that the log shows."""
        limit = record["max_crawl_delay"]
        is_let_through = is_override(record)
        options = _options(
            unreachable="allow" if is_let_through and record["reason"] == "unreachable" else "drop",
            obey_rules=record.get("obey_rules") is not False or record["reason"] == "unreachable",
            obey_crawl_delay=limit is not None,
            max_crawl_delay=limit or 0,
            also_obey=self._also_obey.get((record["run"], origin), ()),
        )
        robots = self._cited_file(record, origin)
        return decide(options, robots, tokens_of(record["agent"]), record["url"])

    def _cited_file(self, record: Record, origin: str) -> RobotsTxt | None:
        """Return the file that a verdict cites, which has to be its run's latest for the origin."""
        source = _copy_key(record, origin)
        digest = record["sha256"]
        cited = source in self._latest and self._latest[source] == digest
        without_copy = record["reason"] == "unreachable" or not cited
        if digest is None and source in self._failing and without_copy:
            return None
        if not cited or digest not in self._digests:
            raise Mismatch(f"{record['url']}: not judged by the latest robots.txt in the log")
        return self._file(digest)

    def _file(self, digest: str | None) -> RobotsTxt:
        if digest not in self._parsed:
            body = self._bodies.read(digest)
            self._parsed[digest] = len(body), RobotsTxt.parse(body)
        return self._parsed[digest][1]


def _copy_key(record: Record, origin: str) -> _CopyKey:
    return record["run"], origin, record.get("fetched_as")


def _recorded_verdict(record: Record) -> list[object]:
    whose = [name] if (name := rule_of_in(record)) else []
    return [record[key] for key in ("verdict", "reason", "rule", "line")] + whose


def _verdict_of(decision: Decision, record: Record) -> list[object]:
    """Return the verdict, reason, rule and line that a record should have, and whose rule it is."""
    override = record["reason"] if is_override(record) else None
    verdict = decision.verdict()
    reason = decision.override or decision.reason
    word = "exempt" if decision.override else "allow" if verdict.allowed else "disallow"
    if override in DELAY_OVERRIDES and word == "allow" and decision.crawl_delay:
        word = "exempt"
        reason = override  # the log lacks the user's limit, so we cannot check it
    return [word, reason, verdict.rule, verdict.line, *filter(None, [decision.rule_of])]


def reads_differently(body: bytes, url: str, agent: Sequence[str]) -> bool:
    """Whether the release that wrote version 1 logs could have judged this URL otherwise.

    Each step names one thing that it read differently, and asks if that bears on the URL and agent.
    """
    # It left tags and odd blanks in the text, where `RobotsTxt.parse` now tidies them.
    tokens = tokens_of(agent)
    text = lines.read_text(body)
    then = RobotsTxt(text, False).policy(tokens)
    now = RobotsTxt.parse(body).policy(tokens)
    if _reading(then, url) != _reading(now, url):
        return True

    # It took only the leading ASCII name from a `User-agent` value: no list, and no whole `Jäger`.
    ours = {ANYONE, *map(str.lower, tokens)}
    for _, _, field, _, value in lines.each_line(text):
        leading = _ASCII_NAME.match(value) if field == "user-agent" else None
        if leading and ours & ({leading[0].decode().lower()} ^ set(names_in(value))):
            return True

    # It gave a delay to every agent of a group, and not only to those named above the delay.
    spans = groups.spans_of(text, group) if (group := group_of(then)) else []
    if groups.longest_delay(text, spans) != then.crawl_delay:
        return True

    # It read `Disallow: https://a.test/b` as the path `/https://a.test/b`.
    target = target_of(url)
    rules = (rule[0].strip() for span in spans for rule in lines.DISALLOW.finditer(text, *span))
    could_matter = _URL_AS_PATH.match(target) or text.count(b"*") > WILDCARD_LIMIT
    if _WHOLE_URL.match(then.explain(url).rule or "") or (
        could_matter and any(_WHOLE_URL.match(lines.to_str(rule)) for rule in rules)
    ):
        return True

    # It judged a URL with `.` or `..` segments only as written.
    return ranked_rules(then).best(url, target) != ranked_rules(then).deciding(url, target)


def _reading(policy: Policy, url: str) -> object:
    return policy.explain(url), policy.crawl_delay, policy.too_complex, group_of(policy)

"""Judging the records of an audit log again, by the robots.txt files that the log holds."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache, partial
from urllib.parse import urlsplit

from cachetools import LRUCache

from ..._core import changes
from ..._core.answers import has_rules, is_unreachable
from ..._core.decision import DELAY_OVERRIDES, Decision, decide
from ..._core.options import Options
from ..._optouts.hours import HOURS, TooSlow, VisitingHours
from ..._optouts.opt_outs import NOFOLLOW, PURPOSE, OptOut, first_opt_out, is_robots_txt
from ..._optouts.tdmrep import TdmRep
from ..._rfc import groups, lines
from ..._rfc.internal import group_of, ranked_rules, text_of
from ..._rfc.matcher import WILDCARD_LIMIT
from ..._rfc.names import ANYONE, names_in, tokens_of
from ..._rfc.origins import origin_of
from ..._rfc.purposes import USAGE_FIELDS, Usage, answers_in
from ..._rfc.robots import Policy, RobotsTxt
from ..._rfc.spelling import target_of
from ..audit_records import Record, also_obey_in, host_in, is_override, rule_of_in, seconds_in
from .bodies import Bodies

_PARSED_BYTES = 16 * 1024 * 1024
_ASCII_NAME = re.compile(rb"\*(?!\S)|[\w.-]*")
_WHOLE_URL = re.compile(r"(?i)[a-z]+\s*:?\s*(?:https?|ftp)://")
_URL_AS_PATH = re.compile(r"(?i)/(?:https?|ftp)://")
_MISSPELT_FIELD = re.compile(rb"(?im)^([^\S\n]*)content(?=[_ ]?(?:signal|usage)|-signals)")
_OTHER_LINE = "the quoted line is not the one that the recorded robots.txt answers with"

_hours_of = lru_cache(maxsize=16)(VisitingHours.of)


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
        # By run and origin: the SHA-256 of the last good answer, and whether a failure followed it.
        self._latest: dict[tuple[str, str], str | None] = {}
        self._latest_tdmrep: dict[tuple[str, str], str | None] = {}
        self._tdmrep = lru_cache(maxsize=64)(lambda digest: TdmRep.parse(self._bodies.read(digest)))
        self._failing: set[tuple[str, str]] = set()
        self._also_obey: dict[tuple[str, str], tuple[str, ...]] = {}  # by run and origin, if set
        self._lists: dict[tuple[str, ...], tuple[str, ...]] = {}  # one object for equal lists
        self._given_up: set[tuple[str, str]] = set()  # by run and host
        self._earlier_runs: set[str] = set()  # those of releases that read fewer opt-outs

    def verify(self, record: Record) -> None:
        """Raise `Mismatch` or `ReadDifferently` unless the record reproduces."""
        kind = record["type"]
        if kind == "robots":
            self._robots(record)
        elif kind == "tdmrep":
            self._answer(record, self._latest_tdmrep)
        elif kind == "request":
            self._request(record)
        elif kind == "change":
            self._change(record)
        elif kind == "backoff":
            self._backoff(record)
        elif kind == "delay":
            self._delay(record)
        elif kind == "run":
            if "reading" not in record:
                self._earlier_runs.add(record.get("run", ""))
        elif kind != "withdrawn":  # `Withdrawals` checks those
            raise Mismatch("this record is of no known type")

    def _robots(self, record: Record) -> None:
        source = record["run"], record["origin"]
        if names := also_obey_in(record):
            self._also_obey[source] = self._lists.setdefault(names, names)
        if record["error"] is not None:
            self._failing.add(source)
        else:
            self._answer(record, self._latest)
            self._failing.discard(source)

    def _answer(self, record: Record, latest: dict[tuple[str, str], str | None]) -> None:
        origin, status, digest = record["origin"], record["status"], record["sha256"]
        if record["error"] is not None:
            return
        is_answer = status in (None, 429) or not is_unreachable(status)  # 429 may be a challenge
        if not is_answer or (status is not None and has_rules(status) != bool(digest)):
            raise Mismatch(f"the answer recorded for {origin} does not fit HTTP {status}")
        latest[record["run"], origin] = digest
        self._take_body(record, digest)

    def _change(self, record: Record) -> None:
        origin, old, new = record["origin"], record["old"], record["new"]
        self._take_body(record, old)
        if self._latest.get((record["run"], origin), "") != new:
            raise Mismatch(f"{origin}: the change is not to the latest robots.txt in the log")
        before, after = self._file(old), self._file(new)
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
            file = "tdmrep.json" if record["type"] == "tdmrep" else "robots.txt"
            raise Mismatch(f"the bytes of {origin}'s {file} are not in the log")

    def _backoff(self, record: Record) -> None:
        host, url, status = record["host"], record["url"], record["status"]
        seconds_in(record, "pause")
        if url is not None and (host_in(url) != host or not 400 <= status <= 599):
            raise Mismatch(f"HTTP {status} from {url} is no reason to pause {host}")
        if record["dropping"] is not None and seconds_in(record, "dropping"):
            self._given_up.add((record["run"], host))

    def _delay(self, record: Record) -> None:
        host, digest, delay = record["host"], record["sha256"], record["delay"]
        if digest is None or digest not in self._digests:
            raise Mismatch(f"the robots.txt with the delay of {host} is not in the log")
        asked = self._file(digest).policy(tokens_of(record["agent"])).crawl_delay or 0
        if not 0 < delay <= asked:  # a crawl may have clamped the site's delay
            raise Mismatch(f"{host}: recorded a delay of {delay:g} s, but it is {asked:g} s")

    def _request(self, record: Record) -> None:
        url, origin = record["url"], origin_of(record["url"])
        if origin is None:
            raise ValueError("no robots.txt governs this URL")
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
        name, is_version_1 = origin.name, record.get("v", 1) == 1
        if is_version_1:  # its writer kept one copy for `example.com.` and one for `example.com`
            name = name.replace(f"//{origin.host}", f"//{urlsplit(url).hostname}", 1)
        decision = self._decide(record, name)
        now, then = _verdict_of(decision, record), _recorded_verdict(record)
        if now == then:
            if "purpose" in record and record["verdict"] != "disallow" and not is_robots_txt(url):
                self._check_purposes(record, decision)
                if opt_out := self._reservation(record, name, record["purpose"]):
                    against = opt_out.against
                    raise Mismatch(f"{url}: let through, though tdmrep.json refuses {against}")
            return
        difference = f"{url}: recorded {json.dumps(then)}, but it is {json.dumps(now)}"
        if is_version_1 and record["sha256"] is not None:
            body = self._bodies.read(record["sha256"])
            if reads_differently(body, url, record["agent"]):
                raise ReadDifferently(difference)
        raise Mismatch(difference)

    def _check_purposes(self, record: Record, decision: Decision) -> None:
        """Raise if robots.txt opts out of a purpose of a request that was let through."""
        url, purposes = record["url"], record["purpose"]
        if (policy := decision.policy) and (opt_out := decision.opt_out(purposes)):
            difference = f"{url}: let through, though line {opt_out.line} refuses {opt_out.against}"
            ask = partial(_earlier_usage(policy).statement, url=url)
            if record["run"] in self._earlier_runs and not first_opt_out(purposes, ask):
                raise ReadDifferently(difference)
            raise Mismatch(difference)

    def _reservation(self, record: Record, origin: str, purposes: Sequence[str]) -> OptOut | None:
        """Return the opt-out in the tdmrep.json that a verdict cites, if it cites one."""
        if "tdmrep" not in record:
            return None
        url, digest = record["url"], record["tdmrep"]
        is_latest = self._latest_tdmrep.get((record["run"], origin), "") == digest
        if not is_latest or digest not in self._digests:
            raise Mismatch(f"{url}: not judged by the latest tdmrep.json in the log")
        if digest is None:
            return None
        return first_opt_out(purposes, partial(self._tdmrep(digest).statement, url=url))

    def _fault_in_opt_out(self, record: Record, origin: str) -> str | None:
        """Return why the site's text in a record's `refusal` field does not support the record.

        A request has that field if it was dropped for a purpose, nofollow or visiting hours.
        """
        given, url = record["refusal"], record["url"]
        grounds: OptOut | TooSlow | None
        is_read_differently = False
        if given["refused"] == HOURS:
            reason, policy = "crawl_delay", self._decide(record, origin).policy
            at, limit = seconds_in(given, "at"), seconds_in(given, "limit")
            with_rates = record["max_crawl_delay"] is not None
            grounds = _hours_of(policy).too_slow(at, limit, with_rates) if policy else None
            if grounds is None:
                return "the recorded robots.txt asks for no such wait at that time"
        else:
            grounds = OptOut.from_record(given)
            reason = NOFOLLOW if grounds.against == NOFOLLOW else PURPOSE
            # A header or tag may name any of the request's tokens, and `agent` is only one of them.
            if not grounds.holds(url, tokens_of(record.get("agents") or record["agent"])):
                return f"the quoted text does not refuse {grounds.against}"
            if reason == PURPOSE and grounds.against not in record["purpose"]:
                return f"{grounds.against} was no purpose of the crawl"
            # Logs before version 3 have only the quote, and not the file.
            is_in_tdmrep = grounds.statement.source == "tdmrep.json" and record.get("v", 1) >= 3
            if is_in_tdmrep and self._reservation(record, origin, [grounds.against]) != grounds:
                return "the quoted rule is not the one that the recorded tdmrep.json answers with"
            if grounds.statement.source == "robots.txt":
                decision = self._decide(record, origin)
                policy, in_file = decision.policy, decision.opt_out((grounds.against,))
                grounds = grounds._replace(rule_of=in_file and in_file.rule_of)
                if in_file != grounds:
                    then = policy and _earlier_usage(policy).statement(grounds.against, url)
                    if record["run"] not in self._earlier_runs or then != grounds.statement:
                        return _OTHER_LINE
                    is_read_differently = True
        dropped = Decision(url, (), reason=reason, grounds=grounds)
        if _recorded_verdict(record) != _verdict_of(dropped, record):
            return "the verdict, reason, rule or line is not that of its opt-out"
        if is_read_differently:
            raise ReadDifferently(f"{url}: {_OTHER_LINE}")
        return None

    def _decide(self, record: Record, origin: str) -> Decision:
        """Judge a request by the file that it cites, and by the settings that the log shows."""
        limit, is_let_through = record["max_crawl_delay"], is_override(record)
        options = Options(
            unreachable="allow" if is_let_through and record["reason"] == "unreachable" else "drop",
            obey_rules=record.get("obey_rules") is not False,
            obey_crawl_delay=limit is not None,
            max_crawl_delay=limit or 0,
            also_obey=self._also_obey.get((record["run"], origin), ()),
        )
        robots = self._cited_file(record, origin)
        return decide(options, robots, tokens_of(record["agent"]), record["url"])

    def _cited_file(self, record: Record, origin: str) -> RobotsTxt | None:
        """Return the file that a verdict cites, which has to be its run's latest for the origin."""
        source, digest = (record["run"], origin), record["sha256"]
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


def _recorded_verdict(record: Record) -> list[object]:
    whose = [name] if (name := rule_of_in(record)) else []
    return [record[key] for key in ("verdict", "reason", "rule", "line")] + whose


def _verdict_of(decision: Decision, record: Record) -> list[object]:
    """Return the verdict, reason, rule and line that a record should have, and whose rule it is."""
    override = record["reason"] if is_override(record) else None
    verdict, reason = decision.verdict(), decision.override or decision.reason
    word = "exempt" if decision.override else "allow" if verdict.allowed else "disallow"
    if override in DELAY_OVERRIDES and word == "allow" and decision.crawl_delay:
        word, reason = "exempt", override  # the log lacks the user's limit, so we cannot check it
    return [word, reason, verdict.rule, verdict.line, *filter(None, [decision.rule_of])]


@lru_cache(maxsize=16)
def _earlier_usage(policy: Policy) -> Usage:
    """Read a file's purposes as the release did whose `run` records have no `reading`.

    It knew one spelling of each field, no loose label or word, and no line set apart.
    """
    text = _MISSPELT_FIELD.sub(rb"\1unknown", text_of(policy))
    ours = groups.fields_for_group(text, group_of(policy), USAGE_FIELDS)
    return Usage(ours, read=partial(answers_in, lenient=False))


def reads_differently(body: bytes, url: str, agent: Sequence[str]) -> bool:
    """Whether the release that wrote version 1 logs could have judged this URL otherwise.

    Each step names one thing that it read differently, and asks if that bears on the URL and agent.
    """
    # It left tags and odd blanks in the text, where `RobotsTxt.parse` now tidies them.
    tokens, text = tokens_of(agent), lines.read_text(body)
    then, now = RobotsTxt(text, False).policy(tokens), RobotsTxt.parse(body).policy(tokens)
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

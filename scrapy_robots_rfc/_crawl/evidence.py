"""`evidence`: why a response was let through, as a dict that a spider can store with its item."""

from typing import Any

from scrapy.http import Response

from .._admission.passages import PASSAGES, Passage
from .._core.copies import Provenance
from .._core.text import public_url
from .._optouts.rule import NOT_CHECKED, word_for
from .._optouts.sources import FILE_SOURCES, SOURCES, FileSource, Said
from .._reporting.words import iso_time

VERSION = 2


def evidence(response: Response) -> dict[str, Any]:
    """Return what the crawl knew when it let a response through, ready for JSON."""
    if not isinstance(response, Response):
        raise TypeError(f"evidence takes a Response, not a {type(response).__name__}")
    found: dict[str, Any] = {
        "v": VERSION,
        "url": public_url(response.url),
        **dict.fromkeys(("time", "run", "agent", "mode")),
        "verdict": NOT_CHECKED,
        **dict.fromkeys(("reason", "rule", "line", "rule_of")),
        "also_obeyed": [],
        "cached": "cached" in response.flags,
        "robots_txt": None,
        **{source.name: _files_of(source, ()) for source in FILE_SOURCES},
        "purposes": {},
    }
    if passage := PASSAGES.get(response.request) if response.request else None:
        found.update(_verdict_in(passage))
        found["purposes"] = {
            purpose: {
                source.name: word_for(passage.ruling.said, source, purpose, passage.url)
                for source in SOURCES
            }
            for purpose in passage.options.purpose
        }
    return found


def _verdict_in(passage: Passage) -> dict[str, Any]:
    found: dict[str, Any] = {
        "url": public_url(passage.url),
        "time": iso_time(passage.time),
        "run": passage.run,
        "agent": passage.tokens[0] if passage.tokens else None,
        "mode": passage.options.mode,
    }
    if passage.exemption:
        return found | {"verdict": "exempt", "reason": passage.exemption}
    if (decision := passage.ruling.decision) is None:  # a middleware responded before our turn
        return found
    verdict = decision.verdict()
    return found | {
        "agent": decision.agent,
        "verdict": decision.outcome,
        "reason": decision.override or decision.reason,
        "rule": verdict.rule,
        "line": verdict.line,
        "rule_of": decision.rule_of,
        "also_obeyed": [name for names in (decision.others or {}).values() for name in names],
        "robots_txt": _described(passage.ruling.provenance),
        **{source.name: _files_of(source, passage.ruling.said) for source in FILE_SOURCES},
    }


def _described(file: Provenance | None) -> dict[str, Any] | None:
    if file is None or file.is_guess:
        return None
    fetched = None if file.fetched is None else iso_time(file.fetched)
    return {"sha256": file.digest, "fetched": fetched, "status": file.status, "source": file.source}


def _files_of(source: FileSource, said: Said) -> Any:
    """Describe a source's one file, or list those that the site links to."""
    files = [one for one in said if one.source is source and one.url]
    if not source.is_linked:
        return _described(files[0].provenance) if files else None
    unknown = dict.fromkeys(("sha256", "fetched", "status", "source"))
    return [{"url": one.url, **(_described(one.provenance) or unknown)} for one in files]

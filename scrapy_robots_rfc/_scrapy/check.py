"""Stopping at start, and not in silence later, if Scrapy has moved something that we use."""

from typing import Any

import scrapy
from scrapy.core import downloader

# A name with alternatives differs between the versions that we support.
_IN_MODULES = (
    "downloader.Downloader.fetch",
    "downloader.Downloader.needs_backout",
    "downloader.Downloader._enqueue_request",
    "downloader.Downloader.get_slot_key",
)
_ON_DOWNLOADER = ("active", "slots", "total_concurrency", "handlers.download_request_async")
_ON_SLOT = (
    "active",
    "delay",
    "jitter|randomize_delay",
    "queue",
)
_ON_ENGINE = ("_slot.close", "_slot.nextcall.schedule")


class UnsupportedScrapy(RuntimeError):
    """This version of Scrapy lacks something without which the promise cannot be kept."""


def _has(owner: Any, path: str) -> bool:
    *parents, last = path.split(".")
    for name in parents:
        owner = getattr(owner, name, None)
    return any(hasattr(owner, name) for name in last.split("|"))


def _require(label: str, owner: Any, paths: tuple[str, ...]) -> None:
    if missing := [label + path for path in paths if not _has(owner, path)]:
        raise UnsupportedScrapy(
            f"scrapy_robots_rfc cannot work with Scrapy {scrapy.__version__}, which has no"
            f" {', '.join(missing)}. Upgrade scrapy_robots_rfc, or install an earlier Scrapy."
        )


def check_modules() -> None:
    modules = type("Modules", (), {"downloader": downloader})
    _require("", modules, _IN_MODULES)


def check_downloader(instance: Any) -> None:
    _require("Downloader.", instance, _ON_DOWNLOADER)
    _require("downloader.", downloader, ("Slot",))
    _require("Slot.", downloader.Slot(1, 0, 0), _ON_SLOT)


def check_engine(engine: Any) -> None:
    _require("ExecutionEngine.", engine, _ON_ENGINE)

"""The phrases that the log, the summary and the commands share."""

import json
import math
from datetime import datetime, timezone
from typing import Protocol

from .._core.options import PREFIX
from .._core.text import printable, public_url


class Say(Protocol):
    """Writes a line to the crawl's log."""

    def __call__(self, level: int, message: str, *args: object) -> None: ...


def shown(url: str) -> str:
    """Return a URL as a log line may show it."""
    return printable(public_url(url), 500)


def about(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def moment(unix_time: float) -> str:
    return f"{datetime.fromtimestamp(unix_time, timezone.utc):%Y-%m-%d %H:%M:%S} UTC"


def iso_time(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, timezone.utc).isoformat(timespec="seconds")


def max_delay_for(host: str, seconds: float) -> str:
    """Spell out the setting with which a host may ask us to wait this long."""
    return setting_for(host, max_crawl_delay=math.ceil(min(seconds, 10**9)))


def setting_for(host: str, **changes: object) -> str:
    """Spell out an exception for one host, as it would stand in settings.py."""
    inner = ", ".join(
        f'"{key}": {json.dumps(value) if isinstance(value, str) else value}'
        for key, value in changes.items()
    )
    return f"{PREFIX}HOSTS = {{{json.dumps(host)}: {{{inner}}}}}"

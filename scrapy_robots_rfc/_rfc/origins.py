"""Which robots.txt governs a URL (RFC 9309 2.3)."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443, "ftp": 21}
_is_plain_name = re.compile(r"[a-z0-9.-]*[a-z0-9-]").fullmatch  # as nearly every address is


class Origin(NamedTuple):
    name: str  # such as "https://example.com": no default port, no user name or password
    host: str  # as `host_named` gives it
    hostname: str  # with any final dot, as a resolver is asked for it and Scrapy names its slot

    @property
    def port(self) -> int:
        parts = urlsplit(self.name)
        return parts.port or _DEFAULT_PORTS[parts.scheme]

    @property
    def robots_url(self) -> str:
        return f"{self.name}/robots.txt"


def host_named(hostname: str) -> str:
    """Return the name under which a host has its pace, its options and its counts.

    "example.com." is the same server as "example.com". It is still another origin, with a
    robots.txt of its own, since a server may answer differently for it.
    """
    return hostname.rstrip(".")


@lru_cache(maxsize=1024)
def origin_at(scheme: str, netloc: str) -> Origin | None:
    """Return None for a scheme that has no robots.txt; raise ValueError for a bad address."""
    if scheme not in _DEFAULT_PORTS:
        return None
    if _is_plain_name(netloc):
        return Origin(f"{scheme}://{netloc}", netloc, netloc)
    parts = urlsplit(f"//{netloc}")
    if not (hostname := parts.hostname):
        raise ValueError("the URL has no host")
    address = f"[{hostname}]" if ":" in hostname else hostname
    if parts.port not in (None, _DEFAULT_PORTS[scheme]):
        address += f":{parts.port}"
    return Origin(f"{scheme}://{address}", host_named(hostname), hostname)


def origin_of(url: str) -> Origin | None:
    parts = urlsplit(url)
    return origin_at(parts.scheme, parts.netloc)

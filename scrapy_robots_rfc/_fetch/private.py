"""Keeping a public site from sending us into the crawler's own network.

A site names a URL with a link to a licence, or with a redirect of one of our files. We go to a
private address on its word only if the site is at a private address itself.
"""

import ipaddress
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from scrapy import Request
from scrapy.exceptions import CannotResolveHostError, DownloadConnectionRefusedError
from scrapy.http import Response
from scrapy.utils.httpobj import urlparse_cached

from .._core.bodies import BadBody
from .._core.errors import PrivateAddress
from .._rfc.origins import Origin, origin_of
from .._scrapy.downloader import Download

LookUp = Callable[[Origin], Awaitable[list[str]]]  # it gives no address for an unknown name


def leads_to_internal_host(site: Origin, url: str) -> bool:
    """Whether a URL is private and a site is not, as far as their spelling shows."""
    with suppress(ValueError):
        target = origin_of(url)
        return bool(target and _is_private(target.host) and not _is_private(site.host))
    return False


async def check_target(site: Origin, target: Origin, look_up: LookUp) -> list[str]:
    """Raise `PrivateAddress` if we may not connect to `target` on the word of `site`.

    If it is a name that passes only for being public, return the addresses that we have seen.
    """

    async def addresses_of(origin: Origin) -> list[str]:
        is_known = _address_in(origin.host) or _is_private(origin.host)
        return [origin.host] if is_known else await look_up(origin)

    # A resolver may add its search domains to a name with no final dot, so the dot counts here.
    if target.hostname == site.hostname or _is_private(site.host):
        return []
    addresses = await addresses_of(target)
    if addresses and not any(map(_is_private, addresses)):
        return [] if _address_in(target.host) else addresses
    # A site could list one private address among its own, so all of them must be private.
    own = await addresses_of(site)
    if own and all(map(_is_private, own)):
        return []
    if addresses:
        raise PrivateAddress
    # The handler would look the name up again, and might get an address that we have not seen.
    # If we can resolve neither name, the handler reaches sites in a way of its own.
    if own:
        raise CannotResolveHostError(f"no address for {target.host}")
    return []


async def send_to_checked(
    send: Download, addresses: Sequence[str], is_in_browser: bool, request: Request
) -> Response:
    """Download with a handler that would look the name up again, and might get another address.

    Plain HTTP is sent to the addresses themselves. TLS and a browser need the name in the URL, so
    there we can only discard what a private address has sent.
    """
    parts = urlparse_cached(request)
    if parts.scheme != "http" or is_in_browser:
        response = await send(request)
        if response.ip_address and _is_private(str(response.ip_address)):
            raise BadBody("its name has led to a public address, and then to a private one")
        return response

    async def send_to(address: str) -> Response:
        host = f"[{address}]" if ":" in address else address
        url = parts._replace(netloc=f"{host}:{parts.port or 80}").geturl()
        pinned = request.replace(url=url)
        pinned.headers["Host"] = parts.netloc.rpartition("@")[2]
        return (await send(pinned)).replace(url=request.url)

    *first, last = sorted(dict.fromkeys(addresses), key=lambda one: ":" in one)  # IPv4 first
    for address in first:
        with suppress(DownloadConnectionRefusedError):
            return await send_to(address)
    return await send_to(last)


def _address_in(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(OSError, ValueError):  # resolvers also take "127.1" and "0x7f000001"
        address = ipaddress.ip_address(host if ":" in host else socket.inet_aton(host))
        return getattr(address, "ipv4_mapped", None) or address
    return None


def _is_private(host: str) -> bool:
    if address := _address_in(host):
        return not address.is_global
    return f".{host}".endswith(".localhost")

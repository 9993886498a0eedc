"""What a request's header is for, as far as its name shows."""

import re

_HARMLESS = re.compile(r"accept(-encoding|-language)?|from|user-agent|sec-(ch|fetch)-.*")
# These steer a proxy, which does not pass them on.
_FOR_A_PROXY = re.compile(r"(proxy|zyte|x-crawlera|x-oxylabs|x-brd|x-su)-.*")
# These say what is wanted of one page, and could spoil the answer for another file.
_PAGES_OWN = re.compile(
    r"(accept|content|if|sec-fetch|x-http-method|x-method).*|cache-control|connection|cookie|expect"
    r"|origin|pragma|range|referer|te|transfer-encoding|upgrade|x-requested-with"
)
_LOGIN = re.compile(r"(?!proxy-).*(auth|token|key|secret|session).*")


def is_harmless(header: str) -> bool:
    return bool(_HARMLESS.fullmatch(header.lower()))


def is_for_a_proxy(header: str) -> bool:
    return bool(_FOR_A_PROXY.fullmatch(header.lower()))


def is_pages_own(header: str) -> bool:
    return bool(_PAGES_OWN.fullmatch(header.lower()))


def is_login(header: str) -> bool:
    """Whether a header's name suggests a login."""
    return bool(_LOGIN.fullmatch(header.lower()))

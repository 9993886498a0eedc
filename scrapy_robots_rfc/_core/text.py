"""Making text from a site, or with credentials in it, fit for logs, terminals and files."""

import re

_USERINFO = re.compile(r"\A([^:/?#]+://)[^/?#]*@")
_ANY_USERINFO = re.compile(r"(?<![^\s/'\"])[^\s/'\"]+@")


def public_url(url: str) -> str:
    """Return a URL without its user name and password."""
    return _USERINFO.sub(r"\1", url) if "@" in url else url


def without_query(url: str) -> str:
    """Return a URL without its login, query string and fragment, which may each hold a token."""
    return public_url(re.split(r"[?#]", url, maxsplit=1)[0])


def without_logins(text: str) -> str:
    """Remove the user name and password from each URL in a text."""
    return re.sub(r"(?<=://)[^\s/?#]*@", "", text)


def printable(text: str, limit: int | None = None) -> str:
    """Escape whatever a terminal would act on, and shorten the text to `limit`."""
    if limit and len(text) > limit:
        text = text[:limit] + "..."
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def describe(error: BaseException) -> str:
    """Name an error in one line. Its message may quote a proxy's URL, password included."""
    message = printable(_ANY_USERINFO.sub("", str(error)), 200).rstrip(".")
    return f"{type(error).__name__}: {message}" if message else type(error).__name__

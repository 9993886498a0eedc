"""The pages that a host has served lately, one of which can be asked for again as a *canary*.

A canary must come from the same backend as the page that failed. A web server goes on serving its
home page and its files while the application behind it is down, so we take a page of the same
origin and callback, with the nearest path.
"""

from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

LARGEST = 1_000_000  # bytes. A body of this size or more is not downloaded twice.
MOST_FOLDERS = 8  # a host keeps the latest page of each of the folders that it has served last


class Folder(NamedTuple):
    """Pages that are very likely to have one backend."""

    origin: str
    callback: object
    path: str  # without its last segment, and empty only for the home page

    @property
    def section(self) -> "Folder":
        """The top folder that holds this one."""
        return self._replace(path="/".join(self.path.split("/", 2)[:2]))


def code_of(callback: object) -> object:
    """A spider may make a lambda or a partial anew for each request, so we go by their code."""
    function = callback.func if isinstance(callback, partial) else callback
    return getattr(function, "__code__", None)


def folder_of(origin: str, code: object, url: str) -> Folder:
    address = url.partition("?")[0].partition("#")[0].rstrip("/")
    start = address.find("/", address.find("//") + 2)
    path = address[start:] if start > 0 else ""
    return Folder(origin, code, path[: path.rfind("/") + 1])


class GoodPage(NamedTuple):
    folder: Folder
    url: str
    sent: float
    request: Any  # what else it takes to ask for the page again


class GoodPages:
    """Owns one host's good pages, which are the latest of each folder that it has served lately.

    Most hosts of a broad crawl serve a few pages and never fail. So pages are sorted into their
    folders only when several have come, or when somebody asks.
    """

    __slots__ = ("_by_folder", "_unsorted")

    def __init__(self) -> None:
        self._by_folder: dict[Folder, GoodPage] = {}
        self._unsorted: list[Any] = []

    def add(self, origin: str, code: object, url: str, sent: float, *request: object) -> None:
        self._unsorted.append((origin, code, url, sent, *request))
        if len(self._unsorted) >= MOST_FOLDERS:
            self.by_folder()

    def by_folder(self) -> dict[Folder, GoodPage]:
        """Return the pages, of which the latest is last."""
        pages = self._by_folder
        for origin, code, url, sent, *request in self._unsorted:
            folder = folder_of(origin, code, url)
            if pages.pop(folder, None) is None and len(pages) >= MOST_FOLDERS:
                del pages[next(iter(pages))]
            pages[folder] = GoodPage(folder, url, sent, request)
        self._unsorted.clear()
        return pages

    def served_again(self, folder: Folder, sent: float) -> None:
        if page := self.by_folder().get(folder):
            self._by_folder[folder] = page._replace(sent=max(page.sent, sent))

    def forget(self, folder: Folder) -> None:
        self.by_folder().pop(folder, None)


def nearest(pages: dict[Folder, GoodPage], failed: Folder) -> GoodPage | None:
    """Return the canary for a page in the folder `failed`. The home page stands only for itself."""
    alike = [
        page
        for folder, page in pages.items()
        if folder[:2] == failed[:2] and (folder.path or not failed.path)
    ]

    def nearness(page: GoodPage) -> tuple[int, float]:
        pairs = zip(page.folder.path.split("/"), failed.path.split("/"), strict=False)
        return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs))), page.sent

    return max(alike, key=nearness, default=None)


def elsewhere(pages: dict[Folder, GoodPage], failed: Folder) -> GoodPage | None:
    """Return a page of another section, which shows whether any of the host still works."""
    others = (page for page in reversed(pages.values()) if page.folder.section != failed.section)
    return next((page for page in others if page.folder.path), None)

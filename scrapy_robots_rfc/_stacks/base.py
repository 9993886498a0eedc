"""What a download stack can do for us, and what it may ask of us.

A *stack* is a package that downloads in its own way, such as through a browser or an API. A *file*
is a robots.txt or a file with opt-outs, and its *cause* is the page that needed it.
"""

from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings

from .._optouts.page import HEADERS
from .._scrapy.downloader import Download

Meta = Mapping[str, Any]
HeaderLines = list[tuple[str, str]]  # names and values, in the site's order
# Is given a URL, and whether that is to replace the page's own document. Returns the error that
# forbids the load, or None. It must be awaited in the crawl's event loop.
JudgeLoad = Callable[[str, bool], Coroutine[Any, Any, Exception | None]]


class ApiFailure(NamedTuple):
    """An error of a download API's own, which says nothing of the site."""

    problem: str  # for the log
    is_busy: bool  # the user's account is over a rate limit, so we wait and ask again
    is_permanent: bool  # to ask again is of no use, so the pages fail with the API's error


class FileDownload(Protocol):
    """One of our requests for a file, as a stack sees it."""

    # For the stack to read
    timeout: float
    elsewhere: bool  # it goes to an origin that the spider never named, and so must have no login
    rendered: bool  # plain HTTP was turned away, so this time it is to go through the renderer
    cookie: bytes | None  # the only `Cookie` header that it may have
    addresses: Sequence[str]  # if there are any, it may connect only to these

    # For the stack to set
    passed_renderer: bool  # it went as plain HTTP, and may be tried again as `rendered`
    status_is_lost: bool  # the renderer answers 200 for any page that it can show
    relayed: bool  # its error may be an API's own, and so is not shared as the site's
    api_failure: ApiFailure | None

    def count(self, data: bytes) -> bool:
        """Count a part of the body, and return whether the body is now past the size limit."""


class LoadTerms(NamedTuple):
    """How the scripts, images and frames that a page loads in a browser are judged."""

    in_full: bool  # as requests are. Otherwise only a rule can forbid a load.
    setting: str  # the user sets this to None to let pages load anything


class PageDownload(Protocol):
    """A request of the crawl's that has its verdict and its turn, as a stack sees it."""

    @property
    def is_exempt(self) -> bool:
        """Whether it needed no verdict."""

    @property
    def needs_headers(self) -> bool:
        """Whether the site's headers will be read for opt-outs."""

    @property
    def delay(self) -> float:
        """Its host's Crawl-delay, which any retry inside the stack must keep too."""

    def judge_of_loads(self, request: Request, terms: LoadTerms) -> JudgeLoad:
        """Return the judge of what the page loads, which keeps `request` for its meta and route."""

    def warn(self, message: str) -> None:
        """Tell the user of something in the stack's set-up."""


class Stack:
    """One package's way of downloading. A subclass sets `keys`, and overrides what it needs.

    List it in known.py. Its module must not import the package, which few users have. Each crawler
    has one instance of each stack. `methods_in` and the static methods are asked of any request in
    any crawl, and must leave other stacks' requests alone.
    """

    # The meta keys that send a request to the stack. Messages and ROBOTSTXT_RFC_INHERIT_META name
    # the stack by the first.
    keys: tuple[str, ...]

    def __init__(self, settings: BaseSettings, is_inherited: bool) -> None:
        """`is_inherited` says that the user wants every file to go through the stack."""

    @staticmethod
    def update_settings(settings: BaseSettings) -> None:
        """Give the package's settings the defaults that we need. The add-on calls this."""

    def takes(self, meta: Meta) -> bool:
        """Whether the stack would download a request that has passed every middleware."""
        return bool(meta.get(self.keys[0]))

    # Our requests for files, in the order of the calls

    off: Meta = MappingProxyType({})  # meta that switches its features off for all of them
    notes: tuple[str, ...] = ()  # how the keys begin that it keeps in a page's meta for itself
    decodes_bodies = False  # it decompresses by itself, so we leave Accept-Encoding to it

    def inherit(self, cause: Meta, file: FileDownload) -> Meta:
        """Return the meta that our request takes over from a cause that has one of `keys`.

        Keep what decides how the site sees us. Leave out what costs time or money, as rendering.
        """
        return only(cause, self.keys)

    def has_queue(self, meta: Meta, file: FileDownload) -> bool:
        """Whether a request that it `takes` may wait in a queue of the stack's own.

        We then send it only CONCURRENT_REQUESTS of ours at once, so that none times out in there.
        """
        return False

    def is_local(self, meta: Meta) -> bool:
        """Whether a request in its queue will leave from this machine, with no proxy."""
        return False

    async def download_file(self, file: FileDownload, send: Download, request: Request) -> Response:
        """Have `send` download a request that it `takes`, or a changed copy.

        Return the site's own status, headers and body. Raise `BadBody` if those cannot be had.
        """
        return await send(request)

    # The crawl's pages

    package: str | None = None  # `download_page` is called only if Scrapy has imported this
    page_actions: tuple[str, ...] = ()  # meta keys that act on a page, which a repeat leaves out
    # With one of these meta keys, a direct download may be the real one for a scheduled request to
    # the same URL, which itself gets a dummy response. The two then count as one.
    nested_keys: tuple[str, ...] = ()

    async def download_page(self, page: PageDownload, send: Download, request: Request) -> Response:
        """Have `send` download any page, whether or not the stack `takes` it.

        Undo each change of its meta, since a retry is copied from it and may have to be stored.
        """
        return await send(request)

    @staticmethod
    def header_lines(response: Response) -> HeaderLines | None:
        """Return the site's header lines, if the stack has them apart from `response.headers`."""
        return None

    @staticmethod
    def has_site_headers(request: Request, response: Response) -> bool | None:
        """Whether the site's headers have come with a page. None for another stack's page."""
        return None

    # Both pages and files

    @staticmethod
    def is_relay(request: Request) -> bool:
        """Whether the package has rewritten a request into one to its own endpoint."""
        return False

    def methods_in(self, meta: Meta) -> Iterable[object]:
        """Return each HTTP method that the meta, or a setting, may have the stack send."""
        return ()

    @staticmethod
    def has_proxy(meta: Meta) -> bool:
        """Whether the meta gives the stack a proxy, other than by Scrapy's own `proxy` key."""
        return False


def only(given: Any, keys: Collection[str]) -> dict[str, Any]:
    """Pick keys from a meta value, which may also be a mere flag."""
    return {k: v for k, v in given.items() if k in keys} if isinstance(given, Mapping) else {}


def set_header_lines(response: Response, lines: HeaderLines) -> None:
    """Put the true lines of the headers with opt-outs in place of a stack's version of them."""
    for name in HEADERS:
        if values := [value for written, value in lines if written.lower() == name]:
            response.headers.setlist(name, values)

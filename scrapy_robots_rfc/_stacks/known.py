"""The list of stacks, and the questions that are put to all of them."""

import sys
from collections.abc import Collection

from scrapy import Request
from scrapy.http import Response
from scrapy.settings import BaseSettings

from .base import HeaderLines, Stack
from .impersonate import Impersonate
from .playwright import Playwright
from .splash import Splash
from .zyte import Zyte

# If several take one request, the last is the first to get its download.
STACKS: tuple[type[Stack], ...] = (Impersonate, Playwright, Splash, Zyte)

PAGE_ACTIONS = frozenset(key for stack in STACKS for key in stack.page_actions)
NESTED_KEYS = frozenset(key for stack in STACKS for key in stack.nested_keys)


def set_defaults(settings: BaseSettings) -> None:
    for stack in STACKS:
        stack.update_settings(settings)


def build_stacks(settings: BaseSettings, inherited: Collection[str]) -> list[Stack]:
    """Return one crawler's stacks. `inherited` is ROBOTSTXT_RFC_INHERIT_META."""
    return [stack(settings, stack.keys[0] in inherited) for stack in STACKS]


def for_pages(stacks: Collection[Stack]) -> list[Stack]:
    """Return those that get a say in each page. Scrapy must have loaded its handlers by now."""
    return [stack for stack in stacks if stack.package in sys.modules]


def header_lines(response: Response) -> HeaderLines | None:
    """Return the site's header lines, if a stack has them apart from `response.headers`."""
    for stack in STACKS:
        if lines := stack.header_lines(response):
            return lines
    return None


def lacks_site_headers(request: Request, response: Response) -> bool:
    """Whether a renderer or an API has passed on a page without the headers that it came with."""
    for stack in reversed(STACKS):
        if (has_them := stack.has_site_headers(request, response)) is not None:
            return not has_them
    return not response.headers

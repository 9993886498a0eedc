"""The two middlewares that the add-on installs for purposes and `nofollow`."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from typing import TYPE_CHECKING, Any

from scrapy import Request
from scrapy.exceptions import NotConfigured
from scrapy.http import Response

from .parts import parts_of

if TYPE_CHECKING:
    from scrapy.crawler import Crawler
    from typing_extensions import Self


class UsageMiddleware:
    """Drops a response that opts out."""

    def __init__(self, crawler: Crawler) -> None:
        check = parts_of(crawler).page_check
        if check is None:
            raise NotConfigured
        self._check = check

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    async def process_response(self, request: Request, response: Response) -> Response | Request:
        return await self._check.read(request, response) or response


class NofollowMiddleware:
    """Drops a callback's requests for the links of a `nofollow` page, before the dupe filter."""

    def __init__(self, crawler: Crawler) -> None:
        nofollow = parts_of(crawler).nofollow
        if nofollow is None:
            raise NotConfigured
        self._nofollow = nofollow

    @classmethod
    def from_crawler(cls, crawler: Crawler) -> Self:
        return cls(crawler)

    def process_spider_output(self, response: Response | None, result: Iterable[Any]) -> Any:
        yield from filter(self._nofollow.filter_for(response), result)

    async def process_spider_output_async(
        self, response: Response | None, result: AsyncIterator[Any]
    ) -> AsyncIterator[Any]:
        passes = self._nofollow.filter_for(response)
        async for output in result:
            if passes(output):
                yield output

"""Telling a `SitemapSpider`'s requests for sitemaps from those for pages."""

import re

from scrapy import Request
from scrapy.spiders import SitemapSpider
from scrapy.utils.httpobj import urlparse_cached

_SITEMAP_PATH = re.compile(r"sitemap[^/]*(/[^/]*)?\.xml(\.gz)?$", re.IGNORECASE)


def is_for_sitemap(request: Request) -> bool:
    """Whether a request is for a sitemap, which `SitemapSpider` sends to `_parse_sitemap`.

    A subclass may put a callback of its own in front of that one. Then only the URL can tell.
    """
    if getattr(request.callback, "__name__", None) == "_parse_sitemap":
        return True
    spider = getattr(request.callback, "__self__", None)
    if not isinstance(spider, SitemapSpider):
        return False
    is_named_so = _SITEMAP_PATH.search(urlparse_cached(request).path[-255:])
    return bool(is_named_so) or request.url in spider.sitemap_urls

"""Telling a `SitemapSpider`'s requests for sitemaps from those for pages."""

from scrapy import Request


def is_for_sitemap(request: Request) -> bool:
    """The spider sends each sitemap to one callback, which passes no content on."""
    return getattr(request.callback, "__name__", None) == "_parse_sitemap"

"""Parsing robots.txt and matching URLs against it (RFC 9309): no Scrapy, no I/O, no clock."""

"""RFC 9309 as pure functions and values: no Scrapy, no I/O, no clock."""

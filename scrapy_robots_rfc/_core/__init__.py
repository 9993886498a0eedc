"""Pure decisions: no I/O, no Scrapy, and the time is an argument."""

"""Every use of a non-public part of Scrapy or its download handlers. check.py lists them."""

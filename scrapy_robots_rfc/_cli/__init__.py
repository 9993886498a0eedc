"""The `scrapy robots` command."""

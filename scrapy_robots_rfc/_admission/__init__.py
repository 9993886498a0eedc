"""Letting requests out, with no Scrapy: a crawl and the simulation drive this same code."""

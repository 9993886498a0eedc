"""The parts that run inside a Scrapy crawl."""

"""Real Scrapy crawls on a virtual clock, against a web that a download handler plays."""

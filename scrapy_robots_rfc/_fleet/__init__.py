"""The queue for scrapy-redis. worker.py has its theory of operation."""

"""Python imports this as it starts, which keeps the real `scrapy` executable on loopback."""

from tests.harness import loopback

loopback.confine()

"""Every use of a part of Scrapy that is not public API. `check` lists them all."""

"""What a site says beyond Allow and Disallow, as pure readers: no Scrapy, no I/O, no clock."""

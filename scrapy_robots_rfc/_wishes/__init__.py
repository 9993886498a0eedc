"""What a site says about its pages and their use, applied to Scrapy responses."""

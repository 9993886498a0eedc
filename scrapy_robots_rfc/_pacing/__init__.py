"""Who may send when: each host's pace, and the limits on requests in flight. No Scrapy here."""

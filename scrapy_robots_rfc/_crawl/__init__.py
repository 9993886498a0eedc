"""What Scrapy and the user's code see: the add-on, its settings, its components and `Robots`."""

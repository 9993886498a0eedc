"""Getting one small file from an origin, such as robots.txt, through the crawl's own downloader."""

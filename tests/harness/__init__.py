"""What the tests share: sites, ways to run a crawl, the virtual clock and the judge."""

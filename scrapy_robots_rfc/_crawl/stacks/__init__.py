"""Browsers, scraping APIs and the like. No module here imports the package that it serves."""

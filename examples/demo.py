"""Crawls a small site on 127.0.0.1, and prints what the site saw and what was blocked."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import scrapy
from scrapy.crawler import AsyncCrawlerProcess

from scrapy_robots_rfc import RobotsForbidden

ROBOTS_TXT = """\
User-agent: *
Crawl-delay: 0.5
Disallow: /account/
Allow: /account/help
Disallow: /*.pdf$
"""
LINKS = ["/books", "/about", "/account/help", "/account/orders", "/catalogue.pdf"]

arrivals = []
blocked = []


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        arrivals.append((time.monotonic(), self.path))
        page = "".join(f'<a href="{link}">{link}</a>' for link in LINKS)
        self.send_response(200)
        self.end_headers()
        self.wfile.write((ROBOTS_TXT if self.path == "/robots.txt" else page).encode())

    def log_message(self, *args):
        pass


class Shop(scrapy.Spider):
    name = "shop"

    def parse(self, response):
        yield from response.follow_all(css="a", errback=self.failed)

    def failed(self, failure):
        if failure.check(RobotsForbidden):
            blocked.append((failure.request.url, failure.value))


def main():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Site)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    home = f"http://127.0.0.1:{server.server_port}"

    settings = {
        "ADDONS": {"scrapy_robots_rfc.Addon": 100},
        "HTTPPROXY_ENABLED": False,
        "LOG_LEVEL": "WARNING",
    }
    process = AsyncCrawlerProcess(settings)
    process.crawl(Shop, start_urls=[f"{home}/"])
    process.start()

    print(f"robots.txt:\n\n{ROBOTS_TXT}\nFetched, as the server saw it:")
    previous = None
    for arrived, path in arrivals:
        gap = f"{arrived - previous:.3f} s after the last" if previous else ""
        print(f"  {path:18}{gap}".rstrip())
        previous = arrived
    print("Blocked:")
    for url, error in blocked:
        print(f"  {url.removeprefix(home):18}{error.rule} (line {error.line})")


if __name__ == "__main__":
    main()

"""The CPU time that purposes, nofollow and visiting hours add to each page of a crawl."""

import json
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import scrapy
from harness import OURS, QUIET, stay_on_loopback
from scrapy.crawler import AsyncCrawlerProcess

PAGES, RUNS, LINKS = 400, 5, 100

ROBOTS = "User-agent: *\nContent-Usage: /news/ train-ai=n\nContent-Signal: ai-train=yes\n"
ROBOTS += "Visit-time: 0000-1200\nVisit-time: 1200-2400\nDisallow: /private/\n"
TDMREP = json.dumps([{"location": f"/data{n}/", "tdm-reservation": 1} for n in range(20)])
ON = {
    "ROBOTSTXT_RFC_PURPOSE": "ai-train",
    "ROBOTSTXT_RFC_OBEY_NOFOLLOW": True,
    "ROBOTSTXT_RFC_OBEY_VISIT_TIME": True,
}
# What the callback does, and the robots tag of its pages.
CASES = {
    "the callback selects": ("select", "index, follow"),
    "the callback does not parse": ("ignore", "index, follow"),
    f"a nofollow page with {LINKS} links, one followed": ("follow", "nofollow"),
}


def page(robots):
    """About 100 KB, with 21 meta tags."""
    tags = "".join(f'<meta name="tag{n}" content="some words">' for n in range(20))
    part = (
        "<div><p>" + "<b>word</b> and some more words. " * 29 + '</p><a href="/to/{}">a</a></div>'
    )
    body = "".join(map(part.format, range(LINKS)))
    return f'<html><head>{tags}<meta name="robots" content="{robots}"></head><body>{body}'


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        files = {"/robots.txt": ROBOTS, "/.well-known/tdmrep.json": TDMREP}
        body = files.get(self.path, self.server.page).encode()
        self.send_response_only(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


class Reader(scrapy.Spider):
    name = "reader"
    done = 0

    async def start(self):
        yield scrapy.Request(f"{self.site}/to/0", self.fan_out)

    def fan_out(self, response):
        self.cpu_at_start = time.process_time()
        return (scrapy.Request(f"{self.site}/page/{n}") for n in range(PAGES))

    def parse(self, response):
        self.done += 1
        if self.work != "ignore":
            link = response.css("a::attr(href)").get()
            if self.work == "follow":  # otherwise the duplicate filter drops it
                yield response.follow(link)


def crawl(settings, site, work):
    sys.addaudithook(stay_on_loopback)
    process = AsyncCrawlerProcess({**QUIET, **OURS, **settings})
    crawler = process.create_crawler(Reader)
    process.crawl(crawler, site=site, work=work)
    process.start()
    assert crawler.spider.done == PAGES
    print((time.process_time() - crawler.spider.cpu_at_start) / PAGES * 1000)


def main():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    site = f"http://127.0.0.1:{server.server_port}"

    def once(settings, work):
        spec = json.dumps([settings, site, work])
        return float(subprocess.check_output([sys.executable, __file__, spec]))

    print(f"ms of CPU for each page, the least of {RUNS} crawls of {PAGES} pages")
    for name, (work, robots) in CASES.items():
        server.page = page(robots)
        runs = [(once({}, work), once(ON, work)) for _ in range(RUNS)]
        off, on = map(min, zip(*runs, strict=True))
        print(f"off {off:5.2f}  on {on:5.2f}  added {on - off:5.2f}  {name}", flush=True)


if __name__ == "__main__":
    crawl(*json.loads(sys.argv[1])) if sys.argv[1:] else main()

"""A new project's first crawl: real nginx on loopback, with `limit_req` or a restart.

The template's delay of 1 s meets a limit of 30 a minute. Both are sped up, by the factor that is
the name of the folder, so that a crawl takes seconds.
"""

import os
import shutil
import socket
import subprocess
import threading
from contextlib import closing

import pytest
from scrapy import signals

from tests.harness.crawling import crawl
from tests.harness.web import reserve_port, wait_until

STOCK = {"ADDONS": {}, "ROBOTSTXT_OBEY": True}
ONE_AT_A_TIME = {"CONCURRENT_REQUESTS_PER_DOMAIN": 1}
CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
error_log error.log;
events {{}}
http {{
    client_body_temp_path body;
    fastcgi_temp_path fastcgi;
    proxy_temp_path proxy;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    log_format short '$status $uri';
    access_log access.log short;
    limit_req_zone $server_port zone=by2:1m rate=60r/m;
    limit_req_zone $server_port zone=by20:1m rate=600r/m;
    server {{
        listen 127.0.0.1:{port};
        root .;
        location = /robots.txt {{ return 200 ""; }}
        location /open/ {{ try_files /page.html =404; }}
        location /2/ {{ limit_req zone=by2; try_files /page.html =404; }}
        location /20/ {{ limit_req zone=by20; try_files /page.html =404; }}
    }}
}}
"""


class Nginx:
    def __init__(self, program, folder, port):
        self._folder, self._port = folder, port
        (folder / "nginx.conf").write_text(CONFIG.format(port=port))
        (folder / "page.html").write_text("ok")
        self._command = [program, "-p", folder, "-c", "nginx.conf", "-e", "error.log"]
        self.start()

    def start(self):
        self._process = subprocess.Popen(self._command)
        wait_until(self._listens)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def urls(self, folder, pages=30):
        return [f"http://127.0.0.1:{self._port}/{folder}/{n}" for n in range(pages)]

    def statuses(self):
        lines = (self._folder / "access.log").read_text().splitlines()
        return [int(line.split()[0]) for line in lines if "robots.txt" not in line]

    def _listens(self):
        assert self._process.poll() is None, (self._folder / "error.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0


@pytest.fixture
def nginx(tmp_path):
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    if not program:
        (pytest.fail if os.environ.get("REQUIRE_NGINX") else pytest.skip)("needs nginx")
    with closing(reserve_port()) as reserved:
        server = Nginx(program, tmp_path, reserved.getsockname()[1])
        yield server
        server.stop()


@pytest.mark.parametrize(
    ("factor", "pages", "has_cache"), [(20, 50, False), (2, 10, True)], ids=["plain", "HTTPCACHE"]
)
def test_every_page_comes_through_limit_req(nginx, factor, pages, has_cache, tmp_path):
    cache = {"HTTPCACHE_ENABLED": has_cache, "HTTPCACHE_DIR": str(tmp_path / "cache")}
    urls = nginx.urls(factor, pages)
    result = crawl(urls, ONE_AT_A_TIME | {"DOWNLOAD_DELAY": 1 / factor} | cache, errors=True)
    assert sorted(result.ok) == sorted(urls)
    assert 503 in nginx.statuses()
    assert len(nginx.statuses()) <= 1.5 * pages + 15  # finding the rate takes a few refusals


def crawl_through_a_restart(nginx, settings):
    """Stop nginx after the tenth page, and start it again two seconds later."""
    got, comeback = [], threading.Timer(2, nginx.start)

    def stop_at_ten(response):
        got.append(response)
        if len(got) == 10:
            nginx.stop()
            comeback.start()

    try:
        handlers = {signals.response_received: stop_at_ten}
        return crawl(nginx.urls("open"), settings, signals=handlers, errors=True)
    finally:
        if comeback.ident:
            comeback.join()


def test_every_page_outlasts_a_restart(nginx):
    stock = crawl_through_a_restart(nginx, ONE_AT_A_TIME | STOCK)
    ours = crawl_through_a_restart(nginx, ONE_AT_A_TIME)
    assert stock.stats["downloader/exception_count"] > 0  # so the restart was felt
    assert sorted(ours.ok) == sorted(nginx.urls("open")), f"stock got {len(stock.ok)}"

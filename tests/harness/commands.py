import os
import subprocess
import sysconfig
from pathlib import Path

import pytest
from scrapy.cmdline import execute

from tests.harness.forking import Child, python_path

SPIDER = """
import scrapy

class Shop(scrapy.Spider):
    name = "shop"
    custom_settings = {"USER_AGENT": "ShopBot/1"}

class Picky(scrapy.Spider):
    name = "picky"

    def __init__(self, who):
        self.robotstxt_user_agent = who
        print("not JSON")

class Regional(scrapy.Spider):
    name = "regional"
    header = "Regional/1"
    custom_settings = {"DOWNLOADER_MIDDLEWARES": {"spiders.ByRegion": 400}}

    def closed(self, reason):
        print("not JSON")

class ByRegion:
    @classmethod
    def from_crawler(cls, crawler):
        cls.crawler = crawler
        return cls()

    def process_request(self, request):
        request.headers["User-Agent"] = self.crawler.spider.header
"""


@pytest.fixture
def scrapy(tmp_path, tmp_path_factory):
    """Run the `scrapy` command in the test's folder. Its `start` runs the real executable."""

    def start(*args, **options):
        command = [Path(sysconfig.get_path("scripts"), "scrapy"), *map(str, args)]
        paths = python_path(Path(__file__).with_name("confined"))
        environment = {**os.environ, "PYTHONPATH": paths}
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        return subprocess.Popen(command, cwd=tmp_path, env=environment, **pipes | options)

    def run(*args, stdin=b"", errors=False):
        folder = tmp_path_factory.mktemp("streams")
        streams = {name: folder / name for name in ("stdin", "stdout", "stderr")}
        streams["stdin"].write_bytes(stdin)
        child = Child(execute, ["scrapy", *map(str, args)], cwd=tmp_path, **streams)
        try:
            status = child.wait(90)
        finally:
            child.kill()
        out, err = (streams[name].read_bytes().decode() for name in ("stdout", "stderr"))
        assert errors or "Traceback" not in err, err
        return status, out, err

    run.start = start
    return run


@pytest.fixture
def project(tmp_path):
    (tmp_path / "scrapy.cfg").write_text("[settings]\ndefault = settings\n")
    (tmp_path / "spiders.py").write_text(SPIDER)
    (tmp_path / "settings.py").write_text(
        'ADDONS = {"scrapy_robots_rfc.Addon": 100}\n'
        'SPIDER_MODULES = ["spiders"]\n'
        'USER_AGENT = "ProjectBot/1"\n'
        'FEEDS = {"items.json": {"format": "json"}}\n'
        'ROBOTSTXT_RFC_AUDIT_FILE = "audit.jsonl"\n'
        "TELNETCONSOLE_ENABLED = REMOTE_CONTROL_ENABLED = False\n"
    )
    return tmp_path

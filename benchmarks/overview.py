"""How long `scrapy robots audit --html` takes for large logs, and its page to open in Chromium.

    python -m benchmarks.overview                               # 1,000,000 records, 10,000 hosts
    python -m benchmarks.overview --hosts 1000                  # a tenth of that
    python -m benchmarks.overview --picture docs/overview.png   # the picture in the docs

It needs the test-stacks extra, and `chromium` on PATH.
"""

import argparse
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.commands.made_up_logs import fleet


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--picture", help="save a picture of a small fleet's page here")
    parser.add_argument("--hosts", type=int, default=10_000)
    options = parser.parse_args()
    picture = options.picture
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        size = {} if picture else {"hosts": options.hosts, "days": 21, "drops": 5.7}
        logs, file = list(fleet(Path(folder), **size)), Path(folder, "overview.html")
        records = sum(log.read_bytes().count(b"\n") for log in logs)
        command = [sys.executable, "-m", "scrapy", "robots", "audit", "--html", file, *logs]
        subprocess.run(command, check=True)
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        print(f"{records:,} records: {used.ru_utime:.0f} s of CPU, {used.ru_maxrss / 1024:.0f} MiB")

        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1200, "height": 900})
        began = time.monotonic()
        page.goto(file.as_uri())
        page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        print(f"{file.stat().st_size / 1e6:.1f} MB, drawn after {time.monotonic() - began:.2f} s")
        if picture:
            page.screenshot(path=picture, full_page=True)


if __name__ == "__main__":
    main()

import json
from pathlib import Path

from scrapy.http import Headers, HtmlResponse

CASES = [
    json.loads(line)
    for line in Path(__file__).with_name("cases.jsonl").read_text("utf-8").splitlines()
]


def response_with(headers=(), html="", cls=HtmlResponse, **more):
    lines = Headers()
    for name, value in headers:
        lines.appendlist(name, value)
    body = html.encode() if isinstance(html, str) else html
    return cls("https://example.com/a", headers=lines, body=body, **more)

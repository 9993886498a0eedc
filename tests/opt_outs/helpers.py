import json
from pathlib import Path

from scrapy.http import Headers, HtmlResponse

from scrapy_robots_rfc._optouts.opt_outs import OptOut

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


def document(*contents):
    return f'<rsl xmlns="https://rslstandard.org/rsl">{"".join(contents)}</rsl>'


def content(*licenses, url="/"):
    return (
        f'<content url="{url}">{"".join(f"<license>{one}</license>" for one in licenses)}</content>'
    )


def permits(tokens):
    return f'<permits type="usage">{tokens}</permits>'


def prohibits(tokens):
    return f'<prohibits type="usage">{tokens}</prohibits>'


def down_for(seconds, failure, reply):
    """Answer with `failure` for that long after the first request."""
    times = []

    def answer(hit):
        times.append(hit.time)
        return failure if hit.time - times[0] < seconds else reply

    return answer


def opt_out_in(purposes, source, ask):
    """Return the first no that one reader gives, as the audit log would get it."""
    said = ((purpose, ask(purpose)) for purpose in purposes)
    return next(
        (OptOut(purpose, source, one) for purpose, one in said if one and not one.allowed), None
    )

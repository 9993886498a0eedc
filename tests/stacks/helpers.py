"""What the tests of stacks share: missing packages, and stand-ins for endpoints."""

import http.client
import importlib.util
import json
import os
import time
from urllib.parse import urljoin, urlsplit

import pytest

from tests.harness.web import Hit, Reply, rules

SHUT = rules("Disallow: /shut", "Disallow: /find?a=1&b")
NO_HOLD = {"ROBOTSTXT_RFC_HOLD": 0}


def needs(name, is_there=None):
    """Skip without a package, except where CI has installed them all."""
    is_there = importlib.util.find_spec(name) if is_there is None else is_there
    skips = not (is_there or os.environ.get("REQUIRE_STACKS"))
    return pytest.mark.skipif(skips, reason=f"needs {name}")


def only_for(header, word, reply, refusal):
    """Answer as a site that turns away every client without `word` in a header."""
    return lambda hit: reply if word in hit.headers.get(header, "") else refusal


def visit(url, headers=None, follow=False):
    """Fetch as an endpoint does for its client. Return the last URL and its reply."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc)
    path = parts._replace(scheme="", netloc="").geturl()
    connection.request("GET", path, headers={"Via": "endpoint", **(headers or {})})
    response = connection.getresponse()
    passed = {k: v for k, v in response.getheaders() if k != "Content-Length"}
    reply = Reply(response.read(), response.status, passed)
    connection.close()
    if follow and "Location" in passed:
        return visit(urljoin(url, passed["Location"]), headers, follow)
    return url, reply


def json_endpoint(web, answer):
    """Return a site that answers each POST with `answer(arguments)`, and keeps them in `calls`."""
    site = web.site()
    site.calls = []

    class Handler(site.RequestHandlerClass):
        def do_POST(self):
            site.hits.append(Hit(time.monotonic(), self.path, self.headers))
            site.calls.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            reply = answer(site.calls[-1])
            self.send_response_only(reply.status)
            for name, value in {**reply.headers, "Content-Length": len(reply.body)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.body)

    site.RequestHandlerClass = Handler
    return site


class Body:
    """A body without an end, which notes when its reader has hung up."""

    def __init__(self, chunk=b"#\n", pause=0.05):
        self.chunk, self.pause, self.sent, self.ended = chunk, pause, 0, False

    def __iter__(self):
        try:
            yield SHUT.encode()
            while self.sent < 200_000_000:
                time.sleep(self.pause)
                self.sent += len(self.chunk)
                yield self.chunk
        finally:
            self.ended = True


def endless():
    return Body(b"#" * 16383 + b"\n", pause=0)

"""A file comes back out of a browser's view of it. The event loop waits for that."""

import time

import pytest

from scrapy_robots_rfc._rfc.lines import SIZE_LIMIT
from scrapy_robots_rfc._rfc.text_view import file_in

VIEW = b"<html><body><pre>"
RULE = "Disallow: /é€Á😀"


def as_windows_1252(data):
    return "".join(bytes([n]).decode("cp1252", "ignore") or chr(n) for n in data)


@pytest.mark.parametrize(
    "shown", [RULE, as_windows_1252(RULE.encode()), RULE.encode().decode("latin-1")]
)
@pytest.mark.parametrize("end", [b"", b"</pre>", b"</PRE></body>"])
def test_the_bytes_are_those_that_were_served(shown, end):
    assert file_in(VIEW + shown.encode() + end) == RULE.encode()


@pytest.mark.parametrize("rest", [b"DISALLOW : /a", b"Crawl-Delay: 1"])
def test_rules_after_a_view_are_kept(rest):
    assert file_in(VIEW + b"a</pre>" + rest) == b"a</pre>" + rest


def test_a_page_with_tags_in_its_text_is_no_view():
    assert file_in(page := VIEW + b"a<b>c</b></pre>") == page


def test_an_accent_does_not_make_a_large_view_slow():
    def seconds(first):
        body = VIEW + first.encode() + b"a" * SIZE_LIMIT
        began = time.thread_time()
        file_in(body)
        return time.thread_time() - began

    # It takes twice as long, or over ten times if each character is looked up in a dict.
    assert min(seconds("é") for _ in range(5)) < 6 * min(seconds("e") for _ in range(5))

"""A file comes back out of a browser's view of it."""

import pytest

from scrapy_robots_rfc._core.bodies import file_in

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

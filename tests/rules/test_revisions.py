import pytest

from scrapy_robots_rfc._cli.audit.replay import reads_differently

ALL = "User-agent: *\n"


@pytest.mark.parametrize(
    ("text", "path", "differs"),
    [
        (ALL + "Disallow: /a\nCrawl-delay: 1", "/a", False),
        ("\ufeff" + ALL + "Disallow: /a", "/a", False),
        (ALL + "Disallow:\u00a0/a", "/a", True),
        (ALL + "Disallow:\u00a0/a", "/b", False),
        (ALL + "Disallow: /a # \u00a0<br>", "/a", False),
        (ALL + "Crawl-delay: 1\u200b", "/a", True),
        ("User-agent: *<br>Disallow: /a", "/a", True),
        ("<p>User-agent: *<br>Disallow: /a</p>", "/a", True),
        ("User-agent: b\nAllow: /\ufeff" + ALL + "Disallow: /a", "/a", True),
        ("User-agent: b, AcmeBot\nDisallow: /a", "/a", True),
        ("User-agent: b, c\nDisallow: /a", "/a", False),
        ("User-agent: AcmeBotä\nDisallow: /a", "/a", True),
        ("User-agent: Jäger\nDisallow: /a", "/a", False),
        (ALL + "Crawl-delay: 1\nUser-agent: b\nCrawl-delay: 9", "/a", True),
        (ALL + "Crawl-delay: 9\nUser-agent: b\nCrawl-delay: 1", "/a", False),
        (ALL + "Disallow: https://a.test/a", "/a", True),
        (ALL + "Disallow: https://b.test/a", "/https://b.test/a", True),
        (ALL + "Disallow: https://b.test/a", "/a", False),
        (ALL + "Disallow: /a", "/x/../a", True),
        (ALL + "Disallow: /a", "/x/../b", False),
        (ALL + "Disallow: /a", "/a/../b", False),
    ],
)
def test_only_a_feature_that_bears_on_the_request_counts(text, path, differs):
    assert reads_differently(text.encode(), "https://a.test" + path, ["AcmeBot"]) is differs

"""Files as people write and paste them, and URLs as servers resolve them."""

import pytest

from scrapy_robots_rfc import RobotsTxt, Verdict

ALL = "User-agent: *\n"


def policy(text, agent="AcmeBot"):
    return RobotsTxt.parse(text).policy(agent)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "blank", [*"\u00a0\u2007\u200b\u200e\u202f\u2060\u3000\ufeff", " \u00a0\u200b\t"], ids=ascii
)
@pytest.mark.parametrize("colon", ["_:_", "_"])
def test_odd_blanks_round_names_and_values(blank, colon, encoding):
    text = "\n_User-agent:AcmeBot_\n_Crawl-delay:2_\n_Disallow:/à_# c\n_Sitemap:/s_"
    robots = RobotsTxt.parse(text.replace(":", colon).replace("_", blank).encode(encoding))
    ours = robots.policy("AcmeBot")
    assert (ours.explain("/à").line, ours.crawl_delay, robots.sitemaps) == (4, 2, ["/s"])
    assert (ours.allows("/àb"), ours.allows("/é")) == (False, True)


@pytest.mark.parametrize("field", ["Disallow:\u00a0", "Disallow "])
def test_an_odd_blank_inside_a_path_is_part_of_it(field):
    ours = policy(f"{ALL}{field}/a\u00a0b")
    assert (ours.allows("/a%C2%A0b"), ours.allows("/a%20b")) == (False, True)


def test_a_value_of_odd_blanks_is_empty():
    assert policy(ALL + "Disallow:\u00a0").allows("/%C2%A0")


@pytest.mark.parametrize(
    "tag", ["<br>", "<BR/>", "<br />", "</br>", "<br\\>", '<br clear="all">', "<pre a=b>", "</PRE>"]
)
def test_tags_end_lines_and_keep_line_numbers(tag):
    ours = policy(
        "<p>|User-agent: *|# c|Disallow /a|\r\n|\nDisallow: /b||Allow: /b/c".replace("|", tag)
    )
    assert [ours.explain(path) for path in ("/a", "/b", "/b/c")] == [
        Verdict(False, "Disallow /a", 1),
        Verdict(False, "Disallow: /b", 3),
        Verdict(True, "Allow: /b/c", 3),
    ]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("<html><body>", "</body></html>"),
        ('<P class="a"> ', "</P>"),
        ("<pre><code>", "</code></pre>"),
    ],
)
def test_the_element_round_such_lines_is_no_part_of_them(before, after):
    ours = policy(f"{before}User-agent: *<br>Disallow: /a{after}")
    assert ours.explain("/a") == Verdict(False, "Disallow: /a", 1)


@pytest.mark.parametrize("last", ["Disallow: /a", "Disallow: /a\n# end", "Disallow: /a # c"])
def test_a_file_joined_to_one_with_no_last_line_end(last):
    text = f"User-agent: b\n{last}\ufeff{ALL}Disallow: /b"
    assert policy(text).explain("/b") == Verdict(False, "Disallow: /b", text.count("\n") + 1)
    assert (policy(text, "b").allows("/a"), policy(text, "b").allows("/b")) == (False, True)


@pytest.mark.parametrize("tag", ["</p>", "<brand>", "<prefix>", "<br-x>", "<br"])
def test_other_tags_stay_in_a_rule(tag):
    ours = policy(f"{ALL}Disallow: /a{tag}")
    assert (ours.allows("/a"), ours.allows(f"/a{tag}")) == (True, False)


@pytest.mark.parametrize(
    ("value", "agent", "named"),
    [
        ("a,AcmeBot,b", "AcmeBot", True),
        ("a ,\u00a0ACMEBOT, # c", "AcmeBot", True),
        ("a, *", "AcmeBot", True),
        ("*,a", "AcmeBot", True),
        ("Jäger, AcmeBot", "AcmeBot", True),
        ("AcmeBot, and others", "AcmeBot", True),
        ("a, AcmeBot-News", "AcmeBot", False),
        ("a b, AcmeBot", "AcmeBot", False),
        ("a # b, AcmeBot", "AcmeBot", False),
        ("JÄGER/2", "Jäger", True),
        ("Jäger", "Jäger/1.0".encode(), True),
        ("Яндекс", "яндекс", True),
        ("AcmeBot™", "AcmeBot", True),
        ("Jäger", "J", False),
        ("Ja\u0308ger", "Ja", False),
        ("J", "Jäger", False),
        (b"J\xe4ger", "J", False),
        (b"AcmeBot\xa0", "AcmeBot", True),
    ],
)
def test_names(value, agent, named):
    value = value if isinstance(value, bytes) else value.encode()
    assert policy(b"User-agent: %b\nDisallow: /" % value, agent).allows("/") is not named


@pytest.mark.parametrize(
    ("text", "delays"),
    [
        ("a|1|b|9", [1, 9]),
        ("a|1|b|Disallow: /x|9", [1, 9]),
        ("a|Request-rate: 1/2|b|9", [2, 9]),
        ("a|Crawl-delay: soon|b|9", [None, 9]),
        ("a|1|b|a|9", [9, 9]),
        ("a|1|b|9|a|3", [3, 9]),
        ("a|1|2|Disallow: /x|3|b", [3, None]),
        ("a|Sitemap: /s|b|9", [9, 9]),
    ],
)
def test_whose_delay(text, delays):
    fields = [
        "" if ":" in x else "Crawl-delay: " if x.isdigit() else "User-agent: "
        for x in text.split("|")
    ]
    body = "\n".join(map(str.__add__, fields, text.split("|")))
    assert [policy(body, agent).crawl_delay for agent in "ab"] == delays


@pytest.mark.parametrize(
    ("rule", "url", "blocked"),
    [
        ("HTTPS://Shop.Test/cart", "http://u:p@SHOP.test.:80/cart/1", True),
        ("https://shop.test:443/cart", b"https://shop.test:8443/cart", True),
        ("http://shop.test:8080/", "http://shop.test:8080/a", True),
        ("http://shop.test:8080/", "http://shop.test/a", False),
        ("https://shop.test", "https://shop.test/a", True),
        ("https://shop.test$", "https://shop.test/a", False),
        ("https://shop.test/*.pdf$", "https://shop.test/a.pdf", True),
        ("https://shop.test/*.pdf$", "https://a.test/shop.test/a.pdf", False),
        ("https://shop.test?q=%2F", "https://shop.test/?q=/", True),
        ("https://bücher.test/é", "https://xn--bcher-kva.test/%C3%A9", True),
        ("http://[::1]/a", "http://[::1]:81/a", True),
        ("https://shop.test/cart", "https://shop.test/x/../cart", True),
        ("https://shop.test/cart", "https://shop.test/Cart", False),
        ("https://shop.test/cart", "https://www.shop.test/cart", False),
        ("https://shop.test", "https://shop.test.example/", False),
        ("https://shop.test/", "https://shop.test@a.test/", False),
        ("https://shop.test/", "https://shop.test/robots.txt", False),
        ("https://shop.test/cart", "/cart", False),
        ("https://shop.test/cart", "https://a.test/https://shop.test/cart", False),
        ("https://*/cart", "https://a.test/cart", False),
    ],
)
def test_a_whole_url_as_a_rule(rule, url, blocked):
    expected = Verdict(False, f"Disallow: {rule}", 2) if blocked else Verdict(True)
    ours = policy(f"{ALL}Disallow: {rule}")
    assert (ours.explain(url), ours.allows(url)) == (expected, not blocked)


def test_a_whole_url_ranks_as_its_path_and_opens_nothing():
    ours = policy(ALL + "Disallow: http://a.test/b\nAllow: /bc\nAllow: /\nAllow: http://a.test/bd")
    assert [ours.allows(f"http://a.test/{x}") for x in ("b", "bc", "bd")] == [False, True, False]


@pytest.mark.parametrize(
    ("path", "line"),
    [
        *((f"/x/{dots}/private", 2) for dots in ("..", "%2e%2E", ".%2e", "./..", "../../..")),
        ("/private/../open", 2),
        ("/private/../robots.txt", 2),
        ("/robots.txt/../private", 2),
        ("/d/x/..", 3),
        ("/d/.?", None),
        ("/x/.../private", None),
        ("/x/..private", None),
        ("/x//../private", None),
    ],
)
def test_dot_segments(path, line):
    ours = policy(ALL + "Disallow: /private\nDisallow: /d/$")
    for url in (path, "https://a.test" + path):
        assert (ours.allows(url), ours.explain(url).line) == (line is None, line)


@pytest.mark.parametrize("offset", range(3))
def test_odd_blanks_are_read_where_a_long_line_is_cut(offset):
    blanks = " " * offset + "\N{THIN SPACE}" * 30_000
    assert not RobotsTxt.parse(f"User-agent: *\nDisallow:{blanks}/a").policy("Bot").allows("/a")

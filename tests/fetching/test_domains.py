import pytest
from tldextract import TLDExtract

from scrapy_robots_rfc._fetch.domains import domain_of, public_suffixes


@pytest.mark.parametrize(
    ("host", "domain"),
    [
        ("a.b.example.com", "example.com"),
        ("shop.example.co.uk", "example.co.uk"),
        ("a.xn--e1afmkfd.xn--p1ai", "xn--e1afmkfd.xn--p1ai"),
        ("alice.github.io", "github.io"),
        ("a.b.test", "a.b.test"),
        ("127.0.0.2", "127.0.0.2"),
        ("::1", "::1"),
        ("", ""),
    ],
)
def test_the_registered_domain(host, domain):
    assert domain_of(host) == domain


def test_every_rule_is_read_as_tldextract_reads_it():
    extract = TLDExtract(suffix_list_urls=(), cache_dir=None)
    hosts = ["a.b." + rule.lstrip("!").replace("*", "any") for rule in public_suffixes()]
    assert len(hosts) > 5000
    expected = [f"{parts.domain}.{parts.suffix}" for parts in map(extract, hosts)]
    assert list(map(domain_of, hosts)) == expected

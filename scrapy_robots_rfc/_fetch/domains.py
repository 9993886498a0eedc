"""Which host names share a registered domain, and so most likely a server."""

from functools import cache

from tldextract import TLDExtract


@cache
def public_suffixes() -> dict[str, None]:
    """Return the rules of the Public Suffix List that tldextract comes with. It downloads none.

    tldextract's own index is 17,000 objects, and the garbage collector's walks over them cost a
    crawl 4% of its CPU time. The collector would walk a set too, but skips a dict of strings.
    """
    return dict.fromkeys(map(_in_punycode, TLDExtract(suffix_list_urls=(), cache_dir=None).tlds))


def domain_of(host: str) -> str:
    """Return the registered domain. An address, or a name with an unknown suffix, is its own."""
    rules = public_suffixes()
    domain = rest = host
    while rest:
        parent = rest.partition(".")[2]
        if f"!{rest}" in rules:
            return rest
        if rest in rules or f"*.{parent}" in rules:
            return domain
        domain = rest
        rest = parent
    return host


def _in_punycode(rule: str) -> str:
    return ".".join(
        label if label.isascii() else "xn--" + label.encode("punycode").decode()
        for label in rule.split(".")
    )

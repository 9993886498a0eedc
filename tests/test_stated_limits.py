"""Each limit that the docs state is the one in the code.

The tests of a subject show that a limit takes effect, but many shrink it first, or import it. So
they would not notice a new value.
"""

import re
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest

import scrapy_robots_rfc
from tests.harness.crawling import ROOT

PACKAGE = Path(scrapy_robots_rfc.__file__).parent
UNITS = {
    "": 1,
    "s": 1,
    "minutes": 60,
    "hour": 3600,
    "days": 86400,
    "KiB": 2**10,
    "MiB": 2**20,
    "MB": 10**6,
}
NUMBERS = {"an": 1, "three": 3, "five": 5, "eight": 8, "tenth": 10}

# A module and a name in it; the figure as the docs write it; a word from the passage that has it.
LIMITS = [
    # Rules
    ("lines.SIZE_LIMIT", "2 MiB", "robots.txt"),
    ("matcher.WILDCARD_LIMIT", "5,000", "wildcards"),
    ("_lint.RFC_SIZE", "500 KiB", "too-large"),
    # Fetching
    ("answers.MAX_REDIRECTS", "five", "redirect"),
    ("copies.SHORTEST_MAX_AGE", "60 s", "max-age"),
    ("copies.LEAST_TURNS", "20", "refresh"),
    ("copies.FIRST_DENIAL_LASTS", "10 minutes", "403"),
    ("copies.GOOD_COPY_OUTLASTS_DENIAL", "7 days", "403"),
    ("copies.CACHE_BYTES", "256 MiB", "CACHE_SIZE"),
    ("config.Config.cache_size", "100000", "CACHE_SIZE"),
    ("config.Config.cache_ttl", "86400", "CACHE_TTL"),
    ("options.Options.timeout", "30", "RFC_TIMEOUT"),
    ("refreshes.LONGEST_WAIT", "5 s", "refresh"),
    ("attempts._LONGEST_API_WAIT", "an hour", "rate limit"),
    ("page_loads._LONGEST_WAIT", "5 s", "load"),
    # Waiting
    ("options.Options.max_crawl_delay", "300", "MAX_CRAWL_DELAY"),
    ("options.Options.hold", "120", "RFC_HOLD"),
    ("options.MOST_HOLDS", "eight", "backlog"),
    ("patience._LARGE_BACKLOG", "100", "backlog"),
    ("holds._FIRST_STEP", "1 s", "double"),
    ("patience.LONGEST_STEP", "30 s", "double"),
    ("downtime._SHORTEST_STEP", "4 s", "goes down again"),
    ("patience._SHORTEST_REST", "5 s", "given up"),
    ("patience.LONGEST_REST", "five minutes", "given up"),
    ("patience.LEAST_FOR_AN_ERROR", "15 s", "error"),
    ("patience.MANY_HOSTS", "three", "network"),
    ("holds._UNKNOWN_NAME_HOLD", "10 s", "resolve"),
    ("holds._MANY", "20", "closed port"),
    ("holds._DEAD_LIST_HOLD", "15 s", "closed port"),
    ("blame.PAGES_TO_GIVE_UP", "100", "in a row"),
    ("survey.SPREAD", "25", "samples"),
    ("blame._MOST_BY_CHANCE", "16", "tries"),
    ("blame._MOST_FAILURES", "32", "with those"),
    ("blame._LONG_RUN", "100", "top folder does nothing but fail"),
    ("canaries.LARGEST", "1 MB", "canary"),
    # Scheduling and stopping
    ("limits.WAITING_ROOM", "2,000", "memory"),
    ("lanes.ENOUGH_BACKLOG", "500", "needs_backout"),
    ("lanes.MOST_BACKLOG", "20,000", "needs_backout"),
    ("under_way._LOOKUP_AT_CLOSE", "5 s", "closing"),
    # Opt-outs
    ("tdmrep.SIZE_LIMIT", "512 KiB", "levels"),
    ("tdmrep.NESTING_LIMIT", "16", "levels"),
    ("rsl.SIZE_LIMIT", "512 KiB", "licence"),
    ("rsl.INLINE_LIMIT", "64 KiB", "inline"),
    ("sources.MOST_LINKS", "tenth", "links"),
    ("page.DIRECTIVES_LIMIT", "64 KiB", "directives"),
    # Stores and fleets
    ("client._LONGEST_HANG", "120 s", "reply"),
    ("client._LONGEST_CLOSE", "5 s", "exit"),
    ("protocol.LEASE", "20 s", "lease"),
    ("protocol.KEEP_COPY", "7 days", ":copy:"),
    ("protocol.KEEP_OUTAGE", "2 minutes", ":outage:"),
    ("copies.MAX_BYTES", "256 MiB", "oldest copies"),
    ("suspects.PATIENCE", "3 minutes", "worker"),
    # Reports and commands
    ("stats._HOSTS_NAMED", "100", "`other`"),
    ("audit._LINES_QUOTED", "100", "`added`"),
    ("records.LONGEST_RECORD_MIB", "64", "record"),
    ("sitemaps.SIZE_LIMIT", "50 MiB", "sitemap"),
    ("sources._MOST_SITEMAPS", "50,000", "sitemaps"),
    ("sources._MOST_INDEXES_DEEP", "3", "nested"),
]


@cache
def passages():
    """Return each paragraph, list item and table row of the docs, on one line."""
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    text = "\n\n".join(page.read_text("utf-8") for page in pages)
    return [" ".join(one.split()) for one in re.split(r"\n(?=\n|\||- )", text)]


def in_the_code(name):
    """A module goes by its last name, so that it may move to another folder."""
    stem, first, *more = name.split(".")
    paths = [*PACKAGE.rglob(f"{stem}.py"), *PACKAGE.rglob(f"{stem}/__init__.py")]
    [path] = [
        path for path in paths if re.search(rf"(?m)^(class |\w+, )?{first}\b", path.read_text())
    ]
    parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
    value = import_module(".".join(parts).removesuffix(".__init__"))
    for attribute in (first, *more):
        value = getattr(value, attribute)
    return value


@pytest.mark.parametrize(("name", "figure", "word"), LIMITS, ids=[limit[0] for limit in LIMITS])
def test_the_docs_and_the_code_agree(name, figure, word):
    number, _, unit = figure.partition(" ")
    assert in_the_code(name) == (NUMBERS.get(number) or int(number.replace(",", ""))) * UNITS[unit]
    stated = re.compile(rf"(?<![\w,.]){figure}(?!\w|[,.]\d)")
    assert any(word in passage and stated.search(passage) for passage in passages())

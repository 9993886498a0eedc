"""`released.pickle` was written by the second release, whose classes were in other modules."""

import pickle
from pathlib import Path

from scrapy_robots_rfc import Verdict

# It holds this file with the policies of "a" and "b" in use, a verdict, and a page's directives.
#   User-agent: a
#   Disallow: /*x
#   Allow: /ax$
#   User-agent: *
#   Disallow: http://h/*y
#   Disallow: /b
#   Content-Signal: /*p ai-train=no
RELEASED = Path(__file__).with_name("released.pickle")


def test_objects_that_a_release_pickled_still_work():
    robots, verdict, directives = pickle.loads(RELEASED.read_bytes())
    a, b = robots.policy("a"), robots.policy("b")
    assert (a.allows("/x"), a.allows("/ax")) == (False, True)
    assert b.explain("http://h/y") == Verdict(False, "Disallow: http://h/*y", 5)
    assert (b.permits("ai-train", "/p"), b.permits("ai-train", "/q")) == (False, None)
    assert b.explain("/b") == verdict
    assert (directives.noindex, directives.nofollow) == (True, False)

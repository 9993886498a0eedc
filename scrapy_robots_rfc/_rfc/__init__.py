"""Parsing robots.txt and matching URLs against it (RFC 9309): no Scrapy, no I/O, no clock."""

import sys

from . import matcher, purposes, rules

# A `RobotsTxt` or `Policy` that an earlier release pickled looks for its parts in these modules.
_MOVED = {"first_match": matcher, "screen": rules, "usage": purposes, "wildcards": matcher}
sys.modules.update({f"{__name__}.{name}": module for name, module in _MOVED.items()})

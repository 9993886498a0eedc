"""How long a copy of robots.txt stays fresh (RFC 9309 2.4)."""

DAY = 86400.0
SHORTEST_MAX_AGE = 60.0


def lifetime(ttl: float, max_age: float | None) -> float:
    """Return the seconds of freshness. A site's `max-age` can shorten `ttl`, never extend it."""
    return ttl if max_age is None else min(ttl, max(max_age, SHORTEST_MAX_AGE))

import pytest

from scrapy_robots_rfc._core.copies import lifetime


@pytest.mark.parametrize(
    ("ttl", "max_age", "seconds"),
    [(500, None, 500), (500, 100, 100), (500, 900, 500), (500, 0, 60), (10, 0, 10)],
)
def test_max_age_shortens_the_ttl_but_not_below_a_minute(ttl, max_age, seconds):
    assert lifetime(ttl, max_age) == seconds

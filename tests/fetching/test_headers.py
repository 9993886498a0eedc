"""Reading Retry-After, max-age and the marks of proxies, as sites really send them."""

import pytest
from hypothesis import given, strategies
from scrapy.http import Headers

from scrapy_robots_rfc._core.copies import DAY, lifetime
from scrapy_robots_rfc._core.headers import (
    is_challenge,
    max_age_in,
    ordered_pause_in,
    retry_after_in,
)
from scrapy_robots_rfc._stacks.proxies import proxy_error_in

NOW = 1_800_000_000  # Fri, 15 Jan 2027 08:00:00 GMT
IN_A_MINUTE = "Fri, 15 Jan 2027 08:01:00 GMT"


@pytest.mark.parametrize(
    ("header", "age", "ttl", "seconds"),
    [
        ("", "", DAY, DAY),
        ("public, max-age=600", "", DAY, 600),
        ("Max-Age=0", "", DAY, 60),
        ("max-age=" + "9" * 400, "", DAY, DAY),
        ("s-maxage=100, no-cache", "", DAY, DAY),
        ("max-age=5", "", 10, 10),
        ("max-age=3600", "3000", DAY, 600),
        ("max-age=3600", "3000, 12", DAY, 600),
        ("max-age=3600", "9000", DAY, 60),
        ("max-age=3600", "-5", DAY, 3600),
        ("", "3000", DAY, DAY),
    ],
)
def test_lifetime(header, age, ttl, seconds):
    headers = Headers({"Cache-Control": header, "Age": age})
    assert lifetime(ttl, max_age_in(headers)) == seconds


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        *[("7", 7), (" 1.5 ", 1.5), ('"7"', 7), ("120;duration=60", 120), ("86400000", 86400000)],
        *[("6s", 6), ("1m30s", 90), ("1H 2M", 3720), ("500ms", 0.5), ("2 minutes", 120)],
        *[(f"{NOW + 6}", 6), (f"{NOW + 6}.5", 6.5), (f"{NOW + 6}000", 6), (f"{NOW - 6}", None)],
        *[(IN_A_MINUTE, 60), ("Friday, 15-Jan-27 08:01:00 GMT", 60), ("2027-01-15T08:01:00Z", 60)],
        *[(f"{NOW + 6}000000", 6), (f"{NOW + 6}000000000", 6)],
        *[("2027-01-15 08:01:00 UTC", 60), ("2027-01-15 09:01:00.5 +0100 CET", 60.5)],
        *[("2027-01-15T03:01:00.500000000-05:00", 60.5), ("2027-13-15T08:01:00Z", None)],
        ("Fri Jan 15 08:01:00 2027", 60),
        ("Fri, 15 Jan 2027 07:00:00 GMT", None),
        *[(["5", "10"], 10), ("10, 5", 10), ("5, 10 minutes", 600), ("soon, 5", 5)],
        *[(f"5, {IN_A_MINUTE}", 60), ([IN_A_MINUTE, IN_A_MINUTE], 60), ([IN_A_MINUTE, "90"], 90)],
        *((junk, None) for junk in ("soon", "", "²", "-5", "nan", "inf", "5 bananas", "1e9")),
    ],
)
def test_retry_after(value, seconds):
    assert retry_after_in(Headers({"Retry-After": value}), NOW) == seconds


@pytest.mark.parametrize("value", [IN_A_MINUTE, f"{NOW + 60}"])
@pytest.mark.parametrize(("date", "seconds"), [("Fri, 15 Jan 2027 08:00:50 GMT", 10), ("junk", 60)])
def test_a_point_in_time_goes_by_the_responses_own_date(value, date, seconds):
    assert retry_after_in(Headers({"Retry-After": value, "Date": date}), NOW) == seconds


@given(strategies.lists(strategies.sampled_from([*"0123456789.,:-+ smhTZ", "Jan", "9" * 400])))
def test_no_retry_after_raises(parts):
    seconds = retry_after_in(Headers({"Retry-After": "".join(parts)}), NOW)
    assert seconds is None or seconds > 0


@pytest.mark.parametrize(
    ("status", "headers", "mark"),
    [
        (503, {"x-crawlera-error": "banned"}, "X-Crawlera-Error: banned"),
        (
            403,
            {"Proxy-Status": "p; error=http_request_denied"},
            "Proxy-Status: p; error=http_request_denied",
        ),
        (502, {"X-Brd-Error": "no http://u:pw@h \x1b"}, "X-Brd-Error: no http://h \\x1b"),
        (200, {"x-brd-err-code": "policy_20050"}, "X-Brd-Err-Code: policy_20050"),
        (200, {"x-brd-error-code": "captcha"}, "X-Brd-Error-Code: captcha"),
        (200, {"x-brd-error": "failed"}, "X-Brd-Error: failed"),
        (403, {"X-Error-Description": "restricted"}, "X-Error-Description: restricted"),
        (503, {"Proxy-Status": "p; received-status=503"}, None),
        (200, {"Zyte-Error-Type": "left over"}, None),
    ],
)
def test_a_proxys_own_error(status, headers, mark):
    assert proxy_error_in(status, Headers(headers), True) == mark


class AsSent(Headers):
    """Keeps the letter case of names, as a later Scrapy may."""

    def __iter__(self):
        return (name.lower() for name in super().__iter__())


def test_marks_are_found_in_any_letter_case():
    headers = AsSent({"zyte-error-type": "x", "cf-mitigated": "challenge"})
    assert (proxy_error_in(503, headers, False), is_challenge(headers)) == (
        "Zyte-Error-Type: x",
        True,
    )


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"X-RateLimit-Reset": "30"}, 30),
        (429, {"x-ratelimit-reset": str(NOW + 45), "x-ratelimit-remaining": "0"}, 45),
        (429, {"X-RateLimit-Reset": str((NOW + 45) * 1000)}, 45),
        (429, {"RateLimit-Reset": "30", "RateLimit-Remaining": "7"}, 0),
        (429, {"RateLimit": "limit=100, remaining=0, reset=30"}, 30),
        (429, {"RateLimit": "limit=100, remaining=3, reset=30"}, 0),
        (429, {"RateLimit": '"minute";r=0;t=30, "day";r=900;t=80000'}, 30),
        (429, {"Retry-After": "5", "X-RateLimit-Reset": "30"}, 5),
        (503, {"X-RateLimit-Reset": "30"}, 0),
    ],
)
def test_the_headers_of_a_rate_limit(status, headers, seconds):
    assert ordered_pause_in(status, Headers(headers), NOW)[0] == pytest.approx(seconds)

"""What a response shows of our own network."""

from scrapy_robots_rfc._backoff.patience import Patience


def after_a_doubt(settled_by):
    patience = Patience(0)
    for host in "abc":
        patience.no_response(host, now=1, since=1)
    assert patience.may_have_failed(sent=3, now=3)
    patience.response(now=4, sent=settled_by, is_canary=False)
    return patience


def test_a_slow_response_does_not_clear_our_network_of_a_later_failure():
    patience = after_a_doubt(settled_by=2)
    assert patience.may_have_failed(sent=3, now=5)
    assert not patience.may_have_failed(sent=3, now=10)  # no other host has failed since
    assert not patience.may_have_failed(sent=4.5, now=5)


def test_a_response_to_a_later_request_does():
    assert not after_a_doubt(settled_by=3.5).may_have_failed(sent=3, now=5)

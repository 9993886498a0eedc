"""The ports of the real servers, which the test workers share with each other."""

import socket
from urllib.parse import urlsplit

import pytest

from tests.harness.web import reserve_port


def of_a_site(web):
    return web.site().port


def of_a_stopped_site(web):
    site = web.site()
    site.stop()
    return site.port


def of_a_dead_url(web):
    return urlsplit(web.dead_url()).port


def assert_is_held(host, port):
    """A bind without SO_REUSEADDR fails on just the ports that a bind to port 0 passes over."""
    with socket.socket() as other, pytest.raises(OSError, match="in use"):
        other.bind((host, port))


@pytest.mark.parametrize("port_of", [of_a_site, of_a_stopped_site, of_a_dead_url])
def test_a_port_is_the_tests_own_on_every_address(web, port_of):
    port, host = port_of(web), web.new_host()
    assert_is_held("127.0.0.1", port)
    assert_is_held(host, port)
    with socket.socket() as client, pytest.raises(ConnectionRefusedError):
        client.connect((host, port))
    assert web.site(host=host, port=port).port == port


def test_so_is_a_port_for_another_server(web):
    with reserve_port() as reserved:
        assert_is_held(web.new_host(), reserved.getsockname()[1])

"""Keeps a test process off every network but 127.0.0.0/8."""

import socket
import sys

from scrapy.downloadermiddlewares import cookies
from tldextract import TLDExtract


def _refuse_others(event, args):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0].decode() if isinstance(args[0], bytes) else args[0]
        if host and not host.startswith("127."):
            raise socket.gaierror(socket.EAI_NONAME, "tests resolve no names")
    elif event == "socket.connect" and isinstance(args[1], tuple) and args[1][0][:4] != "127.":
        raise OSError(f"tests may not connect to {args[1][0]}")


def confine():
    sys.addaudithook(_refuse_others)
    # By default it downloads the public suffix list.
    cookies._split_domain = TLDExtract(suffix_list_urls=(), cache_dir=None)

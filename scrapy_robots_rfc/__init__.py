"""RFC 9309 robots.txt rules and Crawl-delay for Scrapy."""

from importlib import import_module
from typing import TYPE_CHECKING

from ._rfc.robots import Policy, RobotsTxt, Verdict

__all__ = [
    "Addon",
    "Policy",
    "RedisHostQueue",
    "RfcRobotParser",
    "Robots",
    "RobotsForbidden",
    "RobotsTxt",
    "RobotsTxtMiddleware",
    "Verdict",
    "abort_disallowed",
    "evidence",
    "page_directives",
    "request_forbidden",
    "robots_changed",
]

if TYPE_CHECKING:
    from ._admission.forbidden import RobotsForbidden, request_forbidden, robots_changed
    from ._crawl.addon import Addon
    from ._crawl.evidence import evidence
    from ._crawl.middleware import RobotsTxtMiddleware
    from ._crawl.robots import Robots
    from ._fetch.parser import RfcRobotParser
    from ._fleet.queue import RedisHostQueue
    from ._stacks import abort_disallowed
    from ._usage.responses import page_directives
else:
    # Loaded on first use, so that the engine alone does not import Scrapy.
    _LAZY = {
        "Addon": "._crawl.addon",
        "RedisHostQueue": "._fleet.queue",
        "RfcRobotParser": "._fetch.parser",
        "Robots": "._crawl.robots",
        "RobotsForbidden": "._admission.forbidden",
        "RobotsTxtMiddleware": "._crawl.middleware",
        "abort_disallowed": "._stacks",
        "evidence": "._crawl.evidence",
        "page_directives": "._usage.responses",
        "request_forbidden": "._admission.forbidden",
        "robots_changed": "._admission.forbidden",
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_LAZY[name], __name__), name)

"""The ways in which a request's trip ends before the network."""

from .._core.decision import Decision


class Interruption(Exception):
    """Raised on purpose. Anything else that comes from this package is a fault of ours."""


class Forbidden(Interruption):
    """The request is dropped."""

    def __init__(self, decision: Decision, cause: BaseException | None = None) -> None:
        self.decision = decision
        self.cause = cause


class Closing(Interruption):
    """The crawl is closing, or the request was cancelled."""


class HandBack(Interruption):
    """The request is to go back to the scheduler, and come again later."""


class Recalled(Interruption):
    """Something changed while the request stood in its downloader slot: it must be cleared anew."""


class GivenUp(Interruption):
    """The host has refused for too long, or asks for too long a pause."""


class InternalError(Interruption):
    """A fault of ours, already logged. It never passes for an unreachable site."""

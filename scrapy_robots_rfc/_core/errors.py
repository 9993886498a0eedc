"""The ways in which a request ends before it reaches the network, or a crawl before it starts."""


class Interruption(Exception):
    """Raised on purpose. Any other exception that comes from our own code is a fault of ours."""


class Closing(Interruption):
    """The crawl is closing, or nobody needs the request any more."""


class HandBack(Interruption):
    """The request is to go back to the scheduler, and to come again later."""


class PutBack(HandBack):
    """The request is to come again with this priority, after its host's other requests."""

    def __init__(self, priority: int) -> None:
        self.priority = priority


class Recalled(Interruption):
    """Something changed while the request stood in its downloader slot, so it must wait again."""


class GivenUp(Interruption):
    """The host has failed every page for too long, or asks for too long a pause."""


class PrivateAddress(Interruption):
    """A public site has named a URL in the crawler's own network, so we do not go there."""


class ApiError(Interruption):
    """A download API will never serve this site. The request fails with `__cause__`."""


class InternalError(Interruption):
    """A fault of ours, which has been logged. It never passes for an unreachable site."""


class SetupError(ValueError):
    """A bad setting, which stops the crawl. `NotConfigured` would let it go on unguarded."""

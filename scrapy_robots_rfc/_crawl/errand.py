"""What a command asks of the crawl that it runs in."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from .._admission.admission import OnReplaced
from .._admission.events import Listener
from .._fetch.records import FetchListener
from .._optouts.sources import FileSource

ERRAND = "_robotstxt_rfc_errand"  # the attribute of a command's spider class that holds it


class Errand(NamedTuple):
    """A crawl with an errand waits out no outage, and can read the files of every source."""

    listeners: Sequence[Listener] = ()
    listener_for: Callable[[FileSource], FetchListener] | None = None
    on_replaced: OnReplaced | None = None

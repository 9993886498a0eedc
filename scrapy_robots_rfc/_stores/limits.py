"""The spans, in seconds, that Redis and the state file have in common."""

from .._core.lifetime import DAY

KEEP_COPY = 7 * DAY  # past its freshness it still serves as the last good copy
KEEP_OUTAGE = 120.0  # past the time of the next attempt
LONGEST_PAUSE = 7 * DAY  # one absurd Retry-After must not close a host for good
NEARLY_DUE = 0.1  # a worker's timer for the next attempt may fire this early
SHORTEST_WAIT = 0.02  # for a turn that depends on what another worker does

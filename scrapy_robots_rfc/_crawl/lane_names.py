"""The names of lanes, which JOBDIR stores. Any other name is a slot's, as Scrapy writes it."""

import secrets

from .._admission.lanes import Lane
from .._rfc.origins import Origin, origin_of

_JUDGED = "rfc1"
_EXEMPT = "rfc1-exempt"
_KEPT = "rfc1-kept"


def name_for(origin: Origin | None, slot: str, exempt: bool) -> str:
    if origin is None:
        return slot
    name = f"{_EXEMPT if exempt else _JUDGED} {origin.name}"
    return name if slot == origin.host else f"{name} {slot}"


def new_run() -> str:
    return secrets.token_hex(4)


def kept_name(name: str, run: str) -> str:
    """Name the lane in which one run keeps what it could not load from the lane `name`."""
    return f"{_KEPT} {run} {_without_kept(name)}"


def lane_for(name: str, origin: Origin | None, slot: str, exempt: bool) -> Lane:
    if origin is None:
        return Lane(name, slot, slot, None, mixed=True)
    return Lane(name, slot, origin.host.rstrip("."), None if exempt else origin)


def lane_named(name: str) -> Lane:
    plain = _without_kept(name)
    kind, *rest = plain.split(" ", 2)
    if kind in (_JUDGED, _EXEMPT) and rest and (origin := origin_of(rest[0])):
        return lane_for(name, origin, rest[1] if len(rest) > 1 else origin.host, kind == _EXEMPT)
    return lane_for(name, None, plain, False)


def _without_kept(name: str) -> str:
    return name.split(" ", 2)[-1] if name.startswith(f"{_KEPT} ") else name

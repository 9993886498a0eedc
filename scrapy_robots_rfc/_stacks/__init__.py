"""All that names a browser, an API or a proxy vendor. base.py says how to add a stack."""

from .playwright import abort_disallowed

__all__ = ["abort_disallowed"]

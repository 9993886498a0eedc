"""A project may have copied these paths into its settings, to move a middleware."""

from .._usage.middlewares import NofollowMiddleware
from .._usage.middlewares import UsageMiddleware as WishesMiddleware

__all__ = ["NofollowMiddleware", "WishesMiddleware"]

"""A `PageDirectives` that an earlier release pickled looks for its class under this name."""

import sys

from ._optouts import page

sys.modules[f"{__name__}.directives"] = page

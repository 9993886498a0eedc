"""`License` lines, with which RSL points to a site's terms."""

import re
from collections.abc import Iterable

from .fields import FieldLine

LICENSE = "license"

# RSL asks for a whole URL. Other values are mostly notices in a page served as robots.txt.
is_license_url = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://\S+").fullmatch


def license_urls(lines: Iterable[FieldLine]) -> list[str]:
    return list(dict.fromkeys(line.value for line in lines if is_license_url(line.value)))

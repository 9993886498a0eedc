"""The files that audit logs hold, kept on the disk, since a broad crawl's do not fit in memory."""

import base64
import hashlib
import os
from typing import IO

from ..._rfc.robots import RobotsTxt


class Bodies:
    """Each body once, by its SHA-256. The digest None stands for a site that has no file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: dict[str, tuple[int, int]] = {}  # offset and size

    def __contains__(self, digest: str | None) -> bool:
        return digest is None or digest in self._places

    def add(self, digest: str | None, encoded: str) -> bool:
        """Keep a body that is given in Base64. Return False if it does not have that digest."""
        body = base64.b64decode(encoded, validate=True)
        if digest is None or hashlib.sha256(body).hexdigest() != digest:
            return False
        if digest not in self._places:
            self._places[digest] = self._file.seek(0, os.SEEK_END), self._file.write(body)
        return True

    def read(self, digest: str | None) -> bytes:
        if digest is None:
            return b""
        start, size = self._places[digest]
        self._file.seek(start)
        return self._file.read(size)

    def parse(self, digest: str | None) -> RobotsTxt:
        return RobotsTxt.parse(self.read(digest))

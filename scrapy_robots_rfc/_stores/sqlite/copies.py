"""Copies in the state file: one row for each origin, and each distinct body once."""

import hashlib
import sqlite3
import zlib

from ..._core.answers import Answer, has_rules
from ..protocol import KEEP_COPY, PREVIOUS, StoredCopy
from .file import pragma

SOURCE = "state_file"
MAX_BYTES = 256 * 2**20


def read(db: sqlite3.Connection, origin: str, now: float) -> StoredCopy | None:
    """Return an origin's copy. A damaged one counts as missing."""
    row = db.execute(
        "SELECT fetched, max_age, status, url, sha256, zlib FROM copies"
        " LEFT JOIN bodies ON bodies.id = body WHERE origin = ? AND fetched > ?",
        (origin, now - KEEP_COPY),
    ).fetchone()
    if not row:
        return None
    fetched, max_age, status, url, digest, packed = row
    try:
        body = zlib.decompress(packed) if has_rules(status) else None
        if body is not None and hashlib.sha256(body).digest() != digest:
            return None
        max_age = None if max_age is None else float(max_age)
        answer = Answer(url or _robots_url(origin), status, body, max_age=max_age, source=SOURCE)
        return StoredCopy(answer, max(now - fetched, 0.0))
    except (TypeError, ValueError, zlib.error):
        return None


def write(db: sqlite3.Connection, origin: str, copy: StoredCopy, now: float) -> None:
    answer, digest = copy.answer, None
    if answer.body is not None:
        digest = hashlib.sha256(answer.body).digest()
        db.execute(  # the update repairs a damaged body
            "INSERT INTO bodies (sha256, zlib) VALUES (?, ?) ON CONFLICT (sha256)"
            " DO UPDATE SET zlib = excluded.zlib WHERE zlib != excluded.zlib",
            (digest, zlib.compress(answer.body)),
        )
    url = None if answer.url == _robots_url(origin) else answer.url  # saves space
    db.execute(
        "INSERT INTO copies VALUES (?, ?, ?, ?, ?, (SELECT id FROM bodies WHERE sha256 = ?))"
        " ON CONFLICT (origin) DO UPDATE SET fetched = excluded.fetched, url = excluded.url,"
        " max_age = excluded.max_age, status = excluded.status, body = excluded.body",
        (origin, now - copy.age, answer.max_age, answer.status, url, digest),
    )


def evict(db: sqlite3.Connection) -> None:
    """Delete the oldest copies while the file's contents exceed `MAX_BYTES`."""
    most_pages = MAX_BYTES // pragma(db, "page_size")
    while pragma(db, "page_count") - pragma(db, "freelist_count") > most_pages:
        if not delete_oldest(db, 8, float("inf")):
            break


def delete_oldest(db: sqlite3.Connection, count: int, fetched_before: float) -> int:
    return db.execute(
        "DELETE FROM copies WHERE rowid IN"
        " (SELECT rowid FROM copies WHERE fetched < ? ORDER BY fetched LIMIT ?)",
        (fetched_before, count),
    ).rowcount


def _robots_url(origin: str) -> str:
    return f"{origin.removesuffix(PREVIOUS)}/robots.txt"

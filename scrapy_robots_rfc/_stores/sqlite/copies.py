"""Copies in the state file: one row for each agent's copy, and each distinct body once."""

import hashlib
import sqlite3
import zlib

from ..._core.answers import Answer, has_rules
from ..protocol import ANY_AGENT, KEEP_COPY, Key, StoredCopy
from .file import pragma

SOURCE = "state_file"
MAX_BYTES = 256 * 2**20


def read(
    db: sqlite3.Connection, key: Key, now: float, is_previous: bool = False
) -> StoredCopy | None:
    """Return the agent's own copy, or else one for any agent. A damaged one counts as missing."""
    row = db.execute(
        "SELECT fetched, max_age, status, url, is_challenge, sha256, zlib FROM copies"
        " LEFT JOIN bodies ON bodies.id = body WHERE address = ? AND agent IN (?, ?)"
        " AND is_previous = ? AND fetched > ? ORDER BY agent DESC",
        (*key, ANY_AGENT, is_previous, now - KEEP_COPY),
    ).fetchone()
    if not row:
        return None
    fetched, max_age, status, url, is_challenge, digest, packed = row
    try:
        body = zlib.decompress(packed) if has_rules(status) else None
        if body is not None and hashlib.sha256(body).digest() != digest:
            return None
        max_age = None if max_age is None else float(max_age)
        answer = Answer(
            url or _robots_url(key),
            status,
            body,
            is_challenge=bool(is_challenge),
            max_age=max_age,
            source=SOURCE,
        )
        return StoredCopy(answer, max(now - fetched, 0.0))
    except (TypeError, ValueError, zlib.error):
        return None


def write(
    db: sqlite3.Connection, key: Key, copy: StoredCopy, now: float, is_previous: bool = False
) -> None:
    answer = copy.answer
    digest = None
    if answer.body is not None:
        digest = hashlib.sha256(answer.body).digest()
        db.execute(  # the update repairs a damaged body
            "INSERT INTO bodies (sha256, zlib) VALUES (?, ?) ON CONFLICT (sha256)"
            " DO UPDATE SET zlib = excluded.zlib WHERE zlib != excluded.zlib",
            (digest, zlib.compress(answer.body)),
        )
    url = None if answer.url == _robots_url(key) else answer.url  # saves space
    fetched = now - copy.age
    db.execute(
        "INSERT INTO copies VALUES (?, ?, ?, ?, ?, ?, ?, (SELECT id FROM bodies WHERE sha256 = ?),"
        " ?) ON CONFLICT (address, agent, is_previous) DO UPDATE SET fetched = excluded.fetched,"
        " url = excluded.url, max_age = excluded.max_age, status = excluded.status,"
        " body = excluded.body, is_challenge = excluded.is_challenge",
        (
            *key,
            is_previous,
            fetched,
            answer.max_age,
            answer.status,
            url,
            digest,
            answer.is_challenge,
        ),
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


def _robots_url(key: Key) -> str:
    return f"{key.address}/robots.txt"

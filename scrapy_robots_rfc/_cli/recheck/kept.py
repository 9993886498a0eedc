"""The file that `--keep` writes: the allowed records, as they stand in the inputs."""

import gzip
import io
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryFile

from ..inputs import STDIN
from ..reading.records import (
    AUDIT_LOG,
    CSV,
    JSON,
    JSON_LINES,
    SITEMAP,
    SITEMAP_INDEX,
    TEXT,
    URL_LIST,
    Layout,
    UrlRecord,
)
from ..terminal import InputError
from .datasets import Dataset

# The formats that a name promises. Nothing is converted, so the inputs must have one of them.
_FORMATS = {
    **dict.fromkeys((".jl", ".jsonl", ".ndjson"), (JSON_LINES, AUDIT_LOG)),
    **dict.fromkeys((".csv", ".tsv"), (CSV, URL_LIST)),
    **dict.fromkeys((".atom", ".rss", ".xml"), (SITEMAP,)),
    ".json": (JSON, JSON_LINES, AUDIT_LOG),
    **dict.fromkeys((".bz2", ".parquet", ".xlsx", ".xz", ".zip", ".zst"), ()),
}


class KeptFile:
    """Finds out at the start whether the file can be written, since a run may take hours."""

    def __init__(self, name: str, datasets: list[Dataset]) -> None:
        self.name = name
        self._path = path = Path(os.path.realpath(name))
        self._is_gzipped = name.lower().endswith(".gz")
        if name == STDIN or not name or (os.path.exists(name) and not path.is_file()):
            raise InputError(f'--keep needs the name of a plain file, and "{name}" is none')
        for dataset in datasets:
            if path.exists() and os.path.samestat(path.stat(), dataset.stat):
                raise InputError(f"--keep {name} would overwrite the input {dataset.name}")
            if dataset.layout.format == SITEMAP_INDEX:
                raise InputError(
                    f"--keep copies the entries of pages, and {dataset.name} only lists other"
                    " sitemaps; download those, and give them in its place"
                )
        filled = [one for one in datasets if not one.is_empty]
        self._layout = _common_layout(filled or datasets)
        promised = _FORMATS.get(Path(name.lower().removesuffix(".gz")).suffix)
        if filled and promised is not None and self._layout.format not in promised:
            raise InputError(
                f"--keep converts nothing, and the name {name} does not fit the input's format,"
                f" {self._layout.format}; only .gz may be added"
            )
        try:
            TemporaryFile(dir=path.parent).close()
        except OSError as error:
            raise self._failure(error) from None

    def write(self, records: Iterable[UrlRecord]) -> None:
        """Write to a temporary name, and rename the file once it is whole and on the disk."""
        part = self._path.with_name(f".{secrets.token_hex(4)}.part")
        try:
            with part.open("xb") as file:
                if self._path.exists():
                    shutil.copymode(self._path, part)
                packer = gzip.GzipFile("", "wb", 6, file) if self._is_gzipped else nullcontext(file)
                with packer as binary:
                    text = io.TextIOWrapper(binary, **TEXT)
                    text.writelines(_texts(self._layout, records))
                    text.detach()
                file.flush()
                os.fsync(file.fileno())
            part.replace(self._path)
        except OSError as error:
            raise self._failure(error) from None
        finally:
            part.unlink(missing_ok=True)

    def _failure(self, error: OSError) -> InputError:
        return InputError(f"cannot write {self.name}: {error.strerror}")


def _common_layout(datasets: list[Dataset]) -> Layout:
    first = datasets[0]
    for other in datasets:
        if other.layout.format != first.layout.format:
            problem = f"formats ({first.layout.format} and {other.layout.format})"
        elif other.layout._replace(head="", tail="") != first.layout._replace(head="", tail=""):
            problem = "root tags" if first.layout.format == SITEMAP else "columns or separators"
        else:
            continue
        raise InputError(
            f"--keep writes one file, and {first.name} and {other.name} have different {problem};"
            " recheck them one by one"
        )
    return first.layout


def _texts(layout: Layout, records: Iterable[UrlRecord]) -> Iterator[str]:
    yield (last := layout.head)
    if layout.format == SITEMAP:
        yield from (record.text for record in records)
        yield layout.tail
        return
    if layout.format == JSON:
        yield "["
        for number, record in enumerate(records):
            yield (",\n" if number else "\n") + record.text
        yield "\n]"
        return
    columns = layout.columns
    for record in records:
        if last.lstrip("\ufeff") and not last.endswith(("\n", "\r")):  # an input had no line end
            yield "\r\n" if layout.head.endswith("\r\n") else "\n"
        if record.layout.columns != columns:  # a later crawl has appended other columns
            columns = record.layout.columns
            yield record.layout.head
        yield (last := record.text)

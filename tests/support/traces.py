"""Searches everything that is stored in a folder for planted values."""

import gzip
import html
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pyarrow.parquet as pq
from pyiceberg.avro.file import AvroFile

from cdclog.iceberg.scan import LiteralFileIO

_BOUND = 16  # Iceberg cuts a column's bounds off after so many characters.


def traces(folder, *values):
    """Each place that holds one of the values, as `file (part): value`.

    A value is text, bytes or a whole number. Plant one that cannot turn up by chance, in its first 16
    characters. A file that cannot be decoded raises.
    """
    return [
        f"{file.relative_to(folder)} ({part}): {value!r}"
        for file in sorted(Path(folder).rglob("*"))
        if file.is_file()
        for part, content in _parts(file)
        for value in values
        if any(form in content for form in _forms(value))
    ]


def _forms(value):
    if isinstance(value, int):
        size = 4 if -(2**31) <= value < 2**31 else 8
        return [str(value).encode(), *(value.to_bytes(size, end, signed=True) for end in ("little", "big"))]
    raw = (value.encode() if isinstance(value, str) else value)[:_BOUND]
    return [raw, raw.hex().encode(), raw.hex().upper().encode()]


def _parts(file):
    data = file.read_bytes()
    yield "name", file.name.encode()
    yield "bytes", data  # with a database's free pages, and a Parquet footer
    if data.startswith(b"PAR1"):
        with file.open("rb") as stream:
            parquet = pq.ParquetFile(stream)
            yield "statistics", _flat(parquet.metadata.to_dict())
            yield "rows", _flat([_values(column) for column in parquet.read().columns])
    elif data.startswith(b"Obj\x01"):
        with AvroFile(LiteralFileIO().new_input(str(file))) as records:
            yield "records", _flat(list(records))
    elif data.startswith(b"SQLite format 3"):
        with closing(sqlite3.connect(f"file:{quote(str(file))}?mode=ro", uri=True)) as database:
            yield "rows", "\n".join(database.iterdump()).encode()
    elif data.startswith(b"\x1f\x8b"):
        yield "unpacked", gzip.decompress(data)
    elif file.suffix == ".html":
        yield "text", html.unescape(data.decode()).encode()
    elif file.suffix in (".json", ".jsonl"):
        yield "text", data.decode("raw_unicode_escape", "replace").encode(errors="replace")


def _values(column):
    try:
        return column.to_pylist()
    except OverflowError:  # a time that Python cannot hold
        return column.cast("int64").to_pylist()


def _flat(value):
    if isinstance(value, bytes):
        return value
    if isinstance(value, Mapping):
        return _flat(list(value.items()))
    if isinstance(value, str) or not hasattr(value, "__len__"):
        return str(value).encode()
    return b"\n".join(_flat(value[n]) for n in range(len(value)))

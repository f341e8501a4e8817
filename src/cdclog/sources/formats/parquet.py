"""Reads Parquet files, a few row groups at a time. In messages, a row's number serves as its line."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cdclog.engine.columnar.arrays import Ints
from cdclog.errors import InputError
from cdclog.filesystem import open_input
from cdclog.sources.bad_records import FileError
from cdclog.sources.files.compression import TruncatedFileError
from cdclog.sources.splits import Split
from cdclog.sources.tabular.raw_batch import ColumnResolver, RawBatch

MAGIC = b"PAR1"
SPLIT_ROWS = 250_000

_BATCH_ROWS = 65_536
_BATCH_BYTES = 32 * 2**20
_PANDAS_INDEX = "__index_level_"


def _opened(stream: IO[bytes]) -> pq.ParquetFile:
    if not last_bytes(stream).endswith(MAGIC):
        raise TruncatedFileError("this Parquet file is cut short")
    try:
        # Spark writes timestamps as INT96, and in nanoseconds the far ones would overflow unnoticed.
        return pq.ParquetFile(stream, coerce_int96_timestamp_unit="us", buffer_size=2**20, pre_buffer=False)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise FileError(f"this Parquet file is damaged: {_first_line(error)}") from None


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def last_bytes(stream: IO[bytes]) -> bytes:
    """Its footer lies here, so they change when anything does."""
    stream.seek(max(0, stream.seek(0, 2) - 2**16))
    return stream.read()


def column_names(stream: IO[bytes]) -> list[str]:
    return _names(_opened(stream))


def _names(file: pq.ParquetFile) -> list[str]:
    return [name for name in file.schema_arrow.names if not name.startswith(_PANDAS_INDEX)]


def text_columns(
    stream: IO[bytes], is_wanted: Callable[[str], bool]
) -> Iterator[tuple[Ints, pa.RecordBatch]]:
    """Those of the wanted columns that hold strings, a batch at a time, with the rows' numbers."""
    file, row = _opened(stream), 1
    strings = (pa.string(), pa.large_string())
    kinds = {
        f.name: f.type.value_type if pa.types.is_dictionary(f.type) else f.type for f in file.schema_arrow
    }
    names = [name for name, kind in kinds.items() if kind in strings and is_wanted(name)]
    with suppress(pa.ArrowException, OSError):  # The reader reports damage.
        for batch in file.iter_batches(_BATCH_ROWS, columns=names, use_threads=False) if names else ():
            yield np.arange(row, row := row + len(batch)), batch


def row_groups(stream: IO[bytes]) -> Iterator[tuple[int, int, int]]:
    """For each split: its first row group, and how many groups and rows it has."""
    metadata, first, rows = _opened(stream).metadata, 0, 0
    for group in range(metadata.num_row_groups):
        rows += metadata.row_group(group).num_rows
        if rows >= SPLIT_ROWS or (rows > 0 and group + 1 == metadata.num_row_groups):
            yield first, group + 1 - first, rows
            first, rows = group + 1, 0


def raw_batches(split: Split, resolver: ColumnResolver) -> Iterator[RawBatch]:
    done = 0
    for batch in _batches(split):
        yield _raw_batch(split, resolver, batch, np.arange(done, done + len(batch)))
        done += len(batch)


def _batches(split: Split) -> Iterator[pa.RecordBatch]:
    with open_input(split.source.location) as stream:
        split.verified(last_bytes(stream))
        file, groups = _opened(stream), range(split.start.offset, split.start.offset + split.size)
        size = sum(file.metadata.row_group(group).total_byte_size for group in groups)
        rows = max(1, min(_BATCH_ROWS, _BATCH_BYTES * split.writes // max(size, 1)))
        names = _names(file)
        try:
            for batch in file.iter_batches(rows, list(groups), use_threads=False):
                yield batch.select(names)
        except (pa.ArrowException, OSError) as error:
            place = f"{split.source.name}:{split.start.line}:1"
            raise InputError(f"{place}: this Parquet file is damaged: {_first_line(error)}") from None


def _raw_batch(split: Split, resolver: ColumnResolver, batch: pa.RecordBatch, numbers: Ints) -> RawBatch:
    names, lines = resolver.resolve(batch.schema.names), split.start.line + numbers

    def place_of(row: int, name: str | None) -> tuple[int, int]:
        return int(lines[row]), names.index(name) + 1 if name in names else 1

    cells = dict(zip(names, batch.columns, strict=True))
    return RawBatch(split, resolver.table, cells, numbers, lines, partial(_text, batch), place_of)


def row_texts(split: Split) -> Iterator[bytes]:
    return (_text(batch, row) for batch in _batches(split) for row in range(len(batch)))


class RowText(bytes):
    """A row as JSON, for people. That loses types, so it comes with the row itself."""

    batch: pa.RecordBatch
    row: int

    def as_file(self) -> bytes:
        return to_file(pa.table(self.batch.slice(self.row, 1)))


def to_file(rows: pa.Table) -> bytes:
    """One row group. A dictionary or the file's metadata would bring along other rows' values."""
    sink, plain = pa.BufferOutputStream(), rows.replace_schema_metadata()
    pq.write_table(plain, sink, len(rows), use_dictionary=False, write_statistics=False, compression="none")
    return bytes(sink.getvalue())


def from_file(data: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)


def _text(batch: pa.RecordBatch, row: int) -> bytes:
    shown = {name: _shown(batch[name][row]) for name in batch.schema.names}
    text = RowText(json.dumps(shown, default=str).encode())
    text.batch, text.row = batch, row
    return text


def _shown(cell: pa.Scalar) -> object:
    try:
        value = cell.as_py()
    except (ValueError, OverflowError):  # A time beyond Python's range, or broken text.
        return getattr(cell, "value", None)
    return f"0x{value.hex()}" if isinstance(value, bytes) else value

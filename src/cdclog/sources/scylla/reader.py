"""Reads a split of a cluster's log or base table into raw batches, like those of an exported file."""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import LOG_SUFFIX, Table
from cdclog.cql.types import CqlType
from cdclog.cql.values.literals import identifier
from cdclog.engine import log_schema
from cdclog.engine.columnar.arrays import Bools, Ints, present
from cdclog.engine.ring.streams import vnode_index_in
from cdclog.errors import InputError
from cdclog.filesystem import open_input
from cdclog.sources import wire_values
from cdclog.sources.bad_records import BadRecords
from cdclog.sources.scylla import snapshot
from cdclog.sources.scylla.client import Connection, Request, Row
from cdclog.sources.scylla.config import Address, ClusterSettings
from cdclog.sources.scylla.offsets import check_in_time
from cdclog.sources.scylla.splits import SCAN_JSON, LogScan, Streams, TokenScan
from cdclog.sources.splits import Split
from cdclog.sources.tabular.raw_batch import RawBatch
from cdclog.times import MILLISECOND

BATCH_ROWS = 32_768
_BATCH_BYTES = 16 * 2**20
ID_BYTES = 16
# ScyllaDB refuses more than 100 partition keys in a query.
MAX_IDS_PER_QUERY = 64


def read_split(split: Split, table: Table, settings: ClusterSettings) -> Iterator[RawBatch]:
    scan = SCAN_JSON.validate_python(split.scan)
    with Connection(settings.at(Address.parse(split.source.name))) as connection:
        batcher = _Batcher(split, table)
        if isinstance(scan, LogScan):
            for batch in batcher.of_log(_log_pages(connection, split.source.name, table, scan)):
                batch.renamed_until = scan.renamed_until
                yield batch
        else:
            yield from batcher.of_table(connection, scan)


@dataclass
class _Batcher:
    split: Split
    table: Table
    done: int = 0  # records

    def of_log(self, pages: Iterable[Sequence[Row]]) -> Iterator[_ClusterBatch]:
        columns, buffer = log_schema.log_columns(self.table), _RowBuffer()
        for page in pages:
            buffer.add(page)
            if buffer.is_full:
                # A CDC batch that two raw batches share would have to be joined by a shuffle.
                rows, last = buffer.rows, buffer.rows[-1][:2]
                cut = next((n for n in range(len(rows), 0, -1) if rows[n - 1][:2] != last), len(rows))
                yield self._log_batch(rows[:cut], columns)
                buffer = _RowBuffer()
                buffer.add(rows[cut:])
        if buffer.rows:
            yield self._log_batch(buffer.rows, columns)

    def of_table(self, connection: Connection, scan: TokenScan) -> Iterator[RawBatch]:
        skew, buffer = connection.now() - time.monotonic_ns() // 1000, _RowBuffer()
        read_at: list[int] = []
        for page in snapshot.table_pages(connection, self.table, scan, snapshot.selection(self.table)):
            buffer.add(rows := [row for row in page if snapshot.has_contents(self.table, row)])
            read_at += [skew + time.monotonic_ns() // 1000] * len(rows)
            if buffer.is_full:
                yield self._table_batch(buffer.rows, np.array(read_at))
                buffer, read_at = _RowBuffer(), []
        if buffer.rows:
            yield self._table_batch(buffer.rows, np.array(read_at))

    def _log_batch(self, rows: Sequence[Row], columns: dict[str, CqlType]) -> _ClusterBatch:
        cells, errors = _decoded(rows, columns)
        return self._batch(_Fetched(rows, list(columns), 2), cells, errors)

    def _table_batch(self, rows: Sequence[Row], read_at: Ints) -> RawBatch:
        columns = snapshot.selection(self.table)
        selected, errors = _decoded(rows, columns)
        cells, keys = (
            snapshot.as_cells(self.table, rows, selected),
            sum(c.is_key for c in self.table.current.columns),
        )
        raw = self._batch(_Fetched(rows, list(columns), keys), cells, errors)
        raw.exported_at = read_at
        # A null is the lack of a cell, so it must never delete.
        raw.given = {name: present(column) for name, column in cells.items()}
        return raw

    def _batch(self, fetched: _Fetched, cells: dict[str, pa.Array], errors: dict[int, str]) -> _ClusterBatch:
        numbers = self.done + np.arange(len(fetched.rows))
        self.done += len(numbers)
        if self.done > self.split.writes:
            raise InputError(
                f"{self.split.source.name} has more rows than one run can number: "
                "read fewer tables at once, or raise cluster.tasks"
            )
        lines = numbers + 1
        raw = _ClusterBatch(
            self.split, self.table, cells, numbers, lines, fetched.text, lambda row, _: (int(lines[row]), 1)
        )
        raw.fetched, raw.errors = fetched, {row: ("", cause) for row, cause in errors.items()}
        return raw


class _RowBuffer:
    def __init__(self) -> None:
        self.rows: list[Row] = []
        self._bytes = 0

    def add(self, rows: Sequence[Row]) -> None:
        self.rows += rows
        self._bytes += sum(len(cell) for row in rows for cell in row if cell)

    @property
    def is_full(self) -> bool:
        return len(self.rows) >= BATCH_ROWS or self._bytes >= _BATCH_BYTES


@dataclass(frozen=True)
class _Fetched:
    """The rows as they came, for the message and the text of a bad record."""

    rows: Sequence[Row]
    names: list[str]
    keys: int  # how many leading cells say which row it is

    def text(self, record: int) -> bytes:
        cells = zip(self.names, self.rows[record], strict=True)
        return json.dumps(
            {name: None if cell is None else f"0x{cell.hex()}" for name, cell in cells}
        ).encode()

    def key(self, record: int) -> str:
        cells = zip(self.names[: self.keys], self.rows[record], strict=False)
        return ", ".join(
            f"{name} = {uuid.UUID(bytes=cell) if name == log_schema.TIME else f'0x{cell[:64].hex()}'}"
            for name, cell in cells
            if cell is not None
        )


class _ClusterBatch(RawBatch):
    fetched: _Fetched

    def report(self, bad_records: BadRecords) -> Bools:
        """A row's number would not help anyone to find it."""
        for row, (name, cause) in self.errors.items():
            self.errors[row] = name, f"{cause} (where {self.fetched.key(row)})"
        return super().report(bad_records)


def _decoded(rows: Sequence[Row], columns: dict[str, CqlType]) -> tuple[dict[str, pa.Array], dict[int, str]]:
    arrays: dict[str, pa.Array] = {}
    errors: dict[int, str] = {}
    for (name, type_), cells in zip(columns.items(), zip(*rows, strict=True), strict=True):
        found = wire_values.column(cells, type_)
        arrays[name] = found.values
        errors = {row: f"column {name}: {cause}" for row, cause in found.errors.items()} | errors
    return arrays, errors


def log_query(table: Table, columns: Iterable[str]) -> str:
    """It takes a list of stream ids, and two bounds in milliseconds."""
    stream, time = identifier(log_schema.STREAM_ID), identifier(log_schema.TIME)
    return (
        f"SELECT {', '.join(map(identifier, columns))} "
        f"FROM {identifier(table.keyspace, table.name + LOG_SUFFIX)} "
        f"WHERE {stream} IN ? AND {time} >= minTimeuuid(?) AND {time} < minTimeuuid(?)"
    )


def _log_pages(connection: Connection, name: str, table: Table, scan: LogScan) -> Iterator[Sequence[Row]]:
    """The rows have the columns of `log_schema.log_columns`."""
    cql = log_query(table, log_schema.log_columns(table))
    for window, streams in scan.windows:
        bounds = window.begin // MILLISECOND, window.end // MILLISECOND
        for stream_ids in _stream_id_lists(streams):
            yield from stream_pages(connection, cql, stream_ids, bounds)
        # The TTL goes on running while we read.
        check_in_time(name, window, connection.now())


def stream_pages(
    connection: Connection, cql: str, stream_ids: list[bytes], bounds: tuple[int, int]
) -> Iterator[Sequence[Row]]:
    """For each page of an IN, ScyllaDB reads a page of every stream that is left, and drops the surplus.

    So only one page is asked of them all, which is enough unless there is a backlog.
    """
    if len(stream_ids) > 1:
        rows, has_more = connection.page(Request(cql, [stream_ids, *bounds]))
        # The page may end within its last stream, so that one is read again.
        rows = [row for row in rows if row[0] != rows[-1][0]] if has_more else rows
        yield rows
        done = {row[0] for row in rows}
        stream_ids = [id_ for id_ in stream_ids if has_more and id_ not in done]
    for id_ in stream_ids:
        yield from connection.pages(Request(cql, [[id_], *bounds]))


def _stream_id_lists(streams: Streams) -> Iterator[list[bytes]]:
    """The streams of one vnode have the same replicas."""
    with open_input(streams.file) as file:
        file.seek(streams.first * ID_BYTES)
        data = file.read(streams.number * ID_BYTES)
    ids = (data[at : at + ID_BYTES] for at in range(0, len(data), ID_BYTES))
    for _, members in groupby(ids, vnode_index_in):
        vnode = list(members)
        yield from (vnode[at : at + MAX_IDS_PER_QUERY] for at in range(0, len(vnode), MAX_IDS_PER_QUERY))

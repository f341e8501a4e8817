"""A split of a cluster's table as sheets, which go the way of an exported file's."""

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
from cdclog.sources.bad_records import BadRecords
from cdclog.sources.files.listing import open_input
from cdclog.sources.scylla import decoding, snapshot
from cdclog.sources.scylla.client import Connection, Request, Row
from cdclog.sources.scylla.config import Address, ClusterSettings
from cdclog.sources.scylla.offsets import check_in_time
from cdclog.sources.scylla.splits import SCAN_JSON, LogScan, Streams, TokenScan
from cdclog.sources.splits import Split
from cdclog.sources.tabular.raw_batch import RawBatch
from cdclog.times import MILLISECOND

SHEET_ROWS = 32_768
_SHEET_BYTES = 16 * 2**20
ID_BYTES = 16
# ScyllaDB refuses more than 100 partition keys in a query.
_MAX_GROUP = 64


def sheets(split: Split, table: Table, settings: ClusterSettings) -> Iterator[RawBatch]:
    scan = SCAN_JSON.validate_python(split.scan)
    with Connection(settings.at(Address.parse(split.source.name))) as connection:
        cutter = _Cutter(split, table)
        if isinstance(scan, LogScan):
            yield from cutter.of_log(log_pages(connection, split.source.name, table, scan))
        else:
            yield from cutter.of_table(connection, scan)


@dataclass
class _Cutter:
    split: Split
    table: Table
    done: int = 0  # records

    def of_log(self, pages: Iterable[Sequence[Row]]) -> Iterator[RawBatch]:
        columns, held = log_schema.log_columns(self.table), _Held()
        for page in pages:
            held.add(page)
            if held.is_full:
                # A group that two sheets share would have to be joined by a shuffle.
                rows, last = held.rows, held.rows[-1][:2]
                cut = next((n for n in range(len(rows), 0, -1) if rows[n - 1][:2] != last), len(rows))
                yield self._log_sheet(rows[:cut], columns)
                held = _Held()
                held.add(rows[cut:])
        if held.rows:
            yield self._log_sheet(held.rows, columns)

    def of_table(self, connection: Connection, scan: TokenScan) -> Iterator[RawBatch]:
        skew, held = connection.now() - time.monotonic_ns() // 1000, _Held()
        read_at: list[int] = []
        for page in snapshot.table_pages(connection, self.table, scan):
            held.add(page)
            read_at += [skew + time.monotonic_ns() // 1000] * len(page)
            if held.is_full:
                yield self._table_sheet(held.rows, np.array(read_at))
                held, read_at = _Held(), []
        if held.rows:
            yield self._table_sheet(held.rows, np.array(read_at))

    def _log_sheet(self, rows: Sequence[Row], columns: dict[str, CqlType]) -> RawBatch:
        cells, faults = _decoded(rows, columns)
        return self._sheet(_Fetched(rows, list(columns), np.arange(len(rows)), 2), cells, faults)

    def _table_sheet(self, rows: Sequence[Row], read_at: Ints) -> RawBatch:
        columns = snapshot.selection(self.table)
        selected, faults = _decoded(rows, columns)
        sources, cells = snapshot.as_writes(self.table, rows, selected, read_at)
        spoilt = {n: faults[sources[n]] for n in np.flatnonzero(np.isin(sources, list(faults))).tolist()}
        keys = sum(column.is_key for column in self.table.current.columns)
        sheet = self._sheet(_Fetched(rows, list(columns), sources, keys), cells, spoilt)
        # A null stands for a cell of another write, so it must never delete.
        sheet.given = {name: present(column) for name, column in cells.items()}
        return sheet

    def _sheet(self, fetched: _Fetched, cells: dict[str, pa.Array], faults: dict[int, str]) -> _ClusterSheet:
        numbers = self.done + np.arange(len(fetched.sources))
        self.done += len(numbers)
        if self.done > self.split.writes:
            raise InputError(
                f"{self.split.source.name} has more rows than one run can number: "
                "read fewer tables at once, or raise cluster.tasks"
            )
        lines = numbers + 1
        sheet = _ClusterSheet(
            self.split, self.table, cells, numbers, lines, fetched.text, lambda row, _: (int(lines[row]), 1)
        )
        sheet.fetched, sheet.faults = fetched, {row: ("", cause) for row, cause in faults.items()}
        return sheet


class _Held:
    def __init__(self) -> None:
        self.rows: list[Row] = []
        self._bytes = 0

    def add(self, rows: Sequence[Row]) -> None:
        self.rows += rows
        self._bytes += sum(len(cell) for row in rows for cell in row if cell)

    @property
    def is_full(self) -> bool:
        return len(self.rows) >= SHEET_ROWS or self._bytes >= _SHEET_BYTES


@dataclass(frozen=True)
class _Fetched:
    """The rows as they came, for the message and the text of a reject."""

    rows: Sequence[Row]
    names: list[str]
    sources: Ints  # the row of each record
    keys: int  # how many leading cells say which row it is

    def text(self, record: int) -> bytes:
        cells = zip(self.names, self.rows[self.sources[record]], strict=True)
        return json.dumps(
            {name: None if cell is None else f"0x{cell.hex()}" for name, cell in cells}
        ).encode()

    def key(self, record: int) -> str:
        cells = zip(self.names[: self.keys], self.rows[self.sources[record]], strict=False)
        return ", ".join(
            f"{name} = {uuid.UUID(bytes=cell) if name == log_schema.TIME else f'0x{cell[:64].hex()}'}"
            for name, cell in cells
            if cell is not None
        )


class _ClusterSheet(RawBatch):
    fetched: _Fetched

    def report(self, faults: BadRecords) -> Bools:
        """A row's number would not help anyone to find it."""
        for row, (name, cause) in self.faults.items():
            self.faults[row] = name, f"{cause} (where {self.fetched.key(row)})"
        return super().report(faults)


def _decoded(rows: Sequence[Row], columns: dict[str, CqlType]) -> tuple[dict[str, pa.Array], dict[int, str]]:
    arrays: dict[str, pa.Array] = {}
    faults: dict[int, str] = {}
    for (name, type_), cells in zip(columns.items(), zip(*rows, strict=True), strict=True):
        found = decoding.column(cells, type_)
        arrays[name] = found.values
        faults = {row: f"column {name}: {cause}" for row, cause in found.faults.items()} | faults
    return arrays, faults


def log_pages(connection: Connection, name: str, table: Table, scan: LogScan) -> Iterator[Sequence[Row]]:
    """The rows have the columns of `public.log_columns`."""
    stream, time = identifier(log_schema.STREAM_ID), identifier(log_schema.TIME)
    cql = (
        f"SELECT {', '.join(map(identifier, log_schema.log_columns(table)))} "
        f"FROM {identifier(table.keyspace, table.name + LOG_SUFFIX)} "
        f"WHERE {stream} IN ? AND {time} >= minTimeuuid(?) AND {time} < minTimeuuid(?)"
    )
    for window, streams in scan.windows:
        bounds = window.begin // MILLISECOND, window.end // MILLISECOND
        for group in _groups(streams):
            yield from connection.pages(Request(cql, [group, *bounds]))
        # The TTL goes on running while we read.
        check_in_time(name, window, connection.now())


def _groups(streams: Streams) -> Iterator[list[bytes]]:
    """The streams of one vnode have the same replicas."""
    with open_input(streams.file) as file:
        file.seek(streams.first * ID_BYTES)
        data = file.read(streams.number * ID_BYTES)
    ids = (data[at : at + ID_BYTES] for at in range(0, len(data), ID_BYTES))
    for _, members in groupby(ids, vnode_index_in):
        vnode = list(members)
        yield from (vnode[at : at + _MAX_GROUP] for at in range(0, len(vnode), _MAX_GROUP))

"""Decides conditions, list edits and increments, a request at a time, on only the rows that they read."""

import bisect
import heapq
import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import Column, Table
from cdclog.cql.types import ListType, Native, element_key_type, is_multi_cell
from cdclog.cql.values.arithmetic import add
from cdclog.cql.values.scalars import parse_scalar
from cdclog.cql.values.sort_keys import AT, position, sort_key
from cdclog.quality.log_batch.arrays import Ints
from cdclog.quality.log_batch.format import BOUND_SIDES, STARTS, WRITES, LogOperation
from cdclog.quality.reference.conditions import holds
from cdclog.quality.reference.mutations import (
    CONDITION,
    DEFERRED_EDIT,
    LOCAL_TIME,
    MARKER,
    WIDE_DELETES,
    Mutations,
    deleted_name,
    removed_name,
    value_name,
    with_heirs,
)
from cdclog.quality.reference.values import Cell, cells_of, precedence, value_of
from cdclog.times import BEGINNING, FOREVER, SECOND

Row = dict[str, Any]
# Tombstones count as cells too: of this column, or with this key for a whole collection.
_DELETE, _WHOLE = -2, None


class _Address(NamedTuple):
    row: bytes
    column: int
    key: bytes | None


class _Version(NamedTuple):
    order: tuple[int, bool, int, bytes]  # the greater wins; its timestamp comes first
    cell: Cell = (None, None)
    expiry: int = FOREVER


def decided(mutations: Mutations) -> tuple[Mutations, Ints]:
    """The mutations that apply, with each edit as an update, and the index that each had before."""
    is_read = mutations.is_op(CONDITION, DEFERRED_EDIT)
    if not is_read.any():
        return mutations, np.arange(len(mutations))
    may_cover = mutations.is_op(*WIDE_DELETES) & np.isin(mutations.partition, mutations.partition[is_read])
    relevant = np.flatnonzero(may_cover | np.isin(mutations.base_row, mutations.base_row[is_read]))
    partitions = defaultdict[int, list[Row]](list)
    for index, row in zip(relevant.tolist(), mutations.rows.take(relevant).to_pylist(), strict=True):
        partitions[int(mutations.partition[index])].append(row | {"index": index})

    failed, edits, schema = list[int](), list[Row](), mutations.rows.schema
    for rows in partitions.values():
        for request, own in _Partition(mutations.table, schema, rows).decisions():
            failed += [request[0]["index"]] if own is None else []
            edits += own or []
    is_kept = ~is_read & ~np.isin(mutations.request, mutations.request[failed])
    plain = pa.concat_batches([mutations.rows.filter(is_kept), pa.RecordBatch.from_pylist(edits, schema)])
    source = np.append(np.flatnonzero(is_kept), np.array([edit["index"] for edit in edits], np.int64))
    return Mutations(mutations.table, plain), source


class _Partition:
    def __init__(self, table: Table, schema: pa.Schema, rows: list[Row]) -> None:
        self._table, self._schema, self._rows = table, schema, rows
        self._columns = {column.id: column for column in table.all_columns if not column.is_key}
        self._read = sorted({self._position(row) for row in rows if row["op"] >= CONDITION})
        self._state = defaultdict[tuple[bytes, int], dict[bytes | None, _Version]](dict)

    def decisions(self) -> Iterator[tuple[list[Row], list[Row] | None]]:
        """Each request, with the updates that its edits come to, or None if it does not apply."""
        requests = defaultdict[tuple[int, int], list[Row]](list)
        for row in sorted(self._rows, key=lambda row: (row["run"], row["statement"], row["ordinal"])):
            requests[row["start"], row["tiebreak"]].append(row)
        waiting: list[tuple[tuple[int, int], int, dict[_Address, _Version]]] = []
        for number, ((start, tiebreak), request) in enumerate(sorted(requests.items())):
            while waiting and waiting[0][0] < (start, tiebreak):
                for address, version in heapq.heappop(waiting)[2].items():
                    _keep_greater(self._state[address.row, address.column], address.key, version)
            yield request, (edits := self._decide(request, start))
            by_time = defaultdict[int, dict[_Address, _Version]](dict)
            for address, version in self._merged([] if edits is None else request + edits).items():
                by_time[version.order[0]][address] = version
            for time, versions in by_time.items():
                heapq.heappush(waiting, ((time, tiebreak), number, versions))

    def _position(self, row: Row) -> bytes:
        key = self._table.current.clustering_key
        prefix = [value for column in key if (value := row[value_name(column)]) is not None]
        return position(prefix, key, BOUND_SIDES.get(row["op"], AT if prefix else b""))

    def _merged(self, request: list[Row]) -> dict[_Address, _Version]:
        merged: dict[_Address, _Version] = {}
        for row, following in zip(request, [*request[1:], None], strict=False):
            for address, version in self._versions(row, following):
                _keep_greater(merged, address, version)
        return {
            address: version
            for address, version in merged.items()
            if version.order[0] >= merged.get(address._replace(key=_WHOLE), version).order[0]
        }

    def _versions(self, row: Row, following: Row | None) -> Iterator[tuple[_Address, _Version]]:
        place, op, time, ttl = self._position(row), row["op"], row["time"], row["ttl"]
        dead, received = _Version((time, True, 0, b"")), row.get(LOCAL_TIME) or time
        expiry = received + ttl * SECOND if ttl else FOREVER
        if op in (LogOperation.ROW_DELETE, LogOperation.PARTITION_DELETE):
            covered = [place] if op == LogOperation.ROW_DELETE else self._read
            yield from ((_Address(own, _DELETE, bytes([op])), dead) for own in covered)
        elif op in STARTS and following:
            low, high = (bisect.bisect_left(self._read, end) for end in (place, self._position(following)))
            yield from ((_Address(own, _DELETE, b"range"), dead) for own in self._read[low:high])
        elif op in WRITES:
            if op == LogOperation.INSERT or self._table.versions[row["version"]].has_hidden_cell:
                yield _Address(place, MARKER, b""), _Version((time, False, ttl, b""), (None, True), expiry)
            for id_, column in self._columns.items():
                cells, is_multi = cells_of(row[value_name(column)], column.type), is_multi_cell(column.type)
                if row[deleted_name(column)]:
                    yield _Address(place, id_, _WHOLE if is_multi else b""), dead
                cells += [(key, None) for key in row.get(removed_name(column)) or ()]
                for cell in cells:
                    key = sort_key(cell[0], element_key_type(column.type)) if is_multi else b""
                    order = (time, *precedence(cell, ttl, column.type))
                    yield _Address(place, id_, key), _Version(order, cell, expiry)

    def _live(self, row: Row, column: int, now: int) -> list[Cell]:
        place = self._position(row)
        versions = self._state[place, column]
        deleted = max(
            (version.order[0] for version in self._state[place, _DELETE].values()), default=BEGINNING
        )
        cleared = versions[_WHOLE].order[0] if _WHOLE in versions else BEGINNING
        live = []
        for key in sorted(key for key in versions if key is not None):
            (time, is_dead, *_), cell, expiry = versions[key]
            if not is_dead and deleted < time >= cleared and expiry > now:
                live.append(cell)
            elif time < now:  # It can win no tie, and would only slow the next read.
                del versions[key]
        return live

    def _decide(self, request: list[Row], now: int) -> list[Row] | None:
        if not all(self._holds(row, now) for row in request if row["op"] == CONDITION):
            return None
        edits = [self._edit(row, now) for row in request if row["op"] == DEFERRED_EDIT]
        return None if None in edits else [edit for edit in edits if edit]

    def _holds(self, row: Row, now: int) -> bool:
        condition = json.loads(row["deferred"])
        if "column" in condition:
            column = self._columns[condition["column"]]
            return holds(condition, value_of(self._live(row, column.id, now), column.type), column.type)
        ids = [MARKER, *(column.id for column in self._table.versions[row["version"]].columns)]
        return any(self._live(row, id_, now) for id_ in ids) is (condition["operator"] == "exists")

    def _edit(self, row: Row, now: int) -> Row | None:
        """None if a list's index is out of range."""
        edit = json.loads(row["deferred"])
        column = self._columns[edit["column"]]
        cells = _edited(edit, column, self._live(row, column.id, now), row)
        if cells is None:
            return None
        update = row | {
            "op": LogOperation.UPDATE.value,
            "deferred": None,
            value_name(column): value_of([cell for cell in cells if cell[1] is not None], column.type),
            removed_name(column): [key for key, value in cells if value is None],
        }
        if self._table.heirs:
            update |= with_heirs(self._table, pa.RecordBatch.from_pylist([update], self._schema)).to_pylist()[
                0
            ]
        return update


def _edited(edit: dict[str, Any], column: Column, live: list[Cell], row: Row) -> list[Cell] | None:
    type_ = column.type
    if isinstance(type_, Native):
        return [(None, add(type_, value, parse_scalar(type_.name, edit["amount"]))) for _, value in live]
    assert isinstance(type_, ListType)
    given = [value for _, value in cells_of(row[value_name(column)], type_)]
    if "index" in edit:
        return [(live[edit["index"]][0], next(iter(given), None))] if edit["index"] < len(live) else None
    unwanted = {sort_key(value, type_.element) for value in given}
    return [(key, None) for key, value in live if sort_key(value, type_.element) in unwanted]


def _keep_greater(versions: dict[Any, _Version], key: object, version: _Version) -> None:
    if key not in versions or versions[key].order < version.order:
        versions[key] = version

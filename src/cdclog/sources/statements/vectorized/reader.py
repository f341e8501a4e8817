"""Reads the statements of a split that can be prepared, and says which ones fall back to the parser."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql import types
from cdclog.cql.schema.model import MAX_TTL, Column, Schema, Table
from cdclog.cql.types import CqlType, ListType, SetType, UserType
from cdclog.cql.values import timeuuids
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints, numbers, present
from cdclog.engine.columnar.encoding import serialized
from cdclog.engine.mutation_schema import (
    deleted_field,
    mutation_schema,
    plain_type,
    removed_field,
    value_field,
)
from cdclog.sources.splits import CLOCK_STEP, Split
from cdclog.sources.statements.assignments import MAX_LIST_KEYS, Fields
from cdclog.sources.statements.restrictions import MAX_KEY_BYTES, MAX_ROWS_PER_STATEMENT
from cdclog.sources.statements.vectorized.prepared import NONE, LiteralBinder, numbered_type, prepare
from cdclog.sources.statements.vectorized.scanner import Fragments, ScannedText
from cdclog.sources.tabular.base_rows import keyed_lists
from cdclog.sources.tabular.mutation_builder import as_batch

# Preparing a query costs more than reading one statement.
USES_WORTH_PREPARING = 2
MAX_QUERIES = 50_000

_INFO = np.dtype(
    [(name, np.int64) for name in ("table", "first_row", "rows", "batch_timestamp", "timestamp", "ttl")]
    + [("list_keys", np.int64), ("opens_batch", bool), ("closes_batch", bool), ("is_prepared", bool)]
)
_UNPREPARED = (NONE, 0, 0, NONE, NONE, NONE, 0, False, False, False)


@dataclass
class _PreparedRows:
    """The rows of one table's prepared statements."""

    table: Table  # as the run leaves it
    version: int
    count: int = 0
    pending: list[Fields] = field(default_factory=list)
    _rows: pa.RecordBatch | None = None

    def rows(self) -> pa.RecordBatch:
        if self.pending:
            schema = self._rows.schema if self._rows else _numbered_schema(self.table)
            new = pa.RecordBatch.from_pylist(self.pending, schema)
            self._rows, self.pending = pa.concat_batches([self._rows, new]) if self._rows else new, []
        return self._rows


class VectorizedReader:
    """Serves the splits that see one schema, with one keyspace in use."""

    def __init__(self, schema: Schema, keyspace: str | None, final: Schema, run: int) -> None:
        self.schema, self.keyspace, self._final, self._run = schema, keyspace, final, run
        self._uses: defaultdict[bytes, int] = defaultdict(int)
        self._info: dict[tuple[bytes, int], tuple[Any, ...]] = {}
        self._targets: dict[int, _PreparedRows] = {}

    @property
    def is_full(self) -> bool:
        return len(self._uses) > MAX_QUERIES

    def read(self, split: Split, scan: ScannedText) -> tuple[list[tuple[Table, pa.RecordBatch]], Bools]:
        """Mutations without token or digest, and which statements fall back to the parser."""
        fragments = Fragments(scan)
        info, binder, statement = self._info_of(fragments), LiteralBinder(fragments), fragments.statement
        is_first, is_last = arrays.run_starts(statement), arrays.run_ends(statement)
        opener = np.flatnonzero(is_first)[statement]

        def before_in_statement(counts: Ints) -> Ints:
            return np.asarray((totals := np.cumsum(counts) - counts) - totals[opener])

        ordinal, list_key = before_in_statement(info["rows"]), before_in_statement(info["list_keys"])
        has_own_time, has_batch_time = info["timestamp"] >= 0, info["batch_timestamp"][opener] >= 0
        binder.falls_back |= (
            ~info["is_prepared"]
            | (info["opens_batch"] != (is_first & ~is_last))
            | (info["closes_batch"] != (is_last & ~is_first))
            | (has_own_time & has_batch_time)
            | (ordinal > MAX_ROWS_PER_STATEMENT)
            | (list_key + info["list_keys"] > MAX_LIST_KEYS)
        )
        own_time, batch_time = (
            binder.integers(info[name], timeuuids.MIN_MICROS, timeuuids.MAX_MICROS)
            for name in ("timestamp", "batch_timestamp")
        )
        clock = split.clock + CLOCK_STEP * statement
        time = np.where(has_own_time, own_time, np.where(has_batch_time, batch_time[opener], clock))
        ttl = np.where(info["ttl"] >= 0, binder.integers(info["ttl"], 0, MAX_TTL), NONE)
        line = split.start.line + np.searchsorted(np.flatnonzero(scan.data == ord("\n")), scan.begins)

        found = []
        for id_ in np.unique(info["table"][info["rows"] > 0]).tolist():
            target = self._targets[id_]
            fragment, nth = arrays.expand(info["rows"] * (info["table"] == id_))
            rows = target.rows().take(info["first_row"][fragment] + nth)
            fields = _bound_fields(target.table, rows, binder, fragment, time[fragment], list_key[fragment])
            fields |= {
                "run": self._run,
                "statement": split.first_statement + statement[fragment],
                "line": line[statement[fragment]],
                "ordinal": ordinal[fragment] + nth,
                "version": target.version,
                "settled": False,
                "time": time[fragment] + numbers(rows["time"]),
                "op": rows["op"],
                "ttl": np.where(ttl[fragment] >= 0, ttl[fragment], numbers(rows["ttl"])),
            }
            batch = as_batch(fields, mutation_schema(target.table), len(rows))
            found.append((target.table, batch, statement[fragment]))

        falls_back = arrays.marked(len(scan.begins), statement[binder.falls_back])
        if not falls_back.any():
            return [(table, rows) for table, rows, _ in found], falls_back
        return [(table, rows.filter(~falls_back[owners])) for table, rows, owners in found], falls_back

    def _info_of(self, fragments: Fragments) -> Any:
        query = numbers(fragments.queries.indices)
        texts, uses = fragments.queries.dictionary.to_pylist(), np.bincount(query).tolist()
        literals = arrays.highest(len(texts), query, fragments.literal_counts)
        known = list(map(self._info_for, texts, literals.tolist(), uses))
        info = np.array(known, _INFO)[query]
        # A question mark of its own can give a fragment the query string of one with more literals.
        info[fragments.literal_counts != literals[query]] = _UNPREPARED
        return info

    def _info_for(self, query: bytes, literals: int, uses: int) -> tuple[Any, ...]:
        if (query, literals) not in self._info:
            self._uses[query] += uses
            if self._uses[query] < USES_WORTH_PREPARING:
                return _UNPREPARED
            self._info[query, literals] = self._prepare(query, literals)
        return self._info[query, literals]

    def _prepare(self, query: bytes, literals: int) -> tuple[Any, ...]:
        if not (prepared := prepare(query, literals, self.schema, self.keyspace)):
            return _UNPREPARED
        place = (NONE, 0, 0)
        if table := prepared.table:
            if table.current.has_counters or not self._final.still_has(table):
                return _UNPREPARED
            new = _PreparedRows(self._final.tables[table.full_name], len(table.versions) - 1)
            target = self._targets.setdefault(table.id, new)
            place = (table.id, target.count, len(prepared.rows))
            target.pending += prepared.rows
            target.count += len(prepared.rows)
        return (*place, *(getattr(prepared, name) for name in (_INFO.names or ())[3:-1]), True)


def _removed_type(column: Column) -> CqlType:
    return SetType(types.element_key_type(column.type))


def _numbered_schema(table: Table) -> pa.Schema:
    fields = {"time": pa.int64(), "op": pa.int32(), "ttl": pa.int32()}
    for column in table.all_columns:
        fields[value_field(column)] = numbered_type(types.logged_type(column.type))
        fields[deleted_field(column)] = pa.bool_()
        if types.is_multi_cell(column.type):
            fields[removed_field(column)] = numbered_type(_removed_type(column))
    return pa.schema(fields)


def _bound_fields(
    table: Table,
    rows: pa.RecordBatch,
    binder: LiteralBinder,
    fragment: Ints,
    time: Ints,
    first_list_key: Ints,
) -> dict[str, pa.Array]:
    fields: dict[str, pa.Array] = {}
    for column in table.all_columns:
        given, type_ = rows[value_field(column)], types.logged_type(column.type)
        if isinstance(column.type, ListType) and types.is_multi_cell(column.type):
            counts, entries = arrays.unnest(given)
            owners = arrays.expand(counts)[0]
            items = binder.values(entries.field("value"), column.type.element, fragment[owners])
            number = first_list_key[owners] + numbers(entries.field("key"))
            values = keyed_lists(counts, items, time[owners], number, present(given), plain_type(type_))
        else:
            values = binder.values(given, type_, fragment)
        fields |= {value_field(column): values, deleted_field(column): rows[deleted_field(column)]}

        if column.is_key and not pa.types.is_primitive(values.type):
            valid = np.flatnonzero(present(values) & ~binder.falls_back[fragment])
            size = numbers(pc.binary_length(serialized(values.take(valid), column.type)))
            binder.falls_back[fragment[valid][(size == 0) | (size > MAX_KEY_BYTES)]] = True
        if types.is_multi_cell(column.type):
            removed = rows[removed_field(column)]
            if not isinstance(column.type, UserType):  # whose fields are removed by name
                removed = binder.values(removed, _removed_type(column), fragment)
            fields[removed_field(column)] = removed
    return fields

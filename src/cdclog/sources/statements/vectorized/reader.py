"""Reads the statements of a split that can be prepared, and says which ones fall back to the parser."""

import itertools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql import types
from cdclog.cql.schema.model import MAX_TTL, Column, Role, Schema, Table
from cdclog.cql.types import CqlType, ListType, SetType, UserType
from cdclog.cql.values import timeuuids
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints, numbers, present
from cdclog.engine.columnar.encoding import serialized, sort_keys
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
from cdclog.sources.statements.vectorized.fragments import Fragments
from cdclog.sources.statements.vectorized.literals import LiteralBinder
from cdclog.sources.statements.vectorized.prepared import (
    NONE,
    RANGE_COLUMN,
    PreparedStatement,
    Preparer,
    numbered_type,
)
from cdclog.sources.statements.vectorized.record_scanner import ScannedRecords
from cdclog.sources.statements.vectorized.scanner import ScannedText
from cdclog.sources.tabular import casts
from cdclog.sources.tabular.base_rows import keyed_lists
from cdclog.sources.tabular.mutation_builder import as_batch

# Preparing a query costs more than reading one statement.
USES_WORTH_PREPARING = 2
MAX_QUERIES = 50_000

_Prepare = Callable[[bytes, int], list[PreparedStatement]]


class _Part(NamedTuple):
    """A `PreparedStatement` in numbers, with the place of its rows among those of its table."""

    table: int = NONE
    first_row: int = 0
    rows: int = 0
    is_prepared: bool = False
    opens_batch: bool = False
    closes_batch: bool = False
    record_timestamp: int = NONE
    batch_timestamp: int = NONE
    timestamp: int = NONE
    ttl: int = NONE
    list_keys: int = 0


_UNPREPARED = [_Part()]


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


@dataclass
class VectorizedReader:
    """Serves the splits that see one schema, with one keyspace in use."""

    preparer: Preparer
    final: Schema
    run: int
    date_order: str | None
    notes: set[str]  # warnings for the run
    _uses: Counter[int] = field(default_factory=Counter)  # by the hash of a query, which may be long
    _parts: dict[tuple[str, bytes, int], list[_Part]] = field(default_factory=dict)
    _targets: dict[int, _PreparedRows] = field(default_factory=dict)

    @property
    def is_full(self) -> bool:
        return len(self._uses) > MAX_QUERIES

    def serves(self, schema: Schema, keyspace: str | None) -> bool:
        return self.preparer.schema is schema and self.preparer.keyspace == keyspace

    def read(
        self, split: Split, scan: ScannedText | ScannedRecords
    ) -> tuple[list[tuple[Table, pa.RecordBatch]], Bools]:
        """Mutations without token or digest, and which statements fall back to the parser."""
        fragments = scan.fragments()
        prepare = self.preparer.fragment if isinstance(scan, ScannedText) else self.preparer.record
        fragment, info = self._parts_of(fragments, prepare)
        binder = LiteralBinder(fragments, fragment, self.preparer.constants, self.date_order)
        statement = fragments.statement[fragment]
        is_first, is_last = arrays.run_starts(statement), arrays.run_ends(statement)
        opener = np.flatnonzero(is_first)[statement]

        def before_in_statement(counts: Ints) -> Ints:
            return np.asarray((totals := np.cumsum(counts) - counts) - totals[opener])

        ordinal, list_key = before_in_statement(info["rows"]), before_in_statement(info["list_keys"])
        has_own_time, has_batch_time = info["timestamp"] >= 0, info["batch_timestamp"][opener] >= 0
        has_record_time = info["record_timestamp"] >= 0
        binder.falls_back |= (
            (info["is_prepared"] == 0)
            | (info["opens_batch"] != (is_first & ~is_last))
            | (info["closes_batch"] != (is_last & ~is_first))
            | (is_last & (ordinal + info["rows"] == 0))
            | (has_own_time & has_batch_time)
            | (ordinal > MAX_ROWS_PER_STATEMENT)
            | (list_key + info["list_keys"] > MAX_LIST_KEYS)
        )
        own_time, batch_time = (
            binder.integers(info[name], timeuuids.MIN_MICROS, timeuuids.MAX_MICROS)
            for name in ("timestamp", "batch_timestamp")
        )
        time = np.select(
            [has_own_time, has_batch_time, has_record_time],
            [own_time, batch_time[opener], binder.timestamps(info["record_timestamp"])],
            split.clock + CLOCK_STEP * statement,
        )
        ttl = np.where(info["ttl"] >= 0, binder.integers(info["ttl"], 0, MAX_TTL), NONE)
        line = split.start.line + np.searchsorted(scan.find(b"\n"), scan.begins)

        found = []
        for id_ in np.unique(info["table"][info["rows"] > 0]).tolist():
            target = self._targets[id_]
            part, nth = arrays.expand(info["rows"] * (info["table"] == id_))
            rows = target.rows().take(info["first_row"][part] + nth)
            fields = _bound_fields(target.table, rows, binder, part, time[part], list_key[part])
            fields |= {
                "run": self.run,
                "statement": split.first_statement + statement[part],
                "line": line[statement[part]],
                "ordinal": ordinal[part] + nth,
                "version": target.version,
                "settled": False,
                "time": time[part] + numbers(rows["time"]),
                "op": rows["op"],
                "ttl": np.where(ttl[part] >= 0, ttl[part], numbers(rows["ttl"])),
            }
            batch = as_batch(fields, mutation_schema(target.table), len(rows))
            found.append((target.table, batch, statement[part]))

        binder.refuse_unread_instants((info["rows"] > 0) & ~(has_own_time | has_batch_time | has_record_time))
        falls_back = arrays.marked(len(scan.begins), statement[binder.falls_back])
        self.notes.update(note for note, parts in binder.notes if not falls_back[statement[parts]].all())
        if not falls_back.any():
            return [(table, rows) for table, rows, _ in found], falls_back
        return [(table, rows.filter(~falls_back[owners])) for table, rows, owners in found], falls_back

    def _parts_of(self, fragments: Fragments, prepare: _Prepare) -> tuple[Ints, dict[str, Ints]]:
        """Each part's fragment, and the fields of `_Part` as columns."""
        query, counts = numbers(fragments.queries.indices), fragments.literal_counts
        texts = fragments.queries.dictionary.to_pylist()
        uses = np.bincount(query[~fragments.is_doubtful], minlength=len(texts)).tolist()
        literals = arrays.highest(len(texts), query, counts)
        known = [*map(partial(self._parts_for, prepare), texts, literals.tolist(), uses), _UNPREPARED]
        # A marker of its own can give a fragment the query of one with more literals.
        query = np.where(counts == literals[query], query, len(texts))
        sizes = np.fromiter(map(len, known), np.int64)
        fragment, nth = arrays.expand(sizes[query])
        table = np.array(list(itertools.chain.from_iterable(known)), np.int64)
        columns = table.T.take(arrays.offsets_of(sizes)[query[fragment]] + nth, axis=1)
        return fragment, dict(zip(_Part._fields, columns, strict=True))

    def _parts_for(self, prepare: _Prepare, query: bytes, literals: int, uses: int) -> list[_Part]:
        if (key := (prepare.__name__, query, literals)) not in self._parts:
            self._uses[hash(query)] += uses
            if self._uses[hash(query)] < USES_WORTH_PREPARING:
                return _UNPREPARED
            self._parts[key] = list(map(self._part, prepare(query, literals))) or _UNPREPARED
        return self._parts[key]

    def _part(self, prepared: PreparedStatement) -> _Part:
        place = (NONE, 0, 0)
        if table := prepared.table:
            if table.current.has_counters or not self.final.still_has(table):
                return _Part()
            new = _PreparedRows(self.final.tables[table.full_name], len(table.versions) - 1)
            target = self._targets.setdefault(table.id, new)
            place = (table.id, target.count, len(prepared.rows))
            target.pending += prepared.rows
            target.count += len(prepared.rows)
        return _Part(*place, True, *(getattr(prepared, name) for name in _Part._fields[4:]))


def _removed_type(column: Column) -> CqlType:
    return SetType(types.element_key_type(column.type))


def _numbered_schema(table: Table) -> pa.Schema:
    fields = {"time": pa.int64(), "op": pa.int32(), "ttl": pa.int32(), RANGE_COLUMN: pa.int32()}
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
    part: Ints,
    time: Ints,
    first_list_key: Ints,
) -> dict[str, pa.Array]:
    fields: dict[str, pa.Array] = {}
    for column in table.all_columns:
        given, type_ = rows[value_field(column)], types.logged_type(column.type)
        if isinstance(column.type, ListType) and types.is_multi_cell(column.type):
            counts, entries = arrays.unnest(given)
            owners = arrays.expand(counts)[0]
            items = binder.values(entries.field("value"), column.type.element, part[owners])
            number = first_list_key[owners] + numbers(entries.field("key"))
            values = keyed_lists(counts, items, time[owners], number, present(given), plain_type(type_))
        else:
            values = binder.values(given, type_, part)
        fields |= {value_field(column): values, deleted_field(column): rows[deleted_field(column)]}

        if column.is_key and not pa.types.is_primitive(values.type):
            valid = np.flatnonzero(present(values) & ~binder.falls_back[part])
            size = numbers(pc.binary_length(serialized(values.take(valid), column.type)))
            binder.falls_back[part[valid][(size == 0) | (size > MAX_KEY_BYTES)]] = True
        if column.role is Role.CLUSTERING:
            # Bounds that are not in order enclose one row, or none.
            is_bounded = casts.is_true(pc.equal(rows[RANGE_COLUMN], column.id))
            first = np.flatnonzero(is_bounded & ~binder.falls_back[part])
            start, end = (sort_keys(values.take(first + n), column.type) for n in (0, 1))
            is_ordered = (pc.greater if column.descending else pc.less)(start, end)
            binder.falls_back[part[first][~np.asarray(is_ordered)]] = True
        if types.is_multi_cell(column.type):
            removed = rows[removed_field(column)]
            if not isinstance(column.type, UserType):  # whose fields are removed by name
                removed = binder.values(removed, _removed_type(column), part)
            fields[removed_field(column)] = removed
    return fields

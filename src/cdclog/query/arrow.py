"""Reads the published log and the published state, in order and in bounded memory, with no JVM."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog import times
from cdclog.cql.schema.model import Column, Role, Table
from cdclog.cql.types import CqlType, Native, Value, parts
from cdclog.cql.values.sort_keys import sort_key
from cdclog.engine import log_schema
from cdclog.engine.cdc_log.key_filter import KeyFilter
from cdclog.engine.columnar.encoding import sort_keys
from cdclog.engine.mutation_schema import mutation_schema
from cdclog.engine.ring.tokens import tokens
from cdclog.engine.select import Query, select_all, state_columns
from cdclog.errors import InputError, suggestion
from cdclog.execution.base import Batches
from cdclog.execution.external_sort import first_rows, sorted_batches
from cdclog.execution.local import LocalDataset
from cdclog.execution.selection import Executors
from cdclog.iceberg.predicates import Predicate
from cdclog.iceberg.refs import SnapshotRef
from cdclog.iceberg.scan import scan
from cdclog.query.keys import key_values, serialised
from cdclog.query.output import ResultSet
from cdclog.query.row_sources import SOURCE_COLUMNS, with_sources
from cdclog.query.time_travel import MutationScan
from cdclog.state_store.published import Published, TableState
from cdclog.warehouse import Warehouse

_GENERATION, _ORDER = "cdc$generation_order", "cdc$order"


@dataclass(frozen=True)
class LogFilter:
    key: Mapping[str, str] = field(default_factory=dict)  # values as text
    stream: bytes | None = None
    since: int | None = None
    until: int | None = None  # excluded
    columns: Sequence[str] = ()
    limit: int | None = None
    source: bool = False

    @classmethod
    def of(
        cls,
        key: Mapping[str, object],
        stream: bytes | str | None,
        since: times.Moment | None,
        until: times.Moment | None,
        columns: Sequence[str],
        limit: int | None,
        source: bool = False,
    ) -> LogFilter:
        if isinstance(stream, str):
            if not re.fullmatch(r"(0x)?[0-9a-fA-F]{32}", stream):
                raise InputError(f"a stream id is 0x and 32 hex digits, not {stream!r}")
            stream = bytes.fromhex(stream.removeprefix("0x"))
        if limit is not None and limit < 0:
            raise InputError("the limit must be 0 or more")
        since, until = (None if moment is None else times.to_micros(moment) for moment in (since, until))
        return cls(key_texts(key), stream, since, until, columns, limit, source)


def key_texts(key: Mapping[str, object]) -> dict[str, str]:
    return {
        name: f"0x{value.hex()}" if isinstance(value, bytes) else str(value) for name, value in key.items()
    }


def no_log(table: Table) -> InputError:
    return InputError(f"{table.full_name} has no log: it was never given cdc = {{'enabled': true}}")


def as_arrow(rows: ResultSet) -> pa.Table:
    batches = (log_schema.public_batch(batch, rows.columns) for batch in rows.batches)
    return pa.Table.from_batches(batches, log_schema.public_schema(rows.columns))


@dataclass(frozen=True)
class LogQuery:
    """How to find the log rows that a filter asks for."""

    ref: SnapshotRef
    shown: dict[str, CqlType]
    predicates: list[Predicate]
    key: KeyFilter
    token: int | None  # of the one partition, if the key names it

    @classmethod
    def of(cls, warehouse: Warehouse, published: Published, table: Table, wanted: LogFilter) -> LogQuery:
        if not (ref := published.stored(table).log):
            raise no_log(table)
        added = SOURCE_COLUMNS if wanted.source else {}
        types = log_schema.log_columns(table) | added
        for name in wanted.columns:
            if name in SOURCE_COLUMNS and name not in types:
                raise InputError(f"the column {name} comes with --source: give that too")
            if name not in types:
                raise InputError(
                    f"the log of {table.full_name} has no column {name}{suggestion(name, types)}"
                )
        key = key_values(table, table.log_columns, wanted.key)
        token, predicates = _token(table.log_columns, key), _pruning(wanted)
        if token is not None:
            streams = _streams_of(warehouse, published, table, token)
            predicates.insert(0, (log_schema.STREAM_ID, "in", streams))
        shown = {name: types[name] for name in wanted.columns or types} | added
        return cls(ref, shown, predicates, KeyFilter(table, key), token)


def read_log(warehouse: Warehouse, published: Published, table: Table, wanted: LogFilter) -> ResultSet:
    plan, types = LogQuery.of(warehouse, published, table, wanted), log_schema.log_columns(table)
    batch_key = {name: types[name] for name in (log_schema.STREAM_ID, log_schema.TIME)}
    kept = {name: type_ for name, type_ in plan.shown.items() if name in types}
    kept |= (plan.key.columns if wanted.key else {}) | (batch_key if wanted.source else {})
    needed = kept | batch_key | {log_schema.SEQUENCE: types[log_schema.SEQUENCE]}
    is_one_partition = plan.token is not None

    def keyed(stored: pa.RecordBatch) -> pa.RecordBatch:
        batch = log_schema.plain_batch(stored, needed)
        within = log_schema.time_order(batch) if is_one_partition else log_schema.stream_order(batch)
        batch = batch.select(list(kept)).append_column(_ORDER, within)
        batch = batch.append_column(_GENERATION, stored[log_schema.GENERATION].cast(pa.int64()))
        return batch.filter(plan.key.candidates(batch)) if wanted.key else batch

    columns = [*needed, log_schema.GENERATION]
    found = map(keyed, scan(plan.ref, warehouse.settings.catalog, columns, plan.predicates))
    order = [_ORDER] if is_one_partition else [_GENERATION, _ORDER]
    rows: Batches = sorted_batches(found, order, None if wanted.key else wanted.limit)
    rows = (batch.select(list(kept)) for batch in rows)
    rows = first_rows(plan.key.without_other_ranges(rows) if wanted.key else rows, wanted.limit)
    if wanted.source:
        bounds = ("token", "=", plan.token), ("time", ">=", wanted.since), ("time", "<", wanted.until)
        history = MutationScan(warehouse, table, published.stored(table))
        rows = with_sources(rows, history, *(bound for bound in bounds if bound[2] is not None))
    return ResultSet(table.full_name, plan.shown, rows)


def _pruning(wanted: LogFilter) -> list[Predicate]:
    predicates: list[Predicate] = []
    if wanted.stream is not None:
        predicates.append((log_schema.STREAM_ID, "=", wanted.stream))
    if wanted.since is not None:
        predicates.append((log_schema.WRITETIME, ">=", wanted.since))
    if wanted.until is not None:
        predicates.append((log_schema.WRITETIME, "<", wanted.until))
    return predicates


def _token(columns: Sequence[Column], key: dict[str, Value]) -> int | None:
    partition_key = [column for column in columns if column.role is Role.PARTITION]
    # A decimal key has many representations, and each has its own token.
    if any(column.name not in key or Native("decimal") in parts(column.type) for column in partition_key):
        return None
    return int(tokens(serialised(partition_key, key))[0])


def _streams_of(warehouse: Warehouse, published: Published, table: Table, token: int) -> list[bytes]:
    state = warehouse.state
    sets = (state.streams(interval.generation) for interval in state.timeline(table, published))
    ids = {streams.sorted_ids[streams.locate(np.array([token]))[0]].as_py() for streams in sets}
    if (stored := published.stored(table)).provenance.from_log and stored.writes:
        for batch in scan(stored.writes, warehouse.settings.catalog, ["stream_id"], [("token", "=", token)]):
            ids |= set(batch["stream_id"].drop_null().unique().to_pylist())
    return sorted(ids)


def state_query(as_of: times.Moment | None, writetime: bool = False, ttl: bool = False) -> Query:
    """Without a time, writes that are dated in the future count too, as they do in a SELECT."""
    if as_of is None:
        return Query(times.now(), times.FOREVER, writetime, ttl)
    moment = min(times.to_micros(as_of), times.FOREVER - 2)
    return Query(moment, moment + 1, writetime, ttl)


def read_state(
    warehouse: Warehouse,
    published: Published,
    table: Table,
    query: Query,
    key: Mapping[str, str] | None = None,
) -> ResultSet:
    """Given the whole partition key, it reads only that partition's mutations."""
    history, columns = (
        MutationScan(warehouse, table, published.stored(table), query.until),
        table.current.columns,
    )
    values, where = key_values(table, columns, key or {}), history.predicates
    if (token := _token(columns, values)) is not None:
        where = [*where, ("token", "=", token)]
    mutations = Executors(warehouse).local.read_table(history.stored.writes, mutation_schema(table), *where)
    return _selected(table, mutations, query, values)


@dataclass(frozen=True, kw_only=True)
class _MemoryScan(MutationScan):
    mutations: LocalDataset
    warehouse: Any = None

    def scan(self, columns: Sequence[str], *where: Predicate) -> Iterator[pa.RecordBatch]:
        return iter(self.mutations.where(*where).select(*columns))


def state_in_memory(table: Table, mutations: LocalDataset, query: Query) -> ResultSet:
    """From all of a table's mutations, of every truncation epoch."""
    history = _MemoryScan(table=table, stored=TableState(), until=query.until, mutations=mutations)
    return _selected(table, mutations.where(*history.predicates), query, {})


def _selected(table: Table, mutations: LocalDataset, query: Query, key: dict[str, Value]) -> ResultSet:
    columns = state_columns(table, query)

    def with_key(rows: pa.RecordBatch) -> pa.RecordBatch:
        for name, value in key.items():
            is_equal = pc.equal(sort_keys(rows[name], columns[name]), sort_key(value, columns[name]))
            rows = rows.filter(pc.and_(is_equal, rows[name].is_valid()))
        return rows

    rows = select_all(table, mutations.sort_by_token(0), query)
    return ResultSet(table.full_name, columns, map(with_key, rows))

"""Reads the published log and the published state, in order and in bounded memory, with no JVM."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog import times
from cdclog.cql import json_values
from cdclog.cql.ordering import sort_key
from cdclog.cql.schema import Table
from cdclog.cql.types import Native, Value, parts
from cdclog.errors import InputError, suggestion
from cdclog.log import arrays, public
from cdclog.log.arrays import Ints, numbers
from cdclog.log.encoding import sort_keys
from cdclog.log.layout import STREAM, Op, plain_type, writes_schema
from cdclog.log.state import select_all, state_columns
from cdclog.log.tokens import partition_keys, tokens
from cdclog.sinks.text import Rows
from cdclog.store.scan import Test, scan
from cdclog.store.sorting import SORT_KEY, sorted_batches
from cdclog.store.warehouse import Published, Warehouse


@dataclass(frozen=True)
class LogFilter:
    key: Mapping[str, str] = field(default_factory=dict)  # values as text
    stream: bytes | None = None
    since: int | None = None
    until: int | None = None  # excluded
    columns: Sequence[str] = ()
    limit: int | None = None

    @classmethod
    def of(
        cls,
        key: Mapping[str, object],
        stream: bytes | str | None,
        since: times.Moment | None,
        until: times.Moment | None,
        columns: Sequence[str],
        limit: int | None,
    ) -> LogFilter:
        if isinstance(stream, str):
            if not re.fullmatch(r"(0x)?[0-9a-fA-F]{32}", stream):
                raise InputError(f"a stream id is 0x and 32 hex digits, not {stream!r}")
            stream = bytes.fromhex(stream.removeprefix("0x"))
        if limit is not None and limit < 0:
            raise InputError("the limit must be 0 or more")
        texts = {
            name: f"0x{value.hex()}" if isinstance(value, bytes) else str(value)
            for name, value in key.items()
        }
        since, until = (None if moment is None else times.to_micros(moment) for moment in (since, until))
        return cls(texts, stream, since, until, columns, limit)


def as_arrow(rows: Rows) -> pa.Table:
    batches = (public.public_batch(batch, rows.columns) for batch in rows.batches)
    return pa.Table.from_batches(batches, public.public_schema(rows.columns))


def read_log(warehouse: Warehouse, published: Published, table: Table, wanted: LogFilter) -> Rows:
    if not (pin := published.stored(table).log):
        raise InputError(f"{table.full_name} has no log: it was never given cdc = {{'enabled': true}}")
    types = public.log_columns(table)
    for name in wanted.columns:
        if name not in types:
            raise InputError(f"the log of {table.full_name} has no column {name}{suggestion(name, types)}")
    shown = {name: types[name] for name in wanted.columns or types}
    key = _key_values(table, wanted.key)
    needed = {name: types[name] for name in (*shown, *key, public.STREAM_ID, public.TIME, public.SEQUENCE)}
    token, where = _token(table, key), _pruning(wanted)
    if token is not None:
        where.insert(0, (public.STREAM_ID, "in", _streams_of(warehouse, published, table, token)))

    def batches() -> Iterator[pa.RecordBatch]:
        for stored in scan(pin, warehouse.settings.catalog, [*needed, public.GENERATION], where):
            batch = public.plain_batch(stored, needed)
            generation = _signed_key(numbers(stored[public.GENERATION].cast(pa.int64())))
            order = (
                public.time_order(batch)
                if token is not None
                else arrays.joined(generation, public.stream_order(batch))
            )
            batch = batch.append_column(SORT_KEY, order)
            for name, value in key.items():
                is_equal = pc.equal(sort_keys(batch[name], types[name]), sort_key(value, types[name]))
                batch = batch.filter(pc.and_(is_equal, batch[name].is_valid()))
            yield batch.select([*shown, SORT_KEY])

    return Rows(table.full_name, shown, sorted_batches(batches(), wanted.limit))


def _key_values(table: Table, given: Mapping[str, str]) -> dict[str, Value]:
    types = {column.name: column.type for column in table.log_columns if column.is_key}
    values = {}
    for name, text in given.items():
        if name not in types:
            raise InputError(f"{name} is not a key column of {table.full_name}; those are {', '.join(types)}")
        try:
            values[name] = json_values.from_json(text, types[name])
        except ValueError as error:
            raise InputError(f"key column {name}: {error}") from None
        if values[name] is None:
            raise InputError(f"key column {name} cannot be null")
    return values


def _pruning(wanted: LogFilter) -> list[Test]:
    tests: list[Test] = []
    if wanted.stream is not None:
        tests.append((public.STREAM_ID, "=", wanted.stream))
    if wanted.since is not None:
        tests.append((public.WRITETIME, ">=", wanted.since))
    if wanted.until is not None:
        tests.append((public.WRITETIME, "<", wanted.until))
    return tests


def _token(table: Table, key: dict[str, Value]) -> int | None:
    partition_key = table.log_columns[: len(table.current.partition_key)]
    # A decimal key has many spellings, and each has its own token.
    if any(column.name not in key or Native("decimal") in parts(column.type) for column in partition_key):
        return None
    values = [pa.array([key[column.name]], plain_type(column.type)) for column in partition_key]
    return int(tokens(partition_keys(values, [column.type for column in partition_key]))[0])


def _streams_of(warehouse: Warehouse, published: Published, table: Table, token: int) -> list[bytes]:
    sets = (warehouse.streams(interval.generation) for interval in warehouse.timeline(table, published))
    ids = {streams.sorted_ids[streams.locate(np.array([token]))[0]].as_py() for streams in sets}
    if (stored := published.stored(table)).provenance.from_log and stored.writes:
        for batch in scan(stored.writes, warehouse.settings.catalog, ["stream_id"], [("token", "=", token)]):
            ids |= set(batch["stream_id"].drop_null().unique().to_pylist())
    return sorted(ids)


def _signed_key(values: Ints) -> pa.Array:
    return arrays.binary(arrays.big_endian(values ^ times.BEGINNING, 8))


def read_state(warehouse: Warehouse, published: Published, table: Table) -> Rows:
    pin, schema = published.stored(table).writes, writes_schema(table)
    where = [("epoch", "=", table.current.epoch), ("op", "!=", Op.HORIZON.value)]

    def batches() -> Iterator[pa.RecordBatch]:
        for stored in scan(pin, warehouse.settings.catalog, schema.names, where) if pin else ():
            batch = stored.select(schema.names).cast(schema)
            order = arrays.joined(_signed_key(numbers(batch["token"])), _signed_key(numbers(batch["start"])))
            yield batch.append_column(STREAM, batch["token"]).append_column(SORT_KEY, order)

    return Rows(
        table.full_name, state_columns(table), select_all(table, sorted_batches(batches()), times.now())
    )

"""Reads the write times and TTLs of rows, and those of single cells, as an export or a snapshot has them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cdclog.cql import types
from cdclog.cql.parser.lexer import excerpt
from cdclog.cql.schema.model import MAX_TTL, Column, Table
from cdclog.cql.values import timeuuids
from cdclog.engine import log_schema
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints, numbers, present
from cdclog.engine.mutation_schema import Op
from cdclog.options import RunOptions
from cdclog.sources.splits import CLOCK_STEP
from cdclog.sources.statements.assignments import SNAPSHOT_TIME
from cdclog.sources.tabular import casts
from cdclog.sources.tabular.casts import Converted
from cdclog.sources.tabular.mutation_builder import MutationBuilder
from cdclog.sources.tabular.raw_batch import Cells, of_cell
from cdclog.sources.tabular.text_values import ValueParser, micros_of
from cdclog.times import BEGINNING, FOREVER, SECOND

TTLS_LEFT = (
    "an export's TTLs are the seconds that were left. They count from when cdclog first saw the file, "
    "so its cells expire late by the time since the export"
)


class Lifetimes(NamedTuple):
    """Of each row, or of each cell in a column."""

    time: Ints
    ttl: Ints
    is_timed: Bools  # False where the time is a default


def row_lifetimes(builder: MutationBuilder, options: RunOptions) -> Lifetimes:
    raw, name = builder.raw, options.timestamp_column or log_schema.WRITETIME
    default = np.full(len(raw), SNAPSHOT_TIME) if options.snapshot else _first_seen(builder)
    time, is_timed = _timestamps(builder, name, default)
    if options.timestamp_column:
        raw.reject(~is_timed, name, f"{name} gives the write's timestamp, so it cannot be null")
    return Lifetimes(time, builder.ttl(0 if options.snapshot else builder.version.default_ttl), is_timed)


def cell_lifetimes(
    builder: MutationBuilder, column: Column, row: Lifetimes, options: RunOptions
) -> Lifetimes:
    """The row's own, unless the column comes with its `writetime` or `ttl`."""
    raw, time_name, ttl_name = builder.raw, of_cell("writetime", column), of_cell("ttl", column)
    if time_name not in raw.cells and ttl_name not in raw.cells:
        return row
    time, is_timed = _timestamps(builder, time_name, row.time)
    is_timed, left = is_timed | row.is_timed, builder.ttl(0, ttl_name)
    if options.snapshot:
        raw.reject((left > 0) & ~is_timed, ttl_name, f"{ttl_name} needs a {time_name}")
    if raw.exported_at is None and left.any():
        builder.parser.notes.add(TTLS_LEFT)
    # TTL() gives the seconds that are left, or null for ever. Ours count from the write's timestamp.
    expiry = (
        (_first_seen(builder) if raw.exported_at is None else raw.exported_at) // SECOND + left
    ) * SECOND
    # Only a timestamp that no clock gave can be further from its expiry than the longest TTL.
    time = np.where(left > 0, np.maximum(time, expiry - MAX_TTL * SECOND), time)
    ttl = np.where(left > 0, np.maximum(-((time - expiry) // SECOND), 1), 0)
    return Lifetimes(time, ttl if ttl_name in raw.cells else row.ttl, is_timed)


def warn_of_lost_ttls(table: Table, notes: set[str]) -> None:
    """For a snapshot that has cells with no TTL given."""
    if table.current.default_ttl:
        notes.add(
            f"{table.full_name} has a default_time_to_live, but its snapshot has cells without a TTL, which "
            "will never expire here. dsbulk unload -timestamp true -ttl true exports those that CQL shows"
        )


def _first_seen(builder: MutationBuilder) -> Ints:
    return builder.raw.split.clock + CLOCK_STEP * builder.raw.numbers


def _timestamps(builder: MutationBuilder, name: str, default: Ints) -> tuple[Ints, Bools]:
    """A column's write timestamps, and which rows give one."""
    column = builder.version.by_name.get(name)
    if column and column.type == types.TIMESTAMP:
        millis = builder.read(name, column.type)
        values = pa.array(numbers(millis).clip(-(2**52), 2**52) * 1000, mask=~present(millis))
    else:
        values = builder.accept(name, _micros(builder.cells(name), builder.parser_for(name)))
    is_timed, micros = present(values), numbers(values)
    is_outside = (micros < timeuuids.MIN_MICROS) | (micros > timeuuids.MAX_MICROS)
    builder.reject(is_outside, name, f"{name} is outside the years 1582 to 5236: it must be in microseconds")
    return np.where(is_timed & ~is_outside, micros, default), is_timed


def _micros(cells: Cells, parser: ValueParser) -> Converted:
    if not isinstance(cells, list) and pa.types.is_timestamp(cells.type):
        ticks = numbers(cells.cast(pa.int64()))
        factor = {"s": 10**6, "ms": 10**3}.get(cells.type.unit, 1)
        limit = 2**62 // factor
        micros = ticks // 1000 if cells.type.unit == "ns" else ticks.clip(-(2**62) // factor, limit) * factor
        return Converted(pa.array(micros, mask=~present(cells)))

    def read(text: str) -> int:
        try:
            return max(-(2**62), min(micros_of(text.strip(), parser.notation.date_order), 2**62))
        except ValueError as error:
            raise ValueError(f"{excerpt(text)} is neither microseconds nor a timestamp: {error}") from None

    found = casts.convert(cells, types.BIGINT, parser)
    rows = np.array(sorted(found.errors), np.int64)
    text = casts.convert(casts.chosen(cells, rows), types.TEXT, parser)
    again = casts.patch(found.values, rows, casts.each_distinct(text.values, read, pa.int64()))
    return Converted(again.values, again.errors | {int(rows[n]): found.errors[rows[n]] for n in text.errors})


def split_by_lifetime(
    mutations: pa.RecordBatch, sources: Ints, columns: list[tuple[list[str], Lifetimes]]
) -> pa.RecordBatch:
    """A mutation for each timestamp and TTL among a mutation's cells, all in its statement.

    `sources` are the mutations' rows in the `Lifetimes`. Each column comes as its fields' names.
    """
    cells: list[Ints] = []  # for each column, a line of (mutation, time, ttl, is timed) for each cell
    for fields, lifetimes in columns:
        own = np.flatnonzero(np.logical_or.reduce([present(mutations[name]) for name in fields]))
        cells.append(np.stack((own, *(part[sources[own]] for part in lifetimes)), axis=1))
    bare = np.flatnonzero(~arrays.marked(len(mutations), np.concatenate(cells)[:, 0]))
    bare_cells = np.stack(
        (bare, numbers(mutations["time"])[bare], numbers(mutations["ttl"])[bare], 0 * bare), axis=1
    )
    lines = np.concatenate([*cells, bare_cells])
    part_of = arrays.dense_rank(*lines.T[:3])
    origin, time, ttl, is_timed = (arrays.highest(arrays.count_of(part_of), part_of, of) for of in lines.T)

    parts = mutations.take(origin)
    changed = {"time": pa.array(time), "ttl": pa.array(ttl)}
    owners = np.split(part_of, np.cumsum([len(own) for own in cells], dtype=np.int64))
    for (fields, _), own in zip(columns, owners, strict=False):
        changed |= {name: arrays.only(parts[name], arrays.marked(len(parts), own)) for name in fields}
    # CQL does not show which write inserted a row. We say so of its longest-lived timed one.
    expiry = np.where(ttl > 0, time + ttl * SECOND, np.where(is_timed, FOREVER, BEGINNING))
    order = arrays.order_by(origin, expiry, time)
    is_last, op = arrays.marked(len(parts), order[arrays.run_ends(origin[order])]), numbers(parts["op"])
    changed["op"] = pa.array(np.where((op == Op.INSERT) & ~is_last, Op.UPDATE, op))
    changed["ordinal"] = pa.array(arrays.expand(np.bincount(sources[origin]))[1])
    return pa.record_batch(
        [changed.get(field.name, parts[field.name]).cast(field.type) for field in parts.schema], parts.schema
    )

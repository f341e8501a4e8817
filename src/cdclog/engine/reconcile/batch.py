"""A batch of mutations, with the integer coordinates that the rest of the engine works in."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql.schema.model import Table
from cdclog.cql.values.sort_keys import AFTER, AT, BEFORE
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints, dense_rank, numbers, present
from cdclog.engine.columnar.encoding import inverted, sort_keys
from cdclog.engine.deliveries import delivery_numbers
from cdclog.engine.mutation_schema import FRAGMENT, LOCAL_TIME, REVERTED_BY, Op, Origin, value_field
from cdclog.times import BEGINNING, FOREVER, SECOND

BOUNDS_BEFORE = (Op.START_INCLUSIVE, Op.END_EXCLUSIVE)
BOUNDS_AFTER = (Op.START_EXCLUSIVE, Op.END_INCLUSIVE)


@dataclass(frozen=True)
class MutationBatch:
    """Each array has an entry per mutation. The first four are dense ranks, and keep partitions apart."""

    table: Table
    rows: pa.RecordBatch
    partition: Ints  # in token order
    position: Ints  # a base row or a range bound, in clustering order, after the static row
    request: Ints  # what one statement or BATCH does to one partition, in log order
    cdc_batch: Ints  # the part of a request with one timestamp, in log order
    time: Ints
    op: Ints
    ttl: Ints
    version: Ints
    input_row: Ints  # its index in the batch that this was made from
    repeats: pa.RecordBatch  # one row of each delivery of a request but its first

    @classmethod
    def of(cls, table: Table, rows: pa.RecordBatch) -> MutationBatch:
        codes = numbers(rows["partition"].dictionary_encode().indices)
        tokens = arrays.scattered(arrays.count_of(codes), codes, numbers(rows["token"]))
        partition = dense_rank(dense_rank(tokens)[codes], codes, numbers(rows["epoch"]))
        start, time, tiebreak = (numbers(rows[name]) for name in ("start", "time", "tiebreak"))
        # A reverted delivery is a request of its own, so it hides no other delivery of the same write.
        order = [tiebreak, 1 - _is_reverted(rows)] if REVERTED_BY in rows.schema.names else [tiebreak]
        request = dense_rank(partition, start, *order)
        cdc_batch = request if np.array_equal(start, time) else dense_rank(partition, time, *order)
        position = dense_rank(partition, arrays.rank_of(position_keys(table, rows)))

        delivery = delivery_numbers(rows)
        is_first = delivery == arrays.lowest(len(rows), request, delivery)[request]
        repeated = np.flatnonzero(~is_first)
        _, once = np.unique(dense_rank(request[repeated], delivery[repeated]), return_index=True)

        is_kept = is_first
        if has_fragments := FRAGMENT in rows.schema.names and len(repeated):
            fragment = dense_rank(request, numbers(rows[FRAGMENT]))
            is_kept = delivery == arrays.lowest(len(rows), fragment, delivery)[fragment]

        # In this order, most later sorts find their input sorted already.
        kept = np.flatnonzero(is_kept)
        kept = kept[arrays.order_by(position[kept], cdc_batch[kept])]
        first = rows.take(kept)
        if (
            has_fragments
        ):  # A write is logged under one version of the schema, which must have all its columns.
            latest = arrays.highest(len(rows), request[kept], numbers(first["version"]))[request[kept]]
            at = first.schema.get_field_index("version")
            first = first.set_column(at, first.field(at), pa.array(latest, pa.int32()))
        coordinates = (partition[kept], position[kept], request[kept], cdc_batch[kept])
        time, op, ttl, version = (numbers(first[name]) for name in ("time", "op", "ttl", "version"))
        return cls(table, first, *coordinates, time, op, ttl, version, kept, rows.take(repeated[once]))

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def span(self) -> int:
        """More than any rank, so that `a * span + b` sorts by a and then by b."""
        return max(map(arrays.count_of, (self.position, self.request, self.cdc_batch))) + 1

    def with_op(self, *ops: Op) -> Ints:
        return np.flatnonzero(np.isin(self.op, ops))

    def is_from(self, run: int) -> Bools:
        """Whether that run first ingested a row's write. A checkpoint row belongs to no run."""
        first = arrays.lowest(self.span, self.request, numbers(self.rows["run"]))[self.request]
        return np.asarray((first == run) & ~self.is_checkpoint)

    def is_changed_by(self, run: int) -> Bools:
        """Whether that run ingested a row, perhaps as a further fragment of its write, or takes it back."""
        return np.asarray((numbers(self.rows["run"]) == run) & ~self.is_checkpoint | self.is_reverted)

    @cached_property
    def is_reverted(self) -> Bools:
        return _is_reverted(self.rows)

    @cached_property
    def is_checkpoint(self) -> Bools:
        return np.asarray(self.rows["settled"])

    @cached_property
    def writes_cells(self) -> Bools:
        return np.isin(self.op, (Op.UPDATE, Op.INSERT))

    @cached_property
    def reads_before_write(self) -> Bools:
        """Whether a row's request has a condition or a deferred edit."""
        reads = self.with_op(Op.CONDITION, Op.DEFERRED_EDIT)
        return arrays.marked(self.span, self.request[reads])[self.request]

    @cached_property
    def origin(self) -> Ints:
        return numbers(self.rows["origin"])

    @cached_property
    def is_verbatim(self) -> Bools:
        """Whether a row is a delta of a real log, which is to be logged as it is."""
        return present(self.rows["stream_id"])

    @cached_property
    def is_static(self) -> Bools:
        """Whether a row that addresses a base row addresses the static one."""
        if clustering_key := self.table.current.clustering_key:
            return ~present(self.rows[value_field(clustering_key[0])])
        return np.zeros(len(self), bool)

    @cached_property
    def cdc_batch_time(self) -> Ints:
        """By CDC batch. The last entry serves the index -1, which stands for none."""
        times = np.full(self.span, BEGINNING)
        times[self.cdc_batch] = self.time
        return times

    @cached_property
    def expiry(self) -> Ints:
        return expiry_times(self.rows)

    def seconds_left(self, now: int) -> Ints:
        """Of each TTL, rounded up. It means nothing where there is none."""
        return -((now - self.expiry) // SECOND)

    @property
    def visible_until(self) -> Ints:
        """The expiry among timestamps, where a cell that is dated after its expiry shows for a moment."""
        return np.maximum(self.expiry, self.time + 1)


def expiry_columns(table: Table) -> list[str]:
    """All that `expiry_times` reads."""
    return ["time", "ttl", *([LOCAL_TIME] if table.server_id else [])]


def expiry_times(rows: pa.RecordBatch) -> Ints:
    since = pc.coalesce(*(rows[name] for name in (LOCAL_TIME, "time") if name in rows.schema.names))
    return np.where((ttl := numbers(rows["ttl"])) > 0, numbers(since) + ttl * SECOND, FOREVER)


def _is_reverted(rows: pa.RecordBatch) -> Bools:
    return present(rows[REVERTED_BY]) if REVERTED_BY in rows.schema.names else np.zeros(len(rows), bool)


def is_logged(table: Table, rows: pa.RecordBatch) -> Bools:
    by_version = np.array([table.is_logged(number) for number in range(len(table.versions))])
    return np.asarray(by_version[numbers(rows["version"])] & (numbers(rows["origin"]) != Origin.SNAPSHOT))


def position_keys(table: Table, rows: pa.RecordBatch) -> pa.Array:
    """`sort_keys.position` of each row. The static row's key is empty."""
    op = numbers(rows["op"])
    components = []
    for column in table.current.clustering_key:
        values = rows[value_field(column)]
        keys = sort_keys(values, column.type)
        components.append(
            pc.if_else(
                values.is_valid(), arrays.joined(AT, inverted(keys) if column.descending else keys), None
            )
        )
    is_row = present(components[0]) if components else np.zeros(len(rows), bool)
    sides = np.select([np.isin(op, BOUNDS_BEFORE), np.isin(op, BOUNDS_AFTER), is_row], [0, 1, 2], 3)
    return arrays.joined(*components, pa.array([BEFORE, AFTER, AT, b""]).take(sides))

"""A chunk of whole CDC batches, in stored order, decoded once for all the rules."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql.schema.model import Column
from cdclog.cql.types import is_multi_cell
from cdclog.cql.values.timeuuids import UNIX_EPOCH_TICKS
from cdclog.quality.context import ValidationContext
from cdclog.quality.log_batch.arrays import (
    Bools,
    Ints,
    Words,
    fixed_width,
    integers,
    is_set,
    is_true,
    mask,
    uuid_bytes,
)
from cdclog.quality.log_batch.digests import Elements, key_digest, key_digests, stream_digests
from cdclog.quality.log_batch.format import (
    DELETED,
    DELETED_ELEMENTS,
    OPERATION,
    SEQUENCE,
    STREAM_ID,
    TIME,
    TTL,
    VERSION,
    LogOperation,
)

# A CDC batch's position in the log: its stream's two halves, then its time's, all as signed numbers.
BatchKey = tuple[int, int, int, int]


def starts_of(chunk: pa.RecordBatch, *names: str) -> Bools:
    """True at the first row, and wherever one of these text or binary columns changes."""
    starts = mask(len(chunk), np.zeros(1, np.int64))
    for name in names:
        values = chunk[name].fill_null("")
        starts[1:] |= is_true(pc.not_equal(values[1:], values[:-1]))
    return starts


class CdcTimes:
    """Decoded values of `cdc$time`."""

    def __init__(self, texts: pa.Array) -> None:
        raw, is_uuid = uuid_bytes(texts)
        self.is_timeuuid: Bools = is_uuid & (raw[:, 6] >> 4 == 1)
        self.has_variant: Bools = raw[:, 8] >> 6 == 0b10
        head = raw.take([6, 7, 4, 5, 0, 1, 2, 3], axis=1).view(">i8")[:, 0]
        self.ticks: Ints = (head & 2**60 - 1) - UNIX_EPOCH_TICKS
        self.micros: Ints = self.ticks // 10
        # The last eight bytes compare one by one, as signed.
        self.tail: Ints = raw.view(">i8")[:, 1] ^ 0x0080808080808080


class CdcBatches:
    """Arrays have an entry for each CDC batch: a run of rows with one stream id and one `cdc$time`."""

    def __init__(self, chunk: pa.RecordBatch, first: Ints) -> None:
        self.first = first
        self.times = CdcTimes(chunk[TIME].take(first))
        raw, self.has_stream = fixed_width(chunk[STREAM_ID].take(first), 16)
        self.stream = raw.view("S16")[:, 0]
        token, rest = raw.view(">i8").astype(np.int64).T
        self.stream_digest = stream_digests(self.stream)
        self.keys = (token, rest ^ -(2**63), self.times.ticks, self.times.tail)

    def __len__(self) -> int:
        return len(self.first)

    def key(self, batch: int) -> BatchKey:
        token, rest, ticks, tail = (int(part[batch]) for part in self.keys)
        return token, rest, ticks, tail

    def stream_id(self, batch: int) -> str:
        return "0x" + self.stream[batch : batch + 1].tobytes().hex()


class LogRows:
    """Each array has an entry for each row. Any value may be wrong, so none is trusted as an index."""

    def __init__(self, context: ValidationContext, chunk: pa.RecordBatch) -> None:
        self.context, self.chunk = context, chunk
        self.op = self.stated_op = integers(chunk[OPERATION], null=-1)
        if context.from_log:  # A cluster shows the deletes of per-row expiry as negative.
            is_expiry = np.isin(-self.op, (LogOperation.ROW_DELETE, LogOperation.PARTITION_DELETE))
            self.op = np.where(is_expiry, -self.op, self.op)
        self.section: Ints = 1 - (self.op == LogOperation.PRE_IMAGE) + (self.op == LogOperation.POST_IMAGE)
        self.sequence = integers(chunk[SEQUENCE], null=-1)
        self.ttl, self.has_ttl = integers(chunk[TTL]), is_set(chunk[TTL])
        self.stated_version = integers(chunk[VERSION], null=-1)
        self.version = self.stated_version.clip(0, len(context.table.versions) - 1)
        self.shows_keys: Bools = context.shows_keys[self.version]

        self.is_first = starts_of(chunk, STREAM_ID, TIME)
        self.batch = np.cumsum(self.is_first) - 1  # the row's CDC batch, as an index into `batches`
        self.batches = CdcBatches(chunk, np.flatnonzero(self.is_first))
        self.micros: Ints = self.batches.times.micros[self.batch]
        self._has: dict[str, Bools] = {}
        self._elements: dict[int, Elements] = {}
        self._is_op: dict[tuple[LogOperation, ...], Bools] = {}

    def __len__(self) -> int:
        return len(self.chunk)

    def is_op(self, *ops: LogOperation) -> Bools:
        if ops not in self._is_op:
            self._is_op[ops] = np.logical_or.reduce([self.op == op.value for op in ops])
        return self._is_op[ops]

    def has(self, name: str) -> Bools:
        if name not in self._has:
            self._has[name] = is_set(self.chunk[name])
        return self._has[name]

    def in_versions(self, chosen: Bools) -> Bools:
        """`chosen` has an entry for each version of the table."""
        return np.ones(len(self), bool) if chosen.all() else chosen[self.version]

    def batches_with(self, rows: Bools) -> Bools:
        return mask(len(self.batches), self.batch[rows])

    def cell_flags(self, column: Column) -> tuple[Bools, Bools, Bools]:
        """Which rows give a base column a value, a deleted flag, and deleted elements."""
        name, is_multi = column.name, is_multi_cell(column.type)
        removes = self.has(DELETED_ELEMENTS + name) if is_multi else np.zeros(len(self), bool)
        return self.has(name), self.has(DELETED + name), removes

    def fills(self, column: Column) -> Bools:
        has_value, deletes, removes = self.cell_flags(column)
        return has_value | deletes | removes

    @cached_property
    def has_partition_key(self) -> Bools:
        return np.asarray(np.logical_and.reduce([self.has(c.name) for c in self.context.partition_key]))

    @cached_property
    def clustering_depth(self) -> Ints:
        """How many clustering columns are filled before the first null one."""
        depth = np.zeros(len(self), np.int64)
        for place, column in enumerate(self.context.clustering_key):
            depth += (depth == place) & self.has(column.name)
        return depth

    @cached_property
    def is_static(self) -> Bools:
        """Whether a row that addresses a base row addresses the static one."""
        return np.asarray((self.clustering_depth == 0) & bool(self.context.clustering_key))

    @cached_property
    def key_digests(self) -> dict[int, Words]:
        """By column id."""
        return key_digests(self.context.key, lambda column: self.chunk[column.name])

    @cached_property
    def partition(self) -> Words:
        """A digest of the partition key."""
        return key_digest(self.context.partition_key, self.key_digests, len(self))

    @cached_property
    def row_key(self) -> Words:
        """A digest of the primary key."""
        return key_digest(self.context.key, self.key_digests, len(self))

    def elements(self, column: Column) -> Elements:
        if column.id not in self._elements:
            self._elements[column.id] = Elements(self.chunk[column.name], column.type)
        return self._elements[column.id]

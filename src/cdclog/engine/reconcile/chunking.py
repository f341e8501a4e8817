"""Cuts sorted writes into chunks of bounded size, and carries state across a cut inside a stream."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql.schema.model import Table
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import numbers
from cdclog.engine.mutation_schema import STREAM, Op
from cdclog.engine.reconcile.batch import BOUNDS_AFTER, BOUNDS_BEFORE, MutationBatch, position_keys
from cdclog.engine.reconcile.compaction import checkpoint_rows
from cdclog.engine.reconcile.merge import Changes
from cdclog.engine.reconcile.read_before_write import resolved
from cdclog.engine.reconcile.visibility import History

CHUNK_ROWS = 65_536
CHUNK_BYTES = 64 * 2**20

WIDE_DELETES = (Op.PARTITION_DELETE, *BOUNDS_BEFORE, *BOUNDS_AFTER)


@dataclass(frozen=True)
class ReconciledChunk:
    """The history of some whole partitions, or a part of one stream's."""

    given: MutationBatch  # as stored, with the state carried from earlier chunks
    resolved: MutationBatch  # with conditions and list edits decided
    refused: dict[int, str]  # why the database would refuse a request, by one of its rows in `given`
    is_final: bool  # whether it ends in its partitions' final state

    @cached_property
    def history(self) -> History:
        return History(Changes.of(self.resolved))


def reconcile(
    table: Table, batches: Iterable[pa.RecordBatch], chunk_rows: int = CHUNK_ROWS
) -> Iterator[ReconciledChunk]:
    """Takes the whole history of each partition, sorted by stream and start."""
    carry = Carry(table)
    for rows, goes_on in chunks(batches, chunk_rows):
        given = MutationBatch.of(table, carry.lend(rows))
        yield (chunk := ReconciledChunk(given, *resolved(given), not goes_on))
        if goes_on:
            carry.keep(chunk.history)
        else:
            carry = Carry(table)


def chunks(
    batches: Iterable[pa.RecordBatch], size: int = CHUNK_ROWS
) -> Iterator[tuple[pa.RecordBatch, bool]]:
    """Regroup writes that are sorted by stream and start. Says with each chunk whether its stream goes on.

    A chunk holds whole streams, or a part of one stream that ends strictly before the next part begins.
    """
    held: list[pa.RecordBatch] = []
    rows = size_in_bytes = 0
    patience = 1  # doubles while no cut can be found, so that the search stays linear
    for batch in batches:
        for offset in range(0, len(batch), size):
            held.append(batch.slice(offset, size))
            rows, size_in_bytes = rows + len(held[-1]), size_in_bytes + held[-1].nbytes
            if rows < size * patience and size_in_bytes < CHUNK_BYTES * patience:
                continue
            whole = arrays.one_batch(held)
            cut, goes_on = _last_cut(whole)
            if cut:
                yield whole.slice(0, cut), goes_on
            held, patience = [whole.slice(cut)], 1 if cut else 2 * patience
            rows, size_in_bytes = len(held[0]), held[0].nbytes
    if held:
        yield arrays.one_batch(held), False


def _last_cut(rows: pa.RecordBatch) -> tuple[int, bool]:
    if cut := int(np.flatnonzero(arrays.run_starts(numbers(rows[STREAM])))[-1]):
        return cut, False
    is_clean = np.maximum.accumulate(numbers(rows["time"]))[:-1] < numbers(rows["start"])[1:]
    return int(np.flatnonzero(is_clean).max(initial=-1)) + 1, True


class Carry:
    """The state that earlier chunks of a stream left, kept so that a chunk pays only for rows it touches."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._rows: list[tuple[pa.Array, pa.RecordBatch]] = []  # settled rows, beside their addresses
        self._deletes: list[pa.RecordBatch] = []  # which may cover rows that nothing has touched since

    def lend(self, chunk: pa.RecordBatch, everything: bool = False) -> pa.RecordBatch:
        """The chunk, with the state that it needs. That state is given up: `keep` takes its successor."""
        if not self._rows:
            return chunk
        lent, touched = [], pc.unique(self._addresses(chunk))
        for n, (addresses, rows) in enumerate(self._rows):
            is_lent = np.ones(len(rows), bool) if everything else np.asarray(pc.is_in(addresses, touched))
            if is_lent.any():
                lent.append(rows.filter(is_lent))
                self._rows[n] = addresses.filter(~is_lent), rows.filter(~is_lent)
        deletes, self._deletes = self._deletes, []
        return pa.concat_batches([*lent, *deletes, chunk])

    def keep(self, history: History) -> None:
        writes, settled = history.writes, checkpoint_rows(history)
        self._rows = [*(part for part in self._rows if len(part[1])), (self._addresses(settled), settled)]
        deletes = writes.rows.take(writes.with_op(*WIDE_DELETES))
        flag = deletes.schema.get_field_index("settled")
        self._deletes = [deletes.set_column(flag, "settled", pa.array(np.ones(len(deletes), bool)))]

    def _addresses(self, rows: pa.RecordBatch) -> pa.Array:
        # Two partitions with one token share their addresses, which only lends more than is needed.
        token = arrays.binary(arrays.big_endian(numbers(rows["token"]), 8))
        return arrays.joined(token, position_keys(self._table, rows))

"""Reconciles sorted mutations in chunks of bounded size, and carries state across a cut in a stream."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql.schema.model import Table
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints, numbers
from cdclog.engine.inheritance import inherited
from cdclog.engine.mutation_schema import STREAM
from cdclog.engine.reconcile.addresses import WIDE_DELETES, addresses
from cdclog.engine.reconcile.batch import MutationBatch
from cdclog.engine.reconcile.checkpoint import checkpoint_rows
from cdclog.engine.reconcile.merge import Changes
from cdclog.engine.reconcile.read_before_write import resolve
from cdclog.engine.reconcile.visibility import History
from cdclog.times import FOREVER

CHUNK_ROWS = 32_768
CHUNK_BYTES = 64 * 2**20


@dataclass(frozen=True)
class ReconciledChunk:
    """The history of some whole partitions, or a part of one stream's."""

    given: MutationBatch  # as stored, with the state carried from earlier chunks
    resolved: MutationBatch  # with conditions and list edits decided, which numbers every rank anew
    given_row: Ints | slice  # takes an array about `given` to one about `resolved`
    refused: dict[int, str]  # why the database would refuse a request, by one of its rows in `given`
    is_carried: Bools  # for each given row, whether it only stands for what earlier chunks left
    is_final: bool  # whether it ends in its partitions' final state
    until: int

    @cached_property
    def history(self) -> History:
        return History(Changes.of(self.resolved).before(self.until))


def reconcile(
    table: Table,
    batches: Iterable[pa.RecordBatch],
    chunk_rows: int = CHUNK_ROWS,
    *,
    until: int = FOREVER,
    with_final_state: bool = False,
    with_deleted_rows: bool = False,
    with_whole_state: bool = False,
    now: int = FOREVER,
) -> Iterator[ReconciledChunk]:
    """The history before `until`, chunk by chunk. Takes whole partitions, sorted by stream and start.

    A chunk is given the carried state of only the rows that it names. It gets that of all rows if it is
    final, `with_final_state`, or if it has a range or partition delete, `with_deleted_rows`, or always,
    `with_whole_state`. That state keeps the cells that are live `now`, though a write may be dated later.
    """
    carry = _Carry(table)
    started = (b if until == FOREVER else b.filter(numbers(b["start"]) < until) for b in batches)
    held: list[pa.RecordBatch] = []
    for stored, continues in chunks(started, chunk_rows):
        held.append(stored)
        if with_whole_state and continues and sum(map(len, held)) < len(carry):
            continue  # Chunks grow with the state, or the time would grow with its square.
        rows, held = inherited(table, arrays.one_batch(held)), []
        deletes_many = with_deleted_rows and bool(np.isin(numbers(rows["op"]), WIDE_DELETES).any())
        everything = with_whole_state or deletes_many or (with_final_state and not continues)
        with_state = carry.prepend(rows, everything)
        given = MutationBatch.of(table, with_state)
        is_carried = given.input_row < len(with_state) - len(rows)
        yield (chunk := ReconciledChunk(given, *resolve(given), is_carried, not continues, until))
        if continues:
            carry.keep(chunk.history, now)
        else:
            carry = _Carry(table)


def chunks(
    batches: Iterable[pa.RecordBatch], size: int = CHUNK_ROWS
) -> Iterator[tuple[pa.RecordBatch, bool]]:
    """Regroups mutations sorted by stream and start. Says with each chunk whether its stream continues.

    A chunk holds whole streams, or a part of one stream that ends strictly before the next part begins.
    """
    buffered: list[pa.RecordBatch] = []
    rows = size_in_bytes = 0
    patience = 1  # doubles while no cut can be found, so that the search stays linear
    for batch in batches:
        for offset in range(0, len(batch), size):
            buffered.append(batch.slice(offset, size))
            rows, size_in_bytes = rows + len(buffered[-1]), size_in_bytes + buffered[-1].nbytes
            if rows < size * patience and size_in_bytes < CHUNK_BYTES * patience:
                continue
            whole = arrays.one_batch(buffered)
            cut, continues = _last_cut(whole)
            if cut:
                yield whole.slice(0, cut), continues
            buffered, patience = [whole.slice(cut)], 1 if cut else 2 * patience
            rows, size_in_bytes = len(buffered[0]), buffered[0].nbytes
    if buffered:
        yield arrays.one_batch(buffered), False


def _last_cut(rows: pa.RecordBatch) -> tuple[int, bool]:
    if cut := int(np.flatnonzero(arrays.run_starts(numbers(rows[STREAM])))[-1]):
        return cut, False
    is_clean = np.maximum.accumulate(numbers(rows["time"]))[:-1] < numbers(rows["start"])[1:]
    return int(np.flatnonzero(is_clean).max(initial=-1)) + 1, True


class _Carry:
    """The state that earlier chunks of a stream left, kept so that a chunk pays only for rows it touches."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._rows: list[tuple[pa.Array, pa.RecordBatch]] = []  # checkpoint rows, beside their addresses
        self._deletes: list[pa.RecordBatch] = []  # which may cover rows that nothing has touched since

    def __len__(self) -> int:
        return sum(len(rows) for _, rows in self._rows)

    def prepend(self, chunk: pa.RecordBatch, everything: bool) -> pa.RecordBatch:
        """The chunk, with the state that it needs. That state is given up: `keep` takes its successor."""
        if not self._rows:
            return chunk
        needed, touched = [], pc.unique(addresses(self._table, chunk))
        for n, (held, rows) in enumerate(self._rows):
            is_needed = np.ones(len(rows), bool) if everything else np.asarray(pc.is_in(held, touched))
            if is_needed.any():
                needed.append(rows.filter(is_needed))
                self._rows[n] = held.filter(~is_needed), rows.filter(~is_needed)
        deletes, self._deletes = self._deletes, []
        return pa.concat_batches([*needed, *deletes, chunk])

    def keep(self, history: History, now: int) -> None:
        mutations, checkpoint = history.mutations, checkpoint_rows(history, now)
        self._rows = [part for part in self._rows if len(part[1])]
        self._rows.append((addresses(self._table, checkpoint), checkpoint))
        deletes = mutations.rows.take(mutations.with_op(*WIDE_DELETES))
        flag = deletes.schema.get_field_index("settled")
        self._deletes = [deletes.set_column(flag, "settled", pa.array(np.ones(len(deletes), bool)))]

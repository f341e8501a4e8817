"""Replays sorted mutations in chunks, each of which ends with the history of some whole partitions."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import Table
from cdclog.quality.log_batch.arrays import Bools, Ints, integers, mask, run_starts
from cdclog.quality.log_batch.chunks import Chunker
from cdclog.quality.reference.cells import ColumnCells
from cdclog.quality.reference.mutations import MARKER, Mutations, with_heirs
from cdclog.quality.reference.read_before_write import decided
from cdclog.quality.reference.timeline import Timeline


class History:
    def __init__(self, plain: Mutations) -> None:
        self.timeline = Timeline(plain)
        columns = [column for column in plain.table.all_columns if not column.is_key]
        self.markers = ColumnCells(self.timeline, None)
        self.columns = [(column, ColumnCells(self.timeline, column)) for column in columns]
        self.cells = {MARKER: self.markers} | {column.id: cells for column, cells in self.columns}

    def lasting(self) -> Bools:
        """The mutations that stand for this history to any later write, deletions of their cells included."""
        timeline, kept = self.timeline, []
        for cells in self.cells.values():
            clears = cells.clears[timeline.deleted_by[cells.clears] == timeline.never]
            kept += [cells.mutation[cells.ended_by == timeline.never]]
            kept += [clears[np.roll(run_starts(timeline.place[clears]), -1)]]
        return mask(len(timeline), timeline.source[np.concatenate(kept)])


@dataclass(frozen=True)
class Chunk:
    given: Mutations  # each request once
    repeats: Mutations  # a row of each further delivery
    plain: Mutations  # with conditions and edits decided, and with what earlier chunks left
    source: Ints  # for each of those, its index in `given`, which is negative if it is from an earlier chunk
    continues: bool  # its partition goes on in the next

    @cached_property
    def history(self) -> History:
        return History(self.plain)


def replay(table: Table, batches: Iterable[pa.RecordBatch]) -> Iterator[Chunk]:
    """Takes mutations that are sorted by token and start."""
    chunker, carried = Chunker(_last_cut), list[pa.RecordBatch]()
    for rows, following in chunker.chunks(batches):
        delivered = Mutations(table, with_heirs(table, rows))
        is_repeat, repeats = delivered.repeats()
        given = delivered.only(~is_repeat)
        both = Mutations(table, pa.concat_batches([*carried, given.rows])) if carried else given
        plain, source = decided(both)
        continues = bool(following) and following["token"][0] == rows["token"][-1]
        source -= len(both) - len(given)
        yield (chunk := Chunk(given, Mutations(table, rows.take(repeats)), plain, source, continues))
        carried = [plain.rows.filter(chunk.history.lasting())] if continues else []
        # So that what is carried is never most of the work.
        chunker.scale = max(1, sum(map(len, carried)) / chunker.rows)


def _last_cut(rows: pa.RecordBatch) -> int:
    """Between tokens, or else where every later write is newer than every earlier one."""
    if cut := int(np.flatnonzero(run_starts(integers(rows["token"])))[-1]):
        return cut
    is_clean = np.maximum.accumulate(integers(rows["time"]))[:-1] < integers(rows["start"])[1:]
    return int(np.flatnonzero(is_clean).max(initial=-1)) + 1

"""Replays sorted mutations in chunks: of whole partitions, or of a part of a large one."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql.schema.model import Table
from cdclog.quality.log_batch.arrays import Bools, Ints, Words, count, integers, is_true, mask, run_starts
from cdclog.quality.log_batch.chunks import Chunker
from cdclog.quality.reference.cells import ColumnCells
from cdclog.quality.reference.mutations import MARKER, WIDE_DELETES, Mutations, with_heirs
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


def replay(
    table: Table, batches: Iterable[pa.RecordBatch], ends_whole: bool = False, is_whole: bool = False
) -> Iterator[Chunk]:
    """Takes mutations that are sorted by token and start.

    A chunk gets the earlier state of the rows that it names. If `ends_whole`, a partition's last gets it all.
    If `is_whole`, each does.
    """
    chunker, carried = Chunker(_last_cut), _Carried()
    for rows, following in chunker.chunks(batches):
        continues = bool(following) and following["token"][0] == rows["token"][-1]
        given, repeats = Mutations(table, with_heirs(table, rows)).merged_deliveries()
        earlier = carried.take(None if is_whole or (ends_whole and not continues) else given.base_row)
        both = Mutations(table, pa.concat_batches([*earlier, given.rows])) if earlier else given
        plain, source = decided(both.only(~both.is_reverted))
        source = np.flatnonzero(~both.is_reverted)[source] - (len(both) - len(given))
        yield (chunk := Chunk(given, repeats, plain, source, continues))
        carried = carried.after(chunk) if continues else _Carried()
        # What every chunk gets must not be most of its work.
        held = sum(count(is_held) for *_, is_held in carried.parts) if is_whole else 0
        chunker.scale = max(1, (held + sum(map(len, carried.deletes))) / chunker.rows)


@dataclass
class _Carried:
    """What the earlier chunks of a large partition have left."""

    # For each of them: base rows, their lasting mutations, and which of those no later chunk has taken.
    parts: list[tuple[pa.Array, pa.RecordBatch, Bools]] = field(default_factory=list)
    deletes: list[pa.RecordBatch] = field(default_factory=list)  # of ranges and of the partition

    def take(self, base_rows: Words | None) -> list[pa.RecordBatch]:
        taken = list(self.deletes)
        wanted = None if base_rows is None or not self.parts else pa.array(base_rows).unique()
        for keys, rows, is_held in self.parts:
            is_taken = is_held & (True if wanted is None else is_true(pc.is_in(keys, wanted)))
            taken.append(rows.filter(is_taken))
            is_held &= ~is_taken
        return taken

    def after(self, chunk: Chunk) -> "_Carried":
        plain, parts = chunk.plain, []
        for keys, rows, is_held in (
            *self.parts,
            (pa.array(plain.base_row), plain.rows, chunk.history.lasting()),
        ):
            if 2 * count(is_held) > len(rows):
                parts.append((keys, rows, is_held))
            elif is_held.any():
                parts.append((keys.filter(is_held), rows.filter(is_held), is_held[is_held]))
        return _Carried(parts, [plain.rows.filter(plain.is_op(*WIDE_DELETES))])


def _last_cut(rows: pa.RecordBatch) -> int:
    """Between tokens, or else where every later write is newer than every earlier one."""
    if cut := int(np.flatnonzero(run_starts(integers(rows["token"])))[-1]):
        return cut
    is_clean = np.maximum.accumulate(integers(rows["time"]))[:-1] < integers(rows["start"])[1:]
    return int(np.flatnonzero(is_clean).max(initial=-1)) + 1

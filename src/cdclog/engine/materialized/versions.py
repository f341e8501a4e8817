"""The versions of rows: what SELECT shows of each, and from when until when.

An instant is a base row and a time at which it may change: by a write, a delete or a TTL. Each version of a
cell is visible over one run of instants, as it is over one run of points in the log's images.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import Column, Role
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import NO_INDEXES, Bools, Ints, ParallelArrays, Words
from cdclog.engine.materialized import decimals
from cdclog.engine.materialized.schema import RowSchema, Values
from cdclog.engine.mutation_keys import labelled_digests
from cdclog.engine.mutation_schema import value_field
from cdclog.engine.reconcile.visibility import History, Lifetimes
from cdclog.engine.select import as_selected
from cdclog.times import FOREVER

_PAGE_BYTES = 32 * 2**20  # Versions repeat values, so they can be far larger than their mutations.


@dataclass(frozen=True)
class Versions(ParallelArrays):
    row: Ints  # a mutation that has its key
    start: Ints
    end: Ints  # excluded
    instant: Ints  # that shows the cells of its own base row
    static: Ints  # that shows those of the static row, or -1


class Instants:
    """Of a history or, with `now`, of what it leaves from then on, as if every write were earlier."""

    def __init__(self, history: History, schema: RowSchema, now: int | None = None) -> None:
        self.mutations, self._schema = (mutations := history.mutations), schema
        liveness, rows = history.liveness(schema.table.current), history.row_changes.row
        self._columns = {column.source.column.id: column.source for column in history.changes.columns}
        if now is None:
            writes, times = history.changes.written, mutations.time
            ends = np.minimum(mutations.visible_until, history.deleted_at)
        else:
            liveness = {id_: history.surviving(own, now) for id_, own in liveness.items()}
            writes = np.flatnonzero(arrays.marked(len(mutations), *(s.cells.row for s in liveness.values())))
            times, ends = np.full(len(mutations), now), mutations.expiry

        ending = writes[ends[writes] < FOREVER]
        owners, at = np.append(writes, ending), np.append(times[writes], ends[ending])
        instant = arrays.dense_rank(mutations.position[owners], at)
        self._count = count = arrays.count_of(instant)
        self._row, self._time = arrays.scattered(count, instant, owners), arrays.scattered(count, instant, at)
        self._position = mutations.position[self._row]

        born = arrays.scattered(len(mutations), writes, instant[: len(writes)])
        dies = np.cumsum(np.bincount(self._position, minlength=mutations.span))[mutations.position]
        dies[ending] = instant[len(writes) :]
        # Any mutation of a row change stands for it, but only those that write have an instant.
        changed_at = arrays.scattered(len(rows) + 1, history.row_changes.of_row[writes], born[writes])
        changed_at[-1] = count
        self._lifetimes = {}
        for id_, own in liveness.items():
            until = np.minimum(dies[own.cells.row], changed_at[np.minimum(own.replaced // 2, len(rows))])
            self._lifetimes[id_] = replace(own, since=born[own.cells.row], until=until, points=count)

    def versions(self, since: Ints) -> Versions:
        """Those that end at or after a time, which is given for each mutation. FOREVER asks for none."""
        cells = (own.totals(np.ones(len(own.cells), np.int64)) for own in self._lifetimes.values())
        exists = sum(cells, np.zeros(self._count, np.int64)) > 0
        is_first = arrays.run_starts(self._position, exists)
        repeats = np.flatnonzero(exists & ~is_first & (since[self._row] < FOREVER))
        is_new = ~arrays.marked(self._count, self._unchanged(repeats))
        first, last = np.flatnonzero(is_new), np.flatnonzero(np.roll(is_new, -1))
        end = np.where(arrays.run_ends(self._position[first]), FOREVER, np.roll(self._time[first], -1))
        own = Versions.of(self._key_rows(last), self._time[first], end, last, -1)[exists[first]]
        own = own[(own.end >= since[own.row]) & (since[own.row] < FOREVER)]
        if not (is_static := self.mutations.is_static[own.row]).any():
            return own
        joined = self._with_statics(own[~is_static], own[is_static])
        return joined[joined.end >= since[joined.row]]

    def _unchanged(self, instants: Ints) -> Ints:
        """Those at which the row is as it was. The first few columns settle it for most."""
        for column in (column for column in self._schema.columns if not column.is_key):
            if len(instants):
                instants = instants[self._digests(column, instants) == self._digests(column, instants - 1)]
        return instants

    def _digests(self, column: Column, instants: Ints) -> Words:
        found = []
        for page in _pages(self._bytes(column)[instants]):
            values = self._gather(column, instants[page])
            if self._schema.precision:  # where 1.0 and 1.00 are the same
                values = decimals.to_text(self._schema.fixed(values, column), column.type)
            found.append(labelled_digests(values, ""))
        return np.concatenate(found)

    def _key_rows(self, instants: Ints) -> Ints:
        """1.0 and 1.00 are one clustering key. SELECT shows it as the row's oldest live cell has it."""
        if not any(decimals.has_decimals(c.type) for c in self._schema.table.current.clustering_key):
            return self._row[instants]
        seen = [own.seen_at(instants) for own in self._lifetimes.values()]
        owners, rows = np.concatenate([n for _, n in seen]), np.concatenate([cells.row for cells, _ in seen])
        return np.minimum(arrays.lowest(len(instants), owners, rows), len(self.mutations) - 1)

    def _with_statics(self, rows: Versions, statics: Versions) -> Versions:
        """Each row shows its partition's static cells. They are a row alone only while it has no other."""
        partition = self.mutations.partition
        edges = np.stack((statics.start, statics.end), axis=1).ravel()
        shown = np.stack((statics.instant, np.full(len(statics), -1)), axis=1).ravel()
        joined, shown = _cut(rows, partition, np.repeat(partition[statics.row], 2), edges, shown)

        owners, edges = np.tile(partition[rows.row], 2), np.append(rows.start, rows.end)
        order = arrays.order_by(owners, edges) if len(rows) else NO_INDEXES
        is_settled = arrays.run_ends(owners[order], edges[order])
        others = np.cumsum(np.where(order < len(rows), 1, -1))[is_settled]
        order = order[is_settled][flips := arrays.run_starts(others > 0)]
        alone, others = _cut(statics, partition, owners[order], edges[order], others[flips])
        return Versions.concat(
            replace(joined, static=shown), replace(alone, static=alone.instant)[others <= 0]
        )

    def key_values(self, rows: Ints) -> Values:
        return {c.id: self.mutations.rows[value_field(c)].take(rows) for c in self._schema.key}

    def pages(self, versions: Versions) -> Iterator[tuple[Versions, pa.RecordBatch]]:
        """With their rows."""
        cells = [column for column in self._schema.columns if not column.is_key]

        def instants(column: Column, some: Versions) -> Ints:
            return some.static if column.role is Role.STATIC else some.instant

        sizes = sum((self._bytes(c)[instants(c, versions)] for c in cells), np.zeros(len(versions), np.int64))
        for page in (versions[part] for part in _pages(sizes)):
            values = self.key_values(page.row) | {c.id: self._gather(c, instants(c, page)) for c in cells}
            yield page, self._schema.shown(values)

    def _gather(self, column: Column, instants: Ints) -> pa.Array:
        order = arrays.order_by(instants)
        cells, nth = self._lifetimes[column.id].seen_at(instants[order])
        return as_selected(self._columns[column.id].gather(cells, order[nth], len(instants)), column)

    def _bytes(self, column: Column) -> Ints:
        """Roughly, for each instant. The last entry serves -1."""
        if column.id not in self._sizes:
            own: Lifetimes = self._lifetimes[column.id]
            self._sizes[column.id] = np.append(own.totals(self._columns[column.id].sizes(own.cells)), 0)
        return self._sizes[column.id]

    @cached_property
    def _sizes(self) -> dict[int, Ints]:
        return {}


def _pages(sizes: Ints) -> list[slice]:
    return arrays.run_slices(np.cumsum(sizes) // _PAGE_BYTES)


def _cut(
    versions: Versions, partition: Ints, owners: Ints, times: Ints, values: Ints
) -> tuple[Versions, Ints]:
    """Cuts versions wherever a value of their partition changes, and gives that value for each piece.

    The changes are sorted by partition and time. Each partition's last one is to a value of 0 or less.
    """
    own = partition[versions.row]
    ranks = arrays.dense_rank(
        np.concatenate((own, own, owners)), np.concatenate((versions.start, versions.end, times))
    )
    start, end, changes = np.split(ranks, [len(versions), 2 * len(versions)])
    stands: Bools = arrays.run_ends(changes)
    changes, times, values = changes[stands], np.append(times[stands], 0), np.append(values[stands], -1)
    first = np.searchsorted(changes, start, "right")
    version, nth = arrays.expand(np.searchsorted(changes, end, "left") - first + 1)
    pieces, change = versions[version], first[version] + nth - 1
    start = np.where(nth == 0, pieces.start, times[change])
    end = np.where(arrays.run_ends(version), pieces.end, np.roll(start, -1))
    return replace(pieces, start=start, end=end), values[change]

"""Whole base rows at chosen moments, whatever images the table's log is set to have."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import Version
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints
from cdclog.engine.reconcile.cells import CellColumn, Cells
from cdclog.engine.reconcile.visibility import History, Lifetimes
from cdclog.engine.select import as_selected


@dataclass(frozen=True)
class Images:
    """The cells outside the key, by column name, of the rows that exist."""

    exists: Bools
    values: dict[str, pa.Array]


@dataclass(frozen=True)
class RowImages:
    """A look at a row is a moment, or -1 for no row, and a time by which more cells may have expired."""

    history: History
    view: Version  # the columns that count

    @cached_property
    def _columns(self) -> list[tuple[str, CellColumn, Lifetimes]]:
        found = {c.source.column.id: (c.source, lifetimes) for c, lifetimes in self.history.columns}
        return [(column.name, *found[column.id]) for column in self.view.columns if not column.is_key]

    @cached_property
    def _lifetimes(self) -> list[Lifetimes]:
        return [self.history.markers, *(lifetimes for _, _, lifetimes in self._columns)]

    @cached_property
    def is_live(self) -> Bools:
        """For each moment, whether its row exists."""
        moments = 2 * len(self.history.steps)
        return np.asarray(sum(lifetimes.totals(moments) for lifetimes in self._lifetimes) > 0)

    @cached_property
    def sizes(self) -> Ints:
        """For each moment, roughly the bytes of its row. The last entry serves the moment -1."""
        sizes = np.zeros(2 * len(self.history.steps) + 1, np.int64)
        for _, source, lifetimes in self._columns:
            sizes[:-1] += lifetimes.totals(len(sizes) - 1, source.sizes(lifetimes.cells))
        return sizes

    def exists(self, moments: Ints, times: Ints) -> Bools:
        return arrays.marked(len(moments), *(self._seen(some, moments, times)[1] for some in self._lifetimes))

    def images(self, moments: Ints, times: Ints) -> Images:
        values = {}
        for name, source, lifetimes in self._columns:
            gathered = source.gather(*self._seen(lifetimes, moments, times), len(moments))
            values[name] = as_selected(gathered, source.column)
        return Images(moments >= 0, values)

    def _seen(self, lifetimes: Lifetimes, moments: Ints, times: Ints) -> tuple[Cells, Ints]:
        order = arrays.order_by(moments)
        cells, nth = lifetimes.seen_at(moments[order])
        is_unexpired = self.history.writes.expiry[cells.row] > times[order[nth]]
        return cells[is_unexpired], order[nth[is_unexpired]]

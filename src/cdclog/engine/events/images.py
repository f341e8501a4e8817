"""Before and after images of whole base rows, whatever images the table's log is set to have."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import Version
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints
from cdclog.engine.reconcile.cells import Cells
from cdclog.engine.reconcile.visibility import History, Lifetimes
from cdclog.engine.select import as_selected


@dataclass(frozen=True)
class Images:
    """The cells outside the key, by column name, of the rows that exist."""

    exists: Bools
    values: dict[str, pa.Array]

    def filter(self, chosen: Bools) -> "Images":
        return Images(self.exists[chosen], {name: own.filter(chosen) for name, own in self.values.items()})


@dataclass(frozen=True)
class RowImages:
    """Reads a row at a point, or -1 for no row, and at a time by which more cells may have expired."""

    history: History
    view: Version  # the columns that count

    @cached_property
    def sizes(self) -> Ints:
        """For each point, roughly the bytes of its row. The last entry serves the point -1."""
        sizes = np.zeros(2 * len(self.history.row_changes) + 1, np.int64)
        for source, lifetimes in self.history.columns_in(self.view).values():
            sizes[:-1] += lifetimes.totals(source.sizes(lifetimes.cells))
        return sizes

    def exists(self, points: Ints, times: Ints) -> Bools:
        liveness = self.history.liveness(self.view).values()
        return arrays.marked(len(points), *(self._seen(some, points, times)[1] for some in liveness))

    def images(self, points: Ints, times: Ints) -> Images:
        values = {}
        for name, (source, lifetimes) in self.history.columns_in(self.view).items():
            gathered = source.gather(*self._seen(lifetimes, points, times), len(points))
            values[name] = as_selected(gathered, source.column)
        return Images(points >= 0, values)

    def _seen(self, lifetimes: Lifetimes, points: Ints, times: Ints) -> tuple[Cells, Ints]:
        order = arrays.order_by(points)
        cells, nth = lifetimes.seen_at(points[order])
        is_unexpired = self.history.mutations.visible_until[cells.row] > times[order[nth]]
        return cells[is_unexpired], order[nth[is_unexpired]]

"""The range bounds in a chunk: their order, and the rows of their own CDC batch that they enclose."""

import numpy as np

from cdclog.quality.log_batch.arrays import Bools, Ints, mask
from cdclog.quality.log_batch.format import ENDS, STARTS, WRITES
from cdclog.quality.log_batch.order import positions_of
from cdclog.quality.log_batch.rows import LogRows


class RangeBounds:
    def __init__(self, rows: LogRows) -> None:
        is_bound = rows.is_op(*STARTS, *ENDS) & rows.shows_keys
        is_beside = rows.is_op(*WRITES) & ~rows.is_static & rows.batches_with(is_bound)[rows.batch]
        self.rows, beside = np.flatnonzero(is_bound), np.flatnonzero(is_beside)
        self.is_start: Bools = rows.is_op(*STARTS)[self.rows]

        ranks = positions_of(rows, np.append(self.rows, beside))
        self.rank = ranks[: len(self.rows)]  # in clustering order, comparable within a CDC batch
        self.encloses = mask(len(rows), beside[self._enclose(rows, beside, ranks[len(self.rows) :])])

    def _enclose(self, rows: LogRows, written: Ints, ranks: Ints) -> Bools:
        """A row is in a range if the nearest bound before it is a start, or the nearest after it an end."""
        if not len(written):
            return np.zeros(0, bool)
        span = len(rows) + 1
        places = rows.batch[self.rows] * span + self.rank
        order = np.argsort(places, kind="stable")
        after = np.searchsorted(places[order], rows.batch[written] * span + ranks)
        # Padded, so that there is always a neighbour on each side.
        batch, is_start = np.append(rows.batch[self.rows][order], -1), np.append(self.is_start[order], False)
        own = rows.batch[written]
        is_opened = (batch[after - 1] == own) & is_start[after - 1]
        return np.asarray(is_opened | ((batch[after] == own) & ~is_start[after]))

"""When TTLs change base rows. Expiry follows the exporter's clock, and writes follow their timestamps."""

from typing import NamedTuple

import numpy as np

from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints
from cdclog.engine.events.images import RowImages
from cdclog.engine.reconcile.batch import MutationBatch
from cdclog.engine.reconcile.visibility import ROW_MARKER
from cdclog.times import FOREVER


class ExpiryRange(NamedTuple):
    sent: int  # the consumer knows what had expired by this time
    now: int

    def includes(self, times: Ints) -> Bools:
        return (times > self.sent) & (times <= self.now)


def stop_clock(mutations: MutationBatch, now: int) -> None:
    """A write that is dated after `now` must find the cells that a SELECT still finds.

    Call this once conditions are decided, and before the history is read: what is carried to the next
    chunk follows it too.
    """
    mutations.expiry[mutations.expiry > now] = FOREVER


def expiries(rows: RowImages, limit: Ints) -> tuple[Ints, Ints, Bools]:
    """Each time that a row loses cells: the row change before it, the time, and whether the row remains.

    `limit` has the last time that counts after each row change.
    """
    history, found = rows.history, []
    for id_, lifetimes in history.liveness(rows.view).items():
        last, time = lifetimes.until - 1, history.mutations.visible_until[lifetimes.cells.row]
        # A cell that a write replaces or deletes is last seen just before that write, at an even point.
        is_expired = (last % 2 == 1) & (time <= limit[last // 2])
        found.append((last[is_expired] // 2, time[is_expired], np.full(is_expired.sum(), id_ != ROW_MARKER)))
    change, time, is_shown = map(np.concatenate, zip(*found, strict=True))
    order = arrays.order_by(change, time, is_shown.astype(np.int64))
    distinct = order[arrays.run_ends(change[order], time[order])]
    change, time, is_shown = change[distinct], time[distinct], is_shown[distinct]
    remains = rows.exists(2 * change + 1, time)
    is_event = is_shown | ~remains  # A marker that expires before the row's cells changes nothing.
    return change[is_event], time[is_event], remains[is_event]

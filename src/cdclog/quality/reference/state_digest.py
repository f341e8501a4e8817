"""A digest of what some mutations come to, which compacting them must not change."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from cdclog.cql.schema.model import Table
from cdclog.errors import PlatformError
from cdclog.quality.log_batch.arrays import Words, integers
from cdclog.quality.log_batch.digests import combined, digests, weight
from cdclog.quality.reference.history import History, replay


@dataclass(frozen=True)
class StateDigest:
    """Of the cells that are live at some time, and of the later mutations as they are. Parts add up."""

    count: int = 0
    total: int = 0

    @classmethod
    def of(cls, terms: Words) -> "StateDigest":
        return cls(len(terms), int(terms.sum()))

    def __add__(self, other: "StateDigest") -> "StateDigest":
        return StateDigest(self.count + other.count, (self.total + other.total) % 2**64)

    def require(self, compacted: "StateDigest", what: str) -> None:
        if compacted != self:
            counts = f"{compacted.count:,} cells and writes, against {self.count:,}"
            raise PlatformError(
                f"{what} does not agree with the history that it stands for ({counts}), and is not used"
            )


def state_digest(table: Table, batches: Iterable[pa.RecordBatch], until: int) -> StateDigest:
    """Takes mutations that are sorted by token and start.

    With a column `watermark`, a cell counts unless it has expired by that time, which may be earlier.
    """
    later = StateDigest()

    def started() -> Iterator[pa.RecordBatch]:
        nonlocal later
        for batch in batches:
            if rows := batch.filter(integers(batch["time"]) > until):
                later += StateDigest.of(combined(*map(digests, rows.columns)))
            yield batch.filter(integers(batch["start"]) <= until)

    final = (chunk.history for chunk in replay(table, started(), ends_whole=True) if not chunk.continues)
    return sum((part for history in final for part in _live_cells(history, until)), StateDigest()) + later


def _live_cells(history: History, until: int) -> Iterator[StateDigest]:
    timeline = history.timeline
    rows = timeline.mutations.base_row[timeline.source]
    written = combined(rows, timeline["token"], timeline.time, timeline.ttl)
    now = timeline["watermark"] if "watermark" in timeline.mutations.rows.schema.names else until
    is_current = (timeline.time <= until) & (timeline.expiry > now)
    for id_, cells in history.cells.items():
        is_live = (
            (cells.digest != 0) & is_current[cells.mutation] & (timeline.batch_time[cells.ended_by] > until)
        )
        yield StateDigest.of(combined(written[cells.mutation[is_live]], cells.digest[is_live] * weight(id_)))

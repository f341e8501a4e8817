"""Time travel: the stored mutations that give a table's state at a time, if that has not expired."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import Table
from cdclog.engine.columnar.arrays import Ints, numbers
from cdclog.engine.mutation_schema import Op, Origin, mutation_schema
from cdclog.errors import InputError
from cdclog.execution.base import D, Executor
from cdclog.execution.selection import Executors
from cdclog.iceberg.predicates import Predicate
from cdclog.iceberg.scan import scan
from cdclog.state_store.published import TableState
from cdclog.times import BEGINNING, FOREVER, to_text
from cdclog.warehouse import Warehouse

# So 200,000 stay on the driver: about what one core exports in the time that Spark takes to start.
COST_PER_MUTATION = 10
SPAN_COLUMNS = ["epoch", "time", "origin"]

logger = logging.getLogger(__name__)


def epoch_spans(epochs: int, mutations: Iterable[pa.RecordBatch]) -> tuple[Ints, Ints]:
    """The first and the last timestamp of each truncation epoch.

    A snapshot's cells are never the first: their times do not say when the table was filled again.
    """
    first, last = np.full(epochs, FOREVER), np.full(epochs, BEGINNING)
    for batch in mutations:
        epoch, time, origin = (numbers(batch[name]) for name in SPAN_COLUMNS)
        np.minimum.at(first, epoch, np.where(origin == Origin.SNAPSHOT, FOREVER, time))
        np.maximum.at(last, epoch, time)
    return first, last


def epoch_ends(first: Ints, last: Ints) -> Ints:
    """A TRUNCATE has no timestamp. It comes just after the last write it removed, or with a later one."""
    return np.minimum(last[:-1] + 1, np.minimum.accumulate(first[::-1])[::-1][1:])


@dataclass(frozen=True)
class MutationScan:
    """A table's mutations before `until`, since the TRUNCATE before that."""

    warehouse: Warehouse
    table: Table
    stored: TableState
    until: int = FOREVER

    @classmethod
    def of(cls, warehouse: Warehouse, name: str, until: int) -> MutationScan:
        published = warehouse.state.published()
        table = published.schema.find(name)
        return cls(warehouse, table, published.stored(table), until)

    def scan(self, columns: Sequence[str], *where: Predicate) -> Iterator[pa.RecordBatch]:
        if self.stored.writes:
            yield from scan(self.stored.writes, self.warehouse.settings.catalog, columns, where)

    @cached_property
    def predicates(self) -> list[Predicate]:
        """What selects these mutations among the stored ones."""
        predicates: list[Predicate] = [("epoch", "=", self._epoch), ("op", "!=", Op.WATERMARK.value)]
        if self.until == FOREVER:
            return predicates
        self._check_history_from(self.until)
        return [*predicates, ("start", "<", self.until)]

    @property
    def cost(self) -> int:
        return self._rows * COST_PER_MUTATION

    @property
    def _rows(self) -> int:
        return self.stored.writes.rows if self.stored.writes else 0

    def read(self, executor: Executor[D]) -> D:
        """Sorted for the engine."""
        rows = executor.read_table(self.stored.writes, mutation_schema(self.table), *self.predicates)
        return rows.sort_by_token(self._rows)

    def writes(self) -> Iterator[pa.RecordBatch]:
        """The same, as a stream in this process."""
        return iter(self.read(Executors(self.warehouse).local))

    def check_range(self, since: int) -> None:
        """Refuses an export from this time on, unless it would be whole."""
        if since >= self.until:
            raise InputError("the time range is empty: since must be before until")
        if since > BEGINNING:
            self._check_history_from(since)

    def _check_history_from(self, time: int) -> None:
        """Refuses unless every write from this time on is still there as it was made."""
        name = self.table.full_name
        if time <= self.stored.compaction_watermark:
            marks = self.scan(["time"], ("op", "=", Op.WATERMARK.value), ("epoch", "=", self._epoch))
            watermark = max((int(numbers(batch["time"]).max()) for batch in marks), default=BEGINNING)
            if time <= watermark:
                raise InputError(
                    f"the log of {name} has expired up to {to_text(watermark)}, and only the state that it "
                    "left is kept: give a later time"
                )
        if (end := self.stored.provenance.snapshot_until) is not None and time <= end:
            logger.warning(
                "%s has a snapshot that reaches to %s: what it held before that is not fully known",
                name,
                to_text(end),
            )

    @cached_property
    def _epoch(self) -> int:
        current, name = self.table.current.epoch, self.table.full_name
        if not current or self.until == FOREVER:
            return current
        first, last = epoch_spans(current + 1, self.scan(SPAN_COLUMNS))
        begun = int(np.flatnonzero(first < self.until).max(initial=0))
        epoch = next((n for n, end in enumerate(epoch_ends(first, last)) if self.until <= end), current)
        if begun == current:
            return current
        # Retention removes truncated partitions without a trace.
        if self.until <= self.stored.compaction_watermark or (
            epoch < current and self.stored.compaction_watermark > BEGINNING
        ):
            raise InputError(f"{name} was truncated, and what it held before has expired: give a later time")
        if epoch > begun and first[begun] < self.until:
            logger.warning(
                "%s was truncated at an unknown time after %s: this assumes that it was truncated already",
                name,
                to_text(int(last[begun])),
            )
        return epoch

    @property
    def follows_truncate(self) -> bool:
        return self._epoch > 0

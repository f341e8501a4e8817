"""Plans an incremental export: one pass for each truncation epoch, split into batches by token range."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from cdclog.cql.schema.model import Table, Version
from cdclog.engine.events import change_events
from cdclog.engine.events.change_events import RowEvents
from cdclog.engine.mutation_schema import Op, mutation_schema
from cdclog.execution.base import D, Executor
from cdclog.iceberg.predicates import FEW_TOKENS, Predicate
from cdclog.query.time_travel import MutationScan
from cdclog.sinks.offsets import SinkOffset

# Progress is recorded after each batch, so this is about how much an interrupted export does again.
MUTATIONS_PER_BATCH = 1_000_000


@dataclass(frozen=True)
class ExportPass:
    """One pass over one epoch's mutations. Passes go one after the other, which keeps each key's order."""

    table: Table
    epoch: int
    sent: int  # the destination has the events of the runs up to this one
    last_run: int
    view: Version
    truncated: bool = False
    old_view: Version | None = None  # if the pass only changes the columns of what was sent

    @property
    def reads_everything(self) -> bool:
        return bool(self.truncated or self.old_view or not self.sent)

    @property
    def predicates(self) -> list[Predicate]:
        return [("epoch", "=", self.epoch), ("op", "!=", Op.WATERMARK.value), ("run", "<", self.last_run + 1)]

    @property
    def is_new(self) -> Predicate:
        return "run", ">=", self.sent + 1

    def events(self, writes: Iterable[pa.RecordBatch]) -> Iterator[RowEvents]:
        if self.old_view:
            return change_events.reshaped(self.table, writes, self.old_view, self.view)
        return change_events.changes(self.table, writes, self.view, self.sent, self.truncated)

    def count_batches(self, history: MutationScan) -> int:
        if self.reads_everything:
            rows = history.stored.writes.rows if history.stored.writes else 0
        else:
            rows = sum(map(len, history.scan(["run"], self.is_new, *self.predicates)))
        return -(-rows // MUTATIONS_PER_BATCH)


def export_passes(table: Table, reached: SinkOffset, goal: SinkOffset) -> list[ExportPass]:
    found = [
        ExportPass(table, epoch, reached.run, goal.run, goal.view, truncated=epoch < goal.view.epoch)
        for epoch in range(reached.view.epoch, goal.view.epoch + 1)
    ]
    if change_events.needs_reshaping(reached.view, goal.view):
        reshaping = ExportPass(table, reached.view.epoch, 0, reached.run, goal.view, old_view=reached.view)
        found.insert(0, reshaping)
    return found


@dataclass(frozen=True, kw_only=True)
class ExportBatch(MutationScan):
    """The mutations that a pass needs in one of `count` equal ranges of tokens."""

    export_pass: ExportPass
    number: int = 0
    count: int = 1

    @classmethod
    def all_of(cls, history: MutationScan, export_pass: ExportPass, count: int) -> list[ExportBatch]:
        whole = cls(history.warehouse, history.table, history.stored, export_pass=export_pass)
        return [replace(whole, number=number, count=count) for number in range(count)]

    @cached_property
    def _range(self) -> list[Predicate]:
        low, high = (2**64 * n // self.count - 2**63 for n in (self.number, self.number + 1))
        below: list[Predicate] = [("token", "<", high)] if self.number + 1 < self.count else []
        return [("token", ">=", low), *below, *self.export_pass.predicates]

    @cached_property
    def few_tokens(self) -> list[int] | None:
        """Those of the partitions that have changed, if they are few enough to look up one by one."""
        if self.export_pass.reads_everything:
            return None
        tokens: set[int] = set()
        for batch in self.scan(["token"], self.export_pass.is_new, *self._range):
            tokens.update(batch["token"].unique().to_pylist())
            if len(tokens) > FEW_TOKENS:
                return None
        return sorted(tokens)

    @cached_property
    def predicates(self) -> list[Predicate]:
        return [("token", "in", self.few_tokens), *self._range] if self.few_tokens else self._range

    def read(self, executor: Executor[D]) -> D:
        """All of a partition's mutations go to one task, which keeps each key's events in order."""
        rows = executor.read_table(self.stored.writes, mutation_schema(self.table), *self.predicates)
        if not self.export_pass.reads_everything and not self.few_tokens:
            changed = rows.where(self.export_pass.is_new).select("token").distinct()
            rows = rows.join(changed, ["token"], "left_semi")
        return rows.sort_by_token(0 if self.few_tokens else self._rows // self.count)

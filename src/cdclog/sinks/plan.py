"""Plans an incremental export: one pass for each truncation epoch, split into batches by token range."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import Table, Version
from cdclog.engine.columnar.arrays import Bools, numbers, only
from cdclog.engine.events import change_events
from cdclog.engine.events.change_events import RowEvents
from cdclog.engine.events.expiry import ExpiryRange
from cdclog.engine.mutation_schema import REVERTED_BY, Op, mutation_schema, reverted_schema
from cdclog.engine.reconcile.batch import expiry_columns, expiry_times
from cdclog.execution.base import D, Executor
from cdclog.execution.key_search import Keys
from cdclog.execution.selection import Executors
from cdclog.execution.shuffle import scan_cost, scan_tasks
from cdclog.iceberg.data_files import reverted_fields
from cdclog.iceberg.file_scan import FileScan, RowFilter, alike
from cdclog.iceberg.manifests import row_count
from cdclog.iceberg.predicates import Predicate, matches
from cdclog.query.replay import HISTORY_PER_MUTATION, Replay
from cdclog.query.time_travel import COST_PER_MUTATION, MutationScan
from cdclog.sinks import erased_keys
from cdclog.sinks.offsets import SinkOffset
from cdclog.times import SECOND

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
    resynchronizes: bool = False  # it only makes up for the expiry that earlier exports left out
    expiry: ExpiryRange | None = None
    ttls: tuple[int, int] | None = None  # the least and the greatest among the mutations that were sent
    debezium_operations: bool = False
    erased_at: int | None = None  # if the pass only deletes the rows that were erased since, when it does

    @property
    def reads_everything(self) -> bool:
        return bool(self.truncated or self.old_view or not self.sent)

    @property
    def predicates(self) -> list[Predicate]:
        return [("epoch", "=", self.epoch), ("op", "!=", Op.WATERMARK.value), ("run", "<", self.last_run + 1)]

    @property
    def is_new(self) -> Predicate:
        return "run", ">=", self.sent + 1

    def reverted(self, history: MutationScan) -> list[FileScan]:
        """The mutations that were sent and have been reverted since, and those that a later run reverts."""
        ref, wanted = history.stored.reverted, [*self.predicates, (REVERTED_BY, ">=", self.sent + 1)]
        if history.stored.reverted_run <= (self.sent or self.last_run):
            return []
        return history.warehouse.files_of(ref, reverted_fields(self.table, ref).arrow, *wanted)

    def _as_of_last_run(self, mutations: pa.RecordBatch) -> pa.RecordBatch:
        if REVERTED_BY not in mutations.schema.names:
            return mutations
        by = mutations[REVERTED_BY]
        is_reverted = matches(by, "<", self.last_run + 1)
        marked = mutations.drop_columns(REVERTED_BY).append_column(REVERTED_BY, only(by, is_reverted))
        return marked.filter(~is_reverted | (numbers(mutations["run"]) <= self.sent))

    def events(self, mutations: Iterable[pa.RecordBatch]) -> Iterator[RowEvents]:
        table, view, expiry, debezium = self.table, self.view, self.expiry, self.debezium_operations
        if self.erased_at is not None:
            return change_events.erased(table, mutations, view, self.erased_at, debezium, bool(expiry))
        writes = filter(len, map(self._as_of_last_run, mutations))
        if expiry and self.resynchronizes:
            return change_events.resynchronized(table, writes, view, expiry.now, self.truncated)
        if old := self.old_view:
            return change_events.reshaped(
                table, writes, old, view, expiry=expiry, debezium_operations=debezium
            )
        return change_events.changes(
            table, writes, view, self.sent, self.truncated, expiry=expiry, debezium_operations=debezium
        )

    @property
    def expiring(self) -> tuple[list[Predicate], RowFilter] | None:
        """Selects the mutations that were sent, and have expired since.

        No statistics say when a file's cells expire. Those of its timestamps and the range of TTLs bound it.
        """
        if not (self.expiry and self.ttls) or self.expiry.sent == self.expiry.now:
            return None
        expiry, (least, greatest) = self.expiry, self.ttls
        predicates: list[Predicate] = [
            ("run", "<", self.sent + 1),
            ("ttl", ">=", 1),
            ("time", ">=", expiry.sent - greatest * SECOND + 1),
            ("time", "<", expiry.now - least * SECOND + 1),
        ]
        return predicates, RowFilter(expiry_columns(self.table), partial(_expires_in, expiry))

    def count_new(self, history: MutationScan) -> int:
        if self.erased_at is not None:
            return sum(map(row_count, erased_keys.files_between(history, self.sent, self.last_run)))
        count = sum(len(batch) for file in self.reverted(history) for batch in file.read(["run"]))
        if self.reads_everything:
            return count + (history.stored.writes.rows if history.stored.writes else 0)
        count += sum(map(len, history.scan(["run"], self.is_new, *self.predicates)))
        if self.expiring:
            predicates, exact = self.expiring
            found = history.scan(exact.columns, *predicates, *self.predicates)
            count += sum(int(exact.test(batch).sum()) for batch in found)
        return count

    def count_batches(self, history: MutationScan) -> int:
        return -(-self.count_new(history) // MUTATIONS_PER_BATCH)


def _expires_in(expiry: ExpiryRange, mutations: pa.RecordBatch) -> Bools:
    return expiry.includes(np.maximum(expiry_times(mutations), numbers(mutations["time"]) + 1))


def export_passes(table: Table, reached: SinkOffset, goal: SinkOffset, operations: str) -> list[ExportPass]:
    now, was, found = goal.expired_until, reached.view, []
    expiry = None if now is None else ExpiryRange(reached.expired_until or now, now)
    new = partial(ExportPass, table, expiry=expiry, debezium_operations=operations == "debezium")
    if 0 < reached.run < goal.erased_run:
        found.append(new(was.epoch, reached.run, goal.run, was, erased_at=goal.started))
    if expiry and reached.lacks_expiry:
        epochs = range(was.epoch + 1)
        found += [new(n, 0, reached.run, was, truncated=n < was.epoch, resynchronizes=True) for n in epochs]
    if change_events.needs_reshaping(was, goal.view):
        found.append(new(was.epoch, 0, reached.run, goal.view, old_view=was))
    return found + [
        new(epoch, reached.run, goal.run, goal.view, truncated=epoch < goal.view.epoch, ttls=reached.ttls)
        for epoch in range(was.epoch, goal.view.epoch + 1)
    ]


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
        return [("token", ">=", low), *below]

    def read(self, executor: Executor[D]) -> D:
        """All of a partition's mutations go to one task, which keeps each key's events in order."""
        own, schema = self.export_pass, mutation_schema(self.table)
        if own.erased_at is not None:
            keys = executor.read_files(schema, erased_keys.files_between(self, own.sent, own.last_run))
            sent = keys.where(*self._range, ("epoch", "=", own.epoch), ("run", "<", own.sent + 1))
            return sent.sort_by_token(self._new_rows)
        if own.reads_everything and not self._reverted:
            rows = executor.read_table(self.stored.writes, schema, *self._range, *own.predicates)
            return rows.sort_by_token(self._rows // self.count)
        tasks = scan_tasks(alike([*self._files, *self._reverted]), executor.cores)
        schema = reverted_schema(self.table) if self._reverted else schema
        rows = executor.generate(lambda task: (b for file in task for b in file.read()), schema, tasks)
        return rows.sort_by_token(min(self._rows // self.count, HISTORY_PER_MUTATION * self._new_rows))

    @property
    def cost(self) -> int:
        if self.export_pass.erased_at is not None:
            return self._new_rows * COST_PER_MUTATION
        stored = (
            super().cost if self.export_pass.reads_everything else min(super().cost, scan_cost(self._files))
        )
        return stored + scan_cost(self._reverted)

    @cached_property
    def _reverted(self) -> list[FileScan]:
        return [file.where(*self._range) for file in self.export_pass.reverted(self)]

    @cached_property
    def _new_rows(self) -> int:
        return self.export_pass.count_new(self) // self.count

    @cached_property
    def _files(self) -> list[FileScan]:
        """The mutations that the destination lacks, and the state that their partitions were in."""
        own = self.export_pass
        where = [*self._range, ("epoch", "=", own.epoch)]
        replay = Replay(Executors(self.warehouse), self.table, self.stored, own.epoch, where)
        if own.reads_everything:
            return replay.published(*own.predicates)
        new = replay.published(own.is_new)
        sent = replace(replay, where=[*where, ("run", "<", own.sent + 1)])
        # A run after the last may be in the checkpoint too, so its mutations count as new in this choice.
        changed = [*new, *self._reverted, *self._sent_early(sent)]
        history = sent.for_partitions(changed, self._new_rows, self._expired(sent))
        return [*(file.where(*own.predicates) for file in new), *history]

    def _expired(self, sent: Replay) -> list[Keys]:
        if not self.export_pass.expiring:
            return []
        predicates, exact = self.export_pass.expiring
        return [Keys([replace(file, row_filter=exact) for file in sent.published(*predicates)])]

    def _sent_early(self, sent: Replay) -> list[FileScan]:
        """The checkpoint drops the cells that expire before such a write, but the destination has them."""
        own = self.export_pass
        if not (own.expiry and own.ttls and sent.checkpoint):
            return []
        return sent.published(("time", ">=", own.expiry.sent + 1), ("start", "<", sent.checkpoint.until + 1))

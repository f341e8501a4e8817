"""The first half of the check's job: reads a table's files, and routes what it finds to the second."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from cdclog.engine.materialized.decimals import has_decimals
from cdclog.execution.external_sort import coalesced
from cdclog.execution.shuffle import BATCH_BYTES, scan_cost, serialized
from cdclog.iceberg.bloom import BloomFilter
from cdclog.iceberg.file_scan import FileScan, RowFilter, alike
from cdclog.iceberg.manifests import DeleteFile, Manifest, row_count, row_groups
from cdclog.iceberg.predicates import FILE, POSITION
from cdclog.pipeline.check_inputs import time_hashes
from cdclog.pipeline.materialized.check import StagedRows, Summarised
from cdclog.quality.evaluator import PartialMetrics, RuleEvaluator
from cdclog.quality.log_batch.arrays import Ints, Words, count, integers, run_starts
from cdclog.quality.log_batch.chunks import CHUNK_ROWS
from cdclog.quality.log_batch.format import STREAM_ID, TIME, WRITETIME
from cdclog.quality.log_batch.summaries import Summaries, key_summaries, routes, row_summaries
from cdclog.quality.metrics import Count, RuleMetrics, Sample
from cdclog.quality.reference.expected_log import RunScope
from cdclog.quality.rules.completeness import FEED_RULE
from cdclog.quality.rules.materialized import RowKind
from cdclog.quality.rules.reconciliation import REMOVAL_RULE, REPEAT_RULE, Kind
from cdclog.times import FOREVER

_SELECTION_SPEEDUP = 16  # of picking a few rows from a file, over parsing as many bytes
_NOT_RESTATED = "The run removes rows that it does not restate"

# Metrics, some mutations, or the summaries of a kind: from a log's file, or for a rule on another table.
Message = PartialMetrics | bytes | tuple[Kind | RowKind, str, bytes]
Routed = Iterator[tuple[int, Message]]  # each with its bucket


@dataclass(frozen=True)
class StagedTable:
    """What a run has staged for a table, and what that builds on. A file of the log has whole streams."""

    scope: RunScope
    log: Sequence[FileScan]
    retractions: Sequence[FileScan]
    mutations: Sequence[FileScan]
    rows: int  # roughly how many mutations, with their history: for sizing the shuffle
    history: Sequence[FileScan] = ()
    published: Sequence[FileScan] = ()
    times: BloomFilter | None = None  # of the published rows that matter, if not all do
    deletes: Sequence[DeleteFile] = field(default_factory=list)
    retracted: Manifest = ()
    materialized: Sequence[StagedRows] = ()

    @property
    def can_be_divided(self) -> bool:
        """A real log's partitions are routed by their keys, and a fixed precision changes a decimal one."""
        context = self.scope.context
        has_decimal_key = any(has_decimals(column.type) for column in context.partition_key)
        return bool(context.ring) or not (self.materialized and has_decimal_key)


@dataclass(frozen=True)
class Sender:
    table: StagedTable
    buckets: int

    def readings(self) -> Iterator[tuple[int, Callable[["Sender", FileScan], Routed], FileScan]]:
        """Each file, with what it costs and the method that reads it."""
        table = self.table
        mutations = alike([*table.mutations, *table.history])
        for method, files, speedup in (
            (Sender.log, table.log, 1),
            (Sender.retractions, table.retractions, 1),
            (Sender.mutations, mutations[: len(table.mutations)], 1),
            (Sender.mutations, mutations[len(table.mutations) :], _SELECTION_SPEEDUP),
            (Sender.published, table.published, _SELECTION_SPEEDUP),
        ):
            yield from ((scan_cost([file]) // speedup, method, file) for file in files)
        for own in table.materialized:
            for read, files, speedup in (
                (own.staged, own.rows, 1),
                (own.copied, own.copies, 1),
                (own.earlier, own.published, 1 if own.scope.is_copied else _SELECTION_SPEEDUP),
            ):
                method = partial(Sender.rows, rule=own.scope.rule, read=read)
                yield from ((scan_cost([file]) // speedup, method, file) for file in files)

    def unread_deletes(self) -> PartialMetrics:
        """Those in a file that has no row as late as the run's writes. The tasks must find all the others."""
        read = {file.location for file in self.table.published}
        stray = (str(entry.data_file) for entry in self.table.deletes if entry.data_file not in read)
        due = {own.scope.rule: -own.removed for own in self.table.materialized}
        due[FEED_RULE] = -sum(row_count(file.location) for file in self.table.retracted)
        return sum(
            (_violations(REMOVAL_RULE, 1, _NOT_RESTATED, file) for file in stray),
            PartialMetrics(removals=due),
        )

    def rows(self, file: FileScan, rule: str, read: Callable[[FileScan], Summarised]) -> Routed:
        """Of a current or history table."""
        scope = self.table.scope
        for kind, summaries, partitions in read(file):
            if kind is RowKind.REMOVED:
                yield 0, PartialMetrics(removals={rule: len(summaries)})
            streams = scope.ring.stream_digests[scope.ring.index_of(summaries["token"])]
            for bucket, chosen in self._split(routes(scope.context, streams, partitions)):
                yield bucket, (kind, rule, summaries.take(chosen).tobytes())

    def log(self, file: FileScan) -> Routed:
        location, evaluator = file.location, RuleEvaluator(self.table.scope.context)
        chunks = evaluator.read(itertools.chain.from_iterable(row_groups(location, CHUNK_ROWS)))
        yield from self._summaries(Kind.STAGED, location, row_summaries(chunks))
        yield 0, evaluator.result()

    def retractions(self, file: FileScan) -> Routed:
        context = self.table.scope.context
        found = (
            key_summaries(context, batch, np.arange(len(batch))) for batch in file.read(self._key_columns)
        )
        return self._summaries(Kind.RETRACTION, file.location, found)

    def published(self, file: FileScan) -> Routed:
        scope, times = self.table.scope, self.table.times
        deletes = [entry.file.location for entry in self.table.deletes if entry.data_file == file.location]
        removed, seen = replace(file, deletes=deletes).deleted_positions(), 0
        if times is not None:
            file = replace(file, row_filter=RowFilter([WRITETIME], lambda b: times.contains(time_hashes(b))))
        for batch in file.read([*self._key_columns, WRITETIME, FILE]):
            is_removed = np.isin(integers(batch[POSITION]), removed)
            seen += count(is_removed)
            # These rows may move to other streams, so none is matched: they must all go.
            is_moved = integers(batch[WRITETIME]) >= scope.restate_from
            if left := count(is_moved & ~is_removed):
                yield (
                    0,
                    _violations(
                        REPEAT_RULE, left, "The run computes these rows again, and leaves them", file.location
                    ),
                )
            for kind, chosen in ((Kind.KEPT, ~is_removed), (Kind.REMOVED, is_removed)):
                if rows := batch.filter(chosen & ~is_moved):
                    found = key_summaries(scope.context, rows, integers(rows[POSITION]))
                    yield from self._summaries(kind, file.location, [found])
        yield 0, PartialMetrics(removals={FEED_RULE: len(removed)})
        if seen < len(removed):
            yield 0, _violations(REMOVAL_RULE, len(removed) - seen, _NOT_RESTATED, file.location)

    def mutations(self, file: FileScan) -> Routed:
        scope = self.table.scope
        columns = [name for name in file.schema.names if name != "partition"]
        started = file.where(("start", "<", scope.context.end)) if scope.context.end < FOREVER else file
        for batch in coalesced(started.read(columns), lambda batch: batch.nbytes / BATCH_BYTES):
            for bucket, chosen in self._split(scope.routes(batch)):
                yield bucket, serialized(batch.take(chosen))

    @property
    def _key_columns(self) -> list[str]:
        context = self.table.scope.context
        return [STREAM_ID, TIME, *(column.name for column in context.partition_key if not context.ring)]

    def _summaries(self, kind: Kind, location: str, found: Iterable[tuple[Summaries, Words]]) -> Routed:
        # In a real log, another partition's row could have the same key. Few are at the run's times.
        is_for_all = kind is Kind.KEPT and not self.table.scope.context.ring
        for summaries, own in found:
            if is_for_all:
                yield from ((bucket, (kind, location, summaries.tobytes())) for bucket in range(self.buckets))
                continue
            for bucket, chosen in self._split(own):
                yield bucket, (kind, location, summaries.take(chosen).tobytes())

    def _split(self, routes: Words) -> Iterator[tuple[int, Ints]]:
        bucket = ((routes >> np.uint64(8)) % np.uint64(self.buckets)).astype(np.min_scalar_type(self.buckets))
        order = np.argsort(bucket, kind="stable")
        starts = np.flatnonzero(run_starts(bucket[order]))
        yield from zip(bucket[order[starts]].tolist(), np.split(order, starts[1:]), strict=False)


def _violations(rule: str, rows: int, note: str, file: str) -> PartialMetrics:
    return PartialMetrics(RuleMetrics({rule: Count(rows, rows, [Sample(f"{note}.", file)])}))

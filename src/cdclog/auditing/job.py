"""Reads an export, sorts it as a log is stored, and evaluates the rules. A small one needs no Spark."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.additive import Additive
from cdclog.cql.schema.model import Schema
from cdclog.cql.values.timeuuids import UNIX_EPOCH_TICKS
from cdclog.engine import log_schema
from cdclog.engine.columnar import arrays, uuids
from cdclog.engine.columnar.arrays import Ints, numbers
from cdclog.execution.base import Batches, with_results
from cdclog.execution.selection import Executors, split_tasks
from cdclog.options import RunOptions
from cdclog.quality.context import ValidationContext
from cdclog.quality.evaluator import PartialMetrics, RuleEvaluator
from cdclog.quality.log_batch.digests import combined, digests
from cdclog.quality.violations import SOURCE
from cdclog.sources.bad_records import BadRecords
from cdclog.sources.base import ReadMetrics
from cdclog.sources.split_reader import SplitReader
from cdclog.sources.splits import Split
from cdclog.sources.tabular.cdc_rows import exported_rows
from cdclog.sources.tabular.mutation_builder import MutationBuilder, as_batch
from cdclog.warehouse import Warehouse

_PART, _ORDER, _FILE, _LINE = "cdc$part", "cdc$order", "cdc$file", "cdc$line"
_OWN_FIELDS = {_PART: pa.int32(), _ORDER: pa.binary(), _FILE: pa.int64(), _LINE: pa.int64()}
_ROWS_PER_AUDITED_ROW = 5  # in sizing tasks: following images cell by cell is slower than emitting them


@dataclass(frozen=True)
class AuditMetrics(Additive):
    parts: dict[int, PartialMetrics] = field(default_factory=dict)  # by the number of their context
    bad_records: BadRecords = field(default_factory=BadRecords)
    read_metrics: ReadMetrics = field(default_factory=ReadMetrics)


@dataclass(frozen=True)
class AuditJob:
    splits: list[Split]
    schemas: list[Schema]
    options: RunOptions
    contexts: list[ValidationContext]  # in the order of their times, which between them cover all time

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([*log_schema.staged_schema(self.contexts[0].table), *_OWN_FIELDS.items()])

    @cached_property
    def _files(self) -> dict[str, int]:
        """Each name, with its number."""
        return {name: n for n, name in enumerate(dict.fromkeys(split.source.name for split in self.splits))}

    def read(self, pack: list[Split]) -> Iterator[pa.RecordBatch | AuditMetrics]:
        reader = SplitReader(self.schemas[0], self.schemas, 0, self.options)
        for split in pack:
            for raw_batch in reader.raw_batches(split):
                rows = exported_rows(
                    MutationBuilder(raw_batch, self.options.null_marker, reader.read_metrics.notes),
                    reader.bad_records,
                )
                if len(rows):
                    yield self._staged(rows, split, np.delete(raw_batch.lines, list(raw_batch.errors)))
        yield AuditMetrics(bad_records=reader.bad_records, read_metrics=reader.read_metrics)

    def _staged(self, plain: pa.RecordBatch, split: Split, lines: Ints) -> pa.RecordBatch:
        rows = log_schema.public_batch(plain, log_schema.log_columns(self.contexts[0].table))
        micros = (uuids.ticks_and_tiebreaks(rows[log_schema.TIME])[0] - UNIX_EPOCH_TICKS) // 10
        part = np.searchsorted([context.begin for context in self.contexts], micros, "right") - 1
        fields = dict(zip(rows.schema.names, rows.columns, strict=True)) | {
            log_schema.GENERATION: np.array([context.generation_start for context in self.contexts])[part],
            log_schema.WRITETIME: micros,
            log_schema.VERSION: 0,
            _PART: part,
            _FILE: self._files[split.source.name],
            _LINE: lines,
            _ORDER: log_schema.stream_order(rows),
        }
        return as_batch(fields, self.schema, len(rows))

    def evaluate(self, _: int, batches: Batches) -> Iterator[AuditMetrics]:
        """Takes whole streams, sorted by part and order."""
        for part, own in itertools.groupby(_by_part(batches), key=lambda pair: pair[0]):
            evaluator = RuleEvaluator(self.contexts[part])
            for _rows in evaluator.read(map(self._with_source, _without_overlap(batch for _, batch in own))):
                pass  # There are no writes to reconcile them with.
            yield AuditMetrics({part: evaluator.result()})

    def _with_source(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        names = pa.array(self._files, pa.string()).take(rows[_FILE])
        source = pc.binary_join_element_wise(names, rows[_LINE].cast(pa.string()), ":")
        return rows.drop_columns(list(_OWN_FIELDS)).append_column(SOURCE, source)


def _by_part(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, pa.RecordBatch]]:
    for batch in batches:
        part = numbers(batch[_PART])
        for first, end in itertools.pairwise([*np.flatnonzero(arrays.run_starts(part)), len(batch)]):
            yield int(part[first]), batch[first:end]


def _without_overlap(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """A row that two files both hold counts once. Within one file, it breaks a rule."""
    previous: list[pa.RecordBatch] = []
    for batch in batches:
        both = pa.concat_batches([*previous, batch])
        rows, is_kept = both.drop_columns(list(_OWN_FIELDS)), np.ones(len(both), bool)
        twins = np.flatnonzero(np.asarray(pc.equal(both[_ORDER][1:], both[_ORDER][:-1]))) + 1
        if len(twins):
            own, before = (combined(*map(digests, rows.take(some).columns)) for some in (twins, twins - 1))
            file = numbers(both[_FILE])
            is_kept[twins] = (own != before) | (file[twins] == file[twins - 1])
        is_kept[: len(previous)], previous = False, [batch[-1:]]
        yield both.filter(is_kept)


def evaluate_export(warehouse: Warehouse, job: AuditJob) -> AuditMetrics:
    executor = Executors(warehouse).for_cost(sum(split.cost for split in job.splits))
    rows = executor.generate(*with_results(job.read, job.schema), split_tasks(job.splits, executor.cores))
    size = _ROWS_PER_AUDITED_ROW * sum(split.writes for split in job.splits)
    ordered = rows.sort(log_schema.STREAM_ID, [_PART, _ORDER, _FILE], size)
    return sum(ordered.collect(job.evaluate), AuditMetrics())

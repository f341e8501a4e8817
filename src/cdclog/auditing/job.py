"""Reads an export, sorts it as a log is stored, and inspects it. A small one needs no Spark."""

from __future__ import annotations

import itertools
import pickle
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql.schema.model import Schema
from cdclog.cql.values.timeuuids import UNIX_EPOCH_TICKS
from cdclog.engine import log_schema
from cdclog.engine.columnar import arrays, uuids
from cdclog.engine.columnar.arrays import numbers
from cdclog.execution.batches import mended
from cdclog.execution.bin_packing import is_little, packs
from cdclog.options import RunOptions
from cdclog.quality.context import ValidationContext
from cdclog.quality.evaluator import PartialMetrics, RuleEvaluator
from cdclog.quality.log_batch.digests import combined, digests
from cdclog.sources.bad_records import BadRecords
from cdclog.sources.split_reader import ReadMetrics, SplitReader
from cdclog.sources.splits import Split
from cdclog.sources.tabular.audit_rows import exported_rows
from cdclog.sources.tabular.mutation_builder import MutationBuilder, as_batch
from cdclog.warehouse import Warehouse

_PART, _ORDER, _FILE, _READING = "cdc$part", "cdc$order", "cdc$file", "cdc$reading"
_OWN_FIELDS = {_PART: pa.int32(), _ORDER: pa.binary(), _FILE: pa.int64(), _READING: pa.binary()}
_ROWS_PER_AUDITED_ROW = 5  # in sizing tasks: following images cell by cell is slower than emitting them


@dataclass(frozen=True)
class AuditMetrics:
    parts: dict[int, PartialMetrics] = field(default_factory=dict)  # by the number of their subject
    faults: BadRecords = field(default_factory=BadRecords)
    account: ReadMetrics = field(default_factory=ReadMetrics)

    def __add__(self, other: AuditMetrics) -> AuditMetrics:
        parts = self.parts | {
            n: self.parts.get(n, PartialMetrics()) + part for n, part in other.parts.items()
        }
        return AuditMetrics(parts, self.faults + other.faults, self.account + other.account)


@dataclass(frozen=True)
class AuditJob:
    splits: list[Split]
    schemas: list[Schema]
    options: RunOptions
    subjects: list[ValidationContext]  # in the order of their times, which between them cover all time

    @property
    def schema(self) -> pa.Schema:
        return pa.schema([*log_schema.staged_schema(self.subjects[0].table), *_OWN_FIELDS.items()])

    def read(self, pack: list[Split]) -> Iterator[pa.RecordBatch]:
        """Its rows, and then one that holds only what reading has found."""
        reader = SplitReader(self.schemas[0], self.schemas, 0, self.options)
        for split in pack:
            for sheet in reader.sheets(split):
                rows = exported_rows(
                    MutationBuilder(sheet, self.options.null_marker, reader.account.notes), reader.faults
                )
                if len(rows):
                    yield self._staged(rows, split)
        reading = pickle.dumps(AuditMetrics(faults=reader.faults, account=reader.account))
        yield as_batch({_PART: -1, _READING: reading}, self.schema, 1)

    def _staged(self, plain: pa.RecordBatch, split: Split) -> pa.RecordBatch:
        rows = log_schema.public_batch(plain, log_schema.log_columns(self.subjects[0].table))
        micros = (uuids.ticks_and_tiebreaks(rows[log_schema.TIME])[0] - UNIX_EPOCH_TICKS) // 10
        part = np.searchsorted([subject.begin for subject in self.subjects], micros, "right") - 1
        fields = dict(zip(rows.schema.names, rows.columns, strict=True)) | {
            log_schema.GENERATION: np.array([subject.generation_start for subject in self.subjects])[part],
            log_schema.WRITETIME: micros,
            log_schema.VERSION: 0,
            _PART: part,
            _FILE: zlib.crc32(ascii(split.source.name).encode()),
            _ORDER: log_schema.stream_order(rows),
        }
        return as_batch(fields, self.schema, len(rows))

    def inspect(self, batches: Iterable[pa.RecordBatch]) -> AuditMetrics:
        """Takes whole streams, sorted by part and order."""
        total = AuditMetrics()
        for part, pieces in itertools.groupby(_by_part(batches), key=lambda piece: piece[0]):
            own = (piece for _, piece in pieces)
            if part < 0:
                total = sum((pickle.loads(found) for b in own for found in b[_READING].to_pylist()), total)
                continue
            inspector = RuleEvaluator(self.subjects[part])
            for _ in inspector.read(_without_overlap(own)):
                pass  # The receipts are of no use without the writes.
            total += AuditMetrics({part: inspector.result()})
        return total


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
        yield rows.filter(is_kept)


def scan_export(warehouse: Warehouse, export: AuditJob) -> AuditMetrics:
    if not export.splits:
        return AuditMetrics()
    if not is_little(export.splits):
        return _on_spark(warehouse, export)
    rows = pa.concat_batches(list(export.read(export.splits)))
    return export.inspect([rows.sort_by([(name, "ascending") for name in (_PART, _ORDER, _FILE)])])


def _on_spark(warehouse: Warehouse, export: AuditJob) -> AuditMetrics:
    from cdclog.execution.spark_session import column, session, spark_schema, task_count

    spark, work = session(warehouse), list(packs(export.splits))
    shared = spark.sparkContext.broadcast((export, work))

    def read(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        own, all_packs = shared.value
        for batch in batches:
            for number in batch["id"].to_pylist():
                yield from own.read(all_packs[number])

    def inspect(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        yield pa.record_batch({"scanned": [pickle.dumps(shared.value[0].inspect(mended(batches)))]})

    tasks = task_count(spark, _ROWS_PER_AUDITED_ROW * sum(split.writes for split in export.splits))
    results = (
        spark.range(0, len(work), 1, len(work))
        .mapInArrow(read, spark_schema(export.schema))
        .repartition(tasks, column(log_schema.STREAM_ID))
        .sortWithinPartitions(*map(column, (_PART, _ORDER, _FILE)))
        .mapInArrow(inspect, "scanned binary")
        .collect()
    )
    return sum((pickle.loads(row.scanned) for row in results), AuditMetrics())

"""The ingest stage: parses the planned splits, in parallel, and stages each table's writes as Parquet."""

from __future__ import annotations

import logging
import uuid
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cdclog.cql.schema import Schema, Table
from cdclog.errors import MAX_FAULTS_SHOWN, InputError
from cdclog.locations import filesystem, remove_folder
from cdclog.log.arrays import numbers
from cdclog.log.generations import Interval
from cdclog.pipeline.plan import split_schemas
from cdclog.pipeline.run import Intake, Run, TableIntake, merged_spans
from cdclog.sources.cql_plan import SPLIT_BYTES, Split
from cdclog.sources.cql_read import Reader
from cdclog.sources.files import open_input

# Iceberg prunes files by an IN list only up to this length.
FEW_TOKENS = 200

logger = logging.getLogger(__name__)


def ingest(run: Run) -> Intake:
    with run.stage("ingest"):
        if run.record.is_decided:
            return run.intake()
        run.forget("ingest", "emit-*", "check-*")
        remove_folder(run.staging)
        outcome = _read_all(run)
        if outcome.faults:
            raise InputError.listing([message for _, message in outcome.faults], outcome.fault_count)
        _refuse_too_late(run, outcome.tables)

        intervals = [
            i for id_, intake in outcome.tables.items() for i in run.intervals(run.tables[id_], intake)
        ]
        generations = sorted({interval.generation for interval in intervals}, key=lambda g: (g.start, g.id))
        intake = Intake(outcome.tables, dict(outcome.ignored), generations)
        run.save("ingest", intake)
        return intake


@dataclass
class _Outcome:
    tables: dict[int, TableIntake] = field(default_factory=dict)
    ignored: Counter[str] = field(default_factory=Counter)
    faults: list[tuple[tuple[int, int], str]] = field(default_factory=list)  # with their order in the input
    fault_count: int = 0

    def merge(self, other: _Outcome) -> _Outcome:
        tables = self.tables | {
            id_: _merged(self.tables[id_], intake) if id_ in self.tables else intake
            for id_, intake in other.tables.items()
        }
        faults = sorted(self.faults + other.faults)[:MAX_FAULTS_SHOWN]
        return _Outcome(tables, self.ignored + other.ignored, faults, self.fault_count + other.fault_count)


def _merged(one: TableIntake, other: TableIntake) -> TableIntake:
    tokens = None if one.tokens is None or other.tokens is None else one.tokens | other.tokens
    return TableIntake(
        rows=one.rows + other.rows,
        first_start=min(one.first_start, other.first_start),
        first_epoch=min(one.first_epoch, other.first_epoch),
        generations=one.generations | other.generations,
        spans=merged_spans(one.spans, other.spans),
        tokens=tokens if tokens and len(tokens) <= FEW_TOKENS else None,
    )


@dataclass(frozen=True)
class _Job:
    """What every task needs."""

    run: int
    final: Schema
    schemas: list[Schema]
    timelines: dict[int, list[Interval]]
    folders: dict[int, str]

    def read(self, pack: list[Split]) -> _Outcome:
        reader, number = Reader(self.final, self.run), pack[0].first_statement
        try:
            for split in pack:
                reader.read(split, _text_of(split), self.schemas[split.schema])
        except InputError as error:
            return _Outcome(faults=[((number, 0), str(error))], fault_count=1)
        if reader.faults:
            return _Outcome(
                faults=[((number, n), f) for n, f in enumerate(reader.faults)], fault_count=reader.fault_count
            )
        outcome = _Outcome(ignored=reader.ignored)
        for table, writes in reader.writes():
            _write(writes, self.folders[table.id], f"{number}.parquet")
            outcome.tables[table.id] = _intake(table, writes, self.timelines[table.id])
        return outcome


def _read_all(run: Run) -> _Outcome:
    plan = run.plan
    job = _Job(
        run.id,
        plan.schema,
        split_schemas(run.base.schema, plan),
        {id_: run.warehouse.timeline(table, run.base) for id_, table in run.tables.items()},
        {id_: run.writes_folder(table) for id_, table in run.tables.items()},
    )
    packs = list(_packs(plan.splits))
    if packs:
        logger.info("Reading %s write statements", f"{sum(split.writes for split in plan.splits):,}")
    if len(packs) <= 1:  # Small enough to read here, so a slip in a script is reported before Spark starts.
        return reduce(_Outcome.merge, map(job.read, packs), _Outcome())
    shared = run.spark.sparkContext.broadcast(job)
    outcomes = run.spark.sparkContext.parallelize(packs, len(packs)).map(lambda pack: shared.value.read(pack))
    return outcomes.reduce(_Outcome.merge)


def _packs(splits: list[Split]) -> Iterator[list[Split]]:
    """Each is one task's work, and becomes one file for each of its tables."""
    pack: list[Split] = []
    size = 0
    for split in splits:
        if pack and size + split.size > SPLIT_BYTES:
            yield pack
            pack, size = [], 0
        pack.append(split)
        size += split.size
    if pack:
        yield pack


def _text_of(split: Split) -> bytes:
    with open_input(split.source) as stream:
        stream.seek(split.start.offset)
        text = stream.read(split.size)
    if zlib.crc32(text) != split.checksum:
        raise InputError(f"{split.source}:{split.start.line}: the file was rewritten while it was being read")
    return text


def _write(writes: pa.RecordBatch, folder: str, name: str) -> None:
    """A retried task writes the same rows under the same name, so no row is staged twice."""
    system, path = filesystem(folder)
    system.create_dir(path)
    partial = f"{path}/.{name}.{uuid.uuid4().hex}"
    pq.write_table(pa.Table.from_batches([writes]), partial, filesystem=system, store_schema=False)
    system.move(partial, f"{path}/{name}")


def _intake(table: Table, writes: pa.RecordBatch, timeline: list[Interval]) -> TableIntake:
    time = numbers(writes["time"])
    is_logged = np.array([table.is_logged(n) for n in range(len(table.versions))])[numbers(writes["version"])]
    interval = np.searchsorted([interval.begin for interval in timeline], time, "right") - 1
    tokens = np.unique(numbers(writes["token"]))
    intake = TableIntake(
        rows=len(writes),
        first_start=int(time.min()),
        first_epoch=int(numbers(writes["epoch"]).min()),
        tokens=set(tokens.tolist()) if len(tokens) <= FEW_TOKENS else None,
    )
    for index in np.unique(interval):
        id_ = timeline[index].generation.id
        intake.generations.add(id_)
        if len(logged := time[is_logged & (interval == index)]):
            intake.spans[id_] = int(logged.min()), int(logged.max())
    return intake


def _refuse_too_late(run: Run, intakes: dict[int, TableIntake]) -> None:
    for id_, intake in intakes.items():
        if intake.first_start <= run.base.stored(run.tables[id_]).horizon:
            from cdclog.pipeline.history import refuse_too_late

            refuse_too_late(run, run.tables[id_], intake)

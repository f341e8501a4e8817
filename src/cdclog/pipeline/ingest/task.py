"""The work of one ingest task: reads its splits, and stages their writes as Parquet."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet as pq

from cdclog.cql.schema.model import Table
from cdclog.engine.ring.generations import Interval
from cdclog.errors import InputError
from cdclog.iceberg.data_files import writes_writer
from cdclog.iceberg.manifests import DataFile, NewFile
from cdclog.options import RunOptions
from cdclog.pipeline.ingest.result import TableIngest
from cdclog.pipeline.ingest.timestamps import Limits
from cdclog.sources.bad_records import BadRecords
from cdclog.sources.quarantine import quarantine_file
from cdclog.sources.split_reader import ReadMetrics, SplitReader, TableBatch
from cdclog.sources.splits import Split


@dataclass
class TaskResult:
    tables: dict[int, TableIngest] = field(default_factory=dict)
    loose: Counter[int] = field(default_factory=Counter)  # rows, by table
    loose_files: list[tuple[int, DataFile]] = field(default_factory=list)  # each with its table
    account: ReadMetrics = field(default_factory=ReadMetrics)
    faults: BadRecords = field(default_factory=BadRecords)
    error: str | None = None  # which not even quarantine can get past

    def __add__(self, other: TaskResult) -> TaskResult:
        tables = self.tables | {
            id_: self.tables[id_] + intake if id_ in self.tables else intake
            for id_, intake in other.tables.items()
        }
        loose = self.loose + other.loose, self.loose_files + other.loose_files
        sums = self.account + other.account, self.faults + other.faults
        return TaskResult(tables, *loose, *sums, self.error or other.error)

    def loose_of(self, table: Table) -> list[DataFile]:
        return [file for id_, file in self.loose_files if id_ == table.id]


@dataclass(frozen=True)
class IngestTask:
    """What every task needs."""

    reader: Callable[[BadRecords], SplitReader]
    options: RunOptions
    timelines: dict[int, list[Interval]]
    file_schemas: dict[int, pa.Schema]
    folders: dict[int, str]  # for each table's writes
    limits: Limits
    staging: str  # for loose rows
    rejects: str

    def read(self, pack: list[Split]) -> TaskResult:
        name = str(pack[0].first_statement)
        with quarantine_file(self.rejects, name) as keep:
            faults = BadRecords(keep if self.options.quarantines else None)
            reader = self.reader(faults)
            try:
                outcome = self.stage(reader.read(pack), name)
            except InputError as error:
                return TaskResult(error=str(error))
        return outcome + TaskResult(account=reader.account, faults=faults)

    def stage(self, pieces: Iterable[TableBatch], name: str) -> TaskResult:
        outcome, sinks = TaskResult(), dict[tuple[int, bool], NewFile]()
        with ExitStack() as stack:
            files: dict[tuple[int, bool], pq.ParquetWriter] = {}
            for table, rows, is_loose in pieces:
                if not len(rows):
                    continue
                if (key := (table.id, is_loose)) not in files:
                    schema = rows.schema if is_loose else self.file_schemas[table.id]
                    folder = self.staging if is_loose else self.folders[table.id]
                    sinks[key] = stack.enter_context(NewFile(folder, name))
                    files[key] = stack.enter_context(writes_writer(sinks[key], schema))
                files[key].write_batch(rows, row_group_size=len(rows))
                if is_loose:
                    outcome.loose[table.id] += len(rows)
                else:
                    intake = TableIngest.of(table, rows, self.timelines[table.id], self.limits)
                    outcome += TaskResult({table.id: intake})
        for (id_, is_loose), sink in sinks.items():
            if is_loose:
                outcome.loose_files.append((id_, sink.written))
            else:
                outcome.tables[id_].files.append(sink.written)
        return outcome

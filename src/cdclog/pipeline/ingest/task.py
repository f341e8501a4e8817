"""The work of one ingest task: reads its splits, and stages their mutations as Parquet."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cdclog.additive import Additive
from cdclog.cql.schema.model import Table
from cdclog.engine.columnar.arrays import Ints, numbers
from cdclog.engine.deliveries import input_indexes
from cdclog.engine.materialized.decimals import Precision, misfits
from cdclog.engine.ring.generations import Interval
from cdclog.errors import InputError, MissingInputError
from cdclog.iceberg.data_files import mutations_writer
from cdclog.iceberg.manifests import DataFile, NewFile
from cdclog.pipeline.ingest.erased import ERASED, is_erased
from cdclog.pipeline.ingest.result import Limits, TableIngest
from cdclog.sources.bad_records import BadRecords
from cdclog.sources.base import ReadMetrics, TableBatch
from cdclog.sources.rejects.quarantine import Quarantine
from cdclog.sources.split_reader import SplitReader
from cdclog.sources.splits import Split
from cdclog.state_store.erasures import ErasedPartitions


@dataclass
class TaskResult(Additive):
    tables: dict[int, TableIngest] = field(default_factory=dict)
    incomplete: Counter[int] = field(default_factory=Counter)  # rows of incomplete batches, by table
    incomplete_files: list[tuple[int, DataFile]] = field(default_factory=list)  # each with its table
    read_metrics: ReadMetrics = field(default_factory=ReadMetrics)
    bad_records: BadRecords = field(default_factory=BadRecords)
    misfits: set[int] = field(default_factory=set)  # tables with a decimal that has too many digits
    by_input: dict[int, Counter[int]] = field(default_factory=dict)  # as in `IngestResult`
    errors: list[InputError] = field(default_factory=list)  # which not even quarantine can get past

    def incomplete_of(self, table: Table) -> list[DataFile]:
        return [file for id_, file in self.incomplete_files if id_ == table.id]


@dataclass(frozen=True)
class IngestTask:
    """What every task needs."""

    reader: Callable[[BadRecords], SplitReader]
    timelines: dict[int, list[Interval]]
    file_schemas: dict[int, pa.Schema]
    folders: dict[int, str]  # for each table's mutations
    limits: Limits
    staging: str  # for the rows of incomplete batches
    quarantine: Quarantine
    precisions: dict[int, Precision]  # of the tables that fix one
    erased: dict[str, ErasedPartitions]
    inputs: Ints  # the first statement of each

    def read(self, splits: list[Split]) -> TaskResult:
        name = str(splits[0].first_statement)
        with self.quarantine.collecting(name) as bad_records:
            reader = self.reader(bad_records)
            try:
                result = self.stage(reader.read(splits), name)
            except InputError as error:
                kind = MissingInputError if isinstance(error, MissingInputError) else InputError
                return TaskResult(errors=[kind(str(error))])  # A subclass may not pickle.
        return result + TaskResult(read_metrics=reader.read_metrics, bad_records=bad_records)

    def stage(self, parts: Iterable[TableBatch], name: str) -> TaskResult:
        result, sinks = TaskResult(), dict[tuple[int, bool], NewFile]()
        with ExitStack() as stack:
            files: dict[tuple[int, bool], pq.ParquetWriter] = {}
            for table, rows, is_incomplete in parts:
                if not len(rows := self._without_erased(table, rows, result.read_metrics)):
                    continue
                if (key := (table.id, is_incomplete)) not in files:
                    schema = rows.schema if is_incomplete else self.file_schemas[table.id]
                    folder = self.staging if is_incomplete else self.folders[table.id]
                    sinks[key] = stack.enter_context(NewFile(folder, name))
                    files[key] = stack.enter_context(mutations_writer(sinks[key], schema))
                files[key].write_batch(rows, row_group_size=len(rows))
                if is_incomplete:
                    result.incomplete[table.id] += len(rows)
                else:
                    ingested = TableIngest.of(table, rows, self.timelines[table.id], self.limits)
                    result += TaskResult({table.id: ingested}, by_input=self._by_input(table, rows))
                    if table.id in self.precisions and any(misfits(table, rows, self.precisions[table.id])):
                        result.misfits.add(table.id)
        for (id_, is_incomplete), sink in sinks.items():
            if is_incomplete:
                result.incomplete_files.append((id_, sink.written))
            else:
                result.tables[id_].files.append(sink.written)
        return result

    def _without_erased(self, table: Table, rows: pa.RecordBatch, metrics: ReadMetrics) -> pa.RecordBatch:
        if not (erased := self.erased.get(table.full_name)) or not (is_gone := is_erased(erased, rows)).any():
            return rows
        metrics.ignored[ERASED] += len(np.unique(numbers(rows["statement"])[is_gone]))
        return rows.filter(~is_gone)

    def _by_input(self, table: Table, rows: pa.RecordBatch) -> dict[int, Counter[int]]:
        counts = np.bincount(input_indexes(self.inputs, numbers(rows["statement"])).clip(0))
        return {int(self.inputs[n]): Counter({table.id: int(counts[n])}) for n in np.flatnonzero(counts)}

"""Takes requests out of a run's staged writes again, for reasons that no single task can see."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from cdclog.cql.schema.model import Table
from cdclog.filesystem import filesystem, remove_file
from cdclog.iceberg.data_files import writes_writer
from cdclog.iceberg.manifests import DataFile, NewFile, task_of
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.ingest.result import TableIngest
from cdclog.pipeline.mutation_inputs import new_writes
from cdclog.sources.bad_records import BadRecords
from cdclog.sources.quarantine import quarantine_file
from cdclog.sources.record_lookup import RecordLookup

_Replaced = dict[DataFile, DataFile | None]  # None if nothing is left of it


@dataclass
class StagedWrites:
    """A request is removed whole. One task has staged its writes to every table."""

    run: RunContext
    tables: dict[int, TableIngest]  # those that still have writes

    def frame(self, table: Table) -> DataFrame:
        task = F.substring_index(F.col("_metadata.file_name"), ".", 1)
        return new_writes(self.run, table, self.tables[table.id]).withColumn("task", task)

    def reject(self, faulty: DataFrame, cause_of: Callable[[Row], str], label: str) -> BadRecords:
        """Takes rows with `task`, `statement` and `line`. Without quarantine, they are only reported."""
        plan, rejects = self.run.plan, self.run.rejects
        quarantines, originals = plan.options.quarantines, RecordLookup(plan.splits)

        def keep_all(task: str, rows: Iterable[Row]) -> BadRecords:
            with quarantine_file(rejects, f"{label}-{task}") as keep:
                faults = BadRecords(keep if quarantines else None)
                for statement, row in sorted({row.statement: row for row in rows}.items()):
                    faults.add(*originals.fault(statement, row.line, cause_of(row)))
            return faults + BadRecords()

        faulty = faulty.localCheckpoint()
        if faulty.isEmpty():
            return BadRecords()
        by_task = faulty.rdd.groupBy(operator.attrgetter("task"))
        found = by_task.map(lambda pair: keep_all(*pair)).fold(BadRecords(), operator.add)
        if quarantines:
            self.remove(faulty)
        return found

    def remove(self, requests: DataFrame) -> None:
        """Takes rows with `task` and `statement`."""
        files = [file for intake in self.tables.values() for file in intake.files]

        def rewrite(task: str, statements: list[int]) -> _Replaced:
            return {file: _without(file, statements) for file in files if task_of(file.location) == task}

        by_task = requests.groupBy("task").agg(F.collect_set("statement"))
        replaced: _Replaced = by_task.rdd.map(lambda row: rewrite(*row)).fold({}, operator.or_)
        self.tables = {
            id_: replace(intake, files=left)
            for id_, intake in self.tables.items()
            if (left := [new for file in intake.files if (new := replaced.get(file, file))])
        }
        for file in replaced:
            remove_file(file.location)


def _without(file: DataFile, statements: list[int]) -> DataFile | None:
    system, path = filesystem(file.location)
    folder, kept = file.location.rpartition("/")[0], 0
    with system.open_input_file(path) as stream, NewFile(folder, task_of(file.location)) as sink:
        source = pq.ParquetFile(stream)
        with writes_writer(sink, source.schema_arrow) as writer:
            for group in range(source.num_row_groups):
                rows = source.read_row_group(group)
                if len(rows := rows.filter(pc.invert(pc.is_in(rows["statement"], pa.array(statements))))):
                    writer.write_table(rows, row_group_size=len(rows))
                    kept += len(rows)
    if not kept:
        remove_file(sink.written.location)
    return sink.written if kept else None

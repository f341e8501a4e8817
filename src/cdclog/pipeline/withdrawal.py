"""Takes requests out of a run's staged writes again, for faults that only stored history can show."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import fs
from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from cdclog.cql.schema import Table
from cdclog.locations import filesystem
from cdclog.pipeline.history import new_writes
from cdclog.pipeline.run import Run
from cdclog.sources.faults import Faults
from cdclog.sources.files import written_whole
from cdclog.sources.originals import Originals
from cdclog.sources.rejects import reject_file
from cdclog.store.data_files import writes_writer


def with_files(run: Run, table: Table) -> DataFrame:
    return new_writes(run, table).withColumn("file", F.col("_metadata.file_name"))


def withdraw(run: Run, faulty: DataFrame, cause_of: Callable[[Row], str], label: str) -> Faults:
    """Takes rows with `file`, `statement` and `line`. Without quarantine, they are only reported.

    A request is removed whole. Its writes to every table are staged in files of one name.
    """
    quarantines, rejects, originals = run.plan.options.quarantines, run.rejects, Originals(run.plan.splits)
    folders = [run.writes_folder(table) for table in run.tables.values()]

    def remove(file: str, rows: Iterable[Row]) -> Faults:
        found = {row.statement: row for row in rows}
        with reject_file(rejects, f"{label}-{file.removesuffix('.parquet')}") as keep:
            faults = Faults(keep if quarantines else None)
            for statement, row in sorted(found.items()):
                faults.add(*originals.fault(statement, row.line, cause_of(row)))
        for folder in folders if quarantines else ():
            _without(f"{folder}/{file}", list(found))
        return faults

    faulty = faulty.localCheckpoint()
    if faulty.isEmpty():
        return Faults()
    by_file = faulty.rdd.groupBy(operator.attrgetter("file"))
    return by_file.map(lambda pair: remove(*pair)).fold(Faults(), operator.add)


def _without(location: str, statements: list[int]) -> None:
    system, path = filesystem(location)
    if system.get_file_info(path).type == fs.FileType.NotFound:
        return
    with system.open_input_file(path) as stream, written_whole(location) as sink:
        file = pq.ParquetFile(stream)
        with writes_writer(sink, file.schema_arrow) as writer:
            for group in range(file.num_row_groups):
                rows = file.read_row_group(group)
                if len(rows := rows.filter(pc.invert(pc.is_in(rows["statement"], pa.array(statements))))):
                    writer.write_table(rows, row_group_size=len(rows))

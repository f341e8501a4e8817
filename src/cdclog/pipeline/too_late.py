"""Finds the new writes that fall in history which `expire` has folded away, and takes them out."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import fs
from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from cdclog.cql.schema import Table
from cdclog.locations import filesystem
from cdclog.log.layout import Op
from cdclog.pipeline.history import PARTITION, new_writes, stored_writes
from cdclog.pipeline.intake import TableIntake
from cdclog.pipeline.run import Run
from cdclog.sources.faults import Faults
from cdclog.sources.files import written_whole
from cdclog.sources.originals import Originals
from cdclog.sources.rejects import reject_file
from cdclog.store.data_files import writes_writer
from cdclog.times import to_text


def remove_too_late(run: Run, tables: list[tuple[Table, TableIntake]]) -> Faults:
    """A request is removed whole. Its writes to every table are staged in files of one name."""
    quarantines, rejects = run.plan.options.quarantines, run.rejects
    folders, originals = (
        [run.writes_folder(table) for table in run.tables.values()],
        Originals(run.plan.splits),
    )

    def remove(file: str, rows: Iterable[Row]) -> Faults:
        found = {row.statement: row for row in rows}
        with reject_file(rejects, f"late-{file.removesuffix('.parquet')}") as keep:
            faults = Faults(keep if quarantines else None)
            for statement, row in sorted(found.items()):
                cause = (
                    f"this write to {row.table} at {to_text(row.start)} is too late: "
                    f"its partition's log has expired up to {to_text(row.horizon)}"
                )
                faults.add(*originals.fault(statement, row.line, cause))
        for folder in folders if quarantines else ():
            _without(f"{folder}/{file}", list(found))
        return faults

    late = reduce(DataFrame.union, (_late_writes(run, *table) for table in tables)).localCheckpoint()
    if late.isEmpty():
        return Faults()
    return (
        late.rdd.groupBy(operator.attrgetter("file"))
        .map(lambda pair: remove(*pair))
        .fold(Faults(), operator.add)
    )


def _late_writes(run: Run, table: Table, intake: TableIntake) -> DataFrame:
    horizons = stored_writes(run, table, intake).where(F.col("op") == Op.HORIZON.value)
    return (
        new_writes(run, table)
        .withColumn("file", F.col("_metadata.file_name"))
        .join(horizons.select(*PARTITION, F.col("time").alias("horizon")), PARTITION, "inner")
        .where(F.col("start") <= F.col("horizon"))
        .select("file", "statement", "line", "start", "horizon", F.lit(table.full_name).alias("table"))
    )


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

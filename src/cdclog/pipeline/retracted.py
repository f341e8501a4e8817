"""Keeps the rows that a run removes from a log, so that the change feed can give them after compaction."""

from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa

from cdclog.cql.schema.model import Table
from cdclog.engine.log_schema import REMOVED_VERSION
from cdclog.execution.shuffle import scan_cost, scan_tasks
from cdclog.filesystem import from_spark, size_of
from cdclog.iceberg.data_files import log_fields, retracted_fields
from cdclog.iceberg.file_scan import FileScan
from cdclog.iceberg.manifests import DataFile, DeleteFile
from cdclog.iceberg.task_file import TaskFile
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.outputs import RETRACTED

_SPEEDUP = 8  # over parsing as many bytes


def copy_retracted(
    run: RunContext, table: Table, deletes: Sequence[DeleteFile]
) -> tuple[list[DataFile], int]:
    """Returns the files, and how many rows they hold."""
    if not deletes:
        return [], 0
    stored, by_file = run.base.stored(table), defaultdict[str, list[str]](list)
    for entry in deletes:
        assert entry.data_file
        by_file[entry.data_file].append(entry.file.location)
    log, schema = log_fields(table, stored.log).arrow, retracted_fields(table, stored.retracted).arrow
    files = [
        FileScan(file, size_of(from_spark(file)) or 0, log, own, is_inverted=True)
        for file, own in by_file.items()
    ]
    executor = run.executors.for_cost(scan_cost(files) // _SPEEDUP)
    tasks, folder = scan_tasks(files, executor.cores), run.data_folder(table, RETRACTED)
    version = pa.scalar(run.id, pa.int32())

    def copy(task: int) -> tuple[list[DataFile], int]:
        with TaskFile(folder, f"rows-{task}", lambda sink: RETRACTED.writer(sink, table, schema)) as copies:
            for rows in (batch for file in tasks[task] for batch in file.read()):
                copies.write(rows.append_column(REMOVED_VERSION, pa.repeat(version, len(rows))))
        return copies.written, copies.rows

    found = executor.map(copy, range(len(tasks)))
    return [file for own, _ in found for file in own], sum(rows for _, rows in found)

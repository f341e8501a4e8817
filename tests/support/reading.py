"""Takes files through the real planner, readers and engine, with lists in place of Spark and Iceberg."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from cdclog.config import Settings
from cdclog.cql.schema.model import Schema
from cdclog.options import RunOptions
from cdclog.pipeline import simulate
from cdclog.pipeline.plan import NothingNew, plan
from cdclog.pipeline.run_plan import split_schemas
from cdclog.sources.bad_records import BadRecords
from cdclog.sources.split_reader import SplitReader
from cdclog.sources.tabular import reassembly
from cdclog.warehouse import Warehouse
from tests.support.scripts import selected, spelled_log


@dataclass
class Reading:
    script: simulate.Script
    waiting: int  # rows
    rejects: list  # of (fault, text)
    warnings: list
    ignored: dict

    def log(self, table="ks.t", open_bounds=False):
        rows = simulate.logs(self.script, open_bounds)[table]
        return sorted(spelled_log(self.script.schema.tables[table], rows.to_batches()), key=_place)

    def state(self, table="ks.t", now=0):
        return selected(self.script.schema.tables[table], self.script.writes[table], now)


def _place(row):
    time = row["cdc$time"]
    return time[15:18] + time[9:13] + time[:8], time[19:], row["cdc$batch_seq_no"]


def in_time_order(rows):
    return sorted(rows, key=_place)


def read(schema, files, **options):
    """`files` maps names to text or bytes."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("schema.cql", *files)]
        for path, content in zip(paths, (schema, *files.values()), strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with Warehouse(Settings(warehouse=Path(folder, "warehouse")), create=True) as warehouse:
            run = plan(warehouse, list(map(str, paths[1:])), str(paths[0]), RunOptions(**options))
            if isinstance(run, NothingNew):
                return Reading(simulate.Script(Schema(), {}), 0, [], run.warnings, {})
            return _read(run.plan, split_schemas(run.base.schema, run.plan))


def _read(planned, schemas):
    rejects = [(fault, b"") for fault in planned.rejected_files]
    faults = BadRecords(lambda *reject: rejects.append(reject))
    reader = SplitReader(planned.schema, schemas, 1, planned.options, faults)
    pieces = list(reader.read(planned.splits))
    if not planned.options.quarantines:
        faults.check()
    writes, waiting = {}, 0
    for name, table in planned.schema.tables.items():
        batches = [piece.rows for piece in pieces if piece.table == table and not piece.is_loose]
        if rest := [piece.rows for piece in pieces if piece.table == table and piece.is_loose]:
            joined, rest = reassembly.reassemble(table, pa.concat_batches(rest))
            batches, waiting = [*batches, joined], waiting + len(rest)
        if sum(map(len, batches)):
            writes[name] = pa.concat_batches(batches)
    warnings = [*planned.warnings, *reader.account.notes]
    return Reading(
        simulate.Script(planned.schema, writes), waiting, rejects, warnings, reader.account.ignored
    )

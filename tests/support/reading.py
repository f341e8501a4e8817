"""Takes files through the plan, ingest and emit stages, with no JVM."""

import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow.parquet as pq

from cdclog.cql.schema.model import Schema
from cdclog.options import RunOptions
from cdclog.pipeline.ingest.stage import ingest
from cdclog.pipeline.plan import NothingNew, plan
from tests.support.local_site import LocalSite, without_jvm
from tests.support.scripts import selected, spelled_log
from tests.support.staging import staged_by


@dataclass
class Reading:
    warnings: list
    schema: Schema = field(default_factory=Schema)
    staged: dict = field(default_factory=dict)  # by the names of the tables that have mutations
    pending: int = 0  # rows
    rejects: list = field(default_factory=list)  # the records of the quarantine files
    ignored: dict = field(default_factory=dict)

    def log(self, table="ks.t"):
        batches = self.staged[table].log.to_batches() if table in self.staged else []
        return in_time_order(spelled_log(self.schema.tables[table], batches))

    def state(self, table="ks.t", now=0):
        return selected(self.schema.tables[table], self.staged[table].writes, now)


def _place(row):
    time = row["cdc$time"]
    return time[15:18] + time[9:13] + time[:8], time[19:], row["cdc$batch_seq_no"]


def in_time_order(rows):
    return sorted(rows, key=_place)


def read(schema, files, open_bounds="omitted", **options):
    """`files` maps names to text or bytes."""
    with tempfile.TemporaryDirectory() as folder, without_jvm():
        paths = [Path(folder, name) for name in ("schema.cql", *files)]
        for path, content in zip(paths, (schema, *files.values()), strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        with LocalSite(Path(folder, "warehouse"), open_bounds=open_bounds).open() as warehouse:
            run = plan(warehouse, list(map(str, paths[1:])), str(paths[0]), RunOptions(**options))
            if isinstance(run, NothingNew):
                return Reading(run.warnings)
            ingested = ingest(run)
            return Reading(
                [*run.plan.warnings, *ingested.notes],
                run.plan.schema,
                staged_by(run, *ingested.generations) if ingested.generations else {},
                sum(pq.read_metadata(file.location).num_rows for file in ingested.pending_files),
                [
                    json.loads(line)
                    for f in Path(run.rejects).glob("*")
                    for line in f.read_bytes().splitlines()
                ],
                ingested.ignored,
            )

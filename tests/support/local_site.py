"""The real stages on the in-process executor, with stand-ins for Iceberg's Java API and for GX."""

import json
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.schema import Schema
from pyspark import cloudpickle

from cdclog.config import Settings
from cdclog.engine.cdc_log.emitter import EmitMetrics
from cdclog.engine.inheritance import inherited
from cdclog.engine.reconcile import chunking
from cdclog.execution.local import LocalExecutor
from cdclog.execution.selection import Executors
from cdclog.iceberg.refs import SnapshotRef
from cdclog.iceberg.scan import LiteralFileIO
from cdclog.options import RunOptions
from cdclog.pipeline import check_job
from cdclog.pipeline.check import rule_metrics
from cdclog.pipeline.checkpoint import write_checkpoint
from cdclog.pipeline.plan import plan
from cdclog.pipeline.runner import run_stages
from cdclog.quality.results import ValidationResult
from cdclog.warehouse import Warehouse
from tests.support.scripts import START


class Shuffling(LocalExecutor):
    """Keeps its reducers apart, as Spark does."""

    def map_reduce(self, mapper, tasks, reducer, reducers):
        pairs = [pair for task in tasks for pair in mapper(task)]
        return [reducer(value for key, value in pairs if key % reducers == n) for n in range(reducers)]


class _NoSpark(Shuffling):
    session = None

    def map_reduce(self, mapper, tasks, reducer, reducers):
        mapper, reducer = (cloudpickle.loads(cloudpickle.dumps(work)) for work in (mapper, reducer))
        return super().map_reduce(mapper, tasks, reducer, reducers)


@contextmanager
def checking_in_buckets():
    with (
        mock.patch.object(check_job, "task_count", lambda *_: 3),
        mock.patch.object(Executors, "local", Shuffling()),
    ):
        yield


@dataclass
class ListedTable:
    """An Iceberg table with no catalog, whose metadata only lists the data files and their deletes."""

    spark: None
    identifier: str

    def commit(self, change, parent, location):
        files = {} if change.replace_all or not parent.ref else listed_files(parent.ref)
        files |= {file.location: [] for file in change.files}
        for entry in change.deletes:
            for data_file in [entry.data_file] if entry.data_file else files:
                files[data_file].append(entry.file.location)
        (metadata := Path(location, "metadata", f"{uuid.uuid4()}.json")).parent.mkdir(
            parents=True, exist_ok=True
        )
        metadata.write_text(json.dumps(files))
        rows = sum(map(_count, files)) - sum(map(_count, {file for own in files.values() for file in own}))
        return SnapshotRef(self.identifier, str(metadata), rows, change.fields.iceberg, change.fields.last_id)

    def require(self, *_):
        pass

    create_namespace = require_creatable = folder_in = require


def listed_files(ref):
    return json.loads(Path(ref.metadata).read_text())


def _count(file):
    return pq.read_metadata(file).num_rows


def _open_table(ref, properties):
    tasks = [
        SimpleNamespace(
            file=SimpleNamespace(file_path=file, file_size_in_bytes=Path(file).stat().st_size),
            delete_files=[SimpleNamespace(file_path=d) for d in own],
        )
        for file, own in listed_files(ref).items()
    ]
    scan = SimpleNamespace(filter=lambda _: scan, plan_files=lambda: tasks)
    return SimpleNamespace(
        scan=lambda: scan, schema=lambda: Schema.model_validate_json(ref.schema), io=LiteralFileIO()
    )


def violations_in(metrics):
    """The samples of each rule that is broken."""
    return {rule: c.samples for own in metrics.values() for rule, c in own.counts.items() if c.violations}


def require_no_violation(run, generation, staged, emitted, results):
    with checking_in_buckets():
        broken = violations_in(rule_metrics(run, staged, emitted))
    assert not broken, broken
    return ValidationResult()


@contextmanager
def without_jvm():
    with (
        mock.patch.object(Executors, "spark", _NoSpark()),
        mock.patch("cdclog.iceberg.scan.open_table", _open_table),
        mock.patch("os.fsync"),
    ):
        yield


@contextmanager
def with_stand_ins():
    with (
        mock.patch("cdclog.pipeline.commit.IcebergTable", ListedTable),
        mock.patch("cdclog.pipeline.check._validate", require_no_violation),
    ):
        yield


@contextmanager
def counting_mutations():
    """Gives a list, which gains the size of each chunk of mutations that the engine is given."""
    sizes = []
    with mock.patch.object(
        chunking, "inherited", lambda t, rows: sizes.append(len(rows)) or inherited(t, rows)
    ):
        yield sizes


def read_files(schema, files):
    return pa.Table.from_batches(
        LocalExecutor().read_files(schema, (file.location for file in files)), schema
    )


class LocalSite:
    """A warehouse, for use under `without_jvm`."""

    def __init__(self, root, **settings):
        self.root, self.settings, self.files = root, Settings(warehouse=root, **settings), 0

    def open(self):
        return Warehouse(self.settings, create=True)

    @contextmanager
    def planned(self, text, clock=START, **options):
        """A run of the script. A statement without a timestamp gets one from `clock` on."""
        self.files += 1
        (file := self.root.with_name(f"{self.files}.cql")).write_text(f"/* {self.files} */ {text}\n")
        with self.open() as warehouse, warehouse.locked(), mock.patch("cdclog.times.now", lambda: clock):
            yield plan(warehouse, [str(file)], None, RunOptions(**options))

    def checkpoint(self, until):
        """Of every table, whether or not one is due."""
        with self.open() as warehouse, warehouse.locked():
            published, run = warehouse.state.published(), warehouse.state.runs.last_published()
            for table in published.schema.tables.values():
                if published.stored(table).writes:
                    write_checkpoint(Executors(warehouse), table, run, until)

    def publish(self, text, clock=START, **options):
        """Takes the script through every stage, and returns what the engine counted."""
        with self.planned(text, clock, **options) as run, with_stand_ins():
            run_stages(run)
            emitted = map(run.emitted, run.ingested().generations)
            return sum((metrics for one in emitted for metrics in one.metrics.values()), EmitMetrics())

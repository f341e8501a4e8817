"""What the stages of one run share: its plan, their results, and where they stage rows.

Stages talk only through these files, so they can run in one process or in many, and be run again.
"""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from cdclog.cql.schema import Schema, Table
from cdclog.errors import CdclogError, InputError, PlatformError
from cdclog.log.emit import Tally
from cdclog.log.generations import Generation, Interval
from cdclog.options import RunOptions
from cdclog.pipeline.failures import explained
from cdclog.pipeline.intake import Intake, TableIntake
from cdclog.sources.cluster.progress import Progress
from cdclog.sources.faults import Fault
from cdclog.sources.originals import split_of
from cdclog.sources.splits import Split
from cdclog.store import documents
from cdclog.store.ledger import Prefix, Seen
from cdclog.store.runs import RunRecord, Runs
from cdclog.store.warehouse import IMPORTED_ORIGIN, Provenance, Published, Warehouse

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

T = TypeVar("T")

# How the name of a staged log file starts if its rows are not published, but remove published groups.
RETRACTIONS = "retractions"


@dataclass(frozen=True)
class InputCounts:
    files: int = 0
    files_already_consumed: int = 0
    statements: int = 0
    schema_statements: int = 0
    not_writes: int = 0  # SELECTs, shell commands, grants and the like
    records: int = 0  # rows of tables and of logs, counted once they are read
    cluster_tables: int = 0

    @property
    def origin(self) -> str:
        amounts = {"file": self.files, "cluster table": self.cluster_tables}
        named = (f"{amount:,} {noun}{'s' * (amount != 1)}" for noun, amount in amounts.items() if amount)
        return " and ".join(named) or "0 files"


@dataclass(frozen=True)
class Plan:
    schema: Schema  # as the run leaves it
    # What changes from each of the schemas that splits see to the next. None is a dropped table.
    table_changes: list[dict[str, Table | None]]
    splits: list[Split]
    prefixes: list[Prefix]
    finished_files: list[Seen]
    rejected_files: list[Fault]
    options: RunOptions
    clock: int
    open_bounds: bool
    counts: InputCounts
    warnings: list[str]
    progress: dict[int, Progress]  # through the logs of a cluster, by table

    def source_of(self, statement: int) -> str:
        return split_of(self.splits, statement).source.name


@dataclass(frozen=True)
class Emitted:
    tallies: dict[int, Tally]  # by table id
    rejects: list[str]  # the first few


@dataclass(frozen=True)
class Timing:
    stage: str
    started: float
    seconds: float


class Run:
    def __init__(self, warehouse: Warehouse, id_: int) -> None:
        self.warehouse, self.id = warehouse, id_
        self.folder = warehouse.run_folder(id_)
        self.staging, self.rejects = f"{warehouse.staging}/{id_}", warehouse.rejects_folder(id_)

    @property
    def record(self) -> RunRecord:
        if not (record := Runs(self.warehouse).get(self.id)):
            raise InputError(f"{self.warehouse.root} has no run {self.id}")
        return record

    @cached_property
    def spark(self) -> SparkSession:
        from cdclog.pipeline.spark import session

        return session(self.warehouse)

    @cached_property
    def plan(self) -> Plan:
        return self.load(Plan, "plan")

    @cached_property
    def base(self) -> Published:
        """What was published when the run was planned."""
        return self.warehouse.published()

    @cached_property
    def tables(self) -> dict[int, Table]:
        return {table.id: table for table in self.plan.schema.tables.values()}

    def intake(self) -> Intake:
        return self.load(Intake, "ingest")

    def emitted(self, generation: Generation) -> Emitted:
        return self.load(Emitted, f"emit-{generation.id}")

    def generation(self, id_: int) -> Generation:
        for generation in self.intake().generations:
            if generation.id == id_:
                return generation
        raise InputError(f"run {self.id} has nothing in generation {id_}")

    def intervals(self, table: Table, intake: TableIntake) -> list[Interval]:
        """Where the table's log changes: generations with new writes, or with rows that follow one."""
        spans = self.base.stored(table).spans
        changed = intake.generations | {id_ for id_, (_, last) in spans.items() if last >= intake.first_start}
        return [i for i in self.warehouse.timeline(table, self.base) if i.generation.id in changed]

    def provenance(self, table: Table, intake: TableIntake) -> Provenance:
        return self.base.stored(table).provenance | intake.provenance

    def keeps_own_streams(self, table: Table, intake: TableIntake, generation: Generation) -> bool:
        """Whether the table has rows from a real log, whose generation was not imported."""
        return self.provenance(table, intake).from_log and generation.origin != IMPORTED_ORIGIN

    def writes_folder(self, table: Table) -> str:
        return f"{self.staging}/writes/{table.id}"

    def log_folder(self, table: Table, generation: Generation) -> str:
        return f"{self.staging}/log/{table.id}/{generation.id}"

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.json"

    def save(self, name: str, document: object) -> None:
        documents.write_whole(self.path(name), documents.dumps(document))

    def load(self, kind: type[T], name: str) -> T:
        try:
            return documents.loads(kind, self.path(name).read_bytes())
        except FileNotFoundError:
            raise PlatformError(
                f"run {self.id} has no result from its {name} stage: run that stage first"
            ) from None

    def forget(self, *patterns: str) -> None:
        """Drop results that a stage is about to outdate."""
        for pattern in patterns:
            for path in self.folder.glob(f"{pattern}.json"):
                path.unlink()

    def timings(self) -> list[Timing]:
        found = [documents.loads(Timing, path.read_bytes()) for path in self.folder.glob("timing-*.json")]
        return sorted(found, key=lambda timing: timing.started)

    @contextmanager
    def stage(self, name: str, generation: Generation | None = None, since: float = 0) -> Iterator[None]:
        """Times a stage, refuses to go on with a stale run, and records a failure for `status` to show."""
        runs, started = Runs(self.warehouse), since or time.time()
        try:
            with explained(self.warehouse):
                record = self.record
                if not record.is_decided:
                    if record.revision != self.warehouse.revision or runs.unfinished():
                        raise StaleRunError(
                            f"the warehouse has changed since run {self.id} was planned, so that run cannot "
                            "publish. Nothing is lost: a new run takes what is left of its input"
                        )
                    runs.touch(self.id)
                yield
                label = f"{name} {generation.label}" if generation else name
                self.save(
                    f"timing-{name}-{generation.id if generation else 0}",
                    Timing(label, started, time.time() - started),
                )
        except CdclogError as error:
            error.run = self.id
            with suppress(OSError, sqlite3.Error):  # The disk may be full.
                runs.fail(self.id, error)
            raise


class StaleRunError(PlatformError):
    """Another run published first. Retrying a stage will not help, but a new run will."""

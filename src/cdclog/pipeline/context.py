"""What the stages of one run share: its plan, their results, and where they stage rows.

Stages talk only through these results, so they can run in one process or in many, and be run again.
Each names the files that it wrote, and no stage reads a file by listing a folder.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TypeVar

from pydantic import ValidationError

from cdclog import serde
from cdclog.cql.schema.model import Table
from cdclog.engine.ring.generations import Generation, Interval
from cdclog.errors import CdclogError, InputError, LostFilesError, PlatformError
from cdclog.execution.errors import explained
from cdclog.execution.selection import Executors
from cdclog.filesystem import remove_folder
from cdclog.iceberg import manifests
from cdclog.iceberg.manifests import Manifest
from cdclog.pipeline.ingest.result import IngestResult, TableIngest
from cdclog.pipeline.materialized.refresh import Refresh
from cdclog.pipeline.mutation_inputs import MutationInputs
from cdclog.pipeline.outputs import OUTPUTS, Output
from cdclog.pipeline.run_plan import Plan
from cdclog.pipeline.stage_results import EmitResult, Timing
from cdclog.query.replay import replayed_rows
from cdclog.sources.rejects.exclusions import Exclusions
from cdclog.sources.rejects.quarantine import Quarantine
from cdclog.state_store.lineage import Lineage
from cdclog.state_store.published import Provenance, Published
from cdclog.state_store.runs import RunRecord, RunState, stale
from cdclog.state_store.store import IMPORTED_ORIGIN
from cdclog.warehouse import Warehouse

T = TypeVar("T")

_CHECKSUM_SPEEDUP = 32  # over parsing the same bytes


class RunContext:
    def __init__(self, warehouse: Warehouse, id_: int) -> None:
        self.warehouse, self.id, self.executors = warehouse, id_, Executors(warehouse, quick_start=True)
        self.staging, self.rejects = f"{warehouse.staging}/{id_}", warehouse.rejects_folder(id_)

    @property
    def record(self) -> RunRecord:
        if not (record := self.warehouse.state.runs.get(self.id)):
            raise InputError(f"{self.warehouse.state.name} has no run {self.id}")
        return record

    @cached_property
    def plan(self) -> Plan:
        return self.load(Plan, "plan")

    @cached_property
    def base(self) -> Published:
        """What was published when the run was planned."""
        return self.warehouse.state.published()

    @cached_property
    def tables(self) -> dict[int, Table]:
        return {table.id: table for table in self.plan.schema.tables.values()}

    def ingested(self) -> IngestResult:
        return self.load(IngestResult, "ingest")

    def emitted(self, generation: Generation) -> EmitResult:
        return self.load(EmitResult, f"emit-{generation.id}")

    def generation(self, id_: int) -> Generation:
        for generation in self.ingested().generations:
            if generation.id == id_:
                return generation
        raise InputError(f"run {self.id} has nothing in generation {id_}")

    def intervals(self, table: Table, ingested: TableIngest) -> list[Interval]:
        """Where the table's log changes: generations with new writes, or with rows that follow one."""
        spans = self.base.stored(table).spans
        following = {id_ for id_, (_, last) in spans.items() if last >= ingested.first_start}
        changed = ingested.generations | following
        return [i for i in self.warehouse.state.timeline(table, self.base) if i.generation.id in changed]

    def replayed_rows(self, table: Table, ingested: TableIngest, refresh: Refresh | None) -> int:
        """About how many rows a shuffle of the table carries."""
        stored, refresh = self.base.stored(table), refresh or Refresh()
        copied = stored.history.rows if stored.history and refresh.rewrites_history else 0
        return replayed_rows(stored, ingested.rows + refresh.expired, refresh.reads_everything) + copied

    def provenance(self, table: Table, ingested: TableIngest) -> Provenance:
        return self.base.stored(table).provenance | ingested.provenance

    def keeps_own_streams(self, table: Table, ingested: TableIngest, generation: Generation) -> bool:
        """Whether the table has rows from a real log, whose generation was not imported."""
        return self.provenance(table, ingested).from_log and generation.origin != IMPORTED_ORIGIN

    def before(self, table: Table) -> Table:
        """As it was published or, if the run creates it, as it is."""
        return self.base.schema.tables[table.full_name] if self.base.schema.still_has(table) else table

    def restarts_log(self, table: Table) -> bool:
        return self.before(table).log_since != table.log_since

    @cached_property
    def quarantine(self) -> Quarantine:
        plan = self.plan
        exclusions = Exclusions.of(plan.schema, plan.options_of, self.warehouse.settings)
        return Quarantine(self.rejects if plan.options.quarantines else None, plan.options, exclusions)

    @property
    def label(self) -> str:
        return run_label(self.id, self.plan.nonce)

    def inputs(self, table: Table, ingested: TableIngest) -> MutationInputs:
        return MutationInputs(self.executors.spark, table, self.base.stored(table), ingested)

    def table_folder(self, table: Table, output: Output) -> str:
        return f"{self.warehouse.storage}/{self.plan.folders[table.id][OUTPUTS.index(output)]}"

    def data_folder(self, table: Table, output: Output) -> str:
        return f"{self.table_folder(table, output)}/data/run-{self.label}"

    def own_folders(self) -> Iterator[str]:
        """Those under `tables/` that hold nothing but this run's files."""
        for folder in (folder for folders in self.plan.folders.values() for folder in folders):
            is_new = self.plan.nonce and folder.endswith(self.label)
            yield f"{self.warehouse.storage}/{folder}" + ("" if is_new else f"/data/run-{self.label}")

    def verify(self, files: Manifest, read: bool = False) -> None:
        """Raises unless the files have their sizes and, if they are `read`, their checksums."""
        size = sum(file.size for file in files) if read else 0
        executor = self.executors.for_cost(size // _CHECKSUM_SPEEDUP)
        found = executor.map(
            lambda own: next(filter(None, (manifests.damage(file, read) for file in own)), None),
            [files[n :: executor.cores] for n in range(executor.cores)],
        )
        if problem := next(filter(None, found), None):
            raise self.lost(problem)

    def lost(self, problem: str) -> LostFilesError:
        command = (self.record.read_lineage() or Lineage()).command
        remedy = "`cdclog run` reads its input again" if command == "run" else f"repeat `cdclog {command}`"
        return LostFilesError(f"run {self.id} cannot publish, as {problem}. Nothing is lost: {remedy}")

    @property
    def catalog_settings(self) -> str:
        """Their fingerprint. It is empty for the catalog in SQLite, which is known to work."""
        warehouse = self.warehouse
        if not (warehouse.settings.catalog or warehouse.settings.state):
            return ""
        from cdclog.iceberg.catalog import fingerprint

        return fingerprint(warehouse.catalog, warehouse.storage, warehouse.identity.id)

    def require_catalog(self) -> None:
        if settings := self.catalog_settings:
            from cdclog.iceberg.probe import require_usable

            warehouse = self.warehouse
            require_usable(self.executors.spark.session, warehouse.storage, warehouse.identity.id, settings)

    def save(self, name: str, document: object) -> None:
        self.warehouse.state.results.save(self.id, name, serde.dumps(document).decode())

    def find(self, kind: type[T], name: str) -> T | None:
        """A result that an earlier format left may not load."""
        found = self.warehouse.state.results.load(self.id, name)
        with suppress(ValidationError):
            return serde.loads(kind, found[0]) if found else None
        return None

    def load(self, kind: type[T], name: str) -> T:
        if (found := self.find(kind, name)) is not None:
            return found
        if (record := self.warehouse.state.runs.get(self.id)) and record.status is RunState.PUBLISHING:
            raise self.lost(f"the result of its {name} stage is missing or damaged")
        raise PlatformError(
            f"run {self.id} has no result from its {name} stage: run that stage first, or `cdclog run`"
        )

    def forget(self, *patterns: str) -> None:
        """Drop results that a stage is about to outdate."""
        self.warehouse.state.results.forget(self.id, *patterns)

    def timings(self) -> list[Timing]:
        found = [serde.loads(Timing, text) for text in self.warehouse.state.results.load(self.id, "timing-*")]
        return sorted(found, key=lambda timing: timing.started)

    @contextmanager
    def stage(self, name: str, generation: Generation | None = None, since: float = 0) -> Iterator[None]:
        """Times a stage, refuses to go on with a stale run, and records a failure for `status` to show."""
        runs, started = self.warehouse.state.runs, since or time.time()

        def save_timing(failed: bool) -> None:
            label = f"{name} {generation.label}" if generation else name
            timing = Timing(label, started, time.time() - started, failed)
            self.save(f"timing-{name}-{generation.id if generation else 0}", timing)

        try:
            with explained(self.warehouse):
                self.warehouse.require_storage()
                (revision, self.base), record = self.warehouse.state.head(), self.record
                if record.status is not RunState.PUBLISHED and record.revision != revision:
                    raise stale(self.id)
                runs.touch(self.id)
                yield
                save_timing(failed=False)
        except CdclogError as error:
            error.run = self.id
            with suppress(OSError, CdclogError):  # The disk may be full, or the lock lost.
                runs.fail(self.id, error)
                if isinstance(error, LostFilesError):
                    runs.give_up(self.id)
                if isinstance(error, InputError) or self.record.holds_lock:  # So no retry will read it.
                    remove_folder(unpacked_folder(self.warehouse, self.id))
                save_timing(failed=True)
            raise


def run_label(run: int, nonce: str) -> str:
    return f"{run}-{nonce}" if nonce else str(run)


def unpacked_folder(warehouse: Warehouse, run: int) -> str:
    return f"{warehouse.staging}/{run}/input"

"""The plan stage: finds the new input, and applies its schema statements. It needs no Spark."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from cdclog import times
from cdclog.cql.schema import Schema, Table
from cdclog.errors import InputError, PlatformError
from cdclog.options import RunOptions
from cdclog.pipeline.run import InputCounts, Plan, Run
from cdclog.sources.cql_plan import CLOCK_STEP, Bookmark, Planner, Tail
from cdclog.sources.files import InputFile, find_files
from cdclog.store.ledger import Ledger, Prefix, fingerprint
from cdclog.store.runs import Runs
from cdclog.store.warehouse import Warehouse

# An unfinished statement is waited for until its file has been still for this long.
PATIENCE = 3600 * times.SECOND

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class NothingNew:
    counts: InputCounts
    warnings: list[str]


def plan(
    warehouse: Warehouse,
    inputs: Sequence[str],
    schema_file: str | None = None,
    options: RunOptions | None = None,
) -> Run | NothingNew:
    holds_lock = warehouse.is_locked_here
    with warehouse.locked():
        runs = Runs(warehouse)
        if unfinished := runs.unfinished():
            raise PlatformError(
                f"run {unfinished.id} was interrupted while publishing, and must be finished first"
            )
        schema_files = find_files([schema_file] if schema_file else [], warehouse.root)
        files = [file for file in find_files(inputs, warehouse.root) if file not in schema_files]
        published = warehouse.published()
        survey = _Survey(Ledger(warehouse), Planner(published.schema), published.clock)
        fault = survey.read_all(schema_files, files)
        if not fault and not survey.ledger.taken:
            with warehouse.transaction():
                survey.ledger.record_files(survey.finished)
            return NothingNew(survey.counts(), survey.warnings)

        with warehouse.transaction():
            # Whatever becomes of the run, the timestamps given to these statements stand.
            survey.ledger.record(survey.ledger.taken.values(), consumed=False)
            run = Run(warehouse, runs.begin(holds_lock))
        with run.stage("plan"):
            if fault:
                raise fault
            run.save("plan", survey.plan(published.schema, warehouse.settings.open_bounds == "explicit"))
        return run


@dataclass
class _Survey:
    ledger: Ledger
    planner: Planner
    published_clock: int
    clock: int = 0  # later than the timestamps given so far in this run
    files: int = 0
    already_consumed: int = 0
    finished: list[tuple[str, int, int]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def read_all(self, schema_files: list[InputFile], files: list[InputFile]) -> InputError | None:
        try:
            self.planner.declared = Schema()
            for file in schema_files:
                self._read(file)
            self.planner.declared = None
            for file in files:
                self._read(file)
            self.planner.check()
        except InputError as error:
            return error
        return None

    def _read(self, file: InputFile) -> None:
        stat = (file.location, file.size, file.modified)
        if self.ledger.is_unchanged(*stat):
            self.already_consumed += 1
            return
        with file.open() as stream:
            match = self.ledger.match(stream, file.size)
            done = match.consumed
            start = Bookmark(done.length, done.line, done.column, done.keyspace) if done else Bookmark()
            if not done and self.planner.declared is None and self.ledger.has_seen(file.location):
                self._warn(f"{file.location} has changed since it was consumed, so it is read as a new file")
            clock = max(match.clock or max(times.now(), self.published_clock), self.clock)
            before = self.planner.statements
            stream.seek(start.offset)
            end, tail = self.planner.scan(file.location, stream, start, clock)
            if end.offset > start.offset:
                self.files += 1
                self.clock = clock + CLOCK_STEP * (self.planner.statements - before)
                digest, head = fingerprint(stream, end.offset)
                place = (end.offset, end.line, end.column, end.keyspace)
                self.ledger.taken[digest] = Prefix(digest, head, *place, start.offset, clock)
            elif done:
                self.already_consumed += 1
        if tail:
            self._leave(file, tail)
        else:
            self.finished.append(stat)

    def _leave(self, file: InputFile, tail: Tail) -> None:
        if self.planner.declared is not None or times.now() - file.modified // 1000 > PATIENCE:
            self.planner.fail(tail.message)
        else:
            self._warn(f"{tail.message}; it is left for a later run, in case the file is still being written")

    def _warn(self, message: str) -> None:
        logger.warning(message)
        self.warnings.append(message)

    def counts(self) -> InputCounts:
        planner = self.planner
        return InputCounts(
            self.files, self.already_consumed, planner.statements, planner.schema_changes, planner.not_writes
        )

    def plan(self, base: Schema, open_bounds: bool) -> Plan:
        return Plan(
            schema=self.planner.schema,
            table_changes=list(_changes([base, *self.planner.schemas])),
            splits=self.planner.splits,
            prefixes=list(self.ledger.taken.values()),
            finished_files=self.finished,
            clock=max(self.clock, self.published_clock),
            open_bounds=open_bounds,
            counts=self.counts(),
            warnings=self.warnings,
        )


def _changes(schemas: list[Schema]) -> Iterator[dict[str, Table | None]]:
    for old, new in pairwise(schemas):
        names = {**old.tables, **new.tables}
        yield {
            name: new.tables.get(name) for name in names if old.tables.get(name) is not new.tables.get(name)
        }


def split_schemas(base: Schema, plan: Plan) -> list[Schema]:
    """The tables that splits see, by the index that each split holds."""
    schemas = [base]
    for changes in plan.table_changes:
        schemas.append(
            Schema({name: table for name, table in (schemas[-1].tables | changes).items() if table})
        )
    return schemas[1:]

"""The plan stage: finds the new input, and applies its schema statements. It needs no Spark."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from cdclog.cql.schema import Schema, Table
from cdclog.errors import PlatformError
from cdclog.locations import remove_folder
from cdclog.options import RunOptions
from cdclog.pipeline.cluster_survey import ClusterSurvey
from cdclog.pipeline.run import InputCounts, Plan, Run
from cdclog.pipeline.survey import Survey
from cdclog.sources.cluster.address import is_cluster
from cdclog.sources.cluster.progress import Progress
from cdclog.sources.files import find_files
from cdclog.sources.planner import Planner
from cdclog.store.ledger import Ledger
from cdclog.store.runs import Runs
from cdclog.store.warehouse import Warehouse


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
        runs, started = Runs(warehouse), time.time()
        if unfinished := runs.unfinished():
            raise PlatformError(
                f"run {unfinished.id} was interrupted while publishing, and must be finished first"
            )
        schema_files = find_files([schema_file] if schema_file else [], warehouse.root)
        paths = [given for given in inputs if not is_cluster(given)]
        files = [file for file in find_files(paths, warehouse.root) if file not in schema_files]
        published = warehouse.published()
        staging = f"{warehouse.staging}/{runs.next_id()}"
        planner = Planner(published.schema, options or warehouse.settings.options)
        survey = Survey(Ledger(warehouse), planner, published.clock, f"{staging}/input")
        clusters = ClusterSurvey(warehouse, planner, f"{staging}/input/streams")
        fault = survey.read_all(schema_files, files, lambda: clusters.visit_all(filter(is_cluster, inputs)))
        if not (fault or survey.ledger.taken or survey.rejected or clusters.progress):
            remove_folder(staging)
            with warehouse.transaction():
                survey.ledger.record_files(survey.finished)
            return NothingNew(_counts(survey), survey.warnings)

        with warehouse.transaction():
            # Whatever becomes of the run, the timestamps given to these statements stand.
            survey.ledger.record(survey.ledger.taken.values(), consumed=False)
            run = Run(warehouse, runs.begin(holds_lock))
        with run.stage("plan", since=started):
            if fault:
                raise fault
            open_bounds = warehouse.settings.open_bounds == "explicit"
            run.save("plan", _plan(survey, clusters.progress, published.schema, open_bounds))
        return run


def _counts(survey: Survey) -> InputCounts:
    planner = survey.planner
    return InputCounts(
        survey.files, survey.already_consumed, planner.statements, planner.schema_changes, planner.not_writes
    )


def _plan(survey: Survey, progress: dict[int, Progress], base: Schema, open_bounds: bool) -> Plan:
    return Plan(
        schema=survey.planner.schema,
        table_changes=list(_changes([base, *survey.planner.schemas])),
        splits=survey.planner.splits,
        prefixes=list(survey.ledger.taken.values()),
        finished_files=survey.finished,
        rejected_files=survey.rejected,
        options=survey.planner.options,
        clock=max(survey.clock, survey.published_clock),
        open_bounds=open_bounds,
        counts=replace(_counts(survey), cluster_tables=len(progress)),
        warnings=survey.warnings,
        progress=progress,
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

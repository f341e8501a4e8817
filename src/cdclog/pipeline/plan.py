"""The plan stage: finds the new input, and applies its schema statements. It needs no Spark."""

from __future__ import annotations

import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import pairwise

from cdclog import times
from cdclog.cql.schema.model import Schema, Table
from cdclog.errors import PlatformError
from cdclog.filesystem import absolute, remove_folder
from cdclog.options import RunOptions
from cdclog.pipeline.cleanup import clean_up
from cdclog.pipeline.context import RunContext, run_label, unpacked_folder
from cdclog.pipeline.ingest.timestamps import Limits
from cdclog.pipeline.outputs import table_folders
from cdclog.pipeline.run_plan import InputCounts, Plan
from cdclog.sources.files.listing import find_files
from cdclog.sources.files.source import FileSource
from cdclog.sources.scylla.address import is_cluster
from cdclog.sources.scylla.offsets import ClusterOffset
from cdclog.sources.scylla.source import ScyllaSource
from cdclog.sources.split_planner import SplitPlanner
from cdclog.warehouse import Warehouse


@dataclass(frozen=True)
class NothingNew:
    counts: InputCounts
    warnings: list[str]


def plan(
    warehouse: Warehouse,
    inputs: Sequence[str],
    schema_file: str | None = None,
    options: RunOptions | None = None,
) -> RunContext | NothingNew:
    holds_lock = warehouse.is_locked_here
    with warehouse.locked():
        runs, started = warehouse.state.runs, time.time()
        if unfinished := runs.unfinished():
            raise PlatformError(
                f"run {unfinished.id} was interrupted while publishing: `cdclog run` finishes it, "
                "as does the task recover"
            )
        # The latest failure's files stay, to be looked at or to go on from.
        for id_ in runs.with_leftovers()[:-1]:
            clean_up(RunContext(warehouse, id_))
        schema_files = find_files([schema_file] if schema_file else [], warehouse.root)
        paths = [given for given in inputs if not is_cluster(given)]
        files = [file for file in find_files(paths, warehouse.root) if file not in schema_files]
        published, next_run = warehouse.state.published(), RunContext(warehouse, runs.next_id())
        copies = unpacked_folder(warehouse, next_run.id)
        planner = SplitPlanner(published.schema, options or warehouse.settings.options)
        survey = FileSource(warehouse.state.offsets, planner, published.clock, copies)
        clusters = ScyllaSource(warehouse, planner, f"{copies}/streams")
        with ExitStack() as unless_begun:
            remove_folder(next_run.staging)
            unless_begun.callback(remove_folder, next_run.staging)
            fault = survey.read_all(
                schema_files, files, lambda: clusters.visit_all(filter(is_cluster, inputs))
            )
            has_input = fault or survey.ledger.taken or survey.rejected or clusters.progress
            with warehouse.state.transaction():
                if not (has_input or warehouse.state.published().awaits_restatement):
                    survey.ledger.record_files(survey.visited)
                    return NothingNew(_counts(survey), survey.warnings)
                # Whatever becomes of the run, the timestamps given to these statements stand.
                survey.ledger.record(survey.ledger.taken.values(), consumed=False)
                run = RunContext(warehouse, runs.begin(holds_lock))
            unless_begun.pop_all()
        with run.stage("plan", since=started):
            if fault:
                raise fault
            run.save("plan", _plan(run, survey, clusters.progress, schema_file))
        return run


def _counts(survey: FileSource) -> InputCounts:
    planner = survey.planner
    return InputCounts(
        survey.files, survey.already_consumed, planner.statements, planner.schema_changes, planner.not_writes
    )


def _plan(
    run: RunContext, survey: FileSource, progress: dict[int, ClusterOffset], schema_file: str | None
) -> Plan:
    settings, nonce = run.warehouse.settings, secrets.token_hex(6)
    clock = max(survey.clock, survey.published_clock)
    now = max(times.now(), clock)  # A timestamp that cdclog gave is never a mistake.
    return Plan(
        schema=survey.planner.schema,
        table_changes=list(_changes([run.base.schema, *survey.planner.schemas])),
        splits=survey.planner.splits,
        prefixes=list(survey.ledger.taken.values()),
        finished_files=survey.visited,
        rejected_files=survey.rejected,
        options=survey.planner.options,
        clock=clock,
        open_bounds=settings.open_bounds == "explicit",
        counts=replace(_counts(survey), cluster_tables=len(progress)),
        warnings=survey.warnings,
        progress=progress,
        nonce=nonce,
        folders=table_folders(survey.planner.schema, run.base, run_label(run.id, nonce)),
        marks=list(survey.ledger.marks.values()),
        limits=Limits(
            now + times.PLAUSIBLE_SKEW,
            times.FOREVER if settings.max_future is None else now + settings.max_future,
        ),
        schema_file=schema_file and absolute(schema_file),
    )


def _changes(schemas: list[Schema]) -> Iterator[dict[str, Table | None]]:
    for old, new in pairwise(schemas):
        names = {**old.tables, **new.tables}
        yield {
            name: new.tables.get(name) for name in names if old.tables.get(name) is not new.tables.get(name)
        }

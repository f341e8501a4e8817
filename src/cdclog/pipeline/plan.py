"""The plan stage: each source plans its new input, and schema statements are applied. It needs no Spark."""

import json
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from cdclog import serde, times
from cdclog.cql.schema.model import Schema, Table
from cdclog.errors import InputError, PlatformError
from cdclog.filesystem import absolute, remove_folder
from cdclog.options import RunOptions, TableOptions
from cdclog.pipeline.cleanup import clean_up
from cdclog.pipeline.context import RunContext, run_label, unpacked_folder
from cdclog.pipeline.exclusion import (
    exclusion_warnings,
    first_refusal,
    refusal,
    remove_plain_input,
    with_exclusions,
)
from cdclog.pipeline.generations import add_generations
from cdclog.pipeline.ingest.result import Limits
from cdclog.pipeline.lineage import planned_lineage
from cdclog.pipeline.materialized.plan import changes_types
from cdclog.pipeline.outputs import OUTPUTS, materialized_for, table_folders
from cdclog.pipeline.poll import Poll
from cdclog.pipeline.run_plan import InputCounts, Plan
from cdclog.sources.base import PendingOffsets, PlanningContext
from cdclog.sources.registry import (
    REJECTS,
    SOURCES,
    brings_only_schema,
    inputs_of,
    scheme_of,
    source_class,
    source_name,
)
from cdclog.sources.split_planner import SplitPlanner
from cdclog.state_store.store import IMPORTED_ORIGIN
from cdclog.warehouse import Warehouse

ONLY_SCHEMA = (
    "a cassandra:// input brings only the schema: add the nodes' cdc_raw folders for the writes, "
    "or --snapshot for a table's rows"
)


@dataclass(frozen=True)
class NothingNew:
    counts: InputCounts
    warnings: list[str]
    held_back: list[str]  # for each file whose end is left for later, the place and the cause


def plan(
    warehouse: Warehouse,
    inputs: Sequence[str],
    schema_file: str | None = None,
    options: RunOptions | None = None,
    is_polling: bool = False,
) -> RunContext | NothingNew:
    holds_lock = warehouse.is_locked_here
    with warehouse.locked():
        runs, started = warehouse.state.runs, time.time()
        if unfinished := runs.unfinished():
            raise PlatformError(
                f"run {unfinished.id} was interrupted while publishing: `cdclog run` finishes it, "
                "as does the task recover"
            )
        # The latest failure's files stay, to be inspected or resumed.
        for id_ in (leftovers := runs.with_leftovers())[:-1]:
            clean_up(RunContext(warehouse, id_))
        for id_ in leftovers[-1:]:
            remove_plain_input(warehouse, id_)
        remember_retention(warehouse)
        published, next_run = warehouse.state.published(), RunContext(warehouse, runs.next_id())
        planner = SplitPlanner(published.schema, options or warehouse.settings.options)
        # A planner that has lost its lock has the same run id.
        staging = f"{unpacked_folder(warehouse, next_run.id)}/{secrets.token_hex(6)}"
        importer = partial(add_generations, warehouse, origin=IMPORTED_ORIGIN, replace_default=True)
        context = PlanningContext(
            warehouse, planner, staging, schema_file, published.clock, importer, is_polling
        )
        sources = [
            source_class(name)(context, inputs_of(name, planner.options.format, inputs)) for name in SOURCES
        ]
        with ExitStack() as unless_begun:
            _clear_staging(next_run)
            unless_begun.callback(_clear_staging, next_run)
            error = planner.run(*(s.plan_schema for s in sources), *(s.plan_splits for s in sources))
            error = error or first_refusal(warehouse, published, planner.schema)
            unused = () if error else warehouse.settings.unused_table_entries(planner.schema.tables)
            exclusions = () if error else exclusion_warnings(warehouse.settings, published, planner.schema)
            for warning in (*planner.warnings.values(), *unused, *exclusions):
                context.warn(warning)
            if brings_only_schema(inputs) and not (error or planner.options.snapshot):
                context.warn(ONLY_SCHEMA)
            offsets = {name: source.pending_offsets() for name, source in zip(SOURCES, sources, strict=True)}
            has_input = bool(error or context.rejected or context.has_new_schema)
            has_input |= any(own.has_input for own in offsets.values())
            poll = Poll(context, any(source_name(None, given) != REJECTS for given in inputs))
            with warehouse.state.transaction():
                has_work = has_input or _has_stale_outputs(warehouse)
                starts_run = has_work or _is_expiry_due(warehouse)
                for source in sources:
                    source.end_planning(starts_run)
                poll.record(next_run.id if starts_run else None)
                if starts_run:
                    if not error:
                        _restate_retyped_logs(warehouse, planner.schema)
                    lineage = planned_lineage(published.schema, context, offsets.values())
                    run = RunContext(warehouse, runs.begin(holds_lock, lineage))
            if not starts_run:
                for source in sources:
                    source.release(warehouse)
                held_back = (found.held_back for found in context.found.values())
                return NothingNew(_counts(context), list(context.warnings), list(filter(None, held_back)))
            unless_begun.pop_all()
        with run.stage("plan", since=started):
            if error:
                raise error
            run.save("plan", replace(_plan(run, context, offsets), is_for_expiry=not has_work))
        return run


def keeps_tables(warehouse: Warehouse) -> bool:
    """If so, a run needs no input: it may turn a table on, or take expired cells out of one."""
    kept = (stored.options for stored in warehouse.state.published().tables.values())
    return bool(warehouse.settings.tables) or any(map(materialized_for, kept))


def remember_retention(warehouse: Warehouse) -> None:
    """With `exclude` and `ignore`. The other options change with the run that carries them out."""
    published = before = warehouse.state.published()
    for name, table in before.schema.tables.items():
        options = warehouse.settings.table_options(name, (stored := before.stored(table)).options)
        kept = replace(
            stored.options, retention=options.retention, history_retention=options.history_retention
        )
        if (excluding := with_exclusions(kept, options)) != kept and not refusal(warehouse, table, stored):
            kept = excluding
        if kept != stored.options:
            published = published.with_stored(table, replace(stored, options=kept))
    if published is not before:
        warehouse.state.publish(published)


def _has_stale_outputs(warehouse: Warehouse) -> bool:
    published = warehouse.state.published()
    for name, table in published.schema.tables.items():
        options = warehouse.settings.table_options(name, (stored := published.stored(table)).options)
        is_retyped = bool(materialized_for(options)) and changes_types(table, stored.options, options)
        if stored.restate_from is not None or stored.lacks_outputs(options) or is_retyped:
            return True
    return False


def _is_expiry_due(warehouse: Warehouse) -> bool:
    published, now = warehouse.state.published(), times.now()
    has_expired = any(stored.current and stored.expires_at <= now for stored in published.tables.values())
    return has_expired and now >= published.expiry_run_at + warehouse.settings.expiry_interval


def _table_options(run: RunContext, schema: Schema) -> dict[int, TableOptions]:
    settings, found, owners = run.warehouse.settings, {}, dict[str, str]()
    for name, table in schema.tables.items():
        found[table.id] = options = settings.table_options(name, run.base.stored(table).options)
        for output in (output for output in OUTPUTS if output.is_kept_for(table, options)):
            own = f"the {output.name} table of {name}"
            if (other := owners.setdefault(output.identifier(table), own)) != own:
                raise InputError(f"{own} and {other} would have the same name: turn one off under [tables]")
    return found


def _clear_staging(run: RunContext) -> None:
    run.warehouse.state.require_unchanged()
    remove_folder(run.staging)


def _restate_retyped_logs(warehouse: Warehouse, schema: Schema) -> None:
    """Iceberg cannot change a column's type, so the log gets a new column, which its rows must fill."""
    published = before = warehouse.state.published()
    for old in filter(schema.still_has, before.schema.tables.values()):
        if before.stored(old).log and schema.tables[old.full_name].retypes_log_of(old):
            published = published.with_stored(old, replace(before.stored(old), restate_from=times.BEGINNING))
    if published is not before:
        warehouse.state.publish(published)


def _counts(context: PlanningContext) -> InputCounts:
    planner = context.planner
    return InputCounts(
        statements=planner.statements,
        schema_statements=planner.schema_changes,
        not_writes=planner.not_writes,
        **context.counts,
    )


def _plan(run: RunContext, context: PlanningContext, offsets: dict[str, PendingOffsets]) -> Plan:
    planner, settings, nonce = context.planner, run.warehouse.settings, secrets.token_hex(6)
    clock, given = max(context.clock, context.published_clock), context.schema_file
    now = max(times.now(), clock)  # A timestamp that cdclog assigned is never a mistake.
    return Plan(
        schema=planner.schema,
        table_changes=list(_changes([run.base.schema, *planner.schemas])),
        splits=planner.splits,
        offsets={name: json.loads(serde.dumps(own)) for name, own in offsets.items()},
        rejected_files=context.rejected,
        options=planner.options,
        clock=clock,
        open_bounds=settings.open_bounds == "explicit",
        counts=_counts(context),
        warnings=list(context.warnings),
        nonce=nonce,
        folders=table_folders(planner.schema, run.base, run_label(run.id, nonce)),
        limits=Limits(
            now + times.PLAUSIBLE_SKEW,
            times.FOREVER if settings.max_future is None else now + settings.max_future,
        ),
        schema_file=given if not given or scheme_of(given) else absolute(given),
        now=times.now(),
        table_options=_table_options(run, planner.schema),
    )


def _changes(schemas: list[Schema]) -> Iterator[dict[str, Table | None]]:
    for old, new in pairwise(schemas):
        names = {**old.tables, **new.tables}
        yield {
            name: new.tables.get(name) for name in names if old.tables.get(name) is not new.tables.get(name)
        }

"""The plan stage of a revert or an erasure, which begins a run that reads no input."""

from __future__ import annotations

import secrets
from dataclasses import replace

from cdclog import times
from cdclog.options import RunOptions
from cdclog.pipeline.context import RunContext, run_label
from cdclog.pipeline.outputs import table_folders
from cdclog.pipeline.removal.request import Removal
from cdclog.pipeline.run_plan import InputCounts, Plan
from cdclog.pipeline.runner import run_planned
from cdclog.pipeline.summary import RunSummary, with_removal
from cdclog.state_store.lineage import Lineage
from cdclog.warehouse import Warehouse


def preview(removal: Removal, warnings: list[str]) -> RunSummary:
    return with_removal(RunSummary(None, InputCounts(), warnings=warnings), removal)


def run_removal(warehouse: Warehouse, removal: Removal, warnings: list[str]) -> RunSummary:
    return run_planned(warehouse, lambda: _plan(warehouse, removal, warnings))


def _plan(warehouse: Warehouse, removal: Removal, warnings: list[str]) -> RunContext:
    """The caller holds the lock. The run changes no setting, and leaves the schema as it is."""
    state, nonce = warehouse.state, secrets.token_hex(6)
    with state.transaction():
        _drop_checkpoints(warehouse, removal)
        run = RunContext(warehouse, state.runs.begin(holds_lock=True, lineage=Lineage(removal.command)))
    with run.stage("plan"):
        base = run.base
        plan = Plan(
            schema=base.schema,
            table_changes=[],
            splits=[],
            offsets={},
            rejected_files=[],
            options=RunOptions(),
            # No later write may be given a timestamp that an erasure keeps out.
            clock=max(base.clock, removal.erasure.time + 1) if removal.erasure else base.clock,
            open_bounds=warehouse.settings.open_bounds == "explicit",
            counts=InputCounts(),
            warnings=warnings,
            nonce=nonce,
            folders=table_folders(base.schema, base, run_label(run.id, nonce)),
            now=times.now(),
            table_options={id_: stored.options for id_, stored in base.tables.items()},
            removal=removal,
        )
        run.save("plan", plan)
    return run


def _drop_checkpoints(warehouse: Warehouse, removal: Removal) -> None:
    """Those that may hold what goes. They are only a cache, so this is harmless if the run fails."""
    published = before = warehouse.state.published()
    first_run = min(removal.revert.runs, default=0) if removal.revert else 0
    for table in map(before.schema.tables.__getitem__, removal.writes):
        if (stored := before.stored(table)).checkpoint and stored.checkpoint.run >= first_run:
            published = published.with_stored(table, replace(stored, checkpoint=None))
    if published is not before:
        warehouse.state.publish(published)

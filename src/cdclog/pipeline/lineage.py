"""A run's lineage, from what planning has found."""

from collections.abc import Iterable
from dataclasses import asdict

from cdclog.cql.schema.changes import changes
from cdclog.cql.schema.model import Schema
from cdclog.credentials import masked, secrets_inside
from cdclog.options import RunOptions
from cdclog.paths import is_uri
from cdclog.sources.base import PendingOffsets, PlanningContext
from cdclog.state_store.lineage import MAX_LISTED, Lineage


def planned_lineage(
    published: Schema, context: PlanningContext, offsets: Iterable[PendingOffsets]
) -> Lineage:
    planner = context.planner
    # A file of schema statements has no split, and a cluster's table cannot be replayed.
    inputs = dict.fromkeys(name for own in offsets for name in own.replayable())
    inputs |= dict.fromkeys(split.source.name for split in planner.splits)
    inputs |= dict.fromkeys(bad.source for bad in context.rejected)
    options = given_options(planner.options)
    changed = list(changes(published, planner.schema, options))
    return Lineage(
        inputs=[without_password(name) for name in list(inputs)[:MAX_LISTED]],
        input_count=len(inputs),
        options=options,
        schema_changes=[change.text for change in changed[:MAX_LISTED]],
        schema_change_count=len(changed),
        lasting_options=sorted({change.option for change in changed if change.option}),
    )


def given_options(options: RunOptions) -> dict[str, object]:
    defaults = asdict(RunOptions())
    return {name: value for name, value in asdict(options).items() if value != defaults[name]}


def without_password(name: str) -> str:
    return masked(name, secrets_inside(name)) if is_uri(name) else name

"""What the state store says is published once a run is. Nothing here touches a table."""

from dataclasses import replace

from cdclog.cql.schema.model import Table
from cdclog.iceberg.refs import SnapshotRef
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.exclusion import purged_after
from cdclog.pipeline.ingest.result import TableIngest, merged_spans
from cdclog.pipeline.outputs import CURRENT, outputs_of
from cdclog.pipeline.stage_results import Checked
from cdclog.state_store.published import Published, TableState
from cdclog.times import BEGINNING

Outputs = dict[str, SnapshotRef]


def changed_tables(run: RunContext, checked: Checked) -> list[Table]:
    """Those whose outputs may need a commit."""

    def is_changed(table: Table) -> bool:
        stored, options = run.base.stored(table), run.plan.options_of(table)
        has_new_outputs = stored.lacks_outputs(options) or stored.options.decimal != options.decimal
        is_altered = table != run.base.schema.tables.get(table.full_name)
        return table.id in checked.ingested.tables or is_altered or has_new_outputs

    return list(filter(is_changed, run.tables.values()))


def retirements(run: RunContext) -> dict[SnapshotRef, str]:
    """The outputs that are dropped or turned off, each with its name until `expire`."""
    return {
        ref: output.retired_identifier(table, run.id)
        for table in run.base.schema.tables.values()
        for output, ref in outputs_of(run.base.stored(table))
        if not ((left := run.tables.get(table.id)) and output.is_kept_for(left, run.plan.options_of(left)))
    }


def next_state(run: RunContext, checked: Checked, committed: dict[int, Outputs]) -> Published:
    """`committed` has the new snapshots of each changed table."""
    base, plan, retired, tables = run.base, run.plan, retirements(run), {}
    for id_, table in run.tables.items():
        stored = base.stored(table)
        outputs = {name: ref for name, ref in stored.outputs.items() if ref not in retired}
        stored = replace(stored, outputs=outputs | committed.get(id_, {}), options=plan.options_of(table))
        stored = replace(stored, pending=checked.ingested.pending.get(id_, stored.pending))
        stored = replace(stored, purged=purged_after(run, table))
        if run.restarts_log(table):
            stored = replace(stored, spans={}, watermark=BEGINNING)
        tables[id_] = _with_run(run, checked, table, stored) if id_ in committed else stored

    # The feed has no record of a log that is dropped or emptied, nor of an earlier format's run.
    going_on = {id_ for id_, table in run.tables.items() if not run.restarts_log(table)}
    ended = [
        n for n, table in base.schema.tables.items() if base.stored(table).log and table.id not in going_on
    ]
    ended += [run.tables[id_].full_name for id_ in committed if plan.predates_feed]
    return Published(
        plan.schema,
        tables,
        (*base.retired, *retired.values()),
        plan.clock,
        run.catalog_settings,
        base.feed_since | dict.fromkeys(ended, run.id),
        plan.time if plan.is_for_expiry else base.expiry_run_at,
        base.redacted_run,
        run.id if plan.is_erasure else base.redact_until,
    )


def _with_run(run: RunContext, checked: Checked, table: Table, old: TableState) -> TableState:
    new = checked.ingested.tables.get(table.id, TableIngest())
    if refresh := checked.ingested.refreshes.get(table.id):
        expires_at = min([refresh.expires_at, *checked.materialized(table, CURRENT.name).expiries])
        old = replace(
            old, expires_at=expires_at, history_since=refresh.history_since, truncations=refresh.truncations
        )
    old = _with_removal(run, table, old, new) if new.reverted else old
    return replace(
        old,
        spans=merged_spans(old.spans, new.spans),
        watermark=max(old.watermark, new.watermark),
        restate_from=None,
        needs_rebuild=False,
        published_run=run.id,
        restated_run=old.restated_run if old.restate_from is None else run.id,
        unversioned_run=run.id if run.plan.predates_feed else old.unversioned_run,
        needs_maintenance=True,
        in_maintenance=False,
        provenance=old.provenance | new.provenance,
        checkpoint=old.checkpoint and replace(old.checkpoint, rows=old.checkpoint.rows + new.rows),
        replayed=old.replayed + checked.metrics(table).replayed,
    )


def _with_removal(run: RunContext, table: Table, old: TableState, removed: TableIngest) -> TableState:
    old = replace(old, restated_run=run.id)
    if run.plan.is_erasure:
        files = [file.location.removeprefix(f"{run.warehouse.storage}/") for file in removed.reverted]
        keys = old.erased_keys | ({run.id: files} if table.log_version else {})
        return replace(old, erased_run=run.id, erased_keys=keys, needs_purge=True)
    if left := removed.remainder:
        provenance = replace(old.provenance, snapshot_until=left.snapshot_until)
        old = replace(old, watermark=left.watermark, provenance=provenance)
    return replace(old, reverted_run=run.id)

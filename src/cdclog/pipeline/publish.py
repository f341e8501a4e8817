"""The publish stage: verifies the files that were checked, commits it to Iceberg, and swaps the revision.

Once a run is marked as publishing, whoever finds it finishes it, as every step can be repeated. If its
files are lost by then, the tables are put back instead, and its input stays unconsumed.
"""

import logging
from dataclasses import replace

from cdclog import serde
from cdclog.cql.schema.model import Table
from cdclog.errors import CdclogError, LostFilesError, PlatformError, QualityError
from cdclog.execution.errors import explained
from cdclog.filesystem import flush
from cdclog.iceberg import manifests
from cdclog.iceberg.refs import SnapshotRef
from cdclog.pipeline.checkpoint import renew_checkpoints
from cdclog.pipeline.cleanup import clean_up
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.ingest.result import TableIngest, merged_spans
from cdclog.pipeline.outputs import CURRENT, outputs_of
from cdclog.pipeline.run_plan import Plan
from cdclog.pipeline.stage_results import Checked
from cdclog.pipeline.summary import RunSummary, summarise
from cdclog.quality.results import ValidationResult
from cdclog.state_store.published import Published, TableState
from cdclog.state_store.runs import RunState
from cdclog.times import BEGINNING
from cdclog.warehouse import Warehouse

logger = logging.getLogger(__name__)


def publish(run: RunContext) -> RunSummary:
    warehouse, runs = run.warehouse, run.warehouse.state.runs
    with warehouse.locked():
        if run.record.status is not RunState.PUBLISHED:
            with run.stage("publish"):
                try:
                    published = _commit(run)
                except Exception as error:
                    warehouse.state.require_unchanged()  # Being overtaken explains any failure.
                    if isinstance(error, LostFilesError) and run.record.status is RunState.PUBLISHING:
                        roll_back(run, error)
                    raise
            flush(run.rejects)
            summary = summarise(run)
            with warehouse.state.publishing(published):
                run.plan.commit_offsets(warehouse.state, run.id)
                runs.finish(run.id, serde.dumps(summary).decode(), has_rejects=bool(summary.rejected))
            renew_checkpoints(run.executors, run.id)
        clean_up(run)
    return serde.loads(RunSummary, run.record.summary or "")


def finish_interrupted(warehouse: Warehouse) -> RunSummary | None:
    """None if there is no such run, or if it had to be rolled back."""
    with warehouse.locked():
        if not (record := warehouse.state.runs.unfinished()):
            return None
        logger.info("Finishing run %d, which was interrupted while publishing", record.id)
        try:
            return publish(RunContext(warehouse, record.id))
        except LostFilesError as error:
            logger.warning(str(error))
            return None


def roll_back(run: RunContext, cause: CdclogError) -> None:
    """Undo whatever a run that has decided to publish has committed."""
    from cdclog.pipeline.restore import restore_tables

    warehouse, runs, plan = run.warehouse, run.warehouse.state.runs, run.find(Plan, "plan")
    with explained(warehouse):
        runs.decide(run.id)
        restored = restore_tables(run.executors.spark.session, warehouse, plan.schema.tables if plan else ())
        with warehouse.state.publishing(restored.published):
            runs.abort(run.id, cause)


def _checked(run: RunContext) -> Checked:
    """Read once, as a stage's attempt that was given up for dead may yet replace its result."""
    is_decided = run.record.is_decided
    if is_decided and not run.plan.nonce:
        from cdclog.pipeline.format_1 import adopt

        adopt(run)
    ingested = run.ingested()
    checked = Checked(ingested, {generation: run.emitted(generation) for generation in ingested.generations})
    for generation, emitted in checked.emitted.items():
        if not (result := run.load(ValidationResult, f"check-{generation.id}")).passed:
            raise QualityError(f"generation {generation.label} failed its checks:\n{result.describe()}")
        if result.manifest != manifests.digest([*ingested.files, *emitted.files]):
            problem = f"the check of generation {generation.label} validated other files than are staged"
            raise run.lost(problem) if is_decided else PlatformError(f"{problem}: run that stage again")
    return checked


def _commit(run: RunContext) -> Published:
    checked, base = _checked(run), run.base
    before = {table.id: table for table in base.schema.tables.values()}
    stored = {id_: base.stored(table) for id_, table in run.tables.items()}

    retired, renames, feed_since = list(base.retired), dict[SnapshotRef, str](), dict(base.feed_since)
    for id_, table in before.items():
        old, survivor = base.stored(table), run.tables.get(id_)
        kept = {}
        for output, ref in outputs_of(old):
            if survivor and output.is_kept_for(survivor, run.plan.options_of(survivor)):
                kept[output.name] = ref
            else:
                retired.append(name := output.retired_identifier(table, run.id))
                renames |= {ref: name} if name != ref.identifier else {}
        if survivor:
            stored[id_] = replace(old, outputs=kept)
        if survivor and survivor.log_since != table.log_since:
            stored[id_] = replace(stored[id_], spans={}, watermark=BEGINNING)
        if old.log and not (survivor and survivor.log_since == table.log_since):
            feed_since[table.full_name] = run.id

    ingested_tables = checked.ingested.tables
    changed = [
        table
        for id_, table in run.tables.items()
        if id_ in ingested_tables or table != before.get(id_) or _has_new_outputs(run, table)
    ]
    run.verify(checked.files, read=True)
    if changed or renames:
        from cdclog.pipeline.commit import Commit

        logger.info("Publishing")
        commit = Commit(run, checked, changed, renames)
        if not run.record.is_decided:
            run.require_catalog()
            commit.require_parents()
        run.warehouse.state.runs.decide(run.id)
        for table, outputs in zip(changed, commit.apply(), strict=True):
            new = ingested_tables.get(table.id, TableIngest())
            grown = _with_ingested(stored[table.id], new, checked.metrics(table).replayed)
            stored[table.id] = replace(_refreshed(grown, checked, table), outputs=grown.outputs | outputs)
            if base.stored(table).restate_from is not None:
                stored[table.id] = replace(stored[table.id], restated_run=run.id)
            if run.plan.predates_feed:
                stored[table.id] = replace(stored[table.id], unversioned_run=run.id)
                feed_since[table.full_name] = run.id
        run.verify(checked.files)
    else:
        run.warehouse.state.runs.decide(run.id)
    for id_, pending in checked.ingested.pending.items():
        stored[id_] = replace(stored[id_], pending=pending)
    stored = {id_: replace(own, options=run.plan.options_of(run.tables[id_])) for id_, own in stored.items()}
    expiry_run_at = run.plan.time if run.plan.is_for_expiry else base.expiry_run_at
    return Published(
        run.plan.schema,
        stored,
        tuple(retired),
        run.plan.clock,
        run.catalog_settings,
        feed_since,
        expiry_run_at,
    )


def _has_new_outputs(run: RunContext, table: Table) -> bool:
    stored, options = run.base.stored(table), run.plan.options_of(table)
    return stored.lacks_outputs(options) or stored.options.decimal != options.decimal


def _refreshed(old: TableState, checked: Checked, table: Table) -> TableState:
    if not (refresh := checked.ingested.refreshes.get(table.id)):
        return old
    expires_at = min([refresh.expires_at, *checked.materialized(table, CURRENT.name).expiries])
    return replace(
        old, expires_at=expires_at, history_since=refresh.history_since, truncations=refresh.truncations
    )


def _with_ingested(old: TableState, new: TableIngest, replayed: int) -> TableState:
    return replace(
        old,
        spans=merged_spans(old.spans, new.spans),
        watermark=max(old.watermark, new.watermark),
        restate_from=None,
        needs_maintenance=True,
        in_maintenance=False,
        provenance=old.provenance | new.provenance,
        checkpoint=old.checkpoint and replace(old.checkpoint, rows=old.checkpoint.rows + new.rows),
        replayed=old.replayed + replayed,
    )

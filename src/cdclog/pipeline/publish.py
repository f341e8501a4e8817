"""The publish stage: verifies the files that were checked, commits it to Iceberg, and swaps the revision.

Once a run is marked as publishing, whoever finds it finishes it, as every step can be repeated. If its
files are lost by then, the tables are put back instead, and its input stays unconsumed.
"""

import logging

from cdclog import serde
from cdclog.errors import CdclogError, LostFilesError, PlatformError, QualityError
from cdclog.execution.errors import explained
from cdclog.filesystem import flush
from cdclog.iceberg import manifests
from cdclog.pipeline.checkpoint import renew_checkpoints
from cdclog.pipeline.cleanup import clean_up
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.next_state import changed_tables, next_state, retirements
from cdclog.pipeline.rejects.removal import dismiss
from cdclog.pipeline.run_plan import Plan
from cdclog.pipeline.stage_results import Checked
from cdclog.pipeline.summary import RunSummary, summarise
from cdclog.quality.results import ValidationResult
from cdclog.report.models import generation_name
from cdclog.sources.registry import SOURCES, source_class
from cdclog.state_store.published import Published
from cdclog.state_store.runs import RunState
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
            for selection in run.plan.removal.rejects if run.plan.removal else ():
                dismiss(warehouse, selection, dry_run=False)  # A retry would bring reverted writes back.
            summary, ingested = summarise(run), run.ingested()
            with warehouse.state.publishing(published):
                run.plan.commit_offsets(warehouse.state, run.id, ingested)
                runs.finish(run.id, serde.dumps(summary).decode(), has_rejects=bool(summary.rejected))
            for name in SOURCES:
                source_class(name).release(warehouse)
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
            raise QualityError(
                f"generation {generation_name(generation)} failed its checks:\n{result.describe()}"
            )
        if result.manifest != manifests.digest([*ingested.files, *emitted.files]):
            problem = (
                f"the check of generation {generation_name(generation)} validated other files than are staged"
            )
            raise run.lost(problem) if is_decided else PlatformError(f"{problem}: run that stage again")
    return checked


def _commit(run: RunContext) -> Published:
    checked, runs = _checked(run), run.warehouse.state.runs
    changed = changed_tables(run, checked)
    renames = {ref: name for ref, name in retirements(run).items() if name != ref.identifier}
    run.verify(checked.files, read=True)
    if not (changed or renames):
        runs.decide(run.id)
        return next_state(run, checked, {})

    from cdclog.pipeline.commit import Commit

    logger.info("Publishing")
    commit = Commit(run, checked, changed, renames)
    if not run.record.is_decided:
        run.require_catalog()
        commit.require_parents()
    runs.decide(run.id)
    committed = {table.id: outputs for table, outputs in zip(changed, commit.apply(), strict=True)}
    run.verify(checked.files)
    return next_state(run, checked, committed)

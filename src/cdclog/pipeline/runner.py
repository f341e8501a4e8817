"""Every stage of a run, in one process and one Spark application."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from cdclog.errors import CdclogError, StateStoreError
from cdclog.execution.errors import explained
from cdclog.options import RunOptions
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.ingest.stage import ingest
from cdclog.pipeline.plan import NothingNew, plan
from cdclog.pipeline.publish import finish_interrupted, publish
from cdclog.pipeline.summary import RunSummary
from cdclog.quality.gx.preload import preload
from cdclog.warehouse import Warehouse

logger = logging.getLogger(__name__)


def run_pipeline(
    warehouse: Warehouse,
    inputs: Sequence[str],
    schema_file: str | None,
    options: RunOptions,
    is_polling: bool = False,
) -> RunSummary:
    with warehouse.locked(), explained(warehouse):
        finished = recover(warehouse)
        summary = _run(warehouse, inputs, schema_file, options, is_polling)
        return finished if finished and summary.run is None else summary


def recover(warehouse: Warehouse) -> RunSummary | None:
    """Finish a run that was interrupted while publishing: from its files, or else from its input."""
    if not (record := warehouse.state.runs.unfinished()):
        return None
    with _reported(warehouse):
        finished = finish_interrupted(warehouse)
    return _with_report(warehouse, finished) if finished else redo(RunContext(warehouse, record.id))


def redo(run: RunContext) -> RunSummary | None:
    """Read again the files of a run that was rolled back, which the next run may not be given."""
    try:
        lost = run.plan
        files = lost.replayable_inputs()
        return _run(run.warehouse, files, lost.schema_file, lost.options) if files else None
    except CdclogError as error:
        if error.run is not None or isinstance(error, StateStoreError):
            raise
        logger.warning("give the input of run %d to `cdclog run` again: %s", run.id, error)
        return None


def restate(warehouse: Warehouse) -> None:
    """Compute again what a new generation or a repair has left to the next run."""
    with warehouse.locked():
        if warehouse.state.published().awaits_restatement:
            run_pipeline(warehouse, [], None, RunOptions())


def _run(
    warehouse: Warehouse,
    inputs: Sequence[str],
    schema_file: str | None,
    options: RunOptions,
    is_polling: bool = False,
) -> RunSummary:
    return run_planned(warehouse, lambda: plan(warehouse, inputs, schema_file, options, is_polling))


def run_planned(warehouse: Warehouse, planning: Callable[[], RunContext | NothingNew]) -> RunSummary:
    """Takes the run that `planning` begins through its other stages, and reports it however it ends."""
    with _reported(warehouse):
        if isinstance(run := planning(), NothingNew):
            return RunSummary(None, run.counts, warnings=run.warnings)
        return _with_report(warehouse, run_stages(run))


@contextmanager
def _reported(warehouse: Warehouse) -> Iterator[None]:
    try:
        yield
    except CdclogError as error:
        if error.run is not None and (report := _report(RunContext(warehouse, error.run))):
            logger.info("Report: %s", report)
        raise


def run_stages(run: RunContext) -> RunSummary:
    for generation in ingest(run).generations:
        # Imported late: Spark and Great Expectations take seconds, and bad input needs neither.
        from cdclog.pipeline.check import check
        from cdclog.pipeline.emit import emit

        preload()
        emit(run, generation)
        check(run, generation)
    return publish(run)


def _with_report(warehouse: Warehouse, summary: RunSummary) -> RunSummary:
    return replace(summary, report=_report(RunContext(warehouse, summary.run)) if summary.run else None)


def _report(run: RunContext) -> str | None:
    from cdclog.pipeline.report import write_report

    try:
        return write_report(run)
    except (OSError, StateStoreError) as error:  # The run's own outcome matters more.
        logger.warning("the report of run %d could not be written: %s", run.id, error)
        return None

"""Every stage of a run, in one process and one Spark application."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace

from cdclog.errors import CdclogError
from cdclog.options import RunOptions
from cdclog.pipeline.failures import explained
from cdclog.pipeline.ingest import ingest
from cdclog.pipeline.plan import NothingNew, plan
from cdclog.pipeline.publish import finish_interrupted, publish
from cdclog.pipeline.run import Run
from cdclog.pipeline.summary import RunSummary
from cdclog.quality.preload import preload
from cdclog.store.warehouse import Warehouse

logger = logging.getLogger(__name__)


def run_pipeline(
    warehouse: Warehouse, inputs: Sequence[str], schema_file: str | None, options: RunOptions
) -> RunSummary:
    with warehouse.locked(), explained(warehouse):
        try:
            finished = finish_interrupted(warehouse)
            finished = finished and _with_report(warehouse, finished)
            run = plan(warehouse, inputs, schema_file, options)
            if isinstance(run, NothingNew):
                return finished or RunSummary(None, run.counts, warnings=run.warnings)
            return _with_report(warehouse, _stages(run))
        except CdclogError as error:
            if error.run is not None and (report := _report(Run(warehouse, error.run))):
                logger.info("Report: %s", report)
            raise


def _stages(run: Run) -> RunSummary:
    for generation in ingest(run).generations:
        # Imported late: Spark and Great Expectations take seconds, and bad input needs neither.
        from cdclog.pipeline.check import check
        from cdclog.pipeline.emit import emit

        preload()
        emit(run, generation)
        check(run, generation)
    return publish(run)


def _with_report(warehouse: Warehouse, summary: RunSummary) -> RunSummary:
    return replace(summary, report=_report(Run(warehouse, summary.run)) if summary.run else None)


def _report(run: Run) -> str | None:
    from cdclog.pipeline.report import write_report

    try:
        return str(write_report(run))
    except OSError as error:  # The run's own outcome matters more.
        logger.warning("the report of run %d could not be written: %s", run.id, error)
        return None

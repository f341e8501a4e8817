"""Every stage of a run, in one process and one Spark application."""

from __future__ import annotations

from collections.abc import Sequence

from cdclog.pipeline.failures import explained
from cdclog.pipeline.ingest import ingest
from cdclog.pipeline.plan import NothingNew, plan
from cdclog.pipeline.publish import finish_interrupted, publish
from cdclog.pipeline.summary import RunSummary
from cdclog.store.warehouse import Warehouse


def run_pipeline(warehouse: Warehouse, inputs: Sequence[str], schema_file: str | None) -> RunSummary:
    with warehouse.locked(), explained(warehouse):
        finished = finish_interrupted(warehouse)
        run = plan(warehouse, inputs, schema_file)
        if isinstance(run, NothingNew):
            return finished or RunSummary(None, run.counts, warnings=run.warnings)
        for generation in ingest(run).generations:
            # Imported late: Spark and Great Expectations take seconds, and bad input needs neither.
            from cdclog.pipeline.check import check
            from cdclog.pipeline.emit import emit

            emit(run, generation)
            check(run, generation)
        return publish(run)

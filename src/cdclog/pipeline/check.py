"""The check stage: judges one generation's staged rows with the quality suites."""

from __future__ import annotations

import logging

from pyspark.sql import functions as F

from cdclog.errors import QualityError
from cdclog.log import public
from cdclog.log.generations import Generation
from cdclog.pipeline.run import Run
from cdclog.pipeline.spark import column, read_parquet
from cdclog.quality.facts import StagedLog
from cdclog.quality.gate import judge
from cdclog.quality.verdict import Verdict

logger = logging.getLogger(__name__)


def check(run: Run, generation: Generation) -> Verdict:
    with run.stage("check", generation):
        name = f"check-{generation.id}"
        if run.record.is_decided:
            return run.load(Verdict, name)
        run.forget(name)
        logger.info("Checking the log of generation %s", generation.label)
        logs = []
        for id_, tally in run.emitted(generation).tallies.items():
            if tally.new_rows or tally.restated_rows:
                table = run.tables[id_]
                staged = read_parquet(
                    run.spark, public.staged_schema(table), run.log_folder(table, generation)
                )
                rows = staged.where(column(public.OPERATION).isNotNull())
                logs.append(
                    StagedLog(table, rows, F.col("_metadata.file_path"), F.col("_metadata.row_index"))
                )
        verdict = judge(logs, run.folder / "validations" / str(generation.id))
        run.save(name, verdict)
        if not verdict.passed:
            raise QualityError(f"generation {generation.label} failed its checks:\n{verdict.describe()}")
        return verdict

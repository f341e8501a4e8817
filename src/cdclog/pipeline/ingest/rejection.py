"""Takes out the new writes that the engine must not see: repeats that it cannot know, and untimely ones."""

from __future__ import annotations

from functools import reduce

from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F

from cdclog.cql.schema.model import Table
from cdclog.engine.mutation_schema import Op
from cdclog.pipeline.ingest.staged import StagedWrites
from cdclog.pipeline.mutation_inputs import PARTITION, compacted, published_writes, touched_writes
from cdclog.sources.bad_records import BadRecords
from cdclog.times import to_text

_PLACE = ["task", "statement", "line"]
_GROUP = ["token", "time", "tiebreak"]


def remove_repeats(staged: StagedWrites, table: Table) -> tuple[int, int]:
    """Of a real log's groups: how many came before a TRUNCATE too, and how many lie in compacted history."""
    run, intake, epoch = staged.run, staged.tables[table.id], table.current.epoch
    stored, writes = run.base.stored(table), staged.frame(table)
    groups = writes.where(F.col("stream_id").isNotNull())
    found = []
    if epoch:
        known = [writes, *([published_writes(run, table)] if stored.writes else [])]
        is_earlier = (F.col("epoch") < epoch) & F.col("time").between(intake.first_start, intake.last_time)
        earlier = reduce(
            DataFrame.union,
            (some.where(is_earlier).select(*_GROUP, F.col("epoch").alias("first")) for some in known),
        )
        repeats = groups.join(earlier, _GROUP, "inner").where(F.col("first") < F.col("epoch"))
        found.append(repeats.select(*_PLACE, F.lit(False).alias("compacted")))
    if intake.first_start <= stored.horizon:
        found.append(compacted(staged.run, table, groups).select(*_PLACE, F.lit(True).alias("compacted")))
    requests = reduce(DataFrame.union, found).groupBy(*_PLACE).agg(F.bool_and("compacted").alias("compacted"))
    requests = requests.localCheckpoint()
    counts = {row[0]: row[1] for row in requests.groupBy("compacted").count().collect()}
    if counts:
        staged.remove(requests)
    return counts.get(False, 0), counts.get(True, 0)


def reject_too_late(staged: StagedWrites, tables: list[Table]) -> BadRecords:
    def late(table: Table) -> DataFrame:
        marks = touched_writes(staged.run, table, staged.tables[table.id]).where(
            F.col("op") == Op.HORIZON.value
        )
        return (
            staged.frame(table)
            .join(marks.select(*PARTITION, F.col("time").alias("horizon")), PARTITION, "inner")
            .where(F.col("start") <= F.col("horizon"))
            .select(*_PLACE, "start", "horizon", F.lit(table.full_name).alias("table"))
        )

    def cause(row: Row) -> str:
        return (
            f"this write to {row.table} at {to_text(row.start)} is too late: its partition's log has expired "
            f"up to {to_text(row.horizon)}. `cdclog run --on-error quarantine` sets it aside"
        )

    return staged.reject(reduce(DataFrame.union, map(late, tables)), cause, "late")


def reject_too_early(staged: StagedWrites, tables: list[Table]) -> BadRecords:
    limit = staged.run.plan.limits.allowed

    def early(table: Table) -> DataFrame:
        ahead = staged.frame(table).where(F.col("time") > limit)
        return ahead.select(*_PLACE, "time", F.lit(table.full_name).alias("table"))

    def cause(row: Row) -> str:
        return (
            f"this write to {row.table} is dated {to_text(row.time)}, further ahead than max_future allows. "
            "Is it in microseconds?"
        )

    return staged.reject(reduce(DataFrame.union, map(early, tables)), cause, "future")

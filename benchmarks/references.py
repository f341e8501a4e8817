"""Hand-written Spark jobs: `python -m benchmarks.references JOB [INPUT OUTPUT]` prints a job's seconds.

They import nothing of cdclog's, and so start as fast as a user's own job would.
"""

from __future__ import annotations

import os
import sys
import time

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

VALUES = list("abcdef")
TIME, OPERATION, SEQUENCE = "cdc$writetime", "cdc$operation", "cdc$batch_seq_no"

_STREAMS = 768
_UUID_EPOCH = 0x01B21DD213814000


def window(writes: DataFrame) -> DataFrame:
    """One shuffle serves the window and the log's order, and one frame serves both images."""
    history = Window.partitionBy("stream", "pk", "ck").orderBy(TIME)
    earlier = history.rowsBetween(Window.unboundedPreceding, -1)
    rows = _by_stream(writes).select(
        "*",
        F.last(F.lit(True)).over(earlier).alias("exists"),
        *(F.last(name, ignorenulls=True).over(earlier).alias(f"old_{name}") for name in VALUES),
    )
    before = [F.col(f"old_{name}") for name in VALUES]
    after = [F.coalesce(name, f"old_{name}") for name in VALUES]
    return _log(rows.sortWithinPartitions("stream", TIME), before, after, F.col("exists").isNotNull())


def lean(writes: DataFrame) -> DataFrame:
    """Spark's optimiser leaves out the work for the columns that are dropped."""
    log = window(writes).drop("cdc$stream_id", "cdc$time", *(f"cdc$deleted_{name}" for name in VALUES))
    return log.withColumn("stream", F.pmod(F.hash("pk"), F.lit(_STREAMS)))


def _by_stream(writes: DataFrame) -> DataFrame:
    """Spark's own hash stands in for ScyllaDB's token, which SQL cannot compute."""
    return writes.withColumn("stream", F.pmod(F.hash("pk"), F.lit(_STREAMS))).repartition("stream")


def _log(rows: DataFrame, before: list[Column], after: list[Column], has_pre_image: Column) -> DataFrame:
    ticks = F.hex(F.col(TIME) * 10 + _UUID_EPOCH + 2**60)
    bits = F.hex(F.xxhash64("pk", "ck", TIME).bitwiseOR(F.lit(-(2**63))))
    groups = (ticks[9:8], ticks[5:4], ticks[1:4], bits[1:4], bits[5:12])
    timed = rows.withColumns(
        {
            "cdc$stream_id": F.to_binary(F.lpad(F.hex("stream"), 32, "0"), F.lit("hex")),
            "cdc$time": F.lower(F.concat_ws("-", *groups)),
            "first": F.when(has_pre_image, 0).otherwise(1),
        }
    )
    step = F.col("step")
    values = {
        name: F.when(step == 0, old).when(step == 1, F.col(name)).otherwise(new)
        for name, old, new in zip(VALUES, before, after, strict=True)
    }
    flags = [F.when((step == 0) & v.isNull(), True).alias(f"cdc$deleted_{n}") for n, v in values.items()]
    return (
        timed.withColumn("step", F.explode(F.lit([0, 1, 2])))
        .where(step >= F.col("first"))
        .select(
            "cdc$stream_id",
            "cdc$time",
            (step - F.col("first")).alias(SEQUENCE),
            F.when(step == 2, True).alias("cdc$end_of_batch"),
            F.when(step == 2, 9).otherwise(step).alias(OPERATION),
            F.lit(None).cast("long").alias("cdc$ttl"),
            *flags,
            "pk",
            "ck",
            *(value.alias(name) for name, value in values.items()),
            F.timestamp_micros(TIME).alias(TIME),
        )
    )


def main(job: str, *folders: str) -> None:
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    conf: dict[str, str | int | float | bool] = {
        "spark.driver.memory": "4g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": 4 * (os.cpu_count() or 1),
        "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    }
    spark = SparkSession.builder.master("local[*]").config(map=dict(conf)).getOrCreate()
    started = time.monotonic()
    if job == "empty":
        spark.range(1).count()
    else:
        {"window": window, "lean": lean}[job](spark.read.parquet(folders[0])).write.parquet(folders[1])
    print(time.monotonic() - started)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Brings rows into the order of their streams.

Each task takes neighbouring streams, which lets a reader skip files by stream id.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import Broadcast
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.functions import arrow_udf
from pyspark.sql.types import LongType

from cdclog.engine import log_schema
from cdclog.engine.columnar.arrays import numbers
from cdclog.engine.mutation_schema import STREAM
from cdclog.engine.ring.streams import StreamSet

TIME_ORDER = pa.field("cdc$order", pa.binary())


def by_stream(writes: DataFrame, streams: Broadcast[StreamSet], count: int, tasks: int) -> DataFrame:
    """Adds `STREAM`, out of a generation's `count` streams."""

    def locate(tokens: pa.Array) -> pa.Array:
        return pa.array(streams.value.locate(numbers(tokens)))

    stream: Column = arrow_udf(locate, LongType())(F.col("token"))  # type: ignore[call-overload]
    return (
        writes.withColumn(STREAM, stream)
        .repartitionById(tasks, (F.col(STREAM) * tasks / count).cast("int"))
        .sortWithinPartitions(STREAM, "start")
    )


def by_stream_id(rows: DataFrame, id_column: str, then: str, tasks: int) -> DataFrame:
    """For a real cluster's streams, of which only the ids are known. An id starts with a signed token."""
    leading = F.conv(F.hex(F.substring(id_column, 1, 3)), 16, 10).cast("long").bitwiseXOR(2**23)
    return (
        rows.withColumn("cdc$leading", leading)
        .repartitionById(tasks, (F.col("cdc$leading") * tasks / 2**24).cast("int"))
        .sortWithinPartitions("cdc$leading", id_column, then)
        .drop("cdc$leading")
    )


def stay_in_their_streams(writes: DataFrame) -> bool:
    """Whether every write has a stream id, and each partition only one."""
    digest = F.xxhash64("stream_id")
    is_astray = (F.min(digest) != F.max(digest)) | F.bool_or(F.col("stream_id").isNull())
    return writes.groupBy("token").agg(is_astray.alias("astray")).where("astray").isEmpty()


def with_stream_numbers(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Adds `STREAM` to writes that are sorted by stream id."""
    last_id, last = pa.array([b""]), 0
    for batch in filter(len, batches):
        ids = batch["stream_id"]
        numbered = last + np.cumsum(np.asarray(pc.not_equal(ids, pa.concat_arrays([last_id, ids[:-1]]))))
        last_id, last = ids[-1:], numbered[-1]
        yield batch.append_column(STREAM, pa.array(numbered))


def with_time_order(rows: pa.RecordBatch) -> pa.RecordBatch:
    return rows.append_column(TIME_ORDER, log_schema.time_order(rows))

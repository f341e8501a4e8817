"""Rows as a Parquet file, in the types of the Iceberg tables."""

from __future__ import annotations

from typing import IO

import pyarrow.parquet as pq

from cdclog.engine import log_schema
from cdclog.query.output import ResultSet


def write_parquet(rows: ResultSet, out: IO[bytes]) -> None:
    with pq.ParquetWriter(out, log_schema.public_schema(rows.columns), compression="zstd") as writer:
        for batch in filter(len, rows.batches):
            writer.write_batch(log_schema.public_batch(batch, rows.columns))

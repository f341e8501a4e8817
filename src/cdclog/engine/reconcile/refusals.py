"""Finds the list edits that the database would refuse, because their index is out of range."""

from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa

from cdclog.cql.schema.model import Table
from cdclog.engine.columnar.arrays import Bools
from cdclog.engine.reconcile.chunking import CHUNK_ROWS, ReconciledChunk, reconcile


class Refusal(NamedTuple):
    """A new write that the database would have answered with an error."""

    statement: int
    line: int
    cause: str


def refused_edits(
    table: Table, batches: Iterable[pa.RecordBatch], run: int, chunk_rows: int = CHUNK_ROWS
) -> list[Refusal]:
    """The refusals among the writes of `run`. Takes whole partition histories, sorted by stream and start."""
    chunks = reconcile(table, batches, chunk_rows)
    return [refusal for chunk in chunks for refusal in refusals_among(chunk, chunk.given.is_from(run))]


def refusals_among(chunk: ReconciledChunk, chosen: Bools) -> list[Refusal]:
    """The refusals of the chosen rows of `chunk.given`."""
    rows = chunk.given.rows
    return [
        Refusal(rows["statement"][row].as_py(), rows["line"][row].as_py(), cause)
        for row, cause in chunk.refused.items()
        if chosen[row]
    ]

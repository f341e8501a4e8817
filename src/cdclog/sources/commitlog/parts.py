"""What decoding gives. A part is a cell, a row marker, a tombstone or a range's bound."""

from dataclasses import dataclass

import pyarrow as pa

from cdclog.engine.columnar.arrays import Ints
from cdclog.engine.mutation_schema import Op
from cdclog.sources.commitlog.tables import TableFormat

# The kinds of a part, beside the operations that delete.
MARKER, LIVE_CELL, DEAD_CELL, COLLECTION_TOMBSTONE = Op.INSERT.value, Op.UPDATE.value, -1, -2
NO_COLUMN = -1


@dataclass(frozen=True)
class Parts:
    """Of one table's updates. Their keys and values are still bytes."""

    format: TableFormat
    # For each update:
    offsets: Ints  # of its entry
    keys: pa.Array
    # For each row or bound:
    updates: Ints
    clusterings: list[pa.Array]  # by column, and null past a prefix
    # For each part:
    numbers: Ints  # six arrays: its row, kind, column id, timestamp, TTL and local expiry
    paths: pa.Array
    values: pa.Array

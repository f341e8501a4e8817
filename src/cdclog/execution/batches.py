"""Arrow batches as they come from Spark."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import pyarrow as pa


def mended(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Spark sends an empty list or string array inside another without its offsets, which crashes Arrow."""
    for batch in batches:
        yield pa.record_batch(list(map(_mended, batch.columns)), batch.schema)


def _mended(array: pa.Array) -> pa.Array:
    if not len(array):
        return pa.array([], array.type)
    if isinstance(array, pa.StructArray):
        children = [array.field(n) for n in range(array.type.num_fields)]
    elif isinstance(array, pa.ListArray):  # or a map
        children = [array.values]
    else:
        return array
    own_buffers = array.buffers()[: array.type.num_buffers]
    return pa.Array.from_buffers(array.type, len(array), own_buffers, children=list(map(_mended, children)))

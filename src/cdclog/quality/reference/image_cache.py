"""What earlier chunks of a stream said. Only a stream too long for one chunk needs it, until it ends."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from cdclog.quality.log_batch.arrays import Bools, Words

ROW_KEY = "address"


@dataclass
class ImageCache:
    batches: int = 0  # how many have gone by
    last_micros: int | None = None
    # The number of the last group with such a delete, by partition.
    partition_deletes: dict[int, int] = field(default_factory=dict)
    range_deletes: dict[int, int] = field(default_factory=dict)
    # Base rows sorted by address, a batch for each chunk, beside which of them are still current.
    _chunks: list[tuple[pa.RecordBatch, Bools]] = field(default_factory=list)

    def put(self, base_rows: pa.RecordBatch) -> None:
        chunks = [*self._chunks, (base_rows, np.ones(len(base_rows), bool))]
        self._chunks = [
            (chunk, current) if current.mean() > 0.5 else (chunk.filter(current), current[current])
            for chunk, current in chunks
            if current.any()
        ]

    def pop(self, row_keys: Words) -> pa.RecordBatch | None:
        """Gives up what is known of these base rows, which the caller is about to change."""
        found = []
        for chunk, current in self._chunks:
            known = np.asarray(chunk[ROW_KEY])
            places = np.searchsorted(known, row_keys).clip(max=len(known) - 1)
            places = places[(known[places] == row_keys) & current[places]]
            current[places] = False
            found.append(chunk.take(places))
        return pa.concat_batches(found) if found else None

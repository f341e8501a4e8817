"""What earlier chunks of a stream said. Only a stream too long for one chunk needs it, until it ends."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from cdclog.quality.log_batch.arrays import Bools, Words

ADDRESS = "address"


@dataclass
class ImageCache:
    groups: int = 0  # how many have gone by
    last_micros: int | None = None
    # The number of the last group with such a delete, by partition.
    partition_deletes: dict[int, int] = field(default_factory=dict)
    range_deletes: dict[int, int] = field(default_factory=dict)
    # Base rows sorted by address, a batch for each chunk, beside which of them are still current.
    _batches: list[tuple[pa.RecordBatch, Bools]] = field(default_factory=list)

    def keep(self, base_rows: pa.RecordBatch) -> None:
        batches = [*self._batches, (base_rows, np.ones(len(base_rows), bool))]
        self._batches = [
            (batch, current) if current.mean() > 0.5 else (batch.filter(current), current[current])
            for batch, current in batches
            if current.any()
        ]

    def recall(self, addresses: Words) -> pa.RecordBatch | None:
        """Gives up what is known of these base rows, which the caller is about to change."""
        found = []
        for batch, current in self._batches:
            known = np.asarray(batch[ADDRESS])
            places = np.searchsorted(known, addresses).clip(max=len(known) - 1)
            places = places[(known[places] == addresses) & current[places]]
            current[places] = False
            found.append(batch.take(places))
        return pa.concat_batches(found) if found else None

"""Regroups sorted rows into chunks of bounded size."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

CHUNK_ROWS = 49_152
CHUNK_BYTES = 32 * 2**20


@dataclass
class Chunker:
    last_cut: Callable[[pa.RecordBatch], int]  # where some rows may be cut, or 0 if nowhere
    rows: int = CHUNK_ROWS
    scale: float = 1  # of the next chunk; its reader may change this

    def chunks(self, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
        """Each comes with some of the rows that follow it, unless it is the last."""
        held, fullness, patience = (
            [],
            0.0,
            1,
        )  # which doubles while there is no cut, to keep the search linear
        for piece in (
            batch.slice(at, self.rows) for batch in batches for at in range(0, len(batch), self.rows)
        ):
            held.append(piece)
            if (fullness := fullness + self._share(piece)) < self.scale * patience:
                continue
            whole = pa.concat_batches(held)
            if cut := self.last_cut(whole):
                yield whole[:cut], whole[cut:]
            held, fullness, patience = [whole[cut:]], self._share(whole[cut:]), 1 if cut else 2 * patience
        if held:
            yield (whole := pa.concat_batches(held)), whole[:0]

    def _share(self, rows: pa.RecordBatch) -> float:
        return float(max(len(rows) / self.rows, rows.nbytes / CHUNK_BYTES))

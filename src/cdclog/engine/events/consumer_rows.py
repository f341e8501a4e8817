"""The rows that a consumer holds, which are the before images that it can retract."""

import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import numbers, present
from cdclog.engine.events.images import Images
from cdclog.engine.reconcile.chunking import CHUNK_BYTES, chunks


class ConsumerRows:
    def __init__(self) -> None:
        self._rows: pa.Table | None = None  # each one's id, then its cells

    def replace(self, ids: pa.Array, after: Images) -> Images:
        """Applies events in order, and returns the row that each replaces."""
        columns = [arrays.only(ids, after.exists), *after.values.values()]
        new = pa.table(columns, list(map(str, range(len(columns)))))
        old = new.slice(0, 0) if self._rows is None else self._rows
        is_touched = pc.is_in(old[0], ids)
        touched = old.filter(is_touched)
        [rows] = pa.concat_tables([touched, new]).combine_chunks().to_batches()

        codes = numbers(pa.concat_arrays([*touched[0].chunks, ids]).dictionary_encode().indices)
        order = arrays.order_by(codes)
        last = rows.take(order[arrays.run_ends(codes[order])])
        kept = old.filter(pc.invert(is_touched)) if len(touched) else old
        self._rows = pa.concat_tables([kept, pa.table(last.filter(present(last[0])))])

        earlier = np.where(arrays.run_starts(codes[order]), -1, np.roll(order, 1))
        previous = arrays.scattered(len(rows), order, earlier)[len(touched) :]
        held, *cells = (arrays.take(column, previous) for column in rows.columns)
        return Images(present(held), dict(zip(after.values, cells, strict=True)))


def rereadable_partitions(
    batches: Iterable[pa.RecordBatch], chunk_rows: int
) -> Iterator[Callable[[], Iterable[pa.RecordBatch]]]:
    """For each group of whole partitions, a function that reads it from its start. A large one spills."""
    pending = chunks(batches, chunk_rows)
    for first in pending:
        with tempfile.SpooledTemporaryFile(CHUNK_BYTES) as file:
            with pa.ipc.new_stream(file, first[0].schema) as writer:
                for rows, continues in itertools.chain([first], pending):
                    writer.write_batch(rows)
                    if not continues:
                        break
            yield partial(_from_start, file)


def _from_start(file: IO[bytes]) -> Iterator[pa.RecordBatch]:
    file.seek(0)
    yield from pa.ipc.open_stream(file)

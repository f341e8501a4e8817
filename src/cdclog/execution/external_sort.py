"""Sorts more rows than fit in memory."""

from __future__ import annotations

import bisect
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import pyarrow as pa

from cdclog.engine.columnar import arrays

SORT_KEY = "cdc$sort_key"

_MEMORY_BYTES = 128 * 2**20
_PIECES_PER_RUN = 256


def signed_key(values: arrays.Ints) -> pa.Array:
    """Bytes that sort as the integers do."""
    return arrays.binary(arrays.big_endian(values ^ -(2**63), 8))


def sorted_batches(
    batches: Iterable[pa.RecordBatch], limit: int | None = None, memory: int = _MEMORY_BYTES
) -> Iterator[pa.RecordBatch]:
    """The first `limit` rows by the binary column `SORT_KEY`, without that column."""
    return (batch.drop_columns(SORT_KEY) for batch in first_rows(_merged(batches, limit, memory), limit))


def first_rows(batches: Iterable[pa.RecordBatch], limit: int | None) -> Iterator[pa.RecordBatch]:
    left = limit
    for batch in batches:
        if len(batch := batch[:left]):
            yield batch
        if left is not None and not (left := left - len(batch)):
            return


def _merged(batches: Iterable[pa.RecordBatch], limit: int | None, memory: int) -> Iterator[pa.RecordBatch]:
    with ExitStack() as files:
        runs: list[Iterator[pa.RecordBatch]] = []
        held: list[pa.RecordBatch] = []
        size = 0
        for batch in batches:
            held.append(batch)
            if (size := size + batch.nbytes) > memory:
                runs.append(_spilled(_sorted(held)[:limit], files))
                held, size = [], 0
        if held:
            runs.append(iter([_sorted(held)]))
        heads = {run: head for run in runs if (head := next(run, None))}
        while heads:
            # No unread row can sort before the least of the heads' last keys.
            bound = min(head[SORT_KEY][-1].as_py() for head in heads.values())
            ready = []
            for run, head in list(heads.items()):
                cut = bisect.bisect_right(head[SORT_KEY], bound, key=lambda key: key.as_py())
                ready.append(head[:cut])
                if rest := head[cut:] or next(run, None):
                    heads[run] = rest
                else:
                    del heads[run]
            yield ready[0] if len(ready) == 1 else _sorted(ready)


def _sorted(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return pa.concat_batches(batches).sort_by(SORT_KEY)


def _spilled(rows: pa.RecordBatch, files: ExitStack) -> Iterator[pa.RecordBatch]:
    file = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    with pa.ipc.new_stream(file, rows.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        writer.write_table(pa.Table.from_batches([rows]), max_chunksize=len(rows) // _PIECES_PER_RUN + 1)
    file.seek(0)
    return (batch for batch in pa.ipc.open_stream(file))

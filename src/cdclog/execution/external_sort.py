"""Sorts more rows than fit in memory."""

import bisect
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import pyarrow as pa

_MEMORY_BYTES = 128 * 2**20
_BATCHES_PER_RUN = 256


def sorted_batches(
    batches: Iterable[pa.RecordBatch],
    order: Sequence[str],
    limit: int | None = None,
    memory: int = _MEMORY_BYTES,
) -> Iterator[pa.RecordBatch]:
    """The first `limit` rows, ascending by these columns."""
    return first_rows(_merged(batches, order, limit, memory), limit)


def first_rows(batches: Iterable[pa.RecordBatch], limit: int | None) -> Iterator[pa.RecordBatch]:
    left = limit
    for batch in batches:
        if len(batch := batch[:left]):
            yield batch
        if left is not None and not (left := left - len(batch)):
            return


def coalesced(
    batches: Iterable[pa.RecordBatch], share: Callable[[pa.RecordBatch], float]
) -> Iterator[pa.RecordBatch]:
    """Joins batches until their shares add up to 1."""
    rest = iter(batches)
    for first in rest:
        parts, total = [first], share(first)
        while total < 1 and (batch := next(rest, None)) is not None:
            parts.append(batch)
            total += share(batch)
        yield pa.concat_batches(parts) if len(parts) > 1 else first


def _merged(
    batches: Iterable[pa.RecordBatch], order: Sequence[str], limit: int | None, memory: int
) -> Iterator[pa.RecordBatch]:
    def sort(parts: list[pa.RecordBatch]) -> pa.RecordBatch:
        whole = pa.concat_batches(parts)
        parts.clear()  # or the rows would be in memory three times
        return whole.sort_by([(name, "ascending") for name in order])

    def key(batch: pa.RecordBatch, row: int) -> list[tuple[bool, Any]]:
        return [(not (value := batch[name][row]).is_valid, value.as_py()) for name in order]  # nulls last

    with ExitStack() as files:
        runs: list[Iterator[pa.RecordBatch]] = []
        held: list[pa.RecordBatch] = []
        size = 0
        for batch in batches:
            held.append(batch)
            if (size := size + batch.nbytes) > memory:
                runs.append(_spilled(sort(held)[:limit], files))
                size = 0
        if held:
            runs.append(iter([sort(held)]))
        heads = {run: head for run in runs if (head := next(run, None))}
        while heads:
            # No unread row can sort before the least of the heads' last keys.
            bound = min(key(head, -1) for head in heads.values())
            ready = []
            for run, head in list(heads.items()):
                cut = bisect.bisect_right(range(len(head)), bound, key=partial(key, head))
                ready.append(head[:cut])
                if rest := head[cut:] or next(run, None):
                    heads[run] = rest
                else:
                    del heads[run]
            yield ready[0] if len(ready) == 1 else sort(ready)


def _spilled(rows: pa.RecordBatch, files: ExitStack) -> Iterator[pa.RecordBatch]:
    file = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    with pa.ipc.new_stream(file, rows.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        writer.write_table(pa.Table.from_batches([rows]), max_chunksize=len(rows) // _BATCHES_PER_RUN + 1)
    file.seek(0)
    return (batch for batch in pa.ipc.open_stream(file))

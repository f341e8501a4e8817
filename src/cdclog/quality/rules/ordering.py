"""Rows have distinct, valid keys, and are stored in the order of those keys."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from cdclog.quality.log_batch.arrays import Bools, ascends, integers, run_starts
from cdclog.quality.log_batch.format import WRITETIME
from cdclog.quality.log_batch.rows import BatchKey, LogRows
from cdclog.quality.metrics import MAX_SAMPLES, Count, Sample
from cdclog.quality.violations import ViolationCollector
from cdclog.times import to_text


def check(rows: LogRows, violations: ViolationCollector, previous: BatchKey | None) -> None:
    """`previous` is the last CDC batch of the chunk before."""
    times, follows = rows.batches.times, _follows_predecessor(rows, previous)
    note = "The CDC batch stored before this one does not precede it."
    violations.mark("stored_in_order", ~follows[rows.batch], note)
    violations.mark("unique_key", _repeats(rows, follows), "Another row has this stream, time and number.")

    # ScyllaDB fills the last eight bytes with random bits, the variant's among them.
    is_timeuuid = (times.is_timeuuid & (times.has_variant | rows.context.from_log))[rows.batch]
    violations.mark("time_is_timeuuid", ~is_timeuuid, "cdc$time is not a version 1 UUID.")
    violations.mark(
        "writetime_matches_time",
        ~rows.has(WRITETIME) | (integers(rows.chunk[WRITETIME]) != rows.micros),
        lambda row: f"cdc$writetime should be {to_text(int(rows.micros[row]))}.",
        among=is_timeuuid,
    )


def check_parts(extents: Iterable[tuple[BatchKey, BatchKey]]) -> dict[str, Count]:
    """Parts are checked apart, which is sound if they share no stream. An extent is a part's key range."""
    shared = [after for (_, before), (after, _) in pairwise(sorted(extents)) if after[:2] <= before[:2]]
    samples = [Sample(f"Two files hold rows of the streams around token {key[0]}.") for key in shared]
    return {"stored_in_order": Count(0, len(shared), samples[:MAX_SAMPLES])}


def _follows_predecessor(rows: LogRows, previous: BatchKey | None) -> Bools:
    return np.append(previous is None or previous < rows.batches.key(0), ascends(*rows.batches.keys))


def _repeats(rows: LogRows, follows: Bools) -> Bools:
    """Keys that rise strictly are distinct, so only a chunk that breaks another rule needs sorting.

    Duplicates too far apart to share a chunk are missed here, but cannot both be stored in order.
    """
    repeats = np.zeros(len(rows), bool)
    if not (follows.all() and (rows.is_first[1:] | (np.diff(rows.sequence) > 0)).all()):
        keys = [rows.sequence, *(key[rows.batch] for key in rows.batches.keys)]
        order = np.lexsort(keys)
        repeats[order] = ~run_starts(*(key[order] for key in keys))
    return repeats

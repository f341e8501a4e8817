"""The rows of one `cdc$time` form a well-formed CDC batch."""

import numpy as np

from cdclog.quality.log_batch.arrays import is_true, run_starts
from cdclog.quality.log_batch.format import END_OF_BATCH, IMAGES, LogOperation
from cdclog.quality.log_batch.range_bounds import RangeBounds
from cdclog.quality.log_batch.rows import LogRows
from cdclog.quality.violations import ViolationCollector


def check(rows: LogRows, violations: ViolationCollector, bounds: RangeBounds) -> None:
    first = rows.batches.first[rows.batch]
    place = np.arange(len(rows)) - first
    has_gap = rows.sequence != place
    violations.mark("sequence_is_dense", has_gap, lambda row: f"cdc$batch_seq_no should be {place[row]}.")

    is_last = np.roll(rows.is_first, -1)
    violations.mark(
        "end_of_batch_is_last",
        (rows.has(END_OF_BATCH) != is_last) | (is_true(rows.chunk[END_OF_BATCH]) != is_last),
        lambda row: f"cdc$end_of_batch should be {'true' if is_last[row] else 'null'}.",
    )

    section = 1 - rows.is_op(LogOperation.PRE_IMAGE) + rows.is_op(LogOperation.POST_IMAGE)
    cases = {
        "This row belongs before the one above it.": ~rows.is_first & (section < np.roll(section, 1)),
        "The CDC batch has images but no delta.": ~rows.batches_with(~rows.is_op(*IMAGES))[rows.batch],
    }
    violations.mark_each("images_surround_deltas", cases)
    cases = {
        "The CDC batch starts in another partition.": rows.partition != rows.partition[first],
        "The CDC batch starts in another version of the table.": rows.version != rows.version[first],
    }
    violations.mark_each("one_partition_per_group", cases)
    _check_bounds(rows, violations, bounds)


def _check_bounds(rows: LogRows, violations: ViolationCollector, bounds: RangeBounds) -> None:
    at, is_start = bounds.rows, bounds.is_start
    opens = run_starts(rows.batch[at])
    closes = np.roll(opens, -1)
    is_open_side = rows.clustering_depth[at] == 0
    is_inclusive = rows.is_op(LogOperation.START_INCLUSIVE, LogOperation.END_INCLUSIVE)[at]
    # A range must hold something, but the next one may start just where it ends.
    gap = bounds.rank - np.roll(bounds.rank, 1)
    cases = {
        "Starts and ends must alternate.": ~opens & (is_start == np.roll(is_start, 1)),
        "This bound lies before the one above it.": ~opens & (gap < np.where(is_start, 0, 1)),
        "The open side of a range must be inclusive.": is_open_side & ~is_inclusive,
    }
    is_alone = np.where(is_start, closes, opens)
    if rows.context.open_bounds:
        cases["The other side of this range has no row."] = is_alone
    elif rows.context.open_bounds is not None:
        other_is_open = np.where(is_start, np.roll(is_open_side, -1), np.roll(is_open_side, 1))
        is_needless = is_open_side & (is_alone | ~other_is_open)
        cases["An open side has a row only if both sides are open."] = is_needless
    violations.mark_each("range_bounds_well_formed", cases, at=at)

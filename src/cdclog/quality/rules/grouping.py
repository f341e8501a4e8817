"""The rows of one `cdc$time` form a well-formed CDC batch."""

import numpy as np

from cdclog.quality.log_batch.arrays import Ints, ascends, in_runs, is_true, mask, run_starts
from cdclog.quality.log_batch.format import (
    END_OF_BATCH,
    ENDS,
    IMAGES,
    OPERATION,
    STARTS,
    WRITES,
    LogOperation,
)
from cdclog.quality.log_batch.order import positions_of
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

    section = rows.section
    cases = {
        "This row belongs before the one above it.": ~rows.is_first & (section < np.roll(section, 1)),
        "The CDC batch has images but no delta.": ~rows.batches_with(~rows.is_op(*IMAGES))[rows.batch],
    }
    violations.mark_each("images_surround_deltas", cases)
    cases = {
        "The CDC batch starts in another partition.": rows.partition != rows.partition[first],
        "The CDC batch starts in another version of the table.": rows.version != rows.version[first],
    }
    violations.mark_each(
        "one_partition_per_group", cases, columns=[column.name for column in rows.context.partition_key]
    )
    _check_bounds(rows, violations, bounds)
    if not rows.context.is_export:
        _check_order(rows, violations, section)


def _check_order(rows: LogRows, violations: ViolationCollector, section: Ints) -> None:
    """A write that had to be split is logged kind by kind, and any other row by row."""
    is_delta = section == 1
    # A real log's deltas keep the order that they came in.
    is_ordered = rows.shows_keys & ~(is_delta & rows.context.from_log)
    at = np.flatnonzero(in_runs(rows.batch, section) & is_ordered)
    position, is_next = positions_of(rows, at), ~run_starts(rows.batch[at], section[at])[1:]
    is_write = rows.is_op(*WRITES)
    kinds = [
        is_write & rows.is_static,
        rows.is_op(LogOperation.INSERT),
        is_write,
        rows.is_op(LogOperation.ROW_DELETE),
        rows.is_op(*STARTS, *ENDS),
    ]
    kind = np.select([rows_of_kind[at] for rows_of_kind in kinds], range(len(kinds)), len(kinds))
    # Range bounds have a rule of their own.
    within = np.where(rows.is_op(*STARTS, *ENDS)[at], at, position)
    at_next = at[1:]
    not_by_kind = mask(len(rows), at_next[is_next & ~ascends(kind, within, rows.ttl[at])])
    not_by_row = rows.batches_with(mask(len(rows), at_next[is_next & ~ascends(position)]))
    is_split = rows.batches_with(is_delta & (rows.is_static | rows.is_op(*STARTS, *ENDS)))
    is_misplaced = not_by_kind & (not_by_row | is_split)[rows.batch]
    note = "This row repeats the one above it, or belongs before it."
    violations.mark(
        "rows_in_clustering_order",
        is_misplaced,
        note,
        among=is_ordered,
        columns=[column.name for column in rows.context.clustering_key],
    )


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
    violations.mark_each(
        "range_bounds_well_formed",
        cases,
        at=at,
        columns=[OPERATION, *(column.name for column in rows.context.clustering_key)],
    )

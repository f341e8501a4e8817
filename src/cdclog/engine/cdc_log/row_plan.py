"""Plans which log rows there are and in what order, before any value is touched."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from cdclog.cql.schema.model import Table, Version
from cdclog.engine.cdc_log.deltas import Deltas
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints, ParallelArrays, numbers, present
from cdclog.engine.mutation_schema import STREAM, Op, value_field
from cdclog.engine.reconcile.batch import BOUNDS_BEFORE
from cdclog.engine.reconcile.merge import Changes
from cdclog.engine.reconcile.visibility import History


class _Section(IntEnum):
    """The order within a CDC batch. Each section is in clustering order, static row first, then by TTL."""

    PRE_IMAGES = 0
    STATIC = 1
    INSERTS = 2  # and every delta of a simple request, or of a real log
    UPDATES = 3
    ROW_DELETES = 4
    RANGES = 5
    PARTITION_DELETE = 6
    POST_IMAGES = 7


@dataclass(frozen=True)
class LogRowPlan(ParallelArrays):
    """An entry per log row."""

    row: Ints  # a mutation in its CDC batch
    key_row: Ints  # a mutation with its key
    section: Ints
    op: Ints
    ttl: Ints
    delta: Ints  # or -1
    point: Ints  # that an image shows, or -1


def by_version(table: Table, question: Callable[[Version], bool]) -> Bools:
    return np.array([question(version) for version in table.logged_versions])


def plan_rows(
    history: History, deltas: Deltas, is_simple: Bools, wanted: Bools, open_bounds: bool
) -> LogRowPlan:
    """The log rows of the CDC batches of the `wanted` mutations, by stream, time and sequence number."""
    changes, mutations = history.changes, history.mutations
    parts = [*_deltas(changes, deltas, is_simple), *_bounds(changes, open_bounds), *_images(history, wanted)]
    plan = LogRowPlan.concat(*parts)
    if not wanted.all():
        plan = plan[wanted[plan.row]]

    cdc_batch = mutations.cdc_batch
    one_row = arrays.scattered(arrays.count_of(cdc_batch), cdc_batch, np.arange(len(mutations)))
    keys = (numbers(mutations.rows[name])[one_row] for name in (STREAM, "time", "tiebreak"))
    cdc_batch_order = arrays.dense_rank(*keys, mutations.partition[one_row])[cdc_batch[plan.row]]
    section, within = plan.section, mutations.position[plan.key_row]
    if (is_verbatim := mutations.is_verbatim[plan.row] & (plan.point < 0)).any():
        section = np.where(is_verbatim, _Section.INSERTS, section)
        within = np.where(is_verbatim, numbers(mutations.rows["ordinal"])[plan.key_row], within)
    return plan[arrays.order_by(cdc_batch_order, section, within, plan.ttl)]


def _log_rows(
    row: Ints,
    section: Ints | int,
    op: Ints | int,
    key_row: Ints | None = None,
    ttl: Ints | int = 0,
    delta: Ints | int = -1,
    point: Ints | int = -1,
) -> LogRowPlan:
    return LogRowPlan.of(row, row if key_row is None else key_row, section, op, ttl, delta, point)


def _deltas(changes: Changes, deltas: Deltas, is_simple: Bools) -> list[LogRowPlan]:
    mutations, deletes = changes.mutations, changes.row_deletes
    section = np.select(
        [mutations.is_static[deltas.row], deltas.is_insert | is_simple[mutations.request[deltas.row]]],
        [_Section.STATIC, _Section.INSERTS],
        _Section.UPDATES,
    )
    has_markers = by_version(mutations.table, lambda v: not v.compact)[mutations.version[deltas.row]]
    op = np.where(deltas.is_insert & has_markers, Op.INSERT, Op.UPDATE)
    delete_section = np.where(is_simple[mutations.request[deletes]], _Section.INSERTS, _Section.ROW_DELETES)
    return [
        _log_rows(deltas.row, section, op, ttl=deltas.ttl, delta=np.arange(len(op))),
        _log_rows(deletes, delete_section, Op.ROW_DELETE),
        _log_rows(changes.partition_deletes, _Section.PARTITION_DELETE, Op.PARTITION_DELETE),
    ]


def _bounds(changes: Changes, open_bounds: bool) -> list[LogRowPlan]:
    mutations, ranges = changes.mutations, changes.ranges
    if not len(ranges.row):
        return []
    has_prefix = present(mutations.rows[value_field(mutations.table.current.clustering_key[0])])
    # A range with neither bound must still be seen.
    shows_both = open_bounds | ~(has_prefix[ranges.start] | has_prefix[ranges.end])
    sides = (
        (ranges.start, Op.START_INCLUSIVE, Op.START_EXCLUSIVE),
        (ranges.end, Op.END_EXCLUSIVE, Op.END_INCLUSIVE),
    )
    return [
        _log_rows(
            ranges.row,
            _Section.RANGES,
            np.where(np.isin(mutations.op[bound], BOUNDS_BEFORE), before, after),
            bound,
        )[shows_both | has_prefix[bound]]
        for bound, before, after in sides
    ]


def _images(history: History, wanted: Bools) -> list[LogRowPlan]:
    table, row_changes = history.mutations.table, history.row_changes
    version, is_wanted = history.mutations.version[row_changes.row], wanted[row_changes.row]
    before = is_wanted & by_version(table, lambda v: v.cdc.preimage != "false")[version]
    after = is_wanted & by_version(table, lambda v: v.cdc.postimage)[version] & row_changes.is_written
    for number in np.flatnonzero(np.bincount(version[before])):
        before &= (version != number) | history.row_exists(table.logged_versions[number])[0::2]
    if after.any():
        after &= history.last_delete[1::2] != row_changes.cdc_batch
    pre, post = np.flatnonzero(before), np.flatnonzero(after)
    return [
        _log_rows(row_changes.row[pre], _Section.PRE_IMAGES, Op.PRE_IMAGE, point=2 * pre),
        _log_rows(row_changes.row[post], _Section.POST_IMAGES, Op.POST_IMAGE, point=2 * post + 1),
    ]

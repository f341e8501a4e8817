"""Finds the CDC batches of a real log that have lost a key column.

When a key column is renamed, ScyllaDB's log drops it and adds an empty one. An earlier write then names no
row, and an earlier range delete looks wider than it was: with all its bounds null, as wide as the partition.
"""

from collections.abc import Callable

import numpy as np

from cdclog.cql.schema.model import Column, Role
from cdclog.engine import log_schema
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints, marked
from cdclog.engine.mutation_schema import Op
from cdclog.sources.tabular.mutation_builder import BOUNDS, MutationBuilder
from cdclog.times import BEGINNING, FOREVER, to_text


def reject_lost_keys(
    builder: MutationBuilder,
    op: Ints,
    time: Ints,
    needs_row: Bools,
    cdc_batches: Callable[[], tuple[Ints, Bools]],
) -> None:
    """Rejects such CDC batches whole, as no later export can complete them.

    `cdc_batches` numbers each row's CDC batch, and says if all of that batch is here. It costs a sort.
    """
    raw, key = builder.raw, builder.version.clustering_key
    is_read = ~marked(len(raw), np.array(list(raw.errors), np.int64))
    causes = _null_keys(builder, op, needs_row, is_read)
    is_lost = np.logical_or.reduce([np.zeros(len(raw), bool), *causes.values()])
    is_bound = np.isin(op, BOUNDS) & is_read
    if not is_lost.any() and not (key and is_bound.any()):
        return
    batch, is_whole = cdc_batches()

    def whole(rows: Bools) -> Bools:
        return marked(len(raw), batch[rows])[batch]

    # One write has one schema, so a value in any of its rows shows that the log had that column.
    depth = sum((builder.has_value(column) for column in key), np.zeros(len(raw), np.int64))
    is_short = is_bound & ~whole(depth == len(key)) & ~whole(is_lost | ~is_read)
    is_open = is_short & is_whole & ~whole(depth > 0)
    causes["this range delete has no bound on either side"] = is_open
    is_lost |= is_open

    # By the rows themselves, a rename came after the last that lost a key, and before the next with all.
    last_lost = time[is_lost].max(initial=BEGINNING)
    first_intact = time[is_read & (depth == len(key)) & (time > last_lost)].min(initial=FOREVER)
    until, since = first_intact if is_lost.any() else BEGINNING, ""
    if raw.renamed_until is None:
        _note_doubt(builder, is_short & (until <= time) & (time < first_intact))
    elif raw.renamed_until > last_lost:
        until, since = raw.renamed_until, f", or with ?since={to_text(raw.renamed_until)} after the input"
    causes["this range delete may have lost a column of its bounds"] = is_short & (time < until)

    advice = (
        "; renaming a key column empties it in the log's earlier rows. "
        f"To go on without those writes, run with --on-error quarantine{since}"
    )
    for cause, rows in causes.items():
        raw.reject(rows, log_schema.OPERATION, cause + advice)
    is_rejected = np.logical_or.reduce(list(causes.values()))
    raw.reject(whole(is_rejected), log_schema.OPERATION, "another row of this CDC batch lacks a key" + advice)


def _null_keys(builder: MutationBuilder, op: Ints, needs_row: Bools, is_read: Bools) -> dict[str, Bools]:
    """By cause, the rows in which no write could have left a key column null."""
    key, causes = builder.version.clustering_key, {}
    for column in (*builder.version.partition_key, *key):
        is_needed = needs_row | (column.role is Role.PARTITION)
        if _may_be_empty_text(builder, column):
            if (is_needed & ~builder.has_value(column)).any():
                builder.parser.notes.add(
                    f"the key column {column.name} is blank in some log rows, and is read as empty text: "
                    "if it was renamed, export the log as JSON, or with a --null-marker"
                )
            continue
        if column in key:
            later = [builder.has_value(other) for other in key[key.index(column) + 1 :]]
            is_exclusive = np.isin(op, (Op.START_EXCLUSIVE, Op.END_EXCLUSIVE)) & (column == key[0])
            is_needed = np.logical_or.reduce([is_needed, is_exclusive, *later])
        causes[f"the key column {column.name} cannot be null"] = (
            is_needed & ~builder.has_value(column) & is_read
        )
    return causes


def _may_be_empty_text(builder: MutationBuilder, column: Column) -> bool:
    """cqlsh writes it like null, unless it is given a null marker."""
    is_text = str(column.type) in ("text", "ascii")
    return is_text and builder.parser.is_cqlsh and not builder.parser.null and not column.named_since


def _note_doubt(builder: MutationBuilder, ranges: Bools) -> None:
    for column in builder.version.clustering_key:
        if column.named_since and (ranges & ~builder.has_value(column)).any():
            builder.parser.notes.add(
                f"{builder.raw.split.source.name} has range deletes without the renamed key column "
                f"{column.name}: any from before the rename are read as wider than they were"
            )


def whole_batches(batch: Ints, sequence: Ints, ends: Bools) -> Bools:
    """Which rows have all of their CDC batch here. `ends` marks the rows that may be a batch's last."""
    size = len(batch)
    top = arrays.highest(size, batch, sequence)
    distinct = np.bincount(np.unique(batch << 30 | sequence) >> 30, minlength=size)
    return np.asarray((distinct == top + 1) & marked(size, batch[ends & (sequence == top[batch])]))[batch]

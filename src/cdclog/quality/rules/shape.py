"""Each row fills the columns that its operation may, and each change has the images that it should."""

import numpy as np

from cdclog.cql.schema.model import Column, Role
from cdclog.cql.types import SetType, UserType, element_key_type, is_multi_cell
from cdclog.quality.log_batch.arrays import is_true, items_of
from cdclog.quality.log_batch.format import (
    DELETED,
    DELETED_ELEMENTS,
    DELETES,
    ENDS,
    IMAGES,
    STARTS,
    WRITES,
    LogOperation,
)
from cdclog.quality.log_batch.order import out_of_order
from cdclog.quality.log_batch.row_changes import LoggedRowChanges
from cdclog.quality.log_batch.rows import LogRows
from cdclog.quality.violations import ViolationCollector


def check(rows: LogRows, violations: ViolationCollector) -> None:
    context = rows.context
    is_unknown = (rows.op < min(LogOperation)) | (rows.op > max(LogOperation))
    violations.mark("known_operation", is_unknown, "There is no such operation.")
    is_logged = (rows.stated_version == rows.version) & context.is_logged[rows.version]
    violations.mark(
        "written_with_cdc_on", ~is_logged, "The row names no version of the table that has a log."
    )

    cases = {
        f"The table has {op.label}s turned off.": rows.is_op(op) & ~is_on[rows.version]
        for op, is_on in zip(IMAGES, (context.has_pre_images, context.has_post_images), strict=True)
    }
    violations.mark_each("images_follow_options", cases)

    _check_keys(rows, violations)
    is_empty = np.ones(len(rows), bool)
    for column in context.data_columns:
        _check_cells(rows, violations, column)
        is_empty &= ~rows.fills(column)
    shown = {column.id for column in context.table.log_columns}
    shows_all = context.has_full_deltas & context.versions_where(lambda v: {c.id for c in v.columns} <= shown)
    # In a compact table of keys alone, an update with no cells is how a row is made.
    is_empty &= ~context.versions_where(lambda v: v.has_hidden_cell)[rows.version]
    # An export leaves such an update where it loses a value, or where a column was dropped.
    is_idle = is_empty & rows.is_op(LogOperation.UPDATE) & shows_all[rows.version] & (not context.from_log)
    violations.mark("cells_fit_operation", is_idle, "This update changes nothing.")


def _check_keys(rows: LogRows, violations: ViolationCollector) -> None:
    key, depth = rows.context.clustering_key, rows.clustering_depth
    filled = np.sum([rows.has(column.name) for column in key], axis=0)
    has_statics = rows.context.versions_where(lambda v: any(c.role is Role.STATIC for c in v.columns))
    is_static_row = rows.is_static & rows.is_op(LogOperation.UPDATE, *IMAGES) & has_statics[rows.version]
    needs_row = rows.is_op(*WRITES, *IMAGES, LogOperation.ROW_DELETE) & ~is_static_row
    cases = {
        "Part of the partition key is null.": ~rows.has_partition_key,
        "A clustering column is filled after a null one.": filled != depth,
        "This operation needs the whole clustering key.": needs_row & (depth < len(key)),
        "A partition delete has no clustering key.": rows.is_op(LogOperation.PARTITION_DELETE) & (depth > 0),
        "Without clustering columns, every delete is a partition delete.": (
            rows.is_op(LogOperation.ROW_DELETE, *STARTS, *ENDS) & (not key)
        ),
    }
    violations.mark_each(
        "keys_fit_operation",
        cases,
        among=rows.shows_keys,
        columns=[column.name for column in rows.context.key],
    )


def _check_cells(rows: LogRows, violations: ViolationCollector, column: Column) -> None:
    context, name, is_multi = rows.context, column.name, is_multi_cell(column.type)
    has_value, deletes, removes = rows.cell_flags(column)
    is_filled, is_write = has_value | deletes | removes, rows.is_op(*WRITES)
    exists, is_full = rows.in_versions(context.has_column(column)), rows.in_versions(context.has_full_deltas)
    cases = {
        f"A delete must leave {name} empty.": is_filled & rows.is_op(*DELETES),
        f"The table had no column {name} at this write.": is_filled & ~exists,
        f"A keys-only delta must leave {name} empty.": is_filled & is_write & ~is_full,
        f"{DELETED}{name} must be true or null.": deletes & ~is_true(rows.chunk[DELETED + name]),
        # Overwriting a collection deletes it and fills it at once.
        f"{name} is both given and deleted.": has_value & deletes & ~(is_write & is_multi),
        f"A post-image cannot mark {name} as deleted.": deletes & rows.is_op(LogOperation.POST_IMAGE),
        f"An image cannot have deleted elements of {name}.": removes & rows.is_op(*IMAGES),
    }
    violations.mark_each("cells_fit_operation", cases, columns=[name])
    if is_multi and not context.is_export:
        _check_elements(rows, violations, column)

    is_static = column.role is Role.STATIC
    violations.mark(
        "static_rows_apart",
        is_filled & (rows.is_static != is_static),
        f"{name} belongs in a row {'without' if is_static else 'with'} a clustering key.",
        among=rows.shows_keys & rows.is_op(*WRITES, *IMAGES),
        columns=[name],
    )


def _check_elements(rows: LogRows, violations: ViolationCollector, column: Column) -> None:
    name, removed = column.name, rows.chunk[DELETED_ELEMENTS + column.name]
    has_value, deletes, removes = rows.cell_flags(column)
    is_empty, key_type = rows.elements(column).counts == 0, element_key_type(column.type)
    counts, keys = items_of(removed)
    cases = {
        f"The deleted elements of {name} must be null if there are none.": removes & (counts == 0),
        f"The deleted elements of {name} are out of order.": out_of_order(counts, keys, key_type),
    }
    if isinstance(column.type, UserType):
        is_needed = ~is_empty | ((deletes | removes) & rows.is_op(*WRITES))
        cases[f"{name} must be null unless it has a field, or the delta changes it."] = has_value != is_needed
    else:
        counts, items = items_of(rows.chunk[name])
        keys = items if isinstance(column.type, SetType) else items.flatten()[0]
        cases[f"{name} must be null if it has no elements."] = has_value & is_empty
        cases[f"The elements of {name} are out of order."] = out_of_order(counts, keys, key_type)
    violations.mark_each("cells_fit_operation", cases, columns=[name])


def check_images(changes: LoggedRowChanges, violations: ViolationCollector) -> None:
    """Whether a pre-image is due depends on the row's history, so the images suite decides that."""
    rows, rule = changes.rows, "images_follow_options"
    has_post = changes.post >= 0
    is_due = changes.is_written & ~changes.is_covered & rows.context.has_post_images[changes.version]
    is_changed = changes.is_written | changes.is_deleted
    cases = {
        "This write has no post-image.": is_due & ~has_post,
        "The CDC batch does not change the row that this image shows.": ~is_changed,
    }
    violations.mark_each(rule, cases, at=changes.row)
    note = "The CDC batch deletes this row."
    violations.mark(rule, changes.is_covered, note, among=has_post, at=changes.post)

    images = changes.members[rows.is_op(*IMAGES)[changes.members]]
    change = changes.of_row[images]
    is_extra = (images != changes.pre[change]) & (images != changes.post[change])
    violations.mark(rule, is_extra, "The CDC batch has two such images of this row.", at=images)

    is_full = rows.context.versions_where(lambda version: version.cdc.preimage == "full")[changes.version]
    covers_all = is_full | changes.is_deleted
    for column in rows.context.data_columns:
        name, is_covered = column.name, changes.pre_image_covers(column)
        is_wanted = covers_all | changes.touches(column)
        known = (changes.pre >= 0) & changes.has_column(column) & (covers_all | changes.has_full_deltas)
        cases = {
            f"The pre-image must give {name}, or mark it as deleted.": is_wanted & ~is_covered,
            f"The CDC batch does not change {name}, so it must be left out.": is_covered & ~is_wanted,
        }
        violations.mark_each("pre_image_columns", cases, among=known, at=changes.pre, columns=[name])

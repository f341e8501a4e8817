"""Each row fills the columns that its operation may, and each change has the images that it should."""

from __future__ import annotations

import numpy as np

from cdclog.cql.schema.model import Column, Role
from cdclog.cql.types import is_multi_cell
from cdclog.quality.log_batch.arrays import integers
from cdclog.quality.log_batch.format import DELETED, DELETES, ENDS, IMAGES, STARTS, WRITES, LogOperation
from cdclog.quality.log_batch.row_changes import LoggedRowChanges
from cdclog.quality.log_batch.rows import LogRows
from cdclog.quality.violations import ViolationCollector


def check(rows: LogRows, sheet: ViolationCollector) -> None:
    subject = rows.subject
    sheet.mark(
        "known_operation",
        (rows.op < min(LogOperation)) | (rows.op > max(LogOperation)),
        "There is no such operation.",
    )
    is_logged = (rows.stated_version == rows.version) & subject.is_logged[rows.version]
    sheet.mark("written_with_cdc_on", ~is_logged, "The row names no version of the table that has a log.")

    rule = "images_follow_options"
    for op, is_on in (
        (LogOperation.PRE_IMAGE, subject.has_pre_images),
        (LogOperation.POST_IMAGE, subject.has_post_images),
    ):
        sheet.mark(rule, rows.is_op(op) & ~is_on[rows.version], f"The table has {op.label}s turned off.")

    _check_keys(rows, sheet)
    is_empty = np.ones(len(rows), bool)
    for column in subject.data_columns:
        _check_cells(rows, sheet, column)
        is_empty &= ~np.logical_or.reduce(rows.marks(column.name, is_multi_cell(column.type)))
    shown = {column.id for column in subject.table.log_columns}
    shows_all = subject.has_full_deltas & subject.versions_where(lambda v: {c.id for c in v.columns} <= shown)
    # An export leaves such an update where it loses a value, or where a column was dropped.
    is_idle = is_empty & rows.is_op(LogOperation.UPDATE) & shows_all[rows.version] & (not subject.from_log)
    sheet.mark("cells_fit_operation", is_idle, "This update changes nothing.")


def _check_keys(rows: LogRows, sheet: ViolationCollector) -> None:
    key, depth = rows.subject.clustering_key, rows.clustering_depth
    filled = np.sum([rows.has(column.name) for column in key], axis=0)
    has_statics = rows.subject.versions_where(lambda v: any(c.role is Role.STATIC for c in v.columns))
    is_static_row = rows.is_static & rows.is_op(LogOperation.UPDATE, *IMAGES) & has_statics[rows.version]
    needs_row = rows.is_op(*WRITES, *IMAGES, LogOperation.ROW_DELETE) & ~is_static_row
    faults = {
        "Part of the partition key is null.": ~rows.has_partition_key,
        "A clustering column is filled after a null one.": filled != depth,
        "This operation needs the whole clustering key.": needs_row & (depth < len(key)),
        "A partition delete has no clustering key.": rows.is_op(LogOperation.PARTITION_DELETE) & (depth > 0),
        "Without clustering columns, every delete is a partition delete.": (
            rows.is_op(LogOperation.ROW_DELETE, *STARTS, *ENDS) & (not key)
        ),
    }
    for note, broken in faults.items():
        sheet.mark("keys_fit_operation", broken, note, among=rows.shows_keys)


def _check_cells(rows: LogRows, sheet: ViolationCollector, column: Column) -> None:
    subject, name, is_multi = rows.subject, column.name, is_multi_cell(column.type)
    has_value, deletes, removes = rows.marks(name, is_multi)
    is_filled, is_write = has_value | deletes | removes, rows.is_op(*WRITES)
    faults = {
        f"A delete must leave {name} empty.": is_filled & rows.is_op(*DELETES),
        f"The table had no column {name} at this write.": is_filled
        & ~subject.has_column(column)[rows.version],
        f"A keys-only delta must leave {name} empty.": (
            is_filled & is_write & ~subject.has_full_deltas[rows.version]
        ),
        f"{DELETED}{name} must be true or null.": integers(rows.batch[DELETED + name], null=1) == 0,
        # Overwriting a collection deletes it and fills it at once.
        f"{name} is both given and deleted.": has_value & deletes & ~(is_write & is_multi),
        f"A post-image cannot mark {name} as deleted.": deletes & rows.is_op(LogOperation.POST_IMAGE),
        f"An image cannot have deleted elements of {name}.": removes & rows.is_op(*IMAGES),
    }
    for note, broken in faults.items():
        sheet.mark("cells_fit_operation", broken, note)

    is_static = column.role is Role.STATIC
    sheet.mark(
        "static_rows_apart",
        is_filled & (rows.is_static != is_static),
        f"{name} belongs in a row {'without' if is_static else 'with'} a clustering key.",
        among=rows.shows_keys & rows.is_op(*WRITES, *IMAGES),
    )


def check_images(steps: LoggedRowChanges, sheet: ViolationCollector) -> None:
    """Whether a pre-image is due depends on the row's history, so the images suite decides that."""
    rows, rule = steps.rows, "images_follow_options"
    has_post = steps.post >= 0
    is_due = steps.is_written & ~steps.is_covered & rows.subject.has_post_images[steps.version]
    is_changed = steps.is_written | steps.is_deleted
    sheet.mark(rule, is_due & ~has_post, "This write has no post-image.", at=steps.row)
    sheet.mark(rule, ~is_changed, "The group does not change the row that this image shows.", at=steps.row)
    sheet.mark(rule, steps.is_covered, "The group deletes this row.", among=has_post, at=steps.post)

    images = steps.members[rows.is_op(*IMAGES)[steps.members]]
    step = steps.of_row[images]
    is_extra = (images != steps.pre[step]) & (images != steps.post[step])
    sheet.mark(rule, is_extra, "The group has two such images of this row.", at=images)

    is_full = rows.subject.versions_where(lambda version: version.cdc.preimage == "full")[steps.version]
    covers_all = is_full | steps.is_deleted
    for column in rows.subject.data_columns:
        is_covered = (rows.has(column.name) | rows.has(DELETED + column.name))[steps.pre]
        is_wanted = covers_all | steps.touch(column)
        known = (steps.pre >= 0) & steps.concern(column) & (covers_all | steps.has_full_deltas)
        for broken, note in (
            (is_wanted & ~is_covered, f"The pre-image must give {column.name}, or mark it as deleted."),
            (is_covered & ~is_wanted, f"The group does not change {column.name}, so it must be left out."),
        ):
            sheet.mark("pre_image_columns", broken, note, among=known, at=steps.pre)

"""Images agree with their own CDC batch's deltas, and with the CDC batches before."""

import numpy as np

from cdclog.cql.schema.model import Column
from cdclog.cql.types import SetType, element_key_type, is_multi_cell, logged_type
from cdclog.quality.log_batch.arrays import Bools, Ints
from cdclog.quality.log_batch.digests import Elements, among, digests, shown
from cdclog.quality.log_batch.format import DELETED_ELEMENTS, WRITES
from cdclog.quality.reference.image_chain import NULL, UNKNOWN, ColumnTrace, ImageChain
from cdclog.quality.violations import ViolationCollector

PRE_RULE, POST_RULE = "pre_image_continues_history", "post_image_is_pre_image_plus_delta"


def check(chain: ImageChain, violations: ViolationCollector) -> None:
    changes = chain.changes
    is_marked, is_absent = chain.existence()
    is_checked = changes.has_pre_images & ~chain.has_gaps
    has_pre = changes.pre >= 0
    note = "An earlier INSERT keeps this row alive, so it needs a pre-image."
    violations.mark(PRE_RULE, ~has_pre, note, among=is_checked & is_marked, at=changes.row)
    note = "The row did not exist, so it has no pre-image."
    violations.mark(PRE_RULE, has_pre, note, among=is_checked & is_absent, at=changes.row)
    for column in changes.rows.context.data_columns:
        _check_column(chain, violations, column)


def _check_column(chain: ImageChain, violations: ViolationCollector, column: Column) -> None:
    changes, trace = chain.changes, chain.trace(column)
    compare = _compare_elements if is_multi_cell(column.type) else _compare_values
    pre_is_wrong, post_is_wrong = compare(chain, column, trace)

    def text(index: int) -> str:
        value = shown(trace.values[index : index + 1], logged_type(column.type))[0] if index >= 0 else None
        return "null" if value is None else value

    def pre_note(change: int) -> str:
        has_pre = changes.pre[change] >= 0
        found = f"the pre-image has {text(trace.stated[change])}" if has_pre else "the row has no pre-image"
        return f"Earlier CDC batches leave {column.name} as {text(trace.expected[change])}, but {found}."

    def post_note(change: int) -> str:
        found = f"The post-image has {column.name} as {text(changes.post[change])}"
        if changes.touches(column)[change]:
            return f"{found}, which is not what the delta leaves."
        return f"{found}, but it was {text(trace.before[change])} and the delta does not change it."

    is_checked = (trace.stated != UNKNOWN) & (trace.expected != UNKNOWN)
    violations.mark(PRE_RULE, pre_is_wrong, pre_note, among=is_checked, at=changes.row)
    is_checked = (changes.post >= 0) & changes.has_column(column) & changes.has_full_deltas
    is_checked &= changes.touches(column) | (trace.before != UNKNOWN)
    violations.mark(POST_RULE, post_is_wrong, post_note, among=is_checked, at=changes.post)


def _compare_values(chain: ImageChain, column: Column, trace: ColumnTrace) -> tuple[Bools, Bools]:
    changes, written = chain.changes, chain.changes.value_row(column)
    # The two extra entries serve the indexes UNKNOWN and NULL.
    digest = np.append(digests(trace.values), np.zeros(2, np.uint64))

    def continues(found: Ints, earlier: Ints, may_be_gone: Bools) -> Bools:
        return np.asarray((digest[found] == digest[earlier]) | (may_be_gone & (digest[found] == 0)))

    is_kept = (trace.before == UNKNOWN) | continues(changes.post, trace.before, trace.before_may_be_gone)
    # A tombstone wins every tie, so only a value can lose one.
    has_lost = chain.may_lose & (written != NULL) & is_kept
    is_applied = (digest[changes.post] == digest[written]) | has_lost
    post_is_right = np.where(changes.touches(column), is_applied, is_kept)
    return ~continues(trace.stated, trace.expected, trace.may_be_gone), ~post_is_right


def _compare_elements(chain: ImageChain, column: Column, trace: ColumnTrace) -> tuple[Bools, Bools]:
    changes, rows, size = chain.changes, chain.changes.rows, len(chain.changes)
    elements = Elements(trace.values, column.type)
    stated, expected = elements.cells(trace.stated), elements.cells(trace.expected)
    pre_is_wrong = stated.changes_with(~among(stated.entry, expected.entry), size)
    pre_is_wrong |= expected.changes_with(~among(expected.entry, stated.entry), size) & ~trace.may_be_gone

    deltas = changes.rows_where(rows.is_op(*WRITES))
    removals = Elements(rows.chunk[DELETED_ELEMENTS + column.name], SetType(element_key_type(column.type)))
    added, removed = (some.cells(deltas, changes.of_row[deltas]) for some in (elements, removals))
    old, new = elements.cells(trace.before), elements.cells(changes.post)
    has_tombstone = changes.deletes(column)

    # A collection tombstone spares the elements of its own timestamp, which only a tie can have put there.
    is_replaced = (has_tombstone[new.change] | among(new.key, added.key)) & ~chain.may_lose[new.change]
    was_there = (trace.before == UNKNOWN)[new.change] | among(new.entry, old.entry)
    is_stray = among(new.key, removed.key) | ~(among(new.entry, added.entry) | (was_there & ~is_replaced))
    is_lost = ~among(old.key, new.key) & ~among(old.key, removed.key)
    post_is_wrong = (
        new.changes_with(is_stray, size)
        | (old.changes_with(is_lost, size) & ~has_tombstone & ~trace.before_may_be_gone)
        | (added.changes_with(~among(added.entry, new.entry), size) & ~chain.may_lose)
    )
    return pre_is_wrong, post_is_wrong

"""Images agree with their own group's deltas, and with the groups before."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cdclog.cql.schema.model import Column
from cdclog.cql.types import SetType, element_key_type, is_multi_cell, logged_type
from cdclog.quality.log_batch.arrays import Bools, Ints
from cdclog.quality.log_batch.digests import digests, shown
from cdclog.quality.log_batch.elements import Elements, among
from cdclog.quality.log_batch.format import DELETED, DELETED_ELEMENTS, WRITES
from cdclog.quality.reference.image_chain import NULL, UNKNOWN, ImageChain, Trace
from cdclog.quality.violations import ViolationCollector

PRE_RULE, POST_RULE = "pre_image_continues_history", "post_image_is_pre_image_plus_delta"


@dataclass(frozen=True)
class _Before:
    """What a post-image builds on: the pre-image where that speaks, and otherwise the earlier steps."""

    value: Ints
    is_loose: Bools


def check(replay: ImageChain, sheet: ViolationCollector) -> None:
    steps = replay.steps
    is_marked, is_absent = replay.existence()
    is_judged = steps.rows.subject.has_pre_images[steps.version] & ~replay.is_blind
    has_pre = steps.pre >= 0
    note = "An earlier INSERT keeps this row alive, so it needs a pre-image."
    sheet.mark(PRE_RULE, ~has_pre, note, among=is_judged & is_marked, at=steps.row)
    note = "The row did not exist, so it has no pre-image."
    sheet.mark(PRE_RULE, has_pre, note, among=is_judged & is_absent, at=steps.row)
    for column in steps.rows.subject.data_columns:
        _check_column(replay, sheet, column)


def _check_column(replay: ImageChain, sheet: ViolationCollector, column: Column) -> None:
    steps, trace = replay.steps, replay.trace(column)
    is_stated = trace.stated != UNKNOWN
    before = _Before(np.where(is_stated, trace.stated, trace.expected), trace.is_loose & ~is_stated)
    compare = _compare_elements if is_multi_cell(column.type) else _compare_values
    pre_is_wrong, post_is_wrong = compare(replay, column, trace, before)

    def text(index: int) -> str:
        value = shown(trace.values[index : index + 1], logged_type(column.type))[0] if index >= 0 else None
        return "null" if value is None else value

    def pre_note(step: int) -> str:
        found = (
            f"the pre-image has {text(trace.stated[step])}" if steps.pre[step] >= 0 else "has no pre-image"
        )
        link = "but" if steps.pre[step] >= 0 else "but the row"
        return f"Earlier groups leave {column.name} as {text(trace.expected[step])}, {link} {found}."

    def post_note(step: int) -> str:
        found = f"The post-image has {column.name} as {text(steps.post[step])}"
        if steps.touch(column)[step]:
            return f"{found}, which is not what the delta leaves."
        return f"{found}, but it was {text(before.value[step])} and the delta does not change it."

    sheet.mark(PRE_RULE, pre_is_wrong, pre_note, among=is_stated & (trace.expected != UNKNOWN), at=steps.row)
    is_judged = (steps.post >= 0) & steps.concern(column) & steps.has_full_deltas
    is_judged &= steps.touch(column) | (before.value != UNKNOWN)
    sheet.mark(POST_RULE, post_is_wrong, post_note, among=is_judged, at=steps.post)


def _compare_values(replay: ImageChain, column: Column, trace: Trace, before: _Before) -> tuple[Bools, Bools]:
    steps, rows = replay.steps, replay.steps.rows
    # The two extra entries serve the indexes UNKNOWN and NULL.
    digest = np.append(digests(trace.values), np.zeros(2, np.uint64))

    def continues(found: Ints, earlier: Ints, is_loose: Bools) -> Bools:
        return np.asarray((digest[found] == digest[earlier]) | (is_loose & (digest[found] == 0)))

    written = steps.row_where(rows.is_op(*WRITES) & rows.has(column.name))
    is_kept = (before.value == UNKNOWN) | continues(steps.post, before.value, before.is_loose)
    # A tombstone wins every tie, so only a value can lose one.
    has_lost = replay.may_lose & (written != NULL) & is_kept
    post_is_right = np.where(steps.touch(column), (digest[steps.post] == digest[written]) | has_lost, is_kept)
    return ~continues(trace.stated, trace.expected, trace.is_loose), ~post_is_right


def _compare_elements(
    replay: ImageChain, column: Column, trace: Trace, before: _Before
) -> tuple[Bools, Bools]:
    steps, rows, size = replay.steps, replay.steps.rows, len(replay.steps)
    elements = Elements(trace.values, column.type)
    stated, expected = elements.cells(trace.stated), elements.cells(trace.expected)
    pre_is_wrong = stated.steps_with(~among(stated.entry, expected.entry), size)
    pre_is_wrong |= expected.steps_with(~among(expected.entry, stated.entry), size) & ~trace.is_loose

    deltas = steps.rows_where(rows.is_op(*WRITES))
    removals = Elements(rows.batch[DELETED_ELEMENTS + column.name], SetType(element_key_type(column.type)))
    added, removed = (some.cells(deltas, steps.of_row[deltas]) for some in (elements, removals))
    old, new = elements.cells(before.value), elements.cells(steps.post)
    is_wiped = steps.having(rows.is_op(*WRITES) & rows.has(DELETED + column.name))

    # A collection's tombstone spares the elements of its own timestamp, which only a tie can have put there.
    is_replaced = (is_wiped[new.step] | among(new.key, added.key)) & ~replay.may_lose[new.step]
    was_there = (before.value == UNKNOWN)[new.step] | among(new.entry, old.entry)
    is_stray = among(new.key, removed.key) | ~(among(new.entry, added.entry) | (was_there & ~is_replaced))
    is_lost = ~among(old.key, new.key) & ~among(old.key, removed.key)
    post_is_wrong = (
        new.steps_with(is_stray, size)
        | (old.steps_with(is_lost, size) & ~is_wiped & ~before.is_loose)
        | (added.steps_with(~among(added.entry, new.entry), size) & ~replay.may_lose)
    )
    return pre_is_wrong, post_is_wrong

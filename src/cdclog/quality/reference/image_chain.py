"""Replays a chunk to tell what each base row held before each step, as far as the log can show it.

The log may start in the middle of a row's history, so a value can be unknown. A known value can also be
"loose": it may have expired, or lain in a deleted range, so it is either still there or gone.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cdclog.cql.schema.model import Column
from cdclog.cql.types import is_multi_cell
from cdclog.quality.log_batch.arrays import Bools, Ints, changes, latest
from cdclog.quality.log_batch.format import DELETED, ENDS, STARTS, WRITES, LogOperation
from cdclog.quality.log_batch.row_changes import NO_ROW, LoggedRowChanges
from cdclog.quality.reference.image_cache import ADDRESS, ImageCache
from cdclog.times import BEGINNING, FOREVER, SECOND

# A value is held as its index in an array, or as one of these.
NULL, UNKNOWN = NO_ROW, -2


@dataclass(frozen=True)
class Trace:
    """One column's value just before each step, as indexes into `values`."""

    values: pa.Array  # the chunk's column, then remembered values
    stated: Ints  # by the step's own pre-image, or by the lack of one
    expected: Ints  # by earlier steps
    is_loose: Bools


class ImageChain:
    def __init__(self, steps: LoggedRowChanges, memory: ImageCache) -> None:
        self.steps, self._memory = steps, memory
        rows, subject = steps.rows, steps.rows.subject
        self.is_blind: Bools = subject.has_blind_spots[steps.version]
        self._partition = rows.partition[rows.groups.first]
        self._by_partition = np.argsort(self._partition, kind="stable")
        # Another write to the partition may share this one's timestamp, and win the tie.
        self.may_lose: Bools = (
            self._shares_timestamp()[steps.group] | subject.may_be_published(steps.micros) | self.is_blind
        )

        openers = np.flatnonzero(steps.opens)
        self._recalled = memory.recall(steps.address[openers])
        self._recalled_at = openers[:0]
        if self._recalled:
            self._recalled_at = np.searchsorted(steps.address, np.asarray(self._recalled[ADDRESS]))
        self._closes = np.flatnonzero(np.roll(steps.opens, -1))
        number = memory.groups + steps.group
        self._kept = {ADDRESS: steps.address[self._closes], "group": number[self._closes]}

        previous = np.where(steps.opens, self._opening("group", 0), np.roll(number, 1))
        self._is_cleared = (
            self._last_delete(memory.partition_deletes, LogOperation.PARTITION_DELETE) >= previous
        )
        self._is_cut = (
            self._last_delete(memory.range_deletes, *STARTS, *ENDS) >= previous
        ) & ~steps.is_static
        self._restarts = steps.opens | self._is_cleared
        self._expiry = np.where(
            rows.has_ttl, rows.groups.times.micros[rows.group] + rows.ttl * SECOND, FOREVER
        )

    def existence(self) -> tuple[Bools, Bools]:
        """Before each step: whether its base row surely has a live marker, and whether it is surely gone."""
        steps = self.steps
        insert = steps.row_where(steps.rows.is_op(LogOperation.INSERT))
        is_sure = (insert >= 0) & ~self.may_lose & ~steps.is_deleted
        marked_until = self._carried(
            "marked until",
            (insert >= 0) | steps.is_deleted | self._is_cut,
            np.where(is_sure, self._expiry[insert], BEGINNING),
            if_empty=BEGINNING,
            if_unseen=BEGINNING,
        )
        always = np.ones(len(steps), bool)
        is_absent = self._carried("absent", always, steps.is_deleted, if_empty=True, if_unseen=False)
        return (steps.micros < marked_until) & ~self._is_cut, is_absent

    def trace(self, column: Column) -> Trace:
        steps, rows, label = self.steps, self.steps.rows, f"column {column.id}"
        concerns, values = steps.concern(column), rows.batch[column.name]
        is_covered = (rows.has(column.name) | rows.has(DELETED + column.name))[steps.pre]
        stated = np.select(
            [~concerns, steps.pre < 0, is_covered],
            [UNKNOWN, np.where(rows.subject.has_pre_images[steps.version], NULL, UNKNOWN), steps.pre],
            UNKNOWN,
        )

        is_hidden = concerns & steps.is_written & ~steps.has_full_deltas
        is_touched = steps.touch(column)
        written = steps.row_where(rows.is_op(*WRITES) & rows.has(column.name))
        outcomes = [
            (steps.is_deleted, NULL),
            (concerns & (steps.post >= 0), steps.post),
            (is_hidden | (is_touched & (self.may_lose | is_multi_cell(column.type))), UNKNOWN),
            (is_touched, written),
            (stated != UNKNOWN, stated),
        ]
        conditions, choices = zip(*outcomes, strict=True)
        tells = np.logical_or.reduce(conditions)

        opening = self._opening(f"{label} is known", rows.subject.starts_empty)
        initial = np.where(opening | self._is_cleared, NULL, UNKNOWN)
        if self._recalled:
            is_usable = (opening & ~self._is_cleared)[self._recalled_at]
            initial[self._recalled_at[is_usable]] = len(values) + np.flatnonzero(is_usable)
            values = pa.concat_arrays([values, self._recalled[label]])
        expected, after = self._filled(initial, tells, np.select(conditions, choices))
        last = after[self._closes]
        self._kept[label] = values.take(pa.array(last, mask=last < 0))
        self._kept[f"{label} is known"] = last != UNKNOWN

        was_cut = self._carried(f"{label} was cut", tells | self._is_cut, ~tells, False, False)
        may_expire, has_expired = self._expiries(column, written, is_hidden)
        expected = np.select([self.is_blind | ~concerns, has_expired], [UNKNOWN, NULL], expected)
        return Trace(values, stated, expected, was_cut | self._is_cut | may_expire)

    def remember(self) -> None:
        """Call this once every column is traced, if the chunk's stream goes on."""
        rows, memory = self.steps.rows, self._memory
        memory.keep(pa.record_batch(self._kept))
        for known, ops in (
            (memory.partition_deletes, (LogOperation.PARTITION_DELETE,)),
            (memory.range_deletes, (*STARTS, *ENDS)),
        ):
            groups = np.flatnonzero(rows.groups_with(rows.is_op(*ops)))
            known.update(
                zip(self._partition[groups].tolist(), (memory.groups + groups).tolist(), strict=True)
            )
        memory.groups += len(rows.groups)
        memory.last_micros = int(rows.groups.times.micros[-1])

    def _expiries(self, column: Column, written: Ints, is_hidden: Bools) -> tuple[Bools, Bools]:
        """Before each step: whether a cell of the column may have expired, and whether all must have."""
        steps, rows, label = self.steps, self.steps.rows, f"column {column.id}"
        if is_multi_cell(column.type):
            # Elements expire one by one, so one with a TTL keeps the column loose until it is overwritten.
            is_mortal = is_hidden | steps.having(rows.has(column.name) & rows.has_ttl)
            is_overwritten = steps.having(rows.is_op(*WRITES) & rows.has(DELETED + column.name))
            is_fresh = (is_overwritten & ~self.may_lose) | steps.is_deleted
            may_expire = self._carried(f"{label} is mortal", is_mortal | is_fresh, is_mortal, False, True)
            return may_expire, np.zeros(len(steps), bool)
        is_new, is_unsure = (written >= 0) | is_hidden, is_hidden | self.may_lose
        earliest, last = (
            self._carried(f"{label} {end}", is_new, np.where(is_unsure, far, self._expiry[written]), far, far)
            for end, far in (("expires from", BEGINNING), ("expires by", FOREVER))
        )
        return steps.micros >= earliest, steps.micros >= last

    def _carried(
        self, name: str, is_set: Bools, set_to: NDArray[Any], if_empty: int, if_unseen: int
    ) -> NDArray[Any]:
        """A fact about a base row before each step. Steps set it, and it is remembered under the name."""
        opening = self._opening(name, if_empty if self.steps.rows.subject.starts_empty else if_unseen)
        before, after = self._filled(np.where(self._is_cleared, if_empty, opening), is_set, set_to)
        self._kept[name] = after[self._closes]
        return before

    def _filled(
        self, initial: NDArray[Any], is_set: Bools, set_to: NDArray[Any]
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        after = np.where(is_set, set_to, initial)[latest(is_set | self._restarts)]
        return np.where(self._restarts, initial, np.roll(after, 1)), after

    def _opening(self, name: str, default: int) -> NDArray[Any]:
        found = np.full(len(self.steps), default)
        if self._recalled:
            found[self._recalled_at] = np.asarray(self._recalled[name])
        return found

    def _shares_timestamp(self) -> Bools:
        """For each group, whether the one before it in its partition has the same timestamp."""
        order, micros = self._by_partition, self.steps.rows.groups.times.micros
        shares = np.asarray(micros == self._memory.last_micros)
        shares[order] |= ~changes(self._partition[order], micros[order])
        return shares

    def _last_delete(self, remembered: dict[int, int], *ops: LogOperation) -> Ints:
        """For each step, the number of the last earlier group with such a delete in its partition, or -1."""
        rows, order = self.steps.rows, self._by_partition
        opens = changes(self._partition[order])
        numbers = np.roll(self._memory.groups + order, 1)
        numbers[opens] = [remembered.get(key, -1) for key in self._partition[order[opens]].tolist()]
        follows_delete = np.roll(rows.groups_with(rows.is_op(*ops))[order], 1)
        last = np.empty(len(order), np.int64)
        last[order] = numbers[latest(opens | follows_delete)]
        return last.take(self.steps.group)

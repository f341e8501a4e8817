"""Collects the violations that the rules find in a chunk, and makes samples of the first few."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from cdclog.cql import types
from cdclog.cql.types import CqlType
from cdclog.quality.log_batch import format as cdc
from cdclog.quality.log_batch.arrays import Bools, Ints, count
from cdclog.quality.log_batch.digests import shortened, shown
from cdclog.quality.log_batch.rows import LogRows
from cdclog.quality.metrics import MAX_AUDIT_SAMPLES, MAX_SAMPLES, Count, Sample

MAX_SAMPLE_ROWS = 9

# What is wrong, or a function of the violation's index, in the arrays given, that says so.
Note = str | Callable[[int], str]
AnyNote = TypeVar("AnyNote", bound=Note)


@dataclass
class _Marks:
    checked: Bools
    broken: Bools
    notes: dict[int, str] = field(default_factory=dict)  # by row


class ViolationCollector:
    """A rule may be marked many times, say for each column. A row still counts once."""

    def __init__(self, rows: LogRows) -> None:
        self._rows, self._most = rows, MAX_AUDIT_SAMPLES if rows.context.is_export else MAX_SAMPLES
        self._marks: dict[str, _Marks] = {}

    def mark(
        self, rule: str, broken: Bools, note: Note, among: Bools | None = None, at: Ints | None = None
    ) -> None:
        """Of the entries `among` which the rule applies, note the `broken`. `at` maps entries to rows."""
        self.mark_each(rule, {note: broken}, among, at)

    def mark_each(
        self, rule: str, cases: Mapping[AnyNote, Bools], among: Bools | None = None, at: Ints | None = None
    ) -> None:
        """`cases` gives the broken entries for each note."""
        if rule not in self._marks:
            self._marks[rule] = _Marks(*np.zeros((2, len(self._rows)), bool))
        marks = self._marks[rule]
        if at is None:
            marks.checked |= True if among is None else among
        else:
            marks.checked[at if among is None else at.compress(among)] = True
        for note, broken in cases.items():
            if not len(entries := np.flatnonzero(broken if among is None else broken & among)):
                continue
            rows = entries if at is None else at[entries]
            marks.broken[rows] = True
            for entry, row in zip(entries[: self._most].tolist(), rows[: self._most].tolist(), strict=True):
                marks.notes.setdefault(row, note if isinstance(note, str) else note(entry))

    def counts(self) -> dict[str, Count]:
        return {
            rule: Count(count(m.checked), count(m.broken), self._samples(m.notes), self._most)
            for rule, m in self._marks.items()
        }

    def _samples(self, notes: dict[int, str]) -> list[Sample]:
        one_per_batch = {self._rows.batch[row]: row for row in sorted(notes, reverse=True)}
        return [
            sample_of(self._rows, row, notes[row]) for row in sorted(one_per_batch.values())[: self._most]
        ]


def sample_of(rows: LogRows, row: int, note: str) -> Sample:
    batch = int(rows.batch[row])
    first, end = np.searchsorted(rows.batch, [batch, batch + 1]).tolist()
    start = max(first, min(row - MAX_SAMPLE_ROWS // 2, end - MAX_SAMPLE_ROWS))
    window = rows.chunk[start : min(end, start + MAX_SAMPLE_ROWS)]
    cells = {
        name: shown(window[name], type_)
        for name, type_ in _columns(rows)
        if window[name].null_count < len(window) or name == cdc.SEQUENCE
    }
    return Sample(
        note,
        f"stream {rows.batches.stream_id(batch)}, time {shortened(str(window[cdc.TIME][0].as_py()))}",
        list(cells),
        [list(line) for line in zip(*cells.values(), strict=True)],
        offender=row - start,
        omitted=end - first - len(window),
    )


def _columns(rows: LogRows) -> Iterator[tuple[str, CqlType]]:
    yield from {cdc.SEQUENCE: types.INT, cdc.OPERATION: types.INT, cdc.TTL: types.BIGINT}.items()
    for column in rows.context.table.log_columns:
        yield column.name, types.logged_type(column.type)
        if not column.is_key:
            yield cdc.DELETED + column.name, types.BOOLEAN
        if types.is_multi_cell(column.type):
            yield cdc.DELETED_ELEMENTS + column.name, types.SetType(types.element_key_type(column.type))
    yield cdc.END_OF_BATCH, types.BOOLEAN

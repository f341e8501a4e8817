"""Collects the violations that the rules find in a chunk, and makes samples of the first few."""

from collections.abc import Callable, Iterator, Mapping, Sequence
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
SOURCE = "cdc$source"  # An audited export's rows bring their file and line in this column.

# What is wrong, or a function of the violation's index, in the arrays given, that says so.
Note = str | Callable[[int], str]
AnyNote = TypeVar("AnyNote", bound=Note)

# The column that a rule is about, where that is always the same one.
_COLUMNS = {
    "time_is_timeuuid": cdc.TIME,
    "time_in_generation": cdc.TIME,
    "stream_in_generation": cdc.STREAM_ID,
    "stream_matches_token": cdc.STREAM_ID,
    "end_of_batch_is_last": cdc.END_OF_BATCH,
    **dict.fromkeys(("unique_key", "sequence_is_dense"), cdc.SEQUENCE),
    **dict.fromkeys(("known_operation", "images_surround_deltas", "images_follow_options"), cdc.OPERATION),
    **dict.fromkeys(("ttl_in_range", "ttl_only_on_writes"), cdc.TTL),
}


@dataclass
class _Marks:
    checked: Bools
    broken: Bools
    notes: dict[int, tuple[str, Sequence[str]]] = field(default_factory=dict)  # by row, with the columns


class ViolationCollector:
    """A rule may be marked many times, say for each column. A row still counts once."""

    def __init__(self, rows: LogRows) -> None:
        self._rows, self._most = rows, MAX_AUDIT_SAMPLES if rows.context.is_export else MAX_SAMPLES
        self._marks: dict[str, _Marks] = {}

    def mark(
        self,
        rule: str,
        broken: Bools,
        note: Note,
        among: Bools | None = None,
        at: Ints | None = None,
        columns: Sequence[str] = (),
    ) -> None:
        """Of the entries `among` which the rule applies, note the `broken`. `at` maps entries to rows."""
        self.mark_each(rule, {note: broken}, among, at, columns)

    def mark_each(
        self,
        rule: str,
        cases: Mapping[AnyNote, Bools],
        among: Bools | None = None,
        at: Ints | None = None,
        columns: Sequence[str] = (),
    ) -> None:
        """`cases` gives the broken entries for each note. `columns` are those at fault."""
        columns = [_COLUMNS[rule]] if rule in _COLUMNS else columns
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
                marks.notes.setdefault(row, (note if isinstance(note, str) else note(entry), columns))

    def counts(self) -> dict[str, Count]:
        return {
            rule: Count(count(m.checked), count(m.broken), self._samples(m.notes), self._most)
            for rule, m in self._marks.items()
        }

    def _samples(self, notes: dict[int, tuple[str, Sequence[str]]]) -> list[Sample]:
        one_per_batch = {self._rows.batch[row]: row for row in sorted(notes, reverse=True)}
        return [
            sample_of(self._rows, row, *notes[row]) for row in sorted(one_per_batch.values())[: self._most]
        ]


def sample_of(rows: LogRows, row: int, note: str, columns: Sequence[str] = ()) -> Sample:
    """A base column among the offending `columns` stands for its deletion marks too."""
    batch = int(rows.batch[row])
    first, end = np.searchsorted(rows.batch, [batch, batch + 1]).tolist()
    start = max(first, min(row - MAX_SAMPLE_ROWS // 2, end - MAX_SAMPLE_ROWS))
    window = rows.chunk[start : min(end, start + MAX_SAMPLE_ROWS)]
    cells = {
        name: shown(window[name], type_)
        for name, type_ in _columns(rows, columns)
        if window[name].null_count < len(window) or name in (cdc.SEQUENCE, *columns)
    }
    related = {prefix + name for name in columns for prefix in ("", cdc.DELETED, cdc.DELETED_ELEMENTS)}
    return Sample(
        note,
        f"stream {rows.batches.stream_id(batch)}, time {shortened(str(window[cdc.TIME][0].as_py()))}",
        list(cells),
        [list(line) for line in zip(*cells.values(), strict=True)],
        offender=row - start,
        omitted=end - first - len(window),
        offending=[name for name in cells if name in related],
        times=window[cdc.TIME].to_pylist(),
        sources=window[SOURCE].to_pylist() if SOURCE in window.schema.names else [],
    )


def _columns(rows: LogRows, offending: Sequence[str]) -> Iterator[tuple[str, CqlType]]:
    shared = {cdc.STREAM_ID: types.BLOB, cdc.TIME: types.TEXT}  # The sample's place gives these.
    yield from ((name, type_) for name, type_ in shared.items() if name in offending)
    yield from {cdc.SEQUENCE: types.INT, cdc.OPERATION: types.INT, cdc.TTL: types.BIGINT}.items()
    for column in rows.context.table.log_columns:
        yield column.name, types.logged_type(column.type)
        if not column.is_key:
            yield cdc.DELETED + column.name, types.BOOLEAN
        if types.is_multi_cell(column.type):
            yield cdc.DELETED_ELEMENTS + column.name, types.SetType(types.element_key_type(column.type))
    yield cdc.END_OF_BATCH, types.BOOLEAN

"""Compares the summaries of a log with those that its writes give, and with what is published."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

import numpy as np

from cdclog.additive import Additive
from cdclog.cql.types import logged_type
from cdclog.cql.values.json_values import to_text
from cdclog.quality.log_batch.arrays import Bools, Ints, Words, count, numbered, run_starts
from cdclog.quality.log_batch.digests import shortened, shown
from cdclog.quality.log_batch.rows import LogRows
from cdclog.quality.log_batch.summaries import SUMMARY, Section, Summaries, ids_of, logged_keys
from cdclog.quality.metrics import MAX_SAMPLES, Count, Sample
from cdclog.quality.reference.delta_replay import POST_RULE, PRE_RULE
from cdclog.quality.reference.expected_log import ExpectedLog
from cdclog.quality.violations import sample_of
from cdclog.times import to_text as time_text

REPEAT_RULE, REMOVAL_RULE = "key_not_published", "only_restated_rows_are_removed"
_LOGGED_RULE, _RESTATED_RULE = "every_write_is_logged", "late_writes_are_restated"
_SECTION_RULES = (PRE_RULE, "deltas_match_writes", POST_RULE)
_NAMES = ("pre-image", "delta", "post-image")


class Kind(Enum):
    """Of the rows that some summaries are of."""

    STAGED = auto()
    RETRACTION = auto()
    KEPT = auto()  # published, and still there after the run
    REMOVED = auto()


@dataclass(frozen=True)
class WriteCounts(Additive):
    total: int = 0
    logged: int = 0
    duplicates: int = 0


@dataclass
class _Side:
    """Summaries of one kind, from several files, in the order of their ids."""

    parts: Sequence[tuple[str, Summaries]]
    ids: Words = field(init=False)

    def __post_init__(self) -> None:
        summaries = np.concatenate([np.zeros(0, SUMMARY), *(own for _, own in self.parts)])
        self._order = np.argsort(ids := ids_of(summaries))
        self.summaries, self.ids = summaries.take(self._order), ids[self._order]

    def place(self, index: int) -> tuple[str, int]:
        part = np.searchsorted(np.cumsum([len(own) for _, own in self.parts]), self._order[index], "right")
        return self.parts[part][0], int(self.summaries["row"][index])

    def samples(self, chosen: Bools, note: str) -> Iterable[Sample]:
        places = (self.place(int(index)) for index in np.flatnonzero(chosen))
        return (Sample(note, f"{file}, row {row}") for file, row in places)

    @cached_property
    def batches(self) -> Words:
        return np.sort(self.summaries["batch"])


def _found(words: Words, ascending: Words) -> Bools:
    if not len(ascending):
        return np.zeros(len(words), bool)
    return np.asarray(ascending.take(np.searchsorted(ascending, words), mode="clip") == words)


@dataclass
class Reconciler:
    """Takes all that there is of some partitions. `rows_from` reads a file of the log, around a row."""

    given: dict[Kind, list[tuple[str, Summaries]]]
    rows_from: Callable[[str, int], LogRows]
    source_of: Callable[[int], str]  # names the file that one of the run's statements came from
    counts: dict[str, Count] = field(default_factory=dict)
    writes: WriteCounts = field(default_factory=WriteCounts)

    def check(self, expected: Iterable[ExpectedLog]) -> None:
        self._sides = {kind: _Side(self.given.get(kind, ())) for kind in Kind}
        self._staged = staged = self._sides[Kind.STAGED]
        self._is_matched = np.zeros(len(staged.ids), bool)
        due, restated = [np.zeros(0, np.uint64)], [np.zeros(0, np.uint64)]
        for log in expected:
            due.append((summaries := log.summaries())["batch"].copy())
            restated.append(log.batch[log.is_restated])
            self._compare(log, summaries)
            self.writes += WriteCounts(*log.write_counts())
        self._check_leftovers(due)
        self._check_published(np.sort(np.concatenate(restated)))

    def _add(self, rule: str, checked: int, violations: int, samples: Iterable[Sample]) -> None:
        """Samples may read files, so only as many are made as are kept."""
        so_far = self.counts.get(rule, Count())
        wanted = zip(range(MAX_SAMPLES - len(so_far.samples)), samples, strict=False)
        self.counts[rule] = so_far + Count(checked, violations, [sample for _, sample in wanted])

    def _compare(self, log: ExpectedLog, expected: Summaries) -> None:
        staged, ids = self._staged, ids_of(expected)
        order = np.argsort(ids)  # Lookups in order are several times faster.
        at = np.empty(len(ids), np.int64)
        at[order] = np.searchsorted(staged.ids, ids[order])
        has_match, logged = np.zeros(len(ids), bool), np.zeros(len(ids), SUMMARY)
        if len(staged.ids):
            logged = staged.summaries.take(at, mode="clip")
            has_match = ids_of(logged) == ids
        self._is_matched[at[has_match]] = True
        has_batch = has_match.copy()
        if not has_match.all():
            has_batch = _found(expected["batch"], staged.batches)
            logged[~has_match] = np.zeros(1, SUMMARY)
        self._check_presence(log, expected, has_batch)

        is_wrong = (logged["digests"] != expected["digests"]) & has_batch[:, None]
        rows = np.maximum(logged["rows"], is_wrong)
        for section, rule in zip(Section, _SECTION_RULES, strict=True):
            wrong = np.flatnonzero(is_wrong[:, section])
            samples = (
                self._difference(log, expected[n], at[n] if has_match[n] else None, section) for n in wrong
            )
            self._add(rule, int(rows[:, section].sum()), int(rows[wrong, section].sum()), samples)

    def _check_presence(self, log: ExpectedLog, expected: Summaries, has_batch: Bools) -> None:
        firsts = numbered(np.ascontiguousarray(expected["batch"]))[1]
        writes, is_missing = log.given_rows(expected)[firsts], ~has_batch[firsts]
        lost = writes[is_missing & log.is_new[writes]]
        samples = (Sample("This write has no CDC batch in the log.", self._source(log, n)) for n in lost)
        self._add(_LOGGED_RULE, count(log.is_new[writes]), len(lost), samples)

        old = np.flatnonzero(log.is_restated)
        old = old[numbered(log.batch[old])[1]]
        is_stale = np.isin(log.batch[old], log.batch[writes[is_missing]])
        is_stale |= ~_found(log.batch[old], self._sides[Kind.RETRACTION].batches)
        note = "An earlier write has come since this one was logged, but its CDC batch is not restated."
        samples = (Sample(note, self._source(log, n)) for n in old[is_stale])
        self._add(_RESTATED_RULE, len(old), count(is_stale), samples)

    def _source(self, log: ExpectedLog, write: int) -> str:
        given = log.given
        if log.is_new[write]:
            return f"{self.source_of(int(given['statement'][write]))}:{given['line'][write]}"
        run, line, time = (int(given[name][write]) for name in ("run", "line", "time"))
        return f"run {run}, line {line}, at {time_text(time)}"

    def _located(self, index: int, section: Section | None = None) -> tuple[LogRows, int, bool]:
        """A staged summary's first row in that section if it has one, and else its first."""
        rows = self.rows_from(*self._staged.place(index))
        own = np.flatnonzero(np.add(*logged_keys(rows)) == self._staged.ids[index])
        in_section = own[rows.section[own] == section]
        return rows, int(np.append(in_section, own)[0]), bool(len(in_section))

    def _difference(self, log: ExpectedLog, expected: np.void, index: int | None, section: Section) -> Sample:
        source, name = self._source(log, int(log.given_rows(np.array([expected]))[0])), _NAMES[section]
        if index is None:
            return Sample(f"The CDC batch lacks a {name} of a row that this write changes.", source)
        rows, row, is_there = self._located(index, section)
        note = f"This is not the {name} that the writes give."
        if not is_there:
            note = f"This change needs a {name}."
        elif not expected["digests"][section]:
            note = f"There should be no such {name}."
        elif section is Section.DELTAS:
            note = f"This row's deltas are not what its write does ({source})."
        else:
            for column in rows.context.data_columns:
                type_, is_post = logged_type(column.type), section is Section.POST_IMAGE
                value = log.images.value(column, int(expected["row"]), is_post)
                right = "null" if value is None else shortened(to_text(value, type_))
                [found] = shown(rows.chunk[column.name][row : row + 1], type_)
                found = "null" if found is None else found
                if found != right and (is_post or rows.fills(column)[row]):
                    note = f"The writes leave {column.name} as {right}, but the {name} has {found}."
                    return sample_of(rows, row, note, [column.name])
        return sample_of(rows, row, note)

    def _samples(self, chosen: Ints, note: str, section: Section | None = None) -> Iterable[Sample]:
        return (sample_of(*self._located(index, section)[:2], note) for index in chosen)

    def _check_leftovers(self, due: list[Words]) -> None:
        summaries, left = self._staged.summaries, np.flatnonzero(~self._is_matched)
        is_due = np.isin(summaries["batch"][left], np.concatenate(due)) if len(left) else np.zeros(0, bool)
        for section, rule in zip(Section, _SECTION_RULES, strict=True):
            rows = summaries["rows"][left, section] * is_due
            note = f"The write gives no {_NAMES[section]} with this key."
            self._add(rule, int(rows.sum()), int(rows.sum()), self._samples(left[rows > 0], note, section))
        stray = left[~is_due]
        stray = stray[numbered(summaries["batch"][stray])[1]]
        batches = count(run_starts(self._staged.batches))
        self._add(
            "every_group_has_a_write",
            batches,
            len(stray),
            self._samples(stray, "No write gives this CDC batch."),
        )

    def _check_published(self, restated: Words) -> None:
        staged, kept, removed = self._staged.summaries, self._sides[Kind.KEPT], self._sides[Kind.REMOVED]
        repeats = np.flatnonzero(_found(staged["batch"], kept.batches))
        samples = self._samples(
            repeats, "This CDC batch is published already, and the run does not remove it."
        )
        self._add(REPEAT_RULE, int(staged["rows"].sum()), int(staged["rows"][repeats].sum()), samples)

        # One that is staged again is counted above.
        is_stale = _found(kept.summaries["batch"], restated)
        if is_stale.any():
            is_stale &= ~_found(kept.summaries["batch"], self._staged.batches)
        note = "A late write has undone this row, but the run leaves it."
        self._add(_RESTATED_RULE, 0, count(is_stale), kept.samples(is_stale, note))

        is_lost = ~_found(removed.summaries["batch"], restated)
        note = "The run removes this row, and does not restate it."
        self._add(REMOVAL_RULE, len(removed.ids), count(is_lost), removed.samples(is_lost, note))

"""The current and history tables hold what the writes leave, and a run replaces only what changes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cdclog.cql.schema.model import Table
from cdclog.quality.log_batch.arrays import Bools, Ints, Words, is_true, run_starts
from cdclog.quality.log_batch.digests import combined
from cdclog.quality.metrics import MAX_SAMPLES, Count, Sample
from cdclog.quality.reference.history import Chunk
from cdclog.quality.reference.row_digests import ExpectedRows, duration, key_digests, row_digests
from cdclog.times import BEGINNING, FOREVER

CURRENT_RULE, HISTORY_RULE = "current_matches_writes", "history_matches_writes"

# In the current table, `end` is when the row expires.
ROW = np.dtype([(name, "i8") for name in ("token", "start", "end")] + [("key", "u8"), ("digest", "u8")])
Rows = NDArray[Any]


class RowKind(Enum):
    STAGED = 0
    KEPT = 1  # a published row
    REMOVED = 2
    COPIED = 3  # a staged copy of one that is kept


@dataclass(frozen=True)
class TableScope:
    """What a run has to do to one of the two tables."""

    rule: str
    table: Table
    run: int
    now: int
    whole_from: int = FOREVER  # it computes every partition from this time on
    truncations: tuple[int, ...] = ()  # when each past epoch ends
    since: int = BEGINNING  # no version is kept that ends by then
    is_copied: bool = False

    def summaries(self, values: Mapping[int, pa.Array], tokens: Ints, start: Ints, end: Ints) -> Rows:
        """`values` are by column id. With only the key's, the rows get no digest."""
        found = np.zeros(len(tokens), ROW)
        found["token"], found["start"], found["end"] = tokens, start, end
        found["key"] = key_digests(self.table, values, tokens)
        if len(values) == len(self.table.current.columns):
            expiry = end if self.rule == CURRENT_RULE else None
            found["digest"] = row_digests(self.table, values, len(tokens), expiry)
        return found

    def check(self, rows: dict[RowKind, Rows]) -> TableCheck:
        return (_CurrentCheck if self.rule == CURRENT_RULE else _HistoryCheck)(self, rows)


class TableCheck(ABC):
    """Takes all that there is of some partitions. Each has a balance, which must come to zero."""

    def __init__(self, scope: TableScope, rows: dict[RowKind, Rows]) -> None:
        self._scope, self._rows = scope, rows
        self._tokens, self._terms = [np.zeros(0, np.int64)], [np.zeros(0, np.uint64)]
        self._wrong: dict[str, Ints] = {}

    @abstractmethod
    def add(self, chunk: Chunk) -> None:
        """Every chunk, in order, each with the whole state of its partitions."""

    @abstractmethod
    def _check_rows(self) -> None: ...

    def _post(self, tokens: Ints, terms: Words) -> None:
        if len(starts := np.flatnonzero(run_starts(tokens))):
            self._tokens.append(tokens[starts])
            self._terms.append(np.add.reduceat(terms, starts))

    def _is_new(self, chunk: Chunk) -> Bools:
        """Or taken back, which changes a partition just as much."""
        is_ingested = (chunk.given["run"] == self._scope.run) & ~is_true(chunk.given.rows["settled"])
        return np.asarray(is_ingested | chunk.given.is_reverted)

    def _check_replaced(self, is_kept_due: Bools, is_removed_due: Bools) -> None:
        self._wrong["leaves a published row that it must replace"] = self._rows[RowKind.KEPT]["token"][
            is_kept_due
        ]
        self._wrong["removes a row that does not change"] = self._rows[RowKind.REMOVED]["token"][
            ~is_removed_due
        ]

    def result(self) -> Count:
        self._check_rows()
        tokens, index = np.unique(np.concatenate(self._tokens), return_inverse=True)
        np.add.at(balance := np.zeros(len(tokens), np.uint64), index, np.concatenate(self._terms))
        self._wrong["has other rows than the writes leave"] = tokens[balance != 0]
        samples = [
            Sample(f"Where _token is {token}, the run {problem}.")
            for problem, own in self._wrong.items()
            for token in np.unique(own)[:MAX_SAMPLES]
        ]
        wrong = np.unique(np.concatenate([*self._wrong.values()]))
        return Count(len(np.union1d(tokens, wrong)), len(wrong), samples[:MAX_SAMPLES])


class _CurrentCheck(TableCheck):
    def __init__(self, scope: TableScope, rows: dict[RowKind, Rows]) -> None:
        super().__init__(scope, rows)
        published = np.concatenate((rows[RowKind.KEPT], rows[RowKind.REMOVED]))
        self._changed = np.unique(published["token"][published["end"] <= scope.now])

    def _is_due(self, tokens: Ints) -> Bools:
        return np.isin(tokens, self._changed) | (self._scope.whole_from < FOREVER)

    def add(self, chunk: Chunk) -> None:
        is_live = chunk.given["epoch"] == (epoch := self._scope.table.current.epoch)
        self._changed = np.union1d(self._changed, chunk.given["token"][self._is_new(chunk) & is_live])
        if not chunk.continues:
            tokens = (timeline := chunk.history.timeline)["token"]
            is_due = self._is_due(tokens) & (timeline["epoch"] == epoch)
            self._post(tokens[is_due], ExpectedRows(chunk.history).current(self._scope.now)[is_due])

    def _check_rows(self) -> None:
        staged = self._rows[RowKind.STAGED]
        self._post(staged["token"], -(staged["key"] * staged["digest"]))
        self._check_replaced(*(self._is_due(self._rows[k]["token"]) for k in (RowKind.KEPT, RowKind.REMOVED)))


class _HistoryCheck(TableCheck):
    """A partition's history is due from just before its first new write, where it joins what is published."""

    def __init__(self, scope: TableScope, rows: dict[RowKind, Rows]) -> None:
        super().__init__(scope, rows)
        self._ends = np.array([*scope.truncations, FOREVER])
        self._begins = np.maximum.accumulate(np.array([scope.since, *scope.truncations]))
        self._written, self._starts = [np.zeros(0, np.uint64)], [np.zeros(0, np.int64)]
        self._begun, self._reached = np.zeros(0, np.uint64), BEGINNING  # by the earlier chunks of a token

    def _due_from(self, partitions: Words, written: Words, starts: Ints) -> Ints:
        known, index = np.unique(
            np.append(written, partitions[is_first := run_starts(partitions)]), return_inverse=True
        )
        np.minimum.at(first := np.full(len(known), self._scope.whole_from), index[: len(written)], starts)
        return np.asarray(first[index[len(written) :]][np.cumsum(is_first) - 1])

    def add(self, chunk: Chunk) -> None:
        given, timeline = chunk.given, chunk.history.timeline
        written, starts = (
            combined(given["token"], given["epoch"])[is_new := self._is_new(chunk)],
            given["start"][is_new],
        )
        self._written.append(written := written[is_first := run_starts(written)])  # They are sorted by start.
        self._starts.append(starts := starts[is_first])
        reach = int(given["time"].max()) + 1 if chunk.continues else FOREVER

        partitions = combined(timeline["token"], timeline["epoch"])
        due_from = self._due_from(partitions, written, starts)
        since = np.where(due_from < reach, due_from - 1, FOREVER)
        since[np.isin(partitions, self._begun)] = self._reached
        until = np.minimum(self._ends[timeline["epoch"]], reach)
        terms = ExpectedRows(chunk.history).history(np.maximum(since, self._begins[timeline["epoch"]]), until)
        self._post(timeline["token"][since < FOREVER], terms[since < FOREVER])

        begun = np.concatenate((self._begun, written, partitions[since < FOREVER]))
        self._begun, self._reached = np.unique(begun) if chunk.continues else begun[:0], reach

    def _check_rows(self) -> None:
        written, starts = np.concatenate(self._written), np.concatenate(self._starts)
        begins = np.maximum.accumulate(self._ends)

        def due_from(rows: Rows) -> Ints:
            epochs = np.searchsorted(begins[:-1], rows["start"], "right")
            return self._due_from(combined(rows["token"].copy(), epochs), written, starts)

        def is_due(rows: Rows) -> Bools:
            return np.asarray((rows["end"] >= (time := due_from(rows))) & (time < FOREVER))

        staged, kept, removed, copied = (self._rows[kind] for kind in RowKind)
        self._check_replaced(is_due(kept), is_due(removed))
        since = np.maximum((joint := due_from(staged) - 1), self._scope.since)
        is_empty = staged["end"] <= np.maximum(staged["start"], since)
        self._wrong["has a version that is empty, or is not its to write"] = staged["token"][is_empty]
        spans = duration(np.maximum(staged["start"], since), staged["end"].copy())
        self._post(staged["token"], -(staged["key"] * staged["digest"] * spans))

        # The version that stood at the joint keeps its published start.
        stood, older = removed[removed["start"] < due_from(removed)], staged[staged["start"] <= joint]
        is_same = np.isin(
            older["key"] * combined(older["start"].copy()), stood["key"] * combined(stood["start"].copy())
        )
        is_first = (older["start"] == joint[staged["start"] <= joint]) & ~np.isin(older["key"], stood["key"])
        self._wrong["changes when a published version began"] = older["token"][~is_same & ~is_first]

        for rows, sign in ((kept, 1), (copied, 2**64 - 1)) if self._scope.is_copied else ():
            whole = combined(*(rows[name].copy() for name in ("key", "digest", "start", "end")))
            self._post(rows["token"], whole * np.uint64(sign))

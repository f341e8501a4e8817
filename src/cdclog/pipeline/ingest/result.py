"""The ingest stage's result. The tasks' results add up in any order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
import pyarrow as pa
from pydantic import Field

from cdclog.additive import added
from cdclog.cql.schema.model import Table
from cdclog.engine.columnar.arrays import Bools, Ints, numbers
from cdclog.engine.mutation_schema import Origin
from cdclog.engine.reconcile.batch import is_logged
from cdclog.engine.ring.generations import Generation, Interval
from cdclog.iceberg.data_files import mutation_fields, reverted_fields
from cdclog.iceberg.file_scan import FileScan
from cdclog.iceberg.manifests import DataFile, DeleteFile, Edit
from cdclog.pipeline.materialized.refresh import Refresh
from cdclog.sources.base import ReadFindings
from cdclog.sources.time_units import likely_unit
from cdclog.state_store.published import PendingRows, Provenance, Span, TableState
from cdclog.times import BEGINNING, FOREVER, is_implausibly_old, to_text

_NAMED = 10

TOO_OLD = "before 2000, so it loses to every ordinary write. {unit}"
TOO_NEW = "far ahead, so no ordinary write can replace it. {unit} max_future would refuse it"
Spans = dict[int, Span]


@dataclass(frozen=True)
class Limits:
    """The latest timestamps that a run accepts, fixed when it is planned."""

    plausible: int = FOREVER  # without a warning
    allowed: int = FOREVER  # at all


@dataclass(frozen=True)
class Outliers:
    """The writes whose timestamps look like mistakes."""

    count: int = 0
    first: list[tuple[int, int, int]] = field(default_factory=list)  # statement, line and timestamp

    @classmethod
    def among(cls, writes: pa.RecordBatch, chosen: Bools) -> Outliers:
        rows = np.flatnonzero(chosen)
        rows = rows[np.unique(numbers(writes["statement"])[rows], return_index=True)[1]]
        columns = (writes[name].take(rows[:_NAMED]).to_pylist() for name in ("statement", "line", "time"))
        return cls(len(rows), list(zip(*columns, strict=True)))

    def __add__(self, other: Outliers) -> Outliers:
        return Outliers(self.count + other.count, sorted(self.first + other.first)[:_NAMED])

    def warnings(self, table: str, problem: str, source_of: Callable[[int], str]) -> Iterator[str]:
        for statement, line, time in self.first:
            dated = f"{source_of(statement)}:{line}: this write to {table} is dated {to_text(time)}"
            yield f"{dated}, {problem.format(unit=_unit_hint(time))}"
        if hidden := self.count - len(self.first):
            yield f"{table}: and {hidden:,} more dated {problem.partition(',')[0]}"


def _unit_hint(time: int) -> str:
    if (unit := likely_unit(time)) in (None, "microseconds"):
        return "Is it in microseconds?"
    return f"Its timestamp seems to be in {unit}, and must be in microseconds."


@dataclass(frozen=True)
class Remainder:
    """What is left of two fields of `TableState` once some writes are taken back."""

    watermark: int
    snapshot_until: int | None


@dataclass
class TableIngest:
    """What a run has read for one table, or taken out of it."""

    rows: int = 0
    first_start: int = 0
    first_epoch: int = 0
    generations: set[int] = field(default_factory=set)  # that its rows fall in
    spans: Spans = field(default_factory=dict)  # of its logged rows, by generation
    provenance: Provenance = field(default_factory=Provenance)
    last_time: int = BEGINNING
    watermark: int = BEGINNING  # as in `TableState`
    too_old: Outliers = field(default_factory=Outliers)
    too_new: Outliers = field(default_factory=Outliers)
    files: list[DataFile] = field(default_factory=list)
    reverted: list[DataFile] = field(default_factory=list)  # the stored mutations that it removes
    edits: dict[str, Edit] = field(default_factory=dict)  # that do so, by output
    remainder: Remainder | None = None
    from_segments: bool = False

    @property
    def deleted(self) -> list[DeleteFile]:
        return self.edits.get("writes", Edit()).deletes

    def changes(self, table: Table, stored: TableState) -> list[FileScan]:
        """The mutations for which the outputs are computed again."""
        if self.reverted:
            return FileScan.of(self.reverted, reverted_fields(table, stored.reverted).arrow)
        return FileScan.of(self.files, mutation_fields(table, stored.writes).arrow)

    @classmethod
    def of(
        cls, table: Table, writes: pa.RecordBatch, timeline: list[Interval], limits: Limits
    ) -> TableIngest:
        time = numbers(writes["time"])
        is_allowed, is_old = time <= limits.allowed, is_implausibly_old(time)
        has_log, is_ahead = is_logged(table, writes) & is_allowed, (time > limits.plausible) & is_allowed
        interval = np.searchsorted([interval.begin for interval in timeline], time, "right") - 1
        origin = numbers(writes["origin"])
        in_snapshot = time[origin == Origin.SNAPSHOT]
        ingested = cls(
            rows=len(writes),
            first_start=int(time.min()),
            first_epoch=int(numbers(writes["epoch"]).min()),
            provenance=Provenance(
                from_log=writes["stream_id"].null_count < len(writes),
                snapshot_until=int(in_snapshot.max()) if len(in_snapshot) else None,
            ),
            last_time=int(time.max()),
            watermark=int(time.max(where=has_log & ~is_old & ~is_ahead, initial=BEGINNING)),
            too_old=Outliers.among(writes, is_old),
            too_new=Outliers.among(writes, is_ahead),
            from_segments=bool((origin == Origin.COMMIT_LOG).any()),
        )
        for index in np.flatnonzero(np.bincount(interval)):
            id_ = timeline[index].generation.id
            ingested.generations.add(id_)
            if span := _span(time[has_log & (interval == index)]):
                ingested.spans[id_] = span
        return ingested

    def __add__(self, other: TableIngest) -> TableIngest:
        return TableIngest(
            rows=self.rows + other.rows,
            first_start=min(self.first_start, other.first_start),
            first_epoch=min(self.first_epoch, other.first_epoch),
            generations=self.generations | other.generations,
            spans=merged_spans(self.spans, other.spans),
            provenance=self.provenance | other.provenance,
            last_time=max(self.last_time, other.last_time),
            watermark=max(self.watermark, other.watermark),
            too_old=self.too_old + other.too_old,
            too_new=self.too_new + other.too_new,
            files=self.files + other.files,
            reverted=self.reverted + other.reverted,
            edits=added(self.edits, other.edits),
            remainder=self.remainder or other.remainder,
            from_segments=self.from_segments or other.from_segments,
        )


def _span(times: Ints) -> Span | None:
    return (int(times.min()), int(times.max())) if len(times) else None


def _span_around(*spans: Span | None) -> Span | None:
    return _span(np.array([end for span in spans for end in span or ()]))


def merged_spans(*all_spans: Spans) -> Spans:
    merged: Spans = {}
    for spans in all_spans:
        for id_, span in spans.items():
            merged[id_] = _span_around(span, merged.get(id_)) or span
    return merged


@dataclass(frozen=True)
class IngestResult:
    tables: dict[int, TableIngest]
    ignored: dict[str, int]  # statements and records, by the reason
    generations: list[Generation]  # that must be emitted
    records: int = 0  # rows of tables and of logs
    notes: list[str] = field(default_factory=list)
    rejected: int = 0
    rejects: list[str] = field(default_factory=list)  # the first few
    # For the tables whose pending rows change.
    pending: Annotated[dict[int, PendingRows | None], Field(alias="waiting")] = field(default_factory=dict)
    pending_files: Annotated[list[DataFile], Field(alias="waiting_files")] = field(default_factory=list)
    repeats: dict[int, int] = field(default_factory=dict)  # duplicates that were taken out, by table
    refreshes: dict[int, Refresh] = field(default_factory=dict)  # of current and history tables
    # How many mutations there are, by each input's first statement and by table. Format 7 did not count.
    by_input: dict[int, Counter[int]] | None = None
    findings: ReadFindings = field(default_factory=ReadFindings)

    def refresh(self, table: Table, interval: Interval) -> Refresh | None:
        """If it falls to this generation."""
        return self.refreshes.get(table.id) if interval.end == FOREVER else None

    @property
    def files(self) -> list[DataFile]:
        own = (
            file
            for table in self.tables.values()
            for file in (
                *table.files,
                *table.reverted,
                *(f for edit in table.edits.values() for f in edit.files),
            )
        )
        return [*dict.fromkeys(own), *self.pending_files]

    def edit(self, table: Table, output: str) -> Edit:
        return self.tables.get(table.id, TableIngest()).edits.get(output, Edit())

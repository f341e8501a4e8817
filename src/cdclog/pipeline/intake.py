"""What ingesting has found. Each task's findings add up with the others', in any order."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from cdclog.cql.schema import Table
from cdclog.log.arrays import numbers
from cdclog.log.generations import Generation, Interval
from cdclog.log.layout import Origin
from cdclog.log.writes import is_logged
from cdclog.store.warehouse import Provenance, Waiting

# Iceberg prunes files by an IN list only up to this length.
FEW_TOKENS = 200

Spans = dict[int, tuple[int, int]]


@dataclass
class TableIntake:
    """What a run has read for one table."""

    rows: int = 0
    first_start: int = 0
    first_epoch: int = 0
    generations: set[int] = field(default_factory=set)  # that its rows fall in
    spans: Spans = field(default_factory=dict)  # of its logged rows, by generation
    tokens: set[int] | None = None  # if they are few
    provenance: Provenance = field(default_factory=Provenance)

    @classmethod
    def of(cls, table: Table, writes: pa.RecordBatch, timeline: list[Interval]) -> TableIntake:
        time, has_log = numbers(writes["time"]), is_logged(table, writes)
        interval = np.searchsorted([interval.begin for interval in timeline], time, "right") - 1
        tokens, origin = writes["token"].unique(), numbers(writes["origin"])
        in_snapshot = time[origin == Origin.SNAPSHOT]
        intake = cls(
            rows=len(writes),
            first_start=int(time.min()),
            first_epoch=int(numbers(writes["epoch"]).min()),
            tokens=set(tokens.to_pylist()) if len(tokens) <= FEW_TOKENS else None,
            provenance=Provenance(
                from_log=writes["stream_id"].null_count < len(writes),
                from_others=bool((has_log & (origin == 0)).any()),
                snapshot_until=int(in_snapshot.max()) if len(in_snapshot) else None,
            ),
        )
        for index in np.flatnonzero(np.bincount(interval)):
            id_ = timeline[index].generation.id
            intake.generations.add(id_)
            if len(logged := time[has_log & (interval == index)]):
                intake.spans[id_] = int(logged.min()), int(logged.max())
        return intake

    def __add__(self, other: TableIntake) -> TableIntake:
        tokens = None if self.tokens is None or other.tokens is None else self.tokens | other.tokens
        return TableIntake(
            rows=self.rows + other.rows,
            first_start=min(self.first_start, other.first_start),
            first_epoch=min(self.first_epoch, other.first_epoch),
            generations=self.generations | other.generations,
            spans=merged_spans(self.spans, other.spans),
            tokens=tokens if tokens and len(tokens) <= FEW_TOKENS else None,
            provenance=self.provenance | other.provenance,
        )


def merged_spans(*all_spans: Spans) -> Spans:
    merged: Spans = {}
    for spans in all_spans:
        for id_, span in spans.items():
            ends = (*span, *merged.get(id_, span))
            merged[id_] = min(ends), max(ends)
    return merged


@dataclass(frozen=True)
class Intake:
    tables: dict[int, TableIntake]
    ignored: dict[str, int]  # statements and records, by the reason
    generations: list[Generation]  # that must be emitted
    records: int = 0  # rows of tables and of logs
    notes: list[str] = field(default_factory=list)
    rejected: int = 0
    rejects: list[str] = field(default_factory=list)  # the first few
    waiting: dict[int, Waiting | None] = field(default_factory=dict)  # for the tables where that changes

"""The source that reads stored rejects again. It stages their text, and plans splits of that as of a file."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise

import pyarrow as pa

from cdclog.filesystem import write_whole
from cdclog.sources import splits
from cdclog.sources.bad_records import Origin
from cdclog.sources.base import PlanningContext, ReadContext, ReadFindings, Source
from cdclog.sources.files.source import FileSource
from cdclog.sources.formats import parquet
from cdclog.sources.rejects.exclusions import Exclusions
from cdclog.sources.rejects.obstacles import obstacle
from cdclog.sources.rejects.selection import Selection
from cdclog.sources.rejects.stored import Reject, reading_options
from cdclog.sources.splits import CLOCK_STEP, Content, Offset, Split, SplitInput
from cdclog.sources.tabular.raw_batch import RawBatch
from cdclog.state_store.source_offsets import SourceOffsets

# The driver holds a run's rejects, and its plan names each. So more than this are left to the next run.
MAX_REJECTS = 50_000
_MAX_BYTES = 64 * 2**20


@dataclass(frozen=True)
class RetriedRejects:
    """They count as gone once the run is published, and leave their files before its plan is forgotten."""

    ids: dict[int, list[str]] = field(default_factory=dict)  # by their run

    @property
    def has_input(self) -> bool:
        return bool(self.ids)

    def commit(self, store: SourceOffsets, run: int, findings: ReadFindings) -> None:
        pass

    def replayable(self) -> dict[str, str]:
        return {}  # They are still in quarantine.


class RejectSource(Source):
    """A run has one set of options, so it takes the rejects that were first read with those."""

    offsets_type = RetriedRejects

    def __init__(self, context: PlanningContext, inputs: Sequence[str]) -> None:
        super().__init__(context, inputs)
        self._retried = RetriedRejects()

    def plan_splits(self) -> None:
        taken, size = dict[str, Reject](), 0
        for run, id_, reject in self._candidates():
            self._retried.ids.setdefault(run, []).append(id_)
            taken[id_], size = reject, size + len(reject.text) + len(reject.row or b"")
            if len(taken) >= MAX_REJECTS or size >= _MAX_BYTES:
                break
        records = [_Record(reject.origin, reject) for reject in taken.values() if reject.origin]
        records.sort(key=lambda record: (record.reject.file, record.origin.clock))
        for number, (_, own) in enumerate(groupby(records, lambda record: record.reject.file)):
            self._plan_file(list(own), f"{self.context.staging}/rejects-{number}")
            self.context.counts["files"] += 1

    def pending_offsets(self) -> RetriedRejects:
        return self._retried

    @staticmethod
    def read(split: Split, context: ReadContext) -> Iterator[RawBatch]:
        return FileSource.read(split, context)

    def _candidates(self) -> Iterator[tuple[int, str, Reject]]:
        warehouse, options = self.context.warehouse, reading_options(self.context.planner.options)
        for address in self.inputs:
            exclusions = Exclusions.of_warehouse(warehouse)
            for run, reject in Selection.at(address).rejects(warehouse):
                if reject.options == options and reject.id and not obstacle(reject, exclusions):
                    yield run, reject.id, reject

    def _plan_file(self, records: list[_Record], copy: str) -> None:
        planner, text = self.context.planner, bytearray()
        for number, stretch in enumerate(_stretches(records)):
            origin, name, count = stretch[0].origin, stretch[0].reject.file, len(stretch)
            if origin.layout.format == "parquet":
                data = parquet.to_file(pa.concat_tables(record.row for record in stretch))
                write_whole(location := f"{copy}-{number}", data)
                offset, size, checksum = 0, 1, zlib.crc32(parquet.last_bytes(pa.BufferReader(data)))
            else:
                data, location = _joined(stretch), copy
                offset, size, checksum = len(text), len(data), zlib.crc32(data)
                text += data
            start = Offset(offset, origin.line, origin.column, origin.keyspace)
            clock = origin.clock - CLOCK_STEP * planner.numbered
            planner.add(
                Split(
                    SplitInput(name, origin.layout, location), count, len(data), start, size, checksum, clock
                )
            )
            planner.statements += count if origin.layout.content in (Content.CQL, Content.STATEMENTS) else 0
        if text:
            write_whole(copy, bytes(text))


@dataclass(frozen=True)
class _Record:
    origin: Origin
    reject: Reject

    @property
    def row(self) -> pa.Table:
        return parquet.from_file(self.reject.row or b"")

    @property
    def last_line(self) -> int:
        return self.origin.line + self.reject.text.count("\n")

    def follows(self, before: _Record) -> bool:
        """Whether one split can give both their timestamps and their lines."""
        own, other = self.origin, before.origin
        if (own.layout, own.keyspace, own.clock) != (other.layout, other.keyspace, other.clock + CLOCK_STEP):
            return False
        if own.layout.format == "parquet":
            return own.line == other.line + 1 and self.row.schema == before.row.schema
        if own.layout.columns:
            return own.line == before.last_line and before.reject.text.endswith("\n")
        is_closed = before.reject.text.endswith(";" if own.layout.content is Content.CQL else "}")
        return own.line > before.last_line and is_closed


def _stretches(records: list[_Record]) -> Iterator[list[_Record]]:
    """Of those that were neighbours in their file."""
    stretch, size = list[_Record](), 0
    for record in records:
        if stretch and not (size < splits.SPLIT_BYTES and record.follows(stretch[-1])):
            yield stretch
            stretch, size = [], 0
        stretch.append(record)
        size += len(record.reject.text)
    yield stretch


def _joined(stretch: list[_Record]) -> bytes:
    """Each at the line and column that it had."""
    gaps = (
        b"\n" * (record.origin.line - before.last_line) + b" " * (record.origin.column - 1)
        for before, record in pairwise(stretch)
    )
    return b"".join(gap + record.reject.data for gap, record in zip([b"", *gaps], stretch, strict=True))

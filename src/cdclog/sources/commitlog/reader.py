"""Reads a task's splits of segments into mutations."""

import io
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from pydantic import TypeAdapter

from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import numbers
from cdclog.engine.mutation_keys import as_fragments
from cdclog.sources.bad_records import BadRecord, Origin
from cdclog.sources.base import ReadContext, TableBatch
from cdclog.sources.commitlog import segment
from cdclog.sources.commitlog.decoder import Decoder
from cdclog.sources.commitlog.mutations import MutationBuilder, without_empty_ranges
from cdclog.sources.commitlog.parts import Parts
from cdclog.sources.commitlog.segment import CutShortError, Header, Position, SegmentError
from cdclog.sources.commitlog.tables import Tables
from cdclog.sources.splits import Split


@dataclass(frozen=True)
class SectionScan:
    """What a split needs beside its range of bytes, which holds whole sections."""

    header: Header
    plain: int  # the plain offset of the first
    may_be_torn: bool = False  # the last is the last that its node wrote before it crashed


SCAN_JSON = TypeAdapter(SectionScan)
_Writes = tuple[int, ...]  # for each of an entry's writes, the id of its table


def torn_warning(location: str, error: SegmentError) -> str:
    return f"{location}: offset {error.offset}: its node stopped while writing this, so the segment ends here"


class SegmentReader:
    """Replicas log the same bytes, so an entry that the task has met already is counted and not decoded."""

    def __init__(self, context: ReadContext) -> None:
        self._tables, self._run = Tables(context.schema), context.run
        self._bad_records, self._metrics = context.bad_records, context.metrics
        self._seen: dict[bytes, _Writes] = context.memo

    def read(self, split: Split) -> Iterator[TableBatch]:
        errors, entries, mutations = dict[int, str](), dict[int, bytes](), dict[int, bytes]()
        copies: list[_Writes] = []
        for offset, entry, mutation in self._entries(split, copies, errors):
            if mutation is None:
                errors[offset] = "this mutation is damaged: its checksum is wrong"
            else:
                entries[offset], mutations[offset] = entry, mutation

        decoded = (decoder := Decoder(self._tables)).decode(mutations)
        errors |= decoder.errors
        batches = self._mutations(decoded, split, errors)
        self._remember(entries, batches)
        repeats = Counter(chain.from_iterable(copies))
        self._metrics.repeats.update(repeats)
        self._metrics.records += repeats.total()
        if skipped := Counter(
            {str(uuid.UUID(bytes=id_)): count for id_, count in Counter(decoder.skipped).items()}
        ):
            self._metrics.skipped.setdefault(split.source.name, Counter()).update(skipped)
        for number, (offset, cause) in enumerate(sorted(errors.items())):
            origin = Origin.of(split, number, (offset, 0))
            bad = BadRecord(split.first_statement, split.source.name, offset, 0, cause, origin)
            self._bad_records.add(bad, b"")  # Its bytes may be another table's.
        yield from batches

    def _entries(
        self, split: Split, copies: list[_Writes], errors: dict[int, str]
    ) -> Iterator[tuple[int, bytes, bytes | None]]:
        scan, begin = SCAN_JSON.validate_python(split.scan), split.start.offset
        stream, end = io.BytesIO(split.text()), begin + split.size
        for section in segment.sections(stream, end, scan.header, Position(begin, scan.plain)):
            try:
                yield from segment.entries(
                    section, segment.plain_body(section, scan.header), self._seen, copies
                )
            except SegmentError as error:
                if isinstance(error, CutShortError) and scan.may_be_torn and section.end.in_file >= end:
                    self._metrics.notes.add(torn_warning(split.source.name, error))
                else:
                    errors[error.offset] = str(error)

    def _mutations(self, decoded: list[Parts], split: Split, errors: dict[int, str]) -> list[TableBatch]:
        """An entry is taken or refused whole, whichever of its tables is at fault."""
        built, statement = [], split.first_statement
        for parts in decoded:
            builder = MutationBuilder(parts, self._metrics.notes)
            built.append((parts, rows := builder.build(self._run, statement)))
            statement = rows["statement"][-1].as_py() + 1
            errors.update(builder.errors | errors)
        found = []
        for parts, rows in built:
            rows = rows.filter(~np.isin(numbers(rows["line"]), list(errors))) if errors else rows
            if len(rows := without_empty_ranges(parts, rows)):
                found.append(TableBatch(parts.format.table, as_fragments(parts.format.table, rows)))
        return found

    def _remember(self, entries: dict[int, bytes], batches: list[TableBatch]) -> None:
        writes: dict[int, _Writes] = {}
        for table, rows, _ in batches:
            offsets, one = numbers(rows["line"])[arrays.run_starts(numbers(rows["statement"]))], (table.id,)
            self._metrics.records += len(offsets)
            for offset in offsets.tolist():
                writes[offset] = writes[offset] + one if offset in writes else one
        self._seen.update(zip(map(entries.__getitem__, writes), writes.values(), strict=True))

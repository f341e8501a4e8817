"""Finds a write's text again, for a fault that shows only after it was parsed."""

from __future__ import annotations

import bisect
from dataclasses import dataclass, field

from cdclog.sources.bad_records import BadRecord
from cdclog.sources.formats.csv import CsvSplitter
from cdclog.sources.formats.json import JsonSplitter
from cdclog.sources.formats.parquet import row_texts
from cdclog.sources.splits import Content, Split
from cdclog.sources.statements.reader import statements_in


@dataclass
class RecordLookup:
    """Quick if asked in the order of the statements, as it holds one split's texts."""

    splits: list[Split]
    _held: tuple[Split, list[tuple[int, bytes]]] | None = field(default=None, repr=False)

    def fault(self, statement: int, line: int, cause: str) -> tuple[BadRecord, bytes]:
        split = split_of(self.splits, statement)
        if split.scan:  # A cluster may no longer give the same rows.
            return BadRecord(statement, split.source.name, line, 1, cause), b""
        if not self._held or self._held[0] is not split:
            self._held = split, _texts(split)
        column, text = self._held[1][statement - split.first_statement]
        return BadRecord(statement, split.source.name, line, column, cause), text


def split_of(splits: list[Split], statement: int) -> Split:
    return splits[bisect.bisect_right(splits, statement, key=lambda split: split.first_statement) - 1]


def _texts(split: Split) -> list[tuple[int, bytes]]:
    """Each with the column that it starts in."""
    layout = split.source.layout
    if layout.content in (Content.CQL, Content.STATEMENTS):
        return [(column, text) for _, column, text in statements_in(split, split.text())]
    if layout.format == "json":
        return [(column, text) for _, column, text in JsonSplitter(layout).records(split.start, split.text())]
    texts = (
        row_texts(split)
        if layout.format == "parquet"
        else CsvSplitter(layout).records(split.text()).to_pylist()
    )
    return [(1, text) for text in texts]

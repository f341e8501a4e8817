"""Looks up a record's original text, for one that is rejected only after it was parsed."""

import bisect
from dataclasses import dataclass, field

from cdclog.sources.bad_records import BadRecord, Origin
from cdclog.sources.registry import source_class
from cdclog.sources.splits import Content, Split


@dataclass
class RecordLookup:
    """Quick if asked in the order of the statements, as it caches one split's texts."""

    splits: list[Split]
    _cached: tuple[Split, list[tuple[int, bytes]] | None] | None = field(default=None, repr=False)

    def bad_record(self, statement: int, line: int, cause: str) -> tuple[BadRecord, bytes]:
        split = split_of(self.splits, statement)
        if not self._cached or self._cached[0] is not split:
            self._cached = split, source_class(split.kind).original_records(split)
        records, number = self._cached[1], statement - split.first_statement
        column, text = (
            (int(split.source.layout.content is not Content.MUTATIONS), b"")
            if records is None
            else records[number]
        )
        origin = Origin.of(split, number, (line, column), was_parsed=True)
        return BadRecord(statement, split.source.name, line, column, cause, origin), text


def split_of(splits: list[Split], statement: int) -> Split:
    return splits[bisect.bisect_right(splits, statement, key=lambda split: split.first_statement) - 1]

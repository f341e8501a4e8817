"""The smallest parts of a write, and what a partition holds after any list of them."""

from dataclasses import dataclass
from enum import Enum, auto

from tests.support.model.ranges import disjoint, position

# Stands where a clustering key would. The one row of a table without clustering columns has the key ().
STATIC = "static"


class Kind(Enum):
    MARKER = auto()
    CELL = auto()
    ELEMENT = auto()
    COLLECTION_DELETE = auto()
    ROW_DELETE = auto()
    RANGE_DELETE = auto()
    PARTITION_DELETE = auto()


@dataclass(frozen=True)
class Change:
    kind: Kind
    timestamp: int
    row: object = None
    column: object = None
    key: object = None  # an element's key, or the range that is deleted
    value: object = None  # None is a tombstone
    ttl: int = 0  # 0 is no TTL

    @property
    def logged_at(self):
        return self.timestamp + 1 if self.kind is Kind.COLLECTION_DELETE else self.timestamp

    @property
    def is_write(self):
        """Whether the change makes an insert or update row, as opposed to a delete row."""
        return self.kind not in (Kind.ROW_DELETE, Kind.RANGE_DELETE, Kind.PARTITION_DELETE)

    @property
    def precedence(self):
        if self.value is None:
            return (self.timestamp, True)
        # Expiry counts from the timestamp, so among equal timestamps the greatest TTL expires last.
        return (self.timestamp, False, self.ttl, self.value.raw)

    def is_live(self, now):
        return self.value is not None and (self.ttl == 0 or now < self.timestamp + self.ttl * 1_000_000)

    def deletes_row(self, table, row):
        match self.kind:
            case Kind.PARTITION_DELETE:
                return True
            case Kind.RANGE_DELETE:
                return row != STATIC and self.key.covers(table, row)
        return self.kind is Kind.ROW_DELETE and self.row == row


def merge(changes):
    """Keep one winner per target. Only a collection's own tombstone drops the data that it covers."""
    winners = {}
    for change in sorted(changes, key=lambda change: change.precedence):
        winners[change.kind, change.row, change.column, change.key] = change

    def is_cleared(change):
        tombstone = winners.get((Kind.COLLECTION_DELETE, change.row, change.column, None))
        return change.kind is Kind.ELEMENT and tombstone and change.timestamp <= tombstone.timestamp

    ranges = disjoint([(c.key, c.timestamp) for c in winners.values() if c.kind is Kind.RANGE_DELETE])
    others = [c for c in winners.values() if c.kind is not Kind.RANGE_DELETE and not is_cleared(c)]
    return others + [Change(Kind.RANGE_DELETE, timestamp, key=span) for span, timestamp in ranges]


def rows_of(table, changes):
    """The rows that the changes name: the static row first, then clustering order."""
    rows = {change.row for change in changes} - {None}
    clustered = sorted(rows - {STATIC}, key=lambda row: position(table, row))
    return [STATIC, *clustered] if STATIC in rows else clustered


class Snapshot:
    """What a read at `now` finds in a partition that has received `changes`."""

    def __init__(self, table, changes, now):
        merged = merge(changes)
        self.live = [
            change
            for change in merged
            if change.is_live(now)
            and not any(d.timestamp >= change.timestamp and d.deletes_row(table, change.row) for d in merged)
        ]

    def exists(self, row):
        return any(change.row == row for change in self.live)

    def elements(self, row, column):
        """Key to value, in key order."""
        found = {c.key: c.value for c in self.live if c.row == row and c.column == column}
        return dict(sorted(found.items()))

    def value(self, row, column):
        if not column.multicell:
            return next((c.value for c in self.live if c.row == row and c.column == column), None)
        elements = self.elements(row, column)
        return column.type.of_elements(elements) if elements else None

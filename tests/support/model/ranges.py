"""Clustering order, and ranges of rows as pairs of positions between rows."""

from dataclasses import dataclass, field
from functools import total_ordering
from itertools import pairwise

BEFORE, AT, AFTER = -1, 0, 1


@total_ordering
@dataclass(frozen=True)
class _Descending:
    value: object

    def __lt__(self, other):
        return other.value < self.value


@dataclass(frozen=True, order=True)
class Position:
    """A row, or the place just before or after all the rows that share a prefix."""

    rank: tuple = field(repr=False)
    prefix: tuple = field(compare=False)
    side: int = field(compare=False)


def position(table, prefix, side=AT):
    parts = zip(table.clustering_key, prefix, strict=False)
    rank = [(AT, _Descending(value) if column.descending else value) for column, value in parts]
    return Position((*rank, (side,)), prefix, side)


@dataclass(frozen=True)
class Range:
    start: Position
    end: Position

    def covers(self, table, row):
        return self.start < position(table, row) < self.end

    def only_row(self, table):
        """The key of the row, if the bounds are both that one full key."""
        prefix = self.start.prefix
        return prefix if prefix == self.end.prefix and len(prefix) == len(table.clustering_key) else None


def selected_ranges(table, prefix, slices):
    """The disjoint ranges of rows that start with `prefix` and satisfy every slice."""
    ranges = [_all_under(table, prefix)]
    for relation in slices:
        overlaps = [
            Range(max(ours.start, theirs.start), min(ours.end, theirs.end))
            for ours in ranges
            for theirs in _per_column(table, prefix, relation)
        ]
        ranges = [overlap for overlap in overlaps if overlap.start < overlap.end]
    return [fused for fused, _ in disjoint([(each, 0) for each in ranges])]


def _all_under(table, prefix):
    return Range(position(table, prefix, BEFORE), position(table, prefix, AFTER))


def _per_column(table, prefix, relation):
    """(a, b) >= (1, 2) means a > 1, or a = 1 and b >= 2."""
    [values] = relation.operands
    for index, column in enumerate(relation.columns):
        whole = _all_under(table, prefix + values[:index])
        edge = _all_under(table, prefix + values[: index + 1])
        inclusive = "=" in relation.operator and index == len(values) - 1
        if (">" in relation.operator) != column.descending:
            yield Range(edge.start if inclusive else edge.end, whole.end)
        else:
            yield Range(whole.start, edge.end if inclusive else edge.start)


def disjoint(deletes):
    """Cut (range, timestamp) pairs at every bound, give each piece to the newest, and fuse equals."""
    cuts = sorted({bound for span, _ in deletes for bound in (span.start, span.end)})
    pieces = []
    for start, end in pairwise(cuts):
        covering = [timestamp for span, timestamp in deletes if span.start <= start and end <= span.end]
        if not covering:
            continue
        newest = max(covering)
        if pieces and pieces[-1][0].end == start and pieces[-1][1] == newest:
            start = pieces.pop()[0].start
        pieces.append((Range(start, end), newest))
    return pieces

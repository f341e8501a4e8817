"""Digests of what a current or history table must hold, worked out from the cells, and of what it does hold.

A row's digest is a sum over its cells. A version counts as that digest, times one of its key, times the
difference between the hashes of its start and its end. Those add up however time is cut into versions, so
no version has to be built: each cell counts by itself, for as long as it lives.
"""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql import types
from cdclog.cql.schema.model import Column, Table
from cdclog.cql.types import CqlType, MapType, Native, TupleType, UserType, is_multi_cell, is_multi_cell_list
from cdclog.quality.log_batch.arrays import (
    Bools,
    Ints,
    Words,
    is_set,
    is_true,
    items_of,
    order_of,
    run_starts,
    spread,
)
from cdclog.quality.log_batch.digests import combined, digests, totals, weight
from cdclog.quality.log_batch.order import comparable
from cdclog.quality.reference.cells import ColumnCells
from cdclog.quality.reference.history import History
from cdclog.quality.reference.mutations import MARKER
from cdclog.times import FOREVER

_EXISTS, _EXPIRY = weight(MARKER), weight(MARKER, MARKER)
_LONGEST_PLAIN = 80  # digits; no fixed precision has so many


def _by_number(values: pa.Array, type_: CqlType) -> Words:
    """Digests in which a decimal counts by its value, whether it is text or has a fixed scale."""
    if Native("decimal") not in types.parts(type_):
        return digests(values)
    if isinstance(type_, Native):
        texts = values.cast(pa.string())
        if (is_scientific := is_true(pc.match_substring(texts, "e", ignore_case=True))).any():
            numbers = map(Decimal, texts.filter(is_scientific).to_pylist())
            plain = [f"{n:f}" if abs(n.adjusted()) < _LONGEST_PLAIN else str(n or 0) for n in numbers]
            texts = pc.replace_with_mask(texts, is_scientific, pa.array(plain))
        texts = pc.if_else(
            pc.match_substring(texts, "."), pc.utf8_rtrim(pc.utf8_rtrim(texts, "0"), "."), texts
        )
        return digests(pc.if_else(pc.equal(texts, "-0"), "0", texts))
    if isinstance(type_, TupleType | UserType):
        found = combined(*map(_by_number, values.flatten(), type_.items))
    else:
        counts, items = items_of(values)
        found = totals(combined(_by_number(items, _item_type(type_)), spread(counts)[1]), counts)
    return (found | np.uint64(1)) * is_set(values)


def _item_type(type_: CqlType) -> CqlType:
    assert not isinstance(type_, Native | TupleType | UserType)
    return TupleType((type_.key, type_.value)) if isinstance(type_, MapType) else type_.element


def _elements(values: pa.Array, type_: CqlType) -> tuple[Ints, Words]:
    """How many cells each value of a multi-cell column has, and their digests."""
    if isinstance(type_, UserType):
        fields = enumerate(zip(values.flatten(), type_.items, strict=True))
        found = np.stack([_by_number(field, own) * weight(n) for n, (field, own) in fields], axis=1)
        return (found != 0).sum(axis=1), found[found != 0]
    counts, items = items_of(values)
    return counts, _by_number(items, _item_type(type_))


def key_digests(table: Table, values: Mapping[int, pa.Array], tokens: Ints) -> Words:
    """`values` are by column id."""
    key = (_by_number(values[column.id], column.type) for column in table.current.columns if column.is_key)
    return combined(tokens, *key) | np.uint64(1)


def row_digests(table: Table, values: Mapping[int, pa.Array], size: int, expiry: Ints | None) -> Words:
    """Only the current table has an `expiry`, and only there does the order of a list count."""
    found = np.full(size, _EXISTS) if expiry is None else _EXISTS + _EXPIRY * combined(expiry)
    for column in (column for column in table.current.columns if not column.is_key):
        if is_multi_cell(column.type):
            counts, cells = _elements(values[column.id], column.type)
            if expiry is not None and is_multi_cell_list(column.type):
                cells = combined(cells, spread(counts)[1])
            is_empty = is_set(values[column.id]) & (counts == 0)  # which must be null
            found += weight(column.id) * (totals(cells, counts) + is_empty)
        else:
            found += weight(column.id) * _by_number(values[column.id], column.type)
    return found


def duration(start: Ints, end: Ints) -> Words:
    return combined(end) - combined(start)


class _Spans(NamedTuple):
    """Each has a mutation, in the timeline's order, that says which base row it is of."""

    mutation: Ints
    start: Ints
    end: Ints


class ExpectedRows:
    """Results have an entry for each mutation of the timeline. Only their sum by partition has a meaning."""

    def __init__(self, history: History) -> None:
        self._history, self._timeline = history, history.timeline
        self._table = self._timeline.mutations.table

    @cached_property
    def _keys(self) -> Words:
        timeline, table = self._timeline, self._table
        is_first = run_starts(timeline.place)
        rows = timeline.source[is_first]
        values = {c.id: timeline.mutations.values(c).take(rows) for c in table.current.columns if c.is_key}
        return np.asarray(
            key_digests(table, values, timeline.mutations["token"][rows])[np.cumsum(is_first) - 1]
        )

    @cached_property
    def _is_static(self) -> Bools:
        timeline, key = self._timeline, self._table.current.clustering_key
        return (
            ~is_set(timeline.mutations.values(key[0]))[timeline.source]
            if key
            else np.zeros(len(timeline), bool)
        )

    def _columns(self) -> Iterator[tuple[Column | None, ColumnCells]]:
        yield None, self._history.markers
        yield from ((c, self._history.cells[c.id]) for c in self._table.current.columns if not c.is_key)

    def _digests(self, column: Column, cells: ColumnCells, live: Ints, in_order: bool = False) -> Words:
        timeline, type_ = self._timeline, column.type
        values, rows = timeline.mutations.values(column), timeline.source[cells.mutation[live]]
        if not is_multi_cell(type_):
            has_decimals = Native("decimal") in types.parts(type_)
            return _by_number(values.take(rows), type_) if has_decimals else cells.digest[live]
        if not is_multi_cell_list(type_):
            counts, found = _elements(values, type_)
            return np.asarray(found[(np.cumsum(counts) - counts)[rows] + cells.nth[live]])
        counts, entries = items_of(values)
        keys, items = entries.take((np.cumsum(counts) - counts)[rows] + cells.nth[live]).flatten()
        found = _by_number(items, _item_type(type_))
        if not (in_order and len(live)):
            return found
        place = timeline.place[cells.mutation[live]]
        order = order_of(place, np.asarray(pc.rank(comparable(keys, types.TIMEUUID))))
        nth = np.empty(len(live), np.int64)
        nth[order] = np.arange(len(live)) - np.searchsorted(place[order], place[order])
        return combined(found, nth)

    def current(self, now: int) -> Words:
        """Of the rows as every write leaves them, with what has expired by `now` left out."""
        timeline, size = self._timeline, len(self._timeline)
        # By the first mutation of each base row.
        first = np.maximum.accumulate(np.arange(size) * run_starts(timeline.place))
        digest, expiry, marker_expiry = (
            np.zeros(size, np.uint64),
            np.full(size, FOREVER),
            np.full(size, FOREVER),
        )
        has_value, exists = np.zeros(size, bool), np.zeros(size, bool)
        for column, cells in self._columns():
            is_live = (cells.digest != 0) & (cells.ended_by == timeline.never)
            live = np.flatnonzero(is_live & (timeline.expiry[cells.mutation] > now))
            rows, expires = first[cells.mutation[live]], timeline.expiry[cells.mutation[live]]
            exists[rows] = True
            np.minimum.at(expiry if column else marker_expiry, rows, expires)
            if column:
                has_value[rows] = True
                np.add.at(digest, rows, weight(column.id) * self._digests(column, cells, live, in_order=True))
        expiry = np.where(has_value, expiry, marker_expiry)

        statics, others = (
            np.flatnonzero(exists & (self._is_static == is_static)) for is_static in (True, False)
        )
        static_of = np.full(size, -1)
        static_of[timeline.partition[statics]] = statics
        joined = others[static_of[timeline.partition[others]] >= 0]
        own = static_of[timeline.partition[joined]]
        digest[joined] += digest[own]
        expiry[joined] = np.minimum(expiry[joined], expiry[own])
        exists[own] = False
        return np.asarray(self._keys * (digest + _EXISTS + _EXPIRY * combined(expiry)) * exists)

    def history(self, since: Ints, until: Ints) -> Words:
        """Of the rows' versions between two times, which are given for each mutation."""
        timeline, size = self._timeline, len(self._timeline)
        until = np.maximum(until, since)
        born = np.clip(timeline.time, since, until)
        terms, last_end, hashed = np.zeros(size, np.uint64), born.copy(), combined(born)
        statics: list[tuple[_Spans, Words]] = []
        for column, cells in self._columns():
            own = cells.mutation
            ends = np.minimum(np.minimum(timeline.batch_time[cells.ended_by], timeline.ends[own]), until[own])
            live = np.flatnonzero((cells.digest != 0) & (born[own] < ends))
            own, ends = own[live], ends[live]
            np.maximum.at(last_end, own, ends)
            if column:
                digest = weight(column.id) * self._digests(column, cells, live)
                np.add.at(terms, own, digest * (combined(ends) - hashed[own]))
                is_static = self._is_static[own]
                statics.append(
                    (_Spans(own[is_static], born[own[is_static]], ends[is_static]), digest[is_static])
                )

        rows = _disjoint(timeline.place, _Spans(np.arange(size), born, last_end))
        terms[rows.mutation] += _EXISTS * duration(rows.start, rows.end)
        terms *= self._keys
        if (is_static := self._is_static[rows.mutation]).any():
            terms += self._joined(
                _Spans(*(a[~is_static] for a in rows)), _Spans(*(a[is_static] for a in rows)), statics
            )
        return terms

    def _joined(self, rows: _Spans, alone: _Spans, cells: list[tuple[_Spans, Words]]) -> Words:
        """Static cells count in each row of their partition, and as a row alone only if it has none."""
        partition, terms = self._timeline.partition, np.zeros(len(self._timeline), np.uint64)
        terms[rows.mutation] = self._keys[rows.mutation] * _within(partition, cells, rows)
        order = order_of(partition[rows.mutation], rows.start)
        occupied = _disjoint(partition, _Spans(*(array[order] for array in rows)))
        static_key = np.zeros(len(partition), np.uint64)
        static_key[partition[alone.mutation]] = self._keys[alone.mutation]
        hidden = _within(partition, [*cells, (alone, np.full(len(alone.mutation), _EXISTS))], occupied)
        terms[occupied.mutation] -= static_key[partition[occupied.mutation]] * hidden
        return terms


def _disjoint(owner: Ints, spans: _Spans) -> _Spans:
    """What each adds to the earlier ones of its owner. They are sorted by owner and start."""
    own, (ends, rank) = owner[spans.mutation], np.unique(spans.end, return_inverse=True)
    reach = ends[np.maximum.accumulate(own * len(ends) + rank) - own * len(ends)]
    start = np.where(run_starts(own), spans.start, np.maximum(spans.start, np.roll(reach, 1)))
    return _Spans(*(array[start < spans.end] for array in (spans.mutation, start, spans.end)))


def _within(owner: Ints, cells: list[tuple[_Spans, Words]], wanted: _Spans) -> Words:
    """For each wanted span, the sum of its owner's digests, each times the duration that it overlaps."""
    spans, none = [*(own for own, _ in cells), wanted], np.zeros(len(wanted.start), np.uint64)
    owners = np.concatenate([owner[own.mutation] for own in spans for _ in range(2)])
    times = np.concatenate([edge for own in spans for edge in (own.start, own.end)])
    steps = np.concatenate([*(step for _, digest in cells for step in (digest, -digest)), none, none])
    order, so_far = order_of(owners, times), np.empty(len(times), np.uint64)
    hashed = combined(times[order])
    so_far[order] = hashed * np.cumsum(steps[order]) - np.cumsum(hashed * steps[order])
    start, end = np.split(so_far[len(times) - 2 * len(none) :], 2)
    return end - start

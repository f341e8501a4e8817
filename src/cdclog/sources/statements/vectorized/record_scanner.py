"""Scans statement records with NumPy, for the JSON strings, numbers and booleans that vary between them.

What is left of a record is its query, which the JSON parser checks. So only the literals are checked here.
"""

import json
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql.parser.token_stream import MAX_DEPTH
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Bools, Ints
from cdclog.sources.statements.record_fields import VERDICT_FIELDS
from cdclog.sources.statements.vectorized.fragments import Fragments, QuotedText, Spelling, merged
from cdclog.sources.tabular import casts

MARKER = b"\0"  # which JSON cannot hold

_decode = json.JSONDecoder().raw_decode
_BARE = r"^(-?(0|[1-9]\d*)(\.\d+)?([eE]-?\d+)?|true|false)$"
# These decide what a record means, so their values stay in its query.
_FIXED_FIELDS = ("cql", "keyspace", *VERDICT_FIELDS)
# How deep the keys of a bound map lie, under each of the fields that can hold one.
_MAP_DEPTHS = {"values": 3, "batch": 5}


class ScannedRecords(QuotedText):
    """`field_names` are those of the user types, which unlike a map's keys are part of a query."""

    def __init__(self, text: bytes, begins: Ints, ends: Ints, field_names: set[str]) -> None:
        super().__init__(text)
        self.begins, self.ends, self._field_names = begins, ends, field_names
        self._is_doubtful = np.zeros(len(begins), bool)
        self._backslashes = self.find(b"\\")
        self.edges = self._string_edges()

    def fragments(self) -> Fragments:
        """One for each record."""
        opens, closes = self.edges[0::2], self.edges[1::2]
        after = self.after_space(closes)
        is_key = self.byte_at(after) == ord(":")
        keys = arrays.slices(self.data, opens[is_key] + 1, closes[is_key] - 1)
        fixed = self.after_space(after[is_key][_is_in(keys, _FIXED_FIELDS)] + 1)
        is_literal = ~is_key & ~np.isin(opens, fixed, kind="table")
        is_literal[is_key] = self._is_map_key(keys, self._depths(opens[is_key]))

        bare_starts, bare_stops = self.bare_literals()
        varies = ~np.isin(bare_starts, fixed)
        starts = merged(opens[is_literal], bare_starts[varies])
        stops = merged(closes[is_literal], bare_stops[varies])
        is_string = self.data[starts] == ord('"')
        starts, stops = starts + is_string, stops - is_string
        return Fragments(
            statement=np.arange(len(self.begins)),
            queries=self.queries(self.begins, self.ends, starts, stops, MARKER),
            first_literal=np.searchsorted(starts, self.begins),
            literals=self._literals(starts, stops, is_string),
            spellings=np.where(is_string, Spelling.JSON_QUOTED, Spelling.JSON_BARE),
            is_doubtful=self._is_doubtful,
        )

    def _record_at(self, positions: Ints) -> Ints:
        return np.searchsorted(self.begins, positions, "right") - 1

    def _doubt(self, positions: Ints) -> None:
        self._is_doubtful[self._record_at(positions)] = True

    def _string_edges(self) -> Ints:
        quotes, backslashes = self.find(b'"'), self._backslashes
        if len(backslashes):
            index = np.arange(len(backslashes))
            nth_in_run = index - np.maximum.accumulate(index * arrays.run_starts(backslashes - index))
            quotes = quotes[~np.isin(quotes, backslashes[nth_in_run % 2 == 0] + 1, kind="table")]
        # A string that is never closed must not run on into the next record.
        counts = np.diff(np.searchsorted(quotes, self.begins), append=len(quotes))
        self._is_doubtful |= (is_odd := counts % 2 == 1)
        edges: Ints = quotes[np.repeat(~is_odd, counts)]
        edges[1::2] += 1
        return edges

    def _depths(self, positions: Ints) -> Ints:
        """How many arrays and objects enclose each."""
        folded = self.data | np.uint8(ord(" "))  # [ and ] become { and }
        brackets = np.flatnonzero((folded == ord("{")) | (folded == ord("}")))
        brackets = brackets[self.is_outside(brackets)]
        total = arrays.offsets_of(np.where(folded[brackets] == ord("{"), 1, -1))
        before = total[np.searchsorted(brackets, self.begins)]
        # Whether the JSON parser reaches its limit depends on where it is called from.
        self._doubt(brackets[total[1:] - before[self._record_at(brackets)] > MAX_DEPTH])
        return np.asarray(total[np.searchsorted(brackets, positions)] - before[self._record_at(positions)])

    def _is_map_key(self, keys: pa.Array, depth: Ints) -> Bools:
        is_map_key = np.zeros(len(keys), bool)
        if (depth < min(_MAP_DEPTHS.values())).all():
            return is_map_key
        field = np.maximum.accumulate(np.arange(len(keys)) * (depth == 1))
        for name, least in _MAP_DEPTHS.items():
            is_map_key |= _is_in(keys, [name])[field] & (depth >= least)
        return is_map_key & ~_is_in(keys, self._field_names)

    def _literals(self, starts: Ints, stops: Ints, is_string: Bools) -> pa.Array:
        """Doubts the records in which one is not JSON, since an unused one is never converted."""
        controls = np.flatnonzero(self.data < ord(" "))
        self._doubt(controls[~self.is_outside(controls)])
        found = casts.decoded(arrays.slices(self.data, starts, stops))
        self._doubt(starts[list(found.errors)])

        has_leading_zero = (self.byte_at(starts) == ord("0")) & (stops - starts > 1)
        is_whole = casts.is_true(pc.ascii_is_decimal(found.values)) & ~has_leading_zero
        others = np.flatnonzero(~is_string & ~is_whole)
        is_valid = casts.is_true(pc.match_substring_regex(found.values.take(others), _BARE))
        self._doubt(starts[others[~is_valid]])

        if len(self._backslashes):
            escaped = np.flatnonzero(np.diff(np.searchsorted(self._backslashes, [starts, stops]), axis=0))
            plain = casts.each_distinct(found.values.take(escaped), _unescaped, pa.string())
            found = casts.patch(found.values, escaped, plain)
            self._doubt(starts[list(found.errors)])
        return found.values.fill_null("").view(pa.binary())


def _is_in(keys: pa.Array, names: Collection[str]) -> Bools:
    return np.asarray(pc.is_in(keys, pa.array(list(names), pa.binary())))


def _unescaped(text: str) -> bytes:
    """Raises ValueError, for half of a surrogate pair too."""
    return str(_decode(f'"{text}"')[0]).encode()

"""Converts a log's values to digests, which compare a column at a time, or to Python data, which is slow."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql import types
from cdclog.cql.types import CqlType, MapType, Native, SetType, TupleType, UserType, Value
from cdclog.cql.values.json_values import to_text
from cdclog.cql.values.sort_keys import sort_key
from cdclog.quality.log_batch.arrays import (
    Bools,
    Ints,
    Words,
    bytes_of,
    integers,
    is_set,
    is_true,
    items_of,
    mask,
    spread,
)

MAX_SHOWN_CHARACTERS = 160

_ODD = np.uint64(0x9E3779B97F4A7C15)
_LAST_EXACT_MILLISECOND = (2**63 - 1) // 1000


def combined(*parts: Words | Ints) -> Words:
    """One digest of several words, in their order. Each round is SplitMix64's."""
    state = np.zeros(len(parts[0]), np.uint64)
    for part in parts:
        state *= _ODD  # Or else a number and a digest could swap places unnoticed.
        state += part.view(np.uint64) + _ODD
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            state ^= state >> np.uint64(shift)
            state *= np.uint64(factor)
        state ^= state >> np.uint64(31)
    return state


def digests(values: pa.Array) -> Words:
    """Equal for equal values of any type, and zero for null only. NaN equals NaN, and -0.0 is not 0.0."""
    return np.asarray((combined(_words(values)) | np.uint64(1)) * is_set(values), np.uint64)


def identities(values: pa.Array, type_: CqlType) -> Words:
    """Digests of clustering keys and element keys, where the decimals 1.0 and 1.00 name the same thing."""
    if Native("decimal") in types.parts(type_):
        keys = [None if value is None else sort_key(value, type_) for value in as_python(values, type_)]
        return digests(pa.array(keys, pa.binary()))
    return digests(values)


def _words(values: pa.Array) -> Words:
    type_ = values.type
    if pa.types.is_struct(type_):
        return combined(*map(digests, values.flatten()))
    if pa.types.is_nested(type_):
        counts, items = items_of(values)
        return _totals(combined(digests(items), spread(counts)[1]), counts)
    if pa.types.is_string(type_) or pa.types.is_binary(type_):
        starts, lengths, data = bytes_of(values)
        counts = -(-lengths // 8)
        owners, nth = spread(counts)
        words: Words = np.ndarray(len(data) - 7, "<u8", data.data, strides=(1,))[starts[owners] + 8 * nth]
        left = lengths[owners] - 8 * nth
        # The shift drops the bytes that belong to the next string.
        return _totals(combined(words << (8 * np.maximum(8 - left, 0)).view(np.uint64), left), counts)
    if pa.types.is_floating(type_):
        numbers = np.asarray(values.fill_null(0), np.float64)
        return np.where(np.isnan(numbers), np.nan, numbers).view(np.uint64)
    return integers(values).view(np.uint64)


def _totals(words: Words, counts: Ints) -> Words:
    running = np.zeros(len(words) + 1, np.uint64)
    np.cumsum(words, out=running[1:])
    ends = np.cumsum(counts)
    return np.asarray(running[ends] - running[ends - counts])


@dataclass(frozen=True)
class DigestedCells:
    """Cells of row changes. Both digests include the change, so cells of two changes never match."""

    change: Ints
    key: Words
    entry: Words  # the key with its value

    def changes_with(self, chosen: Bools, size: int) -> Bools:
        return mask(size, self.change[chosen])


class Elements:
    """The cells of a column of collections or user types, as digests that set operations can compare."""

    def __init__(self, values: pa.Array, type_: CqlType) -> None:
        if isinstance(type_, UserType):
            fields = values.flatten()
            is_live = np.stack([is_set(field) for field in fields], axis=1)
            self._counts = is_live.sum(axis=1)
            self._keys = digests(pa.array(np.nonzero(is_live)[1]))
            contents = np.stack([digests(field) for field in fields], axis=1)[is_live]
            self._entries = combined(self._keys, contents)
        else:
            self._counts, items = items_of(values)
            keys, mapped = (items, None) if isinstance(type_, SetType) else items.flatten()
            self._keys = identities(keys, types.element_key_type(type_))
            self._entries = self._keys if mapped is None else combined(self._keys, digests(mapped))
        self._starts = np.cumsum(self._counts) - self._counts

    def cells(self, rows: Ints, changes: Ints | None = None) -> DigestedCells:
        """The cells of these rows, which are one for each row change unless `changes` says whose they are."""
        owner, nth = spread(self._counts.take(rows, mode="clip") * (rows >= 0))
        change, item = owner if changes is None else changes[owner], self._starts[rows[owner]] + nth
        salt = change.view(np.uint64) * _ODD
        return DigestedCells(change, self._keys[item] + salt, self._entries[item] + salt)


def among(words: Words, others: Words) -> Bools:
    return is_true(pc.is_in(words, pa.array(others)))


def as_python(values: pa.Array, type_: CqlType) -> list[Value]:
    """The values as `cql.types` describes them."""
    found: list[Value]
    match type_:
        case Native(name="timestamp"):
            found = [_milliseconds(micros) for micros in integers(values).tolist()]
        case Native(name="date"):
            found = integers(values).tolist()
        case Native():
            found = values.to_pylist()
        case TupleType() | UserType():
            fields = zip(*map(as_python, values.flatten(), type_.items), strict=True)
            found = [{types.slot(n): field for n, field in enumerate(row)} for row in fields]
        case _:
            counts, items = items_of(values)
            if isinstance(type_, MapType):
                pairs = zip(*map(as_python, items.flatten(), (type_.key, type_.value)), strict=True)
                elements = iter([{"key": key, "value": value} for key, value in pairs])
            else:
                elements = iter(as_python(items, type_.element))
            found = [list(islice(elements, count)) for count in counts.tolist()]
    return [value if present else None for value, present in zip(found, is_set(values), strict=True)]


def _milliseconds(micros: int) -> int:
    """Timestamps beyond the reach of microseconds are stored, in order, between the whole milliseconds."""
    whole, rest = divmod(abs(micros), 1000)
    size = _LAST_EXACT_MILLISECOND + abs(micros) - whole if rest else whole
    return size if micros >= 0 else -size


def shown(values: pa.Array, type_: CqlType) -> list[str | None]:
    return [None if value is None else shortened(to_text(value, type_)) for value in as_python(values, type_)]


def shortened(text: str, limit: int = MAX_SHOWN_CHARACTERS) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"

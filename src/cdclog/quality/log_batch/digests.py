"""Converts a log's values to digests, which compare a column at a time, or to Python data, which is slow."""

import struct
from collections.abc import Callable, Iterable
from functools import cache
from itertools import islice
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cdclog.cql import types
from cdclog.cql.schema.model import Column, Role
from cdclog.cql.types import CqlType, MapType, Native, SetType, TupleType, UserType, Value
from cdclog.cql.values.json_values import to_text
from cdclog.cql.values.sort_keys import sort_key
from cdclog.quality.log_batch.arrays import (
    Ints,
    Words,
    bytes_of,
    integers,
    is_set,
    items_of,
    numbered,
    spread,
)

T = TypeVar("T")

MAX_SHOWN_CHARACTERS = 160

_ODD = np.uint64(0x9E3779B97F4A7C15)
_LAST_EXACT_MILLISECOND = (2**63 - 1) // 1000


def combined(*parts: Words | Ints) -> Words:
    """One digest of several words, in their order. Each round is SplitMix64's."""
    state = parts[0].view(np.uint64) + _ODD
    spare = np.empty_like(state)
    for part in (*parts[1:], None):
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            state ^= np.right_shift(state, shift, out=spare)
            state *= np.uint64(factor)
        state ^= np.right_shift(state, 31, out=spare)
        if part is not None:
            state *= _ODD  # Or else a number and a digest could swap places unnoticed.
            state += part.view(np.uint64)
    return state


@cache
def weight(*labels: int) -> np.uint64:
    """An odd factor, by which a digest in a sum shows what it stands for."""
    return np.uint64(combined(*np.array([labels]).T)[0] | 1)


def digests(values: pa.Array) -> Words:
    """Equal for equal values of any type, and zero for null only. NaN equals NaN, and -0.0 is not 0.0."""
    found = combined(_words(values))
    found |= np.uint64(1)
    return found * is_set(values) if values.null_count else found


def identities(values: pa.Array, type_: CqlType) -> Words:
    """Digests of clustering keys and element keys, where the decimals 1.0 and 1.00 name the same thing."""
    if Native("decimal") in types.parts(type_):
        return digests(encoded(values, type_, sort_key))
    return digests(values)


def stream_digests(ids: NDArray[np.bytes_]) -> Words:
    return combined(*np.ascontiguousarray(ids).view(np.uint64).reshape(-1, 2).T)


def key_digests(key: Iterable[Column], values_of: Callable[[Column], pa.Array]) -> dict[int, Words]:
    """By column id. A partition is known by its key's bytes, and a row in it by its place in the order."""
    return {
        c.id: digests(values_of(c)) if c.role is Role.PARTITION else identities(values_of(c), c.type)
        for c in key
    }


def key_digest(columns: Iterable[Column], by_id: dict[int, Words], size: int) -> Words:
    return sum((by_id[column.id] * weight(column.id) for column in columns), np.zeros(size, np.uint64))


def _words(values: pa.Array) -> Words:
    type_ = values.type
    if pa.types.is_struct(type_):
        return combined(*map(digests, values.flatten()))
    if pa.types.is_nested(type_):
        counts, items = items_of(values)
        return totals(combined(digests(items), spread(counts)[1]), counts)
    if pa.types.is_string(type_) or pa.types.is_binary(type_):
        starts, lengths, data = bytes_of(values)
        counts = (lengths + 7) >> 3
        ends = np.cumsum(counts)
        at = np.repeat(starts - 8 * (ends - counts), counts) + np.arange(0, 8 * counts.sum(), 8)
        left = np.repeat(starts + lengths, counts) - at
        words: Words = np.ndarray(len(data) - 7, "<u8", data.data, strides=(1,))[at]
        words <<= (8 * np.maximum(8 - left, 0)).view(np.uint64)  # which drops the next string's bytes
        return totals(combined(words + left.view(np.uint64) * _ODD), counts)
    if pa.types.is_floating(type_):
        numbers = _raw(values).astype(np.float64, copy=False)
        return np.where(np.isnan(numbers), np.nan, numbers).view(np.uint64)
    if pa.types.is_signed_integer(type_):
        return _raw(values).astype(np.int64, copy=False).view(np.uint64)
    return _integers(values).view(np.uint64)


def _raw(numbers: pa.Array) -> NDArray[Any]:
    """With anything at all in place of a null."""
    data = np.frombuffer(
        numbers.buffers()[1] or b"", numbers.type.to_pandas_dtype(), numbers.offset + len(numbers)
    )
    return data[numbers.offset :]


def totals(words: Words, counts: Ints) -> Words:
    running = np.zeros(len(words) + 1, np.uint64)
    np.cumsum(words, out=running[1:])
    return np.diff(running[np.cumsum(counts)], prepend=np.uint64(0))


class Elements:
    """The cells of a column of collections or user types. Arrays have an entry for each, row by row."""

    def __init__(self, values: pa.Array, type_: CqlType) -> None:
        contents: Words | None
        if isinstance(type_, UserType):
            fields = values.flatten()
            is_live = np.stack([is_set(field) for field in fields], axis=1)
            self.counts, self.keys = is_live.sum(axis=1), digests(pa.array(np.nonzero(is_live)[1]))
            contents = np.stack([digests(field) for field in fields], axis=1)[is_live]
        else:
            self.counts, items = items_of(values)
            keys, mapped = (items, None) if isinstance(type_, SetType) else items.flatten()
            self.keys = identities(keys, types.element_key_type(type_))
            contents = None if mapped is None else digests(mapped)
        self.digests = self.keys if contents is None else combined(self.keys, contents) | np.uint64(1)

    @classmethod
    def removed(cls, keys: pa.Array, type_: CqlType) -> Self:
        """From the lists of deleted elements of a column of this type."""
        return cls(keys, SetType(types.element_key_type(type_)))

    def totals(self) -> Words:
        """For each row."""
        return totals(self.digests, self.counts)


def as_python(values: pa.Array, type_: CqlType) -> list[Value]:
    """The values as `cql.types` describes them."""
    found: list[Value]
    match type_:
        case Native(name="timestamp" | "date"):
            found = _integers(values).tolist()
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


def _integers(values: pa.Array) -> Ints:
    """A log has timestamps in microseconds, with those out of reach between the whole milliseconds."""
    numbers = integers(values)
    if not pa.types.is_timestamp(values.type):
        return numbers
    size = np.abs(numbers).view(np.uint64)
    whole, rest = np.divmod(size, 1000)
    millis = np.where(rest, size - whole + _LAST_EXACT_MILLISECOND, whole)
    return np.asarray(millis.view(np.int64) * np.sign(numbers))


def encoded(values: pa.Array, type_: CqlType, encode: Callable[[Value, CqlType], bytes]) -> pa.Array:
    """Slow, but each distinct value is encoded only once."""
    numbers, firsts = numbered(digests(values))
    distinct = as_python(values.take(firsts), type_)
    return pa.array([_tolerant(encode, value, type_, b"") for value in distinct], pa.binary()).take(numbers)


def shown(values: pa.Array, type_: CqlType) -> list[str | None]:
    found = (_tolerant(to_text, value, type_, repr(value)) for value in as_python(values, type_))
    return [text and shortened(text) for text in found]


def _tolerant(convert: Callable[[Value, CqlType], T], value: Value, type_: CqlType, invalid: T) -> T | None:
    """A wrong log may hold any text as a UUID or a number. That must break a rule, and not the check."""
    try:
        return None if value is None else convert(value, type_)
    except (ValueError, TypeError, ArithmeticError, struct.error):
        return invalid


def shortened(text: str, limit: int = MAX_SHOWN_CHARACTERS) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"

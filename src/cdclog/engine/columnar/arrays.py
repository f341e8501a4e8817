"""Index arithmetic shared by the engine. An index of -1 stands for null."""

import itertools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Words = NDArray[np.uint64]

NO_INDEXES: Ints = np.empty(0, np.int64)


class ParallelArrays:
    """The base of dataclasses whose fields are all arrays of one length."""

    @classmethod
    def of(cls, first: Ints, *rest: Ints | int) -> Self:
        """A number stands for an array full of it."""
        return cls(*(np.broadcast_to(np.asarray(part, np.int64), len(first)) for part in (first, *rest)))

    @classmethod
    def concat(cls, *parts: Self) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(next(iter(vars(self).values())))

    def __getitem__(self, chosen: Ints | Bools | slice) -> Self:
        if not isinstance(chosen, slice) and chosen.dtype == bool:
            if chosen.all():
                return self
            chosen = np.flatnonzero(chosen)  # NumPy gathers several times faster than it filters.
        return type(self)(*(array[chosen] for array in vars(self).values()))

    def sorted_by(self, key: Ints) -> Self:
        return self if (key[1:] >= key[:-1]).all() else self[order_by(key)]


def numbers(array: pa.Array) -> Ints:
    """An integer column, with 0 for null."""
    return np.asarray(array.fill_null(0) if array.null_count else array).astype(np.int64, copy=False)


def present(array: pa.Array) -> Bools:
    valid = array.is_valid()
    bits = np.unpackbits(np.frombuffer(valid.buffers()[1] or b"", np.uint8), bitorder="little")
    return bits[valid.offset : valid.offset + len(valid)].view(bool)


def _bitmap(mask: Bools) -> pa.Buffer:
    """Arrow's own conversions to and from a mask go a bit at a time."""
    return pa.py_buffer(np.packbits(mask, bitorder="little"))


def _booleans(mask: Bools) -> pa.Array:
    return pa.Array.from_buffers(pa.bool_(), len(mask), [None, _bitmap(mask)])


def nullable(values: Ints, valid: Bools) -> pa.Array:
    data = pa.py_buffer(np.ascontiguousarray(values, np.int64))
    return pa.Array.from_buffers(pa.int64(), len(values), [_bitmap(valid), data])


def take(array: pa.Array, indexes: Ints) -> pa.Array:
    return array.take(nullable(indexes, indexes >= 0))


def only(values: pa.Array, rows: Bools) -> pa.Array:
    """Null in the other rows."""
    if values.null_count == len(values) or rows.all():
        return values
    return take(values, np.where(rows, np.arange(len(values)), -1))


def flags(mask: Bools) -> pa.Array:
    """True or null, as the log never says false."""
    return pa.Array.from_buffers(pa.bool_(), len(mask), [_bitmap(mask)] * 2)


def marked(size: int, *indexes: Ints) -> Bools:
    mask = np.zeros(size, bool)
    for some in indexes:
        mask[some] = True
    return mask


def scattered(size: int, indexes: Ints, values: Ints | int) -> Ints:
    result = np.full(size, -1, np.int64)
    result[indexes] = values
    return result


def highest(size: int, owners: Ints, values: Ints) -> Ints:
    """The greatest value of each owner, or the least int64 for an owner with none."""
    result = np.full(size, np.iinfo(np.int64).min)
    np.maximum.at(result, owners, values)
    return result


def lowest(size: int, owners: Ints, values: Ints) -> Ints:
    result = np.full(size, np.iinfo(np.int64).max)
    np.minimum.at(result, owners, values)
    return result


def order_by(*keys: NDArray[Any]) -> Ints:
    """The stable order by several integer keys, the first one most significant.

    Sorting words is several times faster than sorting indexes. So each entry becomes one word: as many of
    its keys' leading bits as fit, then its index. Only entries that tie on those bits are compared in full.
    """
    size = len(keys[0])
    if (keys[0][1:] > keys[0][:-1]).all():
        return np.arange(size)
    index_bits = size.bit_length()
    words, room = np.zeros(size, np.uint64), 64 - index_bits
    for key in keys:
        least = int(key.min())
        bits = (int(key.max()) - least).bit_length()
        if (kept := min(bits, room)) > 0:
            words <<= kept
            words |= (key.astype(np.uint64) - least % 2**64) >> (bits - kept)
        room -= bits
    words <<= index_bits
    words |= np.arange(size, dtype=np.uint64)
    words.sort()
    order: Ints = (words & 2**index_bits - 1).view(np.int64)
    if room < 0:
        tied = np.flatnonzero(~alone(words >> index_bits))
        rest = pa.record_batch({str(n): key[order[tied]] for n, key in enumerate(keys)})
        by_all = pc.sort_indices(rest, [(name, "ascending") for name in rest.column_names])
        order[tied] = order[tied[numbers(by_all)]]
    return order


def run_starts(*keys: NDArray[Any]) -> Bools:
    """Where a run of equal keys begins."""
    starts = np.zeros(len(keys[0]), bool)
    starts[:1] = True
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def run_ends(*keys: NDArray[Any]) -> Bools:
    return np.roll(run_starts(*keys), -1)


def alone(*keys: NDArray[Any]) -> Bools:
    """Where a run of equal keys has one entry."""
    starts = run_starts(*keys)
    return starts & np.roll(starts, -1)


def run_slices(*keys: NDArray[Any]) -> list[slice]:
    starts = np.flatnonzero(run_starts(*keys)).tolist()
    return list(itertools.starmap(slice, itertools.pairwise([*starts, len(keys[0])])))


def dense_rank(*keys: NDArray[Any]) -> Ints:
    """Number the distinct keys 0, 1, 2... in their order."""
    order = order_by(*keys)
    return scattered(len(order), order, np.cumsum(run_starts(*(key[order] for key in keys))) - 1)


def rank_of(array: pa.Array) -> Ints:
    coded = array.dictionary_encode(null_encoding="encode")  # Values repeat, and comparing them is slow.
    return (numbers(pc.rank(coded.dictionary, tiebreaker="dense")) - 1)[numbers(coded.indices)]


def count_of(ranks: Ints) -> int:
    """How many distinct values dense ranks have."""
    return int(ranks.max(initial=-1)) + 1


def offsets_of(counts: Ints) -> Ints:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def expand(counts: Ints) -> tuple[Ints, Ints]:
    """For `counts[i]` items owned by each i: every item's owner, and its number within that owner."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - offsets_of(counts)[owners]


def unnest(array: pa.Array) -> tuple[Ints, pa.Array]:
    """The length of each list or map, with 0 for null, and all of their items."""
    offsets = numbers(array.offsets)
    counts = np.diff(offsets) * present(array)
    if counts.sum() == offsets[-1] - offsets[0]:  # No null hides any items.
        return counts, array.values[offsets[0] : offsets[-1]]
    owners, nth = expand(counts)
    return counts, array.values.take(offsets[owners] + nth)


def nest(counts: Ints, items: pa.Array, valid: Bools, type_: pa.DataType) -> pa.Array:
    offsets, mask = pa.array(offsets_of(counts), pa.int32()), _booleans(~valid)
    if pa.types.is_map(type_):
        return pa.MapArray.from_arrays(offsets, *items.flatten(), type=type_, mask=mask)
    return pa.ListArray.from_arrays(offsets, items, type=type_, mask=mask)


def struct(fields: Sequence[pa.Array], valid: Bools, type_: pa.DataType) -> pa.Array:
    return pa.StructArray.from_arrays(fields, fields=list(type_), mask=_booleans(~valid))


def big_endian(values: NDArray[Any], size: int) -> Bytes:
    """A row of `size` bytes for each integer."""
    return values.astype(f">u{size}").view(np.uint8).reshape(-1, size)


def binary(matrix: Bytes, type_: pa.DataType | None = None) -> pa.Array:
    rows, width = matrix.shape
    buffers = [np.arange(rows + 1, dtype=np.int32) * width, np.ascontiguousarray(matrix).reshape(-1)]
    return pa.Array.from_buffers(type_ or pa.binary(), rows, [None, *map(pa.py_buffer, buffers)])


def raw_bytes(array: pa.Array) -> tuple[Ints, Bytes]:
    """A binary or string column's offsets, from 0, and its bytes."""
    if not len(array):
        return np.zeros(1, np.int64), np.empty(0, np.uint8)
    _, offset_buffer, data = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(array) + 1, 4 * array.offset).astype(np.int64)
    return offsets - offsets[0], np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]


def slices(data: Bytes, starts: Ints, ends: Ints) -> pa.Array:
    """They must be in order, and not overlap."""
    offsets = np.zeros(2 * len(starts) + 1, np.int32)
    offsets[1::2], offsets[2::2] = starts, ends
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    everything = pa.Array.from_buffers(pa.binary(), 2 * len(starts), buffers)
    return everything.take(np.arange(1, 2 * len(starts), 2))


def words_at(data: Bytes) -> Words:
    """A view whose item i is the eight bytes from position i, little-endian, padded past the end."""
    padded = np.concatenate((data, np.zeros(8, np.uint8)))
    return np.ndarray((len(data) + 1,), "<u8", padded.data, strides=(1,))


def joined(*parts: pa.Array | bytes) -> pa.Array:
    """Concatenate bytes row by row. Null counts as empty."""
    return pc.binary_join_element_wise(*parts, b"", null_handling="replace")


def with_nulls(schema: pa.Schema, filled: dict[str, Any], size: int) -> pa.RecordBatch:
    """A batch in which the columns that are not filled are null."""
    return pa.record_batch([filled.get(field.name, pa.nulls(size, field.type)) for field in schema], schema)


def one_batch(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)

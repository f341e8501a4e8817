"""Index arithmetic shared by the engine. An index of -1 stands for null."""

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
        return type(self)(*(array[chosen] for array in vars(self).values()))


def numbers(array: pa.Array) -> Ints:
    """An integer column, with 0 for null."""
    return np.asarray(array.fill_null(0) if array.null_count else array).astype(np.int64, copy=False)


def present(array: pa.Array) -> Bools:
    return np.asarray(array.is_valid())


def take(array: pa.Array, indexes: Ints) -> pa.Array:
    return array.take(pa.array(indexes, mask=indexes < 0))


def only(values: pa.Array, rows: Bools) -> pa.Array:
    """Null in the other rows."""
    if values.null_count == len(values) or rows.all():
        return values
    return take(values, np.where(rows, np.arange(len(values)), -1))


def flags(mask: Bools) -> pa.Array:
    """True or null, as the log never says false."""
    return pa.array(mask, mask=~mask)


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
    """The stable order by several keys, the first one most significant."""
    if len(keys) == 1:
        return np.argsort(keys[0], kind="stable")
    batch = pa.record_batch({str(n): key for n, key in enumerate(keys)})
    return numbers(pc.sort_indices(batch, [(name, "ascending") for name in batch.column_names]))


def run_starts(*keys: NDArray[Any]) -> Bools:
    """Where a run of equal keys begins."""
    starts = np.zeros(len(keys[0]), bool)
    starts[:1] = True
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def run_ends(*keys: NDArray[Any]) -> Bools:
    return np.roll(run_starts(*keys), -1)


def run_slices(*keys: NDArray[Any]) -> list[slice]:
    starts = np.flatnonzero(run_starts(*keys)).tolist()
    return list(map(slice, starts, [*starts[1:], len(keys[0])]))


def dense_rank(*keys: NDArray[Any]) -> Ints:
    """Number the distinct keys 0, 1, 2... in their order."""
    order = order_by(*keys)
    return scattered(len(order), order, np.cumsum(run_starts(*(key[order] for key in keys))) - 1)


def rank_of(array: pa.Array) -> Ints:
    return numbers(pc.rank(array, tiebreaker="dense")) - 1


def count_of(ranks: Ints) -> int:
    """How many distinct values dense ranks have."""
    return int(ranks.max(initial=-1)) + 1


def offsets_of(counts: Ints) -> Ints:
    return np.concatenate(([0], np.cumsum(counts))).astype(np.int64)


def expand(counts: Ints) -> tuple[Ints, Ints]:
    """For `counts[i]` items owned by each i: every item's owner, and its number within that owner."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - offsets_of(counts)[owners]


def unnest(array: pa.Array) -> tuple[Ints, pa.Array]:
    """The length of each list or map, with 0 for null, and all of their items."""
    offsets = numbers(array.offsets)
    counts = np.diff(offsets) * present(array)
    owners, nth = expand(counts)
    return counts, array.values.take(offsets[owners] + nth)


def nest(counts: Ints, items: pa.Array, valid: Bools, type_: pa.DataType) -> pa.Array:
    offsets, mask = pa.array(offsets_of(counts), pa.int32()), pa.array(~valid)
    if pa.types.is_map(type_):
        return pa.MapArray.from_arrays(offsets, *items.flatten(), type=type_, mask=mask)
    return pa.ListArray.from_arrays(offsets, items, type=type_, mask=mask)


def struct(fields: Sequence[pa.Array], valid: Bools, type_: pa.DataType) -> pa.Array:
    return pa.StructArray.from_arrays(fields, fields=list(type_), mask=pa.array(~valid))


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

"""NumPy and Arrow helpers for the rules. The engine has its own, which the checks must not share."""

from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]
Words = NDArray[np.uint64]

_HEX_VALUES = np.full(256, 255, np.uint8)
_HEX_VALUES[list(b"0123456789abcdef")] = range(16)
_DASHES = [8, 13, 18, 23]
_DIGITS = [place for place in range(36) if place not in _DASHES]


def is_set(values: pa.Array) -> Bools:
    return _unpacked(values.is_valid())


def is_true(flags: pa.Array) -> Bools:
    return _unpacked(flags) & is_set(flags)


def _unpacked(flags: pa.Array) -> Bools:
    """Arrow's own conversion goes a bit at a time."""
    bits = np.unpackbits(np.frombuffer(flags.buffers()[1] or b"", np.uint8), bitorder="little")
    return bits[flags.offset : flags.offset + len(flags)].view(bool)


def integers(values: pa.Array, null: int = 0) -> Ints:
    if pa.types.is_date32(values.type):
        values = values.cast(pa.int32())
    if values.type != pa.int64():
        values = values.cast(pa.int64())
    return np.asarray(values.fill_null(null) if values.null_count else values)


def count(chosen: Bools) -> int:
    return int(np.count_nonzero(chosen))


def mask(size: int, chosen: Ints) -> Bools:
    result = np.zeros(size, bool)
    result[chosen] = True
    return result


def run_starts(*keys: NDArray[Any]) -> Bools:
    """True at the first entry, and wherever any key differs from the entry before."""
    result = np.zeros(len(keys[0]), bool)
    result[:1] = True
    for key in keys:
        result[1:] |= key[1:] != key[:-1]
    return result


def in_runs(*keys: NDArray[Any]) -> Bools:
    """True where all keys equal those of a neighbour."""
    starts = run_starts(*keys)
    return ~(starts & np.roll(starts, -1))


def ascends(*keys: NDArray[Any]) -> Bools:
    """For each entry but the first, whether it is greater than the one before. The first key counts most."""
    result = np.zeros(max(len(keys[0]) - 1, 0), bool)
    for key in reversed(keys):
        result = (key[1:] > key[:-1]) | ((key[1:] == key[:-1]) & result)
    return result


def order_of(*keys: NDArray[Any]) -> Ints:
    """A stable sort, which costs little if the entries are in order."""
    is_sorted = not ascends(*(key[::-1] for key in keys)).any()
    return np.arange(len(keys[0])) if is_sorted else np.lexsort(keys[::-1])


def ranks_of(*keys: NDArray[Any]) -> Ints:
    """Dense, and from 0."""
    order, ranks = order_of(*keys), np.empty(len(keys[0]), np.int64)
    ranks[order] = np.cumsum(run_starts(*(key[order] for key in keys))) - 1
    return ranks


def numbered(words: Words) -> tuple[Ints, Ints]:
    """Numbers distinct words as they first appear. Gives each entry's number, and those first entries."""
    is_head = run_starts(words)
    run, heads = np.cumsum(is_head) - 1, np.flatnonzero(is_head)
    if run_starts(np.sort(distinct := words[heads])).all():  # Sorting is several times faster than hashing.
        return run, heads
    numbers = integers(pa.array(distinct).dictionary_encode().indices)
    return numbers[run], heads[run_starts(np.maximum.accumulate(numbers))]


def spread(counts: Ints) -> tuple[Ints, Ints]:
    """For owners with so many items each: every item's owner, and its place among that owner's items."""
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]


def items_of(lists: pa.Array) -> tuple[Ints, pa.Array]:
    """The length of each list or map, and all their items end to end."""
    offsets = np.asarray(lists.offsets, np.int64)
    return np.diff(offsets), lists.values[offsets[0] : offsets[-1]]


def bytes_of(strings: pa.Array) -> tuple[Ints, Ints, Bytes]:
    """Where each string starts, its length, and the bytes, with 16 spare ones to read past the end into."""
    if not len(strings):
        return np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(16, np.uint8)
    _, offset_buffer, data_buffer = strings.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(strings) + 1, 4 * strings.offset).astype(np.int64)
    data = np.frombuffer(data_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
    return offsets[:-1] - offsets[0], np.diff(offsets), np.append(data, np.zeros(16, np.uint8))


def fixed_width(strings: pa.Array, width: int) -> tuple[Bytes, Bools]:
    """The strings as the rows of a matrix, and which have that width. The others become zeros."""
    fits = pc.equal(pc.binary_length(strings), width).fill_null(False)
    if fits.false_count:
        strings = pc.if_else(fits, strings.cast(pa.binary()), bytes(width))
    return bytes_of(strings)[2][: width * len(strings)].reshape(-1, width), is_true(fits)


def uuid_bytes(texts: pa.Array) -> tuple[Bytes, Bools]:
    """Each UUID's 16 bytes, and which texts are UUIDs at all."""
    text, fits = fixed_width(texts, 36)
    digits = _HEX_VALUES.take(text.take(_DIGITS, axis=1))
    # Reducing along the short axis is slow, so each row's digits are tested as four words.
    is_hex = reduce(np.bitwise_or, digits.view(np.uint64).T) & 0xF0F0F0F0F0F0F0F0 == 0
    is_uuid = reduce(np.logical_and, (text[:, place] == ord("-") for place in _DASHES), fits & is_hex)
    return np.asarray(digits[:, 0::2] << 4 | digits[:, 1::2] & 15, np.uint8), is_uuid


def as_binary(matrix: Bytes) -> pa.Array:
    buffers = [None, pa.py_buffer(matrix.tobytes())]
    return pa.Array.from_buffers(pa.binary(matrix.shape[1]), len(matrix), buffers).cast(pa.binary())

"""Whole columns in CQL's binary form and as sort keys.

`cql.values.wire` and `cql.values.sort_keys` define both. The usual key types need no Python objects here.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql.types import CqlType, Native, Value
from cdclog.cql.values import sort_keys as ordering
from cdclog.cql.values import wire
from cdclog.engine.columnar import uuids
from cdclog.engine.columnar.arrays import Bytes, big_endian, binary, joined, numbers, raw_bytes

_AS_IS = ("text", "ascii", "blob")


def serialized(values: pa.Array, type_: CqlType) -> pa.Array:
    """What a null becomes is unspecified."""
    name = type_.name if isinstance(type_, Native) else ""
    if name in _AS_IS:
        return values.cast(pa.binary())
    if (matrix := _fixed_width(values, name)) is not None:
        return binary(matrix)
    return _one_by_one(values, type_, wire.serialize)


def sort_keys(values: pa.Array, type_: CqlType) -> pa.Array:
    """What a null becomes is unspecified."""
    name = type_.name if isinstance(type_, Native) else ""
    if name in _AS_IS:
        return joined(pc.replace_substring(values.cast(pa.binary()), b"\0", b"\0\xff"), b"\0\0")
    if (matrix := _fixed_width(values, name)) is None:
        return _one_by_one(values, type_, ordering.sort_key)
    if name in wire.SIGNED_BYTES:
        matrix[:, 0] ^= 0x80
    elif name in ("float", "double"):
        is_negative = matrix[:, 0] >= 0x80
        matrix[is_negative] ^= 0xFF
        matrix[~is_negative, 0] ^= 0x80
    elif name == "timeuuid":
        matrix = np.hstack((matrix[:, ordering.UUID_TIME_BYTES], matrix[:, 8:] ^ np.uint8(0x80)))
    elif name == "uuid":
        version = matrix[:, 6:7] >> 4
        head = np.where(version == 1, matrix[:, ordering.UUID_TIME_BYTES], matrix[:, :8])
        matrix = np.hstack((version, head, matrix[:, 8:]))
    return binary(matrix)


def inverted(keys: pa.Array) -> pa.Array:
    """Sort keys in the opposite order."""
    offsets, data = raw_bytes(keys)
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(~data)]
    return pa.Array.from_buffers(pa.binary(), len(keys), buffers)


def _fixed_width(values: pa.Array, name: str) -> Bytes | None:
    if name in wire.SIGNED_BYTES:
        return big_endian(numbers(values), wire.SIGNED_BYTES[name])
    if name in ("float", "double"):
        size = values.type.byte_width
        return big_endian(np.asarray(values.fill_null(0)).view(f"u{size}"), size)
    if name in ("uuid", "timeuuid"):
        return uuids.to_bytes(values)
    if name == "date":
        return big_endian(numbers(values) + 2**31, 4)
    if name == "boolean":
        return big_endian(np.asarray(values.fill_null(False)), 1)
    return None


def _one_by_one(values: pa.Array, type_: CqlType, encode: Callable[[Value, CqlType], bytes]) -> pa.Array:
    if pa.types.is_string(values.type):
        coded = values.dictionary_encode()
        return pa.array([encode(v, type_) for v in coded.dictionary.to_pylist()], pa.binary()).take(
            coded.indices
        )
    return pa.array([None if v is None else encode(v, type_) for v in values.to_pylist()], pa.binary())

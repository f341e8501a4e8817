"""Row filters, in a form that Arrow, PyIceberg and Spark can each evaluate."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cdclog.engine.columnar.arrays import Bools, numbers
from cdclog.iceberg.bloom import BloomFilter

Predicate = tuple[str, str, Any]  # a column, an operator and a value; a timestamp's is in microseconds

# Where a row is stored, which Iceberg calls _file and _pos. A base column may have those names.
FILE, POSITION = "cdc$file_path", "cdc$position"

_ARROW = {"=": "equal", "!=": "not_equal", "<": "less", ">=": "greater_equal", "in": "is_in"}


def matches(values: pa.Array, operator: str, operand: Any) -> Bools:
    """Only here may the operand of `in` be a Bloom filter, and the operator `not in`.

    A null matches only an operator with `not`.
    """
    if operator.startswith("not "):
        return ~matches(values, operator.removeprefix("not "), operand)
    if isinstance(operand, BloomFilter):
        return operand.contains(numbers(values))
    if not isinstance(operand, pa.Array):
        operand = pa.array(operand, values.type) if operator == "in" else pa.scalar(operand, values.type)
    return np.asarray(getattr(pc, _ARROW[operator])(values, operand).fill_null(False))


def decided(statistics: pq.Statistics | None, operator: str, operand: Any) -> bool | None:
    """Whether all of a row group's rows match or none does, if its statistics can tell."""
    if statistics is None or not statistics.has_min_max:
        return None
    if operator == "not <":
        return None if (is_less := decided(statistics, "<", operand)) is None else not is_less
    if operator == "in" and isinstance(operand, BloomFilter):
        return None if operand.overlaps(statistics.min, statistics.max) else False
    if operator == "in":
        return None if any(statistics.min <= value <= statistics.max for value in operand) else False
    low, high = statistics.min_raw, statistics.max_raw
    if not (type(operand) is type(low) is int):
        return None
    is_only, is_outside = low == high == operand, not low <= operand <= high
    is_all, is_none = {
        "=": (is_only, is_outside),
        "!=": (is_outside, is_only),
        "<": (high < operand, low >= operand),
        ">=": (low >= operand, high < operand),
    }[operator]
    return False if is_none else True if is_all and statistics.null_count == 0 else None

"""Row filters, in a form that Arrow, PyIceberg and Spark can each evaluate."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog.engine.columnar.arrays import Bools

Predicate = tuple[str, str, Any]  # a column, an operator and a value; a timestamp's is in microseconds

# Where a row is stored, which Iceberg calls _file and _pos. A base column may have those names.
FILE, POSITION = "cdc$file_path", "cdc$position"

# Iceberg prunes files by an IN list only up to this length.
FEW_TOKENS = 200

_ARROW = {"=": "equal", "!=": "not_equal", "<": "less", ">=": "greater_equal", "in": "is_in"}


def matches(values: pa.Array, operator: str, operand: Any) -> Bools:
    if not isinstance(operand, pa.Array):
        operand = pa.array(operand, values.type) if operator == "in" else pa.scalar(operand, values.type)
    return np.asarray(getattr(pc, _ARROW[operator])(values, operand).fill_null(False))

"""One number that orders the statements of all runs, and so tells a write's deliveries apart."""

from typing import TypeVar

import numpy as np
import pyarrow as pa

from cdclog.engine.columnar.arrays import Ints, numbers

T = TypeVar("T", int, Ints)
STATEMENT_BITS = 36
DELIVERY_COLUMNS = ["run", "statement"]


def delivery_number(run: T, statement: T | int = 0) -> T:
    return run << STATEMENT_BITS | statement


def delivery_numbers(mutations: pa.RecordBatch) -> Ints:
    return delivery_number(numbers(mutations["run"]), numbers(mutations["statement"]))


def input_indexes(firsts: Ints, statements: Ints) -> Ints:
    """Which input holds each statement, given every input's first in order. -1 is before them all."""
    return np.searchsorted(firsts, statements, "right") - 1

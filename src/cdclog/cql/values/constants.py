"""Reads a constant in a statement, where a server takes more than a data file may hold."""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Final

from cdclog.cql.types import INTEGER_BYTES, Value
from cdclog.cql.values.date_arithmetic import last_day
from cdclog.cql.values.scalars import parse_scalar
from cdclog.cql.values.temporal import DAY_MILLIS

# Zero bytes, in a type for which they mean nothing. A server stores them, and drivers read them as null.
EMPTY: Final = object()
EMPTY_NOTE = "some empty values, such as blobAsInt(0x), were logged as null, or left out of their collections"
_CLAMPED_NOTE = "some timestamps named a day that their month lacks, and got its last day, as on Cassandra"
_OVERFLOW_NOTE = "some numbers were too large for a float, and became Infinity, as on Cassandra"

_LATE_DAY = re.compile(r"(\d{4})-(0?[1-9]|1[0-2])-(29|3[01])(?!\d)", re.ASCII)
_END_OF_DAY = re.compile(r"(?<=\d[ T])24(?=:00?(?::00?(?:\.0+)?)?(?![\d:.]))", re.ASCII)


def read_constant(type_name: str, text: str, timestamp: int, warn: Callable[[str], None]) -> Value:
    """Raises ValueError. `timestamp` is the write's, for which 'now' stands."""
    try:
        return parse_scalar(type_name, text)
    except ValueError:
        if not text and type_name not in ("blob", "duration"):
            return EMPTY
        if type_name == "timestamp":
            return timestamp // 1000 if text.lower() == "now" else _lenient_timestamp(text, warn)
        if type_name == "float":
            infinity = math.copysign(math.inf, parse_scalar("double", text))
            warn(_OVERFLOW_NOTE)
            return infinity
        raise


def whole_number(type_name: str, number: str) -> str:
    """ScyllaDB takes the JSON numbers 1e3 and 1000.0 where it needs an integer."""
    is_wanted = type_name in INTEGER_BYTES or type_name in ("varint", "timestamp")
    if not (is_wanted and re.fullmatch(r"-?\d+(\.\d+)?(e[+-]?\d{1,3})?", number, re.IGNORECASE)):
        return number
    whole = Decimal(number).to_integral_value()
    return f"{whole:f}" if whole == Decimal(number) else number


def _lenient_timestamp(text: str, warn: Callable[[str], None]) -> Value:
    if (found := _LATE_DAY.match(text)) and int(found[3]) > (last := last_day(int(found[1]), int(found[2]))):
        text = f"{found[1]}-{found[2]}-{last}{text[found.end() :]}"
        warn(_CLAMPED_NOTE)
    text, days = _END_OF_DAY.subn("00", text, count=1)
    return parse_scalar("timestamp", text) + days * DAY_MILLIS

"""Timestamps as microseconds since the Unix epoch, the unit of CQL write timestamps."""

import re
import time
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from typing import Any

from cdclog.errors import InputError

MILLISECOND, SECOND = 1000, 1_000_000
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
BEGINNING = -(2**63)
FOREVER = 2**63 - 1

# A write dated further ahead of the clock than this is probably a mistake.
PLAUSIBLE_SKEW = 3600 * SECOND
# So is one before the year 2000, where seconds and milliseconds land. Smaller numbers are counters.
PLAUSIBLE_SINCE, _COUNTERS_UNTIL = 946_684_800 * SECOND, 10**9

_UNITS = {"ms": MILLISECOND, "s": SECOND, "m": 60 * SECOND, "h": 3600 * SECOND, "d": 86_400 * SECOND}

Moment = int | str | datetime  # a time as a user may give it


def now() -> int:
    return time.time_ns() // 1000


def is_implausibly_old(micros: Any) -> Any:
    """Accepts a number or an array."""
    return (micros >= _COUNTERS_UNTIL) & (micros < PLAUSIBLE_SINCE)


def duration(text: str) -> int:
    """Microseconds, from text such as 500ms, 1.5s, 15m, 1h or 7d."""
    if not (found := re.fullmatch(r"([0-9]{1,7}(?:\.[0-9]{1,6})?) ?(ms|[smhd])", text.strip())):
        raise ValueError(
            f"must be a number and one of the units ms, s, m, h and d, such as '1h', not {text!r}"
        )
    return int(Fraction(found[1]) * _UNITS[found[2]])


def to_micros(when: Moment) -> int:
    """Read microseconds, ISO 8601 text or a datetime. No zone means UTC."""
    if isinstance(when, int):
        if not BEGINNING <= when <= FOREVER:
            raise InputError(f"{when} microseconds is out of range for a time")
        return when
    if isinstance(when, str):
        text = when.strip()
        if re.fullmatch(r"-?\d{1,30}", text):
            return to_micros(int(text))
        try:
            when = datetime.fromisoformat(text)
        except ValueError:
            raise InputError(
                f"cannot read {text!r} as a time: write it like 2026-03-01T08:00:00Z, or in microseconds"
            ) from None
    return (when.replace(tzinfo=when.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1)


def to_text(micros: int) -> str:
    try:
        instant = EPOCH + timedelta(microseconds=micros)
    except OverflowError:
        return str(micros)
    return instant.isoformat().replace("+00:00", "Z")

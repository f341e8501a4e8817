"""Tells which unit a number that stands for a time is in."""

from cdclog.times import PLAUSIBLE_SINCE, SECOND

_PER_SECOND = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
_THIS_CENTURY = range(PLAUSIBLE_SINCE // SECOND, 4_102_444_800)


def likely_unit(number: int) -> str | None:
    """The one in which it falls between 2000 and 2100."""
    return next((unit for unit, ticks in _PER_SECOND.items() if number // ticks in _THIS_CENTURY), None)

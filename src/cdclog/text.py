"""Formats numbers, durations and timestamps for messages and reports."""

from datetime import timedelta

from cdclog.times import EPOCH, SECOND

MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86_400 * SECOND

_UNITS = {"d": DAY, "h": HOUR, "min": MINUTE, "s": SECOND, "ms": 1000, "µs": 1}


def number(value: int | None) -> str:
    return "" if value is None else f"{value:,}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def compact(value: float) -> str:
    value = float(f"{value:.3g}")
    for size, suffix in ((10**12, "T"), (10**9, "B"), (10**6, "M"), (10**3, "k")):
        if value >= size:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.3g}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def span(micros: int) -> str:
    """In the largest unit that holds it exactly."""
    return next(f"{micros // size:,} {unit}" for unit, size in _UNITS.items() if micros % size == 0)


def moment(micros: int, precision: int = SECOND) -> str:
    """UTC, with just the digits that tell apart times that differ by `precision` microseconds."""
    try:
        text = (EPOCH + timedelta(microseconds=micros)).isoformat(" ", "microseconds")
    except OverflowError:
        return str(micros)
    lengths = {DAY: 10, MINUTE: 16, SECOND: 19, 1000: 23, 1: 26}
    return text[: next(length for unit, length in lengths.items() if precision >= unit)]

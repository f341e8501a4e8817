"""Adds durations to timestamps and dates, and rounds those down to multiples of one. All is in UTC."""

import calendar

from cdclog.cql.types import Native, Value
from cdclog.cql.values import temporal, timeuuids
from cdclog.cql.values.scalars import parse_scalar
from cdclog.cql.values.temporal import DAY_MILLIS

_Duration = dict[str, int]


def to_millis(type_: Native, value: Value) -> int:
    if type_.name == "timeuuid":
        return timeuuids.millis_in(value)
    return int(value) * (DAY_MILLIS if type_.name == "date" else 1)


def from_millis(type_: Native, millis: int) -> Value:
    if type_.name == "time":
        return millis % DAY_MILLIS * 10**6
    return parse_scalar(type_.name, str(millis // DAY_MILLIS + 2**31 if type_.name == "date" else millis))


def shift(sign: int, type_: Native, value: Value, duration: _Duration) -> Value:
    millis = _months_later(to_millis(type_, value), sign * duration["months"])
    return from_millis(type_, millis + sign * _fixed_millis(duration, type_))


def floor(type_: Native, result: Native, value: Value, step: _Duration, start: Value = 0) -> Value:
    """The last of `start`, `start + step`, `start + 2 * step` and so on that is not after the value."""
    millis, first, fixed = to_millis(type_, value), to_millis(result, start), _fixed_millis(step, result)
    if first > millis or min(step.values()) < 0:
        raise ValueError("the start must not be after the time, nor the duration negative")
    if not step["months"]:
        return from_millis(result, millis - (millis - first) % (fixed or 1))

    def after(steps: int) -> int:
        return _months_later(first, steps * step["months"]) + steps * fixed

    low, high = 0, (_month_and_day(millis)[0] - _month_and_day(first)[0]) // step["months"]
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if after(middle) <= millis else (low, middle - 1)
    return from_millis(result, after(low))


def floor_time(nanos: int, step: _Duration) -> int:
    if step["months"] or step["days"] or not 0 <= step["nanoseconds"] <= DAY_MILLIS * 10**6:
        raise ValueError("for a time, the duration must be 0 to 24 hours")
    return nanos - nanos % (step["nanoseconds"] or 1)


def _fixed_millis(duration: _Duration, type_: Native) -> int:
    """All of it but its months."""
    millis, rest = divmod(duration["nanoseconds"], 10**6)
    if rest or (millis and type_.name == "date"):
        raise ValueError(f"a {type_} takes only whole {'days' if type_.name == 'date' else 'milliseconds'}")
    return duration["days"] * DAY_MILLIS + millis


def _month_and_day(millis: int) -> tuple[int, int]:
    """Months count from the start of year 0."""
    year, month, day = temporal.civil_date(millis // DAY_MILLIS)
    return year * 12 + month - 1, day


def _months_later(millis: int, months: int) -> int:
    month, day = _month_and_day(millis)
    year, month = divmod(month + months, 12)
    days = temporal.days_since_epoch(year, month + 1, min(day, last_day(year, month + 1)))
    return days * DAY_MILLIS + millis % DAY_MILLIS


def last_day(year: int, month: int) -> int:
    return calendar.monthrange(2000 + year % 400, month)[1]

"""Parses and formats dates, times, timestamps and durations. Bad text raises ValueError."""

import re
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

DAY_MILLIS = 86_400_000
_NANOS = 10**9
_DAYS_IN_400_YEARS = 146_097
_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()

_DATE = r"([+-]?\d{4,9})-(\d\d?)-(\d\d?)"
_TIMESTAMP = re.compile(
    _DATE + r"(?:[ T](\d\d?):(\d\d?)(?::(\d\d?)(?:\.(\d{1,9}))?)?)?"
    r" ?(?:Z|UTC|GMT|(?:UTC|GMT)?([+-])(\d\d):?(\d\d)?|([A-Z]+/[A-Z_/-]+))?",
    re.IGNORECASE | re.ASCII,
)
_TIME = re.compile(r"(\d\d?):(\d\d?):(\d\d?)(?:\.(\d{1,9}))?", re.ASCII)

# Each unit's field and size, largest first.
_UNITS = {
    "y": ("months", 12),
    "mo": ("months", 1),
    "w": ("days", 7),
    "d": ("days", 1),
    "h": ("nanoseconds", 3600 * _NANOS),
    "m": ("nanoseconds", 60 * _NANOS),
    "s": ("nanoseconds", _NANOS),
    "ms": ("nanoseconds", 10**6),
    "us": ("nanoseconds", 10**3),
    "ns": ("nanoseconds", 1),
}
_DURATION_FORMS = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        "".join(rf"(?:(?P<{unit}>\d+){unit}(?![a-z]))?" for unit in _UNITS),
        r"p(?:(?P<y>\d+)y)?(?:(?P<mo>\d+)m)?(?:(?P<d>\d+)d)?"
        r"(?:t(?:(?P<h>\d+)h)?(?:(?P<m>\d+)m)?(?:(?P<s>\d+)s)?)?",
        r"p(?P<w>\d+)w",
        r"p(?P<y>\d{4})-(?P<mo>\d\d)-(?P<d>\d\d)t(?P<h>\d\d):(?P<m>\d\d):(?P<s>\d\d)",
    )
]


def days_since_epoch(year: int, month: int, day: int) -> int:
    # The calendar repeats every 400 years, which carries `date` past its own range.
    cycles, year_in_cycle = divmod(year - 1, 400)
    return date(year_in_cycle + 1, month, day).toordinal() + cycles * _DAYS_IN_400_YEARS - _EPOCH_ORDINAL


def parse_date(text: str) -> int:
    if not (found := re.fullmatch(_DATE, text, re.ASCII)):
        raise ValueError("write it like '2026-03-01'")
    return days_since_epoch(*map(int, found.groups()))


def civil_date(days: int) -> tuple[int, int, int]:
    cycles, day_in_cycle = divmod(days + _EPOCH_ORDINAL - 1, _DAYS_IN_400_YEARS)
    day = date.fromordinal(day_in_cycle + 1)
    return day.year + 400 * cycles, day.month, day.day


def format_date(days: int) -> str:
    year, month, day = civil_date(days)
    return f"{'-' if year < 0 else ''}{abs(year):04}-{month:02}-{day:02}"


def _nanos(hours: str | None, minutes: str | None, seconds: str | None, fraction: str | None) -> int:
    h, m, s = int(hours or 0), int(minutes or 0), int(seconds or 0)
    if h > 23 or m > 59 or s > 59:
        raise ValueError("there is no such time of day")
    return ((h * 60 + m) * 60 + s) * _NANOS + int((fraction or "").ljust(9, "0"))


def parse_time(text: str) -> int:
    if not (found := _TIME.fullmatch(text)):
        raise ValueError("write it like '08:30:00'")
    return _nanos(*found.groups())


def format_time(nanos: int) -> str:
    seconds, fraction = divmod(nanos, _NANOS)
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:09}"


def parse_timestamp(text: str) -> int:
    return parse_micros(text) // 1000


def parse_micros(text: str) -> int:
    if not (found := _TIMESTAMP.fullmatch(text)):
        raise ValueError("write it like '2026-03-01 08:30:00+0000'")
    year, month, day, hours, minutes, seconds, fraction, sign, zone_hours, zone_minutes, zone = found.groups()
    local = (
        days_since_epoch(int(year), int(month), int(day)) * DAY_MILLIS * 1000
        + _nanos(hours, minutes, seconds, fraction) // 1000
    )
    if zone:
        return local - _zone_offset(zone, local // 1000) * 1000
    offset = _nanos(zone_hours, zone_minutes, None, None) // 1000
    return local + offset if sign == "-" else local - offset


def _zone_offset(zone: str, local_millis: int) -> int:
    try:
        offset = ZoneInfo(zone).utcoffset(datetime(1970, 1, 1) + timedelta(milliseconds=local_millis))
    except (KeyError, OSError, OverflowError):
        raise ValueError("its time zone is unknown") from None
    return (offset or timedelta()) // timedelta(milliseconds=1)


def format_timestamp(millis: int) -> str:
    days, in_day = divmod(millis, DAY_MILLIS)
    return f"{format_date(days)} {format_time(in_day * 10**6)[:12]}Z"


def parse_duration(text: str) -> dict[str, int]:
    sign = -1 if text.startswith("-") else 1
    text = text.removeprefix("-").lower().replace("\u00b5", "u")
    found = next(filter(None, (form.fullmatch(text) for form in _DURATION_FORMS)), None)
    if not found or not any(found.groups()):
        raise ValueError("write it like 1y2mo3d4h, largest unit first")
    duration = {"months": 0, "days": 0, "nanoseconds": 0}
    for unit, count in found.groupdict().items():
        field, size = _UNITS[unit]
        duration[field] += sign * int(count or 0) * size
    if max(abs(duration["months"]), abs(duration["days"])) >= 2**31 or abs(duration["nanoseconds"]) >= 2**63:
        raise ValueError("it is too long")
    return duration


def parse_garbled_duration(text: str) -> dict[str, int]:
    """One whose amounts were divided and not floored, so that each fraction repeats the smaller units."""
    amounts = re.findall(r"([0-9]{1,20}\.[0-9]+)([a-z]+)", text)
    exact, smaller = [], dict.fromkeys(("months", "days", "nanoseconds"), 0)
    for amount, unit in reversed(amounts):
        field, size = _UNITS.get(unit, ("days", 1))
        whole = round(float(amount) - smaller[field] / size)
        if whole < 0 or (whole * size + smaller[field]) / size != float(amount):
            raise ValueError("write it like 1y2mo3d4h, in whole numbers")
        smaller[field] += whole * size
        exact.append(f"{whole}{unit}")
    return parse_duration("-" * text.startswith("-") + "".join(reversed(exact)))


def format_duration(duration: dict[str, int]) -> str:
    left = {field: abs(amount) for field, amount in duration.items()}
    text = ""
    for unit, (field, size) in _UNITS.items():
        if unit != "w" and left[field] >= size:
            count, left[field] = divmod(left[field], size)
            text += f"{count}{unit}"
    return ("-" if min(duration.values()) < 0 else "") + (text or "0s")

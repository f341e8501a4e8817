"""Moments as microseconds since the Unix epoch, the unit of CQL write timestamps."""

from __future__ import annotations

import re
import time
from datetime import UTC, datetime, timedelta

from cdclog.errors import InputError

MILLISECOND, SECOND = 1000, 1_000_000
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
BEGINNING = -(2**63)
FOREVER = 2**63 - 1

Moment = int | str | datetime


def now() -> int:
    return time.time_ns() // 1000


def to_micros(moment: Moment) -> int:
    """Read microseconds, ISO 8601 text or a datetime. No zone means UTC."""
    if isinstance(moment, int):
        if not BEGINNING <= moment <= FOREVER:
            raise InputError(f"{moment} microseconds is out of range for a time")
        return moment
    if isinstance(moment, str):
        text = moment.strip()
        if re.fullmatch(r"-?\d{1,30}", text):
            return to_micros(int(text))
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            raise InputError(
                f"cannot read {text!r} as a time: write it like 2026-03-01T08:00:00Z, or in microseconds"
            ) from None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1)


def to_text(micros: int) -> str:
    try:
        moment = EPOCH + timedelta(microseconds=micros)
    except OverflowError:
        return str(micros)
    return moment.isoformat().replace("+00:00", "Z")

"""Version 1 UUIDs, whose time field counts 100 ns ticks since 1582."""

UNIX_EPOCH_TICKS = 0x01B21DD213814000
# The write timestamps that fit the 60-bit time field, with room for a collection delete's extra microsecond.
MIN_MICROS = -UNIX_EPOCH_TICKS // 10
MAX_MICROS = (2**60 - 1 - UNIX_EPOCH_TICKS) // 10 - 2


def ticks_of(micros: int) -> int:
    return micros * 10 + UNIX_EPOCH_TICKS


def from_ticks(ticks: int, tail: bytes) -> str:
    """The UUID with this time field and these last bytes."""
    if not 0 <= ticks < 2**60:
        raise ValueError("the time is out of range for a timeuuid")
    time, rest = f"{ticks:015x}", tail.hex()
    return f"{time[7:]}-{time[3:7]}-1{time[:3]}-{rest[:4]}-{rest[4:]}"


def millis_in(timeuuid: str) -> int:
    return (int(timeuuid[15:18] + timeuuid[9:13] + timeuuid[:8], 16) - UNIX_EPOCH_TICKS) // 10_000

"""Every constant and function call in this list, given to a column of every type."""

from tests.support.model.values import SCALARS

_V1, _V4 = "50554d6e-29bb-11e5-b345-feff819cdc9f", "123e4567-e89b-42d3-a456-426614174000"
_NUMBERS = """0 -0 007 1 -1 127 128 -129 32768 2147483647 2147483648 4294967295 4294967296 86399999999999
    86400000000000 9223372036854775807 9223372036854775808 1. 1.0 1.50 -0.0 .5 +1 1e3 1E+3 1e-7 0.0000001
    16777217 0.1234567890123456789 1e-50 1e39 1e400 NaN -NaN Infinity -Infinity 1_000"""
_DURATIONS = """1d 1D -1d 1w 13mo 90m 1h30m 30m1h 1d1d 0s 1.5h 1000ms 1µs 2147483648d 9223372036854775807ns
    P1Y2M P2W PT36H -P1D P1DT P0001-02-03T04:05:06"""
_OTHERS = f"""true FALSE null 0x 0x0 0xAB 0Xab 0x00000001 {_V1} {_V1.upper()} {_V4} [] {{}} [1] (1)
    (int)1 (bigint)1 (timestamp)1 (date)1"""
_WITH_TEXT = f"""$$it's$$ (text)'a'
    toDate({_V1}) toTimestamp({_V1}) toUnixTimestamp({_V1}) toDate({_V4}) toDate((timestamp)-1)
    toTimestamp((date)'2026-03-01') to_unix_timestamp((date)'1969-12-31') minTimeuuid('2026-03-01')
    maxTimeuuid('2026-03-01') minTimeuuid(-1) intAsBlob(-1) textAsBlob('é') varintAsBlob(128)
    decimalAsBlob(1.50) dateAsBlob('1970-01-01') inetAsBlob('::1') blobAsInt(0x00000001) blobAsInt(0x01)
    blobAsText(0xc3a9) blobAsText(0xff) blobAsBigint(bigintAsBlob(5)) blobAsBoolean(0x02) intAsBlob(null)
    fromJson('1') fromJson('"1"') fromJson('1.5') fromJson('true') fromJson('"true"') fromJson('null')
    fromJson('"0xab"') fromJson('"2026-03-01"') fromJson('"1d"') fromJson('[') nothing(1) ks.nothing(1)
    fromJson('1e3')"""
_STRINGS = [
    *("", " ", "a", "é", '\t\\"/\x7f', "1", "-1", "1.5", "true", "0xab", "1d", _V1),
    *("2026-03-01", "2026-3-1", "2026-02-30", "0001-01-01", "1582-10-10", "1500-03-01", "+10000-01-01"),
    *("2026-03-01 08:30", "2026-03-01T08:30:05", "2026-03-01 08:30:05.1", "2026-03-01 08:30:05.123456"),
    *("2026-03-01T08:30:05Z", "2026-03-01 08:30:05+01", "2026-03-01 08:30+05:30", "2026-03-01-0800"),
    *("2026-03-01 08:30:05 UTC", "2026-07-01 08:30:05 Europe/Warsaw", "2026-03-01 08:30:05 PST"),
    *("2026-03-01 24:00:00", "2026-03-01 08:60", "2026-03-01 08:30:60", "2026-03-01 08"),
    *("08:30:05", "8:3:5", "08:30", "08:30:05.1", "08:30:05.1234567891", "24:00:00"),
]
_ADDRESSES = ["10.0.0.1", "::", "2001:DB8:0:0:1:0:0:1", "::ffff:10.0.0.1", "::10.0.0.1"]

TYPES = list(SCALARS)


def constants(type_name):
    terms = [*_NUMBERS.split(), *_DURATIONS.split(), *_OTHERS.split()]
    strings = _ADDRESSES
    # Cassandra takes other text for an inet to be a host name, and would look it up.
    if type_name != "inet":
        terms, strings = terms + _WITH_TEXT.split(), strings + _STRINGS
    return terms + [f"'{text}'" for text in strings]

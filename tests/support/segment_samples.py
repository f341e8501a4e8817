"""Mutations that use every part of the commit log's format."""

from uuid import UUID

from tests.support.segments import (
    Boundary,
    Cell,
    Deletion,
    Elements,
    End,
    Row,
    Start,
    Table,
    batch,
    list_path,
)

T = 1_772_000_000_000_000
_SECOND = T // 10**6

EVENTS = Table(
    "ks.events",
    {"k": "int"},
    {"c": "int", "d": "text"},
    {"v": "text", "n": "bigint", "s": "set<int>", "m": "map<text, int>", "l": "list<int>", "u": "pair"},
    static={"owner": "text", "tags": "set<text>"},
    types={"pair": {"a": "int", "b": "text"}},
    descending=("d",),
)
VALUES = {
    "ascii": "a",
    "blob": b"\0\xff",
    "boolean": True,
    "date": 2**31 + 20_000,
    "decimal": b"\0\0\0\2\4\xd2",
    "double": 1.5,
    "duration": b"\2\4\6",
    "float": -2.5,
    "inet": b"\xc0\0\2\1",
    "smallint": -3,
    "time": 10**12,
    "timestamp": T // 1000,
    "timeuuid": list_path(T),
    "tinyint": 4,
    "uuid": UUID(int=5),
    "varint": -(2**70),
    "frozen<map<text, frozen<list<int>>>>": {"a": [1, 2], "b": []},
    "frozen<set<text>>": {"x", "y"},
    "frozen<tuple<int, text>>": (1, None),
    "vector<float, 2>": [1.0, 2.0],
    "vector<text, 2>": ["a", "bc"],
}
TYPED = Table("ks.typed", {"k": "int", "j": "text"}, {}, {f"v{n}": type_ for n, type_ in enumerate(VALUES)})
WIDE = Table("ks.wide", {"k": "int"}, {"c": "int"}, {f"v{n}": "int" for n in range(70)})
QUIET = Table("ks.quiet", {"k": "int"}, {}, {"v": "text"}, options="cdc = false")
SCHEMA = "".join(table.cql for table in (EVENTS, TYPED, WIDE, QUIET))

_WHOLE = {"s": {1, 2}, "m": {"a": 1}, "l": [3, 4], "u": {"a": 1, "b": "x"}}
_EDITS = {"s": {1: None, 3: b""}, "m": {"a": Cell(2, ttl=5)}, "l": {list_path(T): None}, "u": None}

MUTATIONS = [
    EVENTS.write(1, Row((1, "a"), {"v": "one", "n": None}, at=T, marker=True)),
    EVENTS.write(
        1,
        Row((1, ""), {n: Elements(v, overwrite=True) for n, v in _WHOLE.items()}, at=T, marker=True, ttl=60),
        static=Row(cells={"owner": "ada", "tags": {"x"}}, at=T),
    ),
    EVENTS.write(1, Row((1, ""), _EDITS, at=T + 10), Row((2, "b"), {"v": Cell("", T + 5, 9, _SECOND + 99)})),
    EVENTS.write(1, Row((2, "b"), deletion=Deletion(T + 20, _SECOND + 7)), unused=["v"]),
    EVENTS.write(
        1,
        Start((), T + 30),
        Boundary(1, T + 30, T + 31),
        Boundary((2, "b"), T + 31, T + 32, closes_inclusively=True),
        End(3, T + 32, inclusive=False),
        Start(4, T + 33, inclusive=False),
        Row((5, "a"), {"n": 7}, at=T + 34),
        End((), T + 33),
    ),
    batch(QUIET.write(2, Row(cells={"v": "hidden"}, at=T)), EVENTS.write(2, deletion=T + 40)),
    QUIET.write(3, Row(cells={"v": "hidden"}, at=-5)),
    TYPED.write(
        (1, "a"), Row(cells=dict(zip(TYPED.columns, VALUES.values(), strict=True)), at=T, marker=True)
    ),
    WIDE.write(
        1,
        *(Row(c, dict.fromkeys(list(WIDE.columns)[:count], c), at=T) for c, count in enumerate((2, 60, 70))),
    ),
]

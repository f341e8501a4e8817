"""Segments with a little of everything: python -m tests.support.live.commitlog.samples FOLDER [LZ4]

FOLDER gets cdc_raw/, with a completed segment and a live one, schema.cql and writes.cql. The server's clock
stands at the second of each statement's timestamp.
"""

import sys
import tempfile
from pathlib import Path

from tests.support.live.commitlog.nodes import cdc_node, compression, create_keyspace

START = 1_772_352_000  # 2026-03-01T08:00:00Z
SCALARS = {
    "ascii": "'plain'",
    "bigint": "-9007199254740993",
    "blob": "0x00ff10",
    "boolean": "true",
    "date": "'2026-03-01'",
    "decimal": "-12.340",
    "double": "2.5e-10",
    "duration": "1mo2d3h",
    "float": "1.5",
    "inet": "'2001:db8::1'",
    "int": "-7",
    "smallint": "300",
    "text": "'żółw'",
    "time": "'08:30:05.123456789'",
    "timestamp": "'2026-03-01 08:30:05.123+0000'",
    "timeuuid": "78faf400-1616-11f1-9f75-cbf43e3deff7",
    "tinyint": "-3",
    "uuid": "123e4567-e89b-42d3-a456-426614174000",
    "varint": "123456789012345678901234567890",
}
_NESTED = {
    "pair": ("tuple<int, text>", "(1, 'one')"),
    "fixed_list": ("frozen<list<int>>", "[3, 1, 3]"),
    "fixed_set": ("frozen<set<text>>", "{'a', 'b'}"),
    "fixed_map": ("frozen<map<text, frozen<list<smallint>>>>", "{'a': [1, 2], 'b': []}"),
    "fixed_address": ("frozen<address>", "{street: 'High', zip: null}"),
}
_VECTORS = {"floats": ("vector<float, 3>", "[1.0, -2.5, 0.0]"), "words": ("vector<text, 2>", "['a', 'bc']")}


def _typed(vectors):
    scalars = {f"a_{name}": (name, value) for name, value in SCALARS.items()}
    return scalars | _NESTED | (_VECTORS if vectors else {})


def definitions(vectors=True):
    typed = ", ".join(f"{name} {datatype}" for name, (datatype, _) in _typed(vectors).items())
    return [
        create_keyspace("ks"),
        "CREATE TYPE ks.address (street text, zip int)",
        f"CREATE TABLE ks.types (k int PRIMARY KEY, {typed}) WITH cdc = true",
        "CREATE TABLE ks.collections (k int PRIMARY KEY, l list<int>, s set<text>, m map<text, int>,"
        " u address) WITH cdc = true",
        "CREATE TABLE ks.events (a int, b text, c int, d text, s text STATIC, tags set<int> STATIC, v int,"
        " w text, PRIMARY KEY ((a, b), c, d)) WITH CLUSTERING ORDER BY (c DESC, d ASC) AND cdc = true",
        "CREATE TABLE ks.altered (k int PRIMARY KEY, kept text, gone bigint, gone_set set<int>)"
        " WITH cdc = true",
        "CREATE TABLE ks.counts (k int PRIMARY KEY, n counter) WITH cdc = true",
        "CREATE TABLE ks.quiet (k int PRIMARY KEY, v text)",
    ]


def _first(vectors):
    """@ stands for the timestamp."""
    typed, key = _typed(vectors), "a = 1 AND b = 'x'"
    names, values = ", ".join(typed), ", ".join(value for _, value in typed.values())
    row = "INSERT INTO ks.events (a, b, c, d, v, w) VALUES (1, 'x', {}) USING @"
    edit = "UPDATE ks.collections USING @ SET {} WHERE k = 1"
    return [
        f"INSERT INTO ks.types (k, {names}) VALUES (1, {values}) USING @",
        "INSERT INTO ks.types (k) VALUES (2) USING @",
        "INSERT INTO ks.types (k, a_text, a_blob, a_int) VALUES (3, '', 0x, null) USING @",
        "UPDATE ks.types USING @ AND TTL 3600 SET a_int = 8 WHERE k = 1",
        "DELETE a_text, pair FROM ks.types USING @ WHERE k = 1",
        "DELETE FROM ks.types USING @ WHERE k = 2",
        "INSERT INTO ks.collections (k, l, s, m, u) VALUES (1, [1, 2, 3], {'a', 'b'}, {'a': 1, 'b': 2},"
        " {street: 'High', zip: 1}) USING @",
        *map(edit.format, ["l = l + [4, 5]", "l = [-1, 0] + l", "l[2] = 10", "l = l - [4]"]),
        "DELETE l[0] FROM ks.collections USING @ WHERE k = 1",
        *map(edit.format, ["s = s + {'c'}", "s = s - {'a'}", "m = m + {'c': 3}", "m['a'] = 10"]),
        *map(edit.format, ["m = m - {'b'}", "u.zip = 2", "u.street = null"]),
        "DELETE m['c'] FROM ks.collections USING @ WHERE k = 1",
        "UPDATE ks.collections USING @ AND TTL 60 SET s = s + {'brief'}, m['brief'] = 0 WHERE k = 1",
        *map(edit.format, ["s = {'z'}, l = [9]", "m = null"]),
        "DELETE u FROM ks.collections USING @ WHERE k = 1",
        *(row.format(f"{c}, '{d}', {c}, '{d}{c}'") for c in range(1, 10) for d in "pq"),
        row.format("10, '', 10, 'expires'") + " AND TTL 86400",
        f"UPDATE ks.events USING @ SET s = 'shared', tags = tags + {{1}} WHERE {key}",
        "INSERT INTO ks.events (a, b, c, d, s, v) VALUES (2, 'y', 1, 'p', 'both', 1) USING @",
        f"DELETE w FROM ks.events USING @ WHERE {key} AND c = 1 AND d = 'p'",
        f"DELETE FROM ks.events USING @ WHERE {key} AND c = 1 AND d = 'q'",
        f"DELETE FROM ks.events USING @ WHERE {key} AND c = 2",
        f"DELETE FROM ks.events USING @ WHERE {key} AND c = 3 AND d > 'p'",
        f"DELETE FROM ks.events USING @ WHERE {key} AND c > 3 AND c <= 4",
        f"DELETE FROM ks.events USING @ WHERE {key} AND c > 10",
        f"BEGIN UNLOGGED BATCH DELETE FROM ks.events USING @ WHERE {key} AND c >= 5 AND c < 7;"
        f" DELETE FROM ks.events USING @1 WHERE {key} AND c >= 6 AND c <= 7; APPLY BATCH",
        f"DELETE s FROM ks.events USING @ WHERE {key}",
        "DELETE FROM ks.events USING @ WHERE a = 2 AND b = 'y'",
        "INSERT INTO ks.altered (k, kept, gone, gone_set) VALUES (1, 'before', 5, {1, 2}) USING @",
        "ALTER TABLE ks.altered DROP (gone, gone_set) USING @",
        "INSERT INTO ks.altered (k, kept) VALUES (2, 'after') USING @",
        "BEGIN BATCH USING @ INSERT INTO ks.quiet (k, v) VALUES (7, 'not captured');"
        " INSERT INTO ks.types (k, a_text) VALUES (7, 'captured');"
        " UPDATE ks.collections SET s = s + {'batched'} WHERE k = 7; APPLY BATCH",
        "UPDATE ks.counts SET n = n + 5 WHERE k = 1",
        "UPDATE ks.counts SET n = n + 2 WHERE k = 1",
        "INSERT INTO system_auth.roles (role, can_login, is_superuser, salted_hash)"
        " VALUES ('reader', true, false, 'not-a-real-password-hash') USING @",
    ]


_LAST = [
    "UPDATE ks.types USING @ SET a_text = 'in the live segment' WHERE k = 1",
    "UPDATE ks.collections USING @ SET l = l + [11] WHERE k = 1",
    "INSERT INTO ks.events (a, b, c, d, v) VALUES (1, 'x', 2, 'p', 22) USING @",
]


def write(node, vectors=True):
    """Returns the statements, but for those that only fill the first segment."""
    for statement in definitions(vectors):
        node.client.execute(statement, START)
    node.order("complete")
    written = []

    def run(templates):
        for template in templates:
            second = START + len(written)
            text = template.replace("@1", f"TIMESTAMP {second}000001").replace(
                "@", f"TIMESTAMP {second}000000"
            )
            node.client.execute(text, second)
            written.append(text)

    run(_first(vectors))
    for _ in range(11):
        node.client.execute(f"INSERT INTO ks.quiet (k, v) VALUES (0, '{'.' * 100_000}')", START)
    run(_LAST)
    node.order("sync")
    return written


def main(folder, compressor=None):
    with tempfile.TemporaryDirectory() as own, cdc_node(Path(own), compression(compressor)) as node:
        written = write(node)
        node.copy_segments(Path(folder, "cdc_raw"))
        Path(folder, "schema.cql").write_text(node.describe("ks").rstrip() + "\n", encoding="utf-8")
        Path(folder, "writes.cql").write_text("".join(f"{text};\n" for text in written), encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])

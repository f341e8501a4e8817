"""Through the log or through a snapshot, our state is the table that Cassandra shows."""

import math
import time

import cdclog
from cdclog.times import SECOND
from tests.support.live.stand_in import now
from tests.support.scripts import project

UPDATE, INSERT, DELETE, PRE, POST = 1, 2, 3, 0, 9
# Each type, with literals that SELECT JSON spells as we do.
VALUES = {
    "ascii": ["'a'", "''"],
    "bigint": ["-9223372036854775808", "1"],
    "blob": ["0x00ff", "0x"],
    "boolean": ["true", "false"],
    "date": ["'2026-03-01'", "'1901-12-13'"],
    "decimal": ["34.90", "-0.001"],
    "double": ["0.1", "-1.5e300"],
    "duration": ["1y2mo3d4h5ns", "-90m"],
    "float": ["0.25", "-3.5"],
    "inet": ["'10.0.0.1'", "'255.0.0.0'"],
    "int": ["-2147483648", "0"],
    "smallint": ["-32768", "7"],
    "text": ["'zażółć'", "''"],
    "time": ["'23:59:59.999999999'", "'00:00:00.000000001'"],
    "timestamp": ["'2026-03-01 08:00:00.120Z'", "-1"],
    "timeuuid": ["78faf400-1616-11f1-9f75-cbf43e3deff7", "null"],
    "tinyint": ["-128", "127"],
    "uuid": ["123e4567-e89b-42d3-a456-426614174000", "null"],
    "varint": ["-123456789012345678901234567890", "128"],
    "frozen<list<int>>": ["[3, 1, 3]", "[]"],
    "frozen<set<text>>": ["{'b', 'a'}", "{}"],
    "frozen<map<int, frozen<list<date>>>>": ["{2: ['2026-01-01'], -1: []}", "null"],
    "tuple<int, text, timestamp>": ["(1, 'a', 5)", "(null, '', null)"],
    "frozen<point>": ["{x: 1, tags: {'a'}}", "{x: 2}"],
    "vector<float, 2>": ["[1.5, -2]", "null"],
    "vector<text, 2>": ["['a', 'bc']", "null"],
}
NAMES = [f"c{n}" for n in range(len(VALUES))]
COLUMNS = ", ".join(f"{name} {type_}" for name, type_ in zip(NAMES, VALUES, strict=True))
IN_LOG = ", ".join([COLUMNS, *(f'"cdc$deleted_{name}" boolean' for name in NAMES)])


def by_key(rows):
    return sorted(rows, key=lambda row: (row["pk"], row["ck"] or 0))


def test_every_type_through_the_log_and_through_a_snapshot(cluster, site):
    cluster.execute("CREATE TYPE ks.point (x int, tags frozen<set<text>>)")
    cluster.create("types", COLUMNS, IN_LOG)
    for pk, literals in enumerate(zip(*VALUES.values(), strict=True)):
        cluster.execute(
            f"INSERT INTO ks.types (pk, ck, {', '.join(NAMES)}) VALUES ({pk}, 0, {', '.join(literals)})"
        )
        cluster.log("types", now(), pk, (INSERT, {"ck": 0, **dict(zip(NAMES, literals, strict=True))}))
    expected = by_key(cluster.select_json("types"))

    for snapshot in (False, True):
        site.warehouse = site.root / f"snapshot-{snapshot}"
        site.pull("types", snapshot=snapshot)
        assert by_key(site.rows("state", "ks.types")) == expected


def test_what_json_would_lose_and_what_is_no_value(cluster, site):
    cluster.create("odd", "v double", 'v double, "cdc$deleted_v" boolean')
    for pk, literal in enumerate(["NaN", "-Infinity", "blobAsDouble(0x)"]):
        cluster.log("odd", now(), pk, (INSERT, {"ck": 0, "v": literal}))

    code, _, err = site.command("run", site.address("odd"))
    assert code == 2
    assert "column v: an empty value is no double (where cdc$stream_id = 0x" in err

    assert site.pull("odd", on_error="quarantine").rejected == 1
    nan, infinity = cdclog.state("ks.odd", warehouse=site.warehouse).sort_by("pk")["v"].to_pylist()
    assert math.isnan(nan)
    assert infinity == -math.inf


def test_a_snapshot_is_the_state_that_the_log_goes_on_from(cluster, site, configure):
    configure(page_size=7, tasks=3)
    atomic = 'v text, "cdc$deleted_v" boolean, w int, "cdc$deleted_w" boolean, s int, "cdc$deleted_s" boolean'
    cluster.create(
        "base",
        "v text, w int, s int static, tags set<text>, steps list<int>",
        f'{atomic}, tags frozen<set<text>>, "cdc$deleted_tags" boolean, steps frozen<map<timeuuid, int>>, '
        '"cdc$deleted_steps" boolean, "cdc$deleted_elements_tags" frozen<set<text>>, '
        '"cdc$deleted_elements_steps" frozen<set<timeuuid>>',
    )
    hour_ago = now() - 3600 * SECOND
    cluster.execute(
        *(f"INSERT INTO ks.base (pk, ck, v) VALUES ({n // 10 + 10}, {n}, 'row {n}')" for n in range(200)),
        "UPDATE ks.base SET s = 9, steps = [2, 1] WHERE pk = 10 AND ck = 3",
        f"INSERT INTO ks.base (pk, ck, v, tags) VALUES (1, 0, 'old', {{'a'}}) USING TIMESTAMP {hour_ago}",
        f"UPDATE ks.base USING TIMESTAMP {hour_ago + 5} SET w = 5 WHERE pk = 1 AND ck = 0",
        "INSERT INTO ks.base (pk, s) VALUES (2, 7)",
        "INSERT INTO ks.base (pk, ck) VALUES (3, 0)",
        f"INSERT INTO ks.base (pk, ck, v) VALUES (4, 0, 'brief') USING TTL 3000 AND TIMESTAMP {hour_ago}",
    )
    expiry = now() + 3000 * SECOND
    cluster.log("base", hour_ago, 1, (INSERT, {"ck": 0, "v": "'old'"}))

    site.pull("base", snapshot=True, preimage="full", postimage=True)

    assert site.rows("show", "ks.base") == []
    assert by_key(site.rows("state", "ks.base")) == by_key(cluster.select_json("base"))
    [timed] = (row for row in site.rows("state", "ks.base", "--writetime") if row["pk"] == 1)
    assert (timed["writetime(v)"], timed["writetime(w)"]) == (hour_ago, hour_ago + 5)
    for seconds, is_there in ((-5, True), (5, False)):
        rows = site.rows("state", "ks.base", "--as-of", expiry + seconds * SECOND)
        assert any(row["pk"] == 4 for row in rows) == is_there

    cluster.log("base", now(), 1, (UPDATE, {"ck": 0, "v": "'new'", "tags": "{'b'}"}))
    time.sleep(0.01)
    site.pull("base")

    assert project(site.rows("show", "ks.base"), "op", "v", "w", "tags") == [
        (PRE, "old", 5, ["a"]),
        (UPDATE, "new", None, ["b"]),
        (POST, "new", 5, ["a", "b"]),
    ]


def test_writes_that_both_the_snapshot_and_the_log_hold(cluster, site, configure):
    cluster.create("both")
    for age, pk, text in ((3, 1, "a"), (2, 1, "b"), (2, 2, "c")):
        micros = now() - age * SECOND
        cluster.execute(
            f"INSERT INTO ks.both (pk, ck, v) VALUES ({pk}, 0, '{text}') USING TIMESTAMP {micros}"
        )
        cluster.log("both", micros, pk, (INSERT, {"ck": 0, "v": f"'{text}'"}))
    configure(confidence_window=600)
    site.pull("both", snapshot=True, preimage="full", postimage=True)
    cluster.execute("DELETE FROM ks.both WHERE pk = 2 AND ck = 0")
    cluster.log("both", now(), 2, (DELETE, {"ck": 0}))

    configure(confidence_window=0)
    assert site.pull("both").tables["ks.both"].logged == 4

    assert site.rows("state", "ks.both") == cluster.select_json("both") == [{"pk": 1, "ck": 0, "v": "b"}]
    after = [
        row["v"] for row in site.rows("show", "ks.both", "--key", "pk=1") if row["cdc$operation"] == POST
    ]
    assert after == ["a", "b"]

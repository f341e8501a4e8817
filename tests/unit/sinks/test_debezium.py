"""What the events of a script look like."""

import pytest

from cdclog import times
from tests.support.event_consumer import brief, compacted, folded, parse
from tests.support.event_site import CDC, TABLE, insert


def test_the_envelope_is_the_connectors(site):
    site.run(
        f"CREATE TABLE ks.t (id int PRIMARY KEY, note text, qty int) {CDC}",
        "INSERT INTO ks.t (id, note, qty) VALUES (7, 'tea', 2) USING TIMESTAMP 1772352000000000;",
        "UPDATE ks.t USING TIMESTAMP 1772352000120999 SET note = null WHERE id = 7;",
    )
    started = times.now()
    line = parse(site.export("--prefix", "shop")[1].splitlines()[1])
    value, source = line["value"], line["value"]["source"]
    assert started <= (now := value.pop("ts_us")) <= times.now()
    assert source.pop("version").startswith("cdclog-")
    assert line == {
        "topic": "shop.ks.t",
        "key": {"id": 7},
        "value": {
            "source": {
                "connector": "scylla",
                "name": "shop",
                "ts_ms": 1772352000120,
                "ts_us": 1772352000120999,
                "ts_ns": 1772352000120999000,
                "snapshot": "false",
                "db": "ks",
                "sequence": "0000000001:000000000001",
                "keyspace_name": "ks",
                "table_name": "t",
                "table": "t",
            },
            "before": {"id": 7, "note": "tea", "qty": 2},
            "after": {"id": 7, "note": None, "qty": 2},
            "op": "u",
            "transaction": None,
            "ts_ms": now // 1000,
            "ts_ns": now * 1000,
        },
    }


@pytest.mark.parametrize(
    ("type_", "literal", "expected"),
    [
        ("timestamp", "'1970-01-02 00:00:00.120Z'", "86400120"),
        ("date", "'1969-12-30'", "-2"),
        ("time", "'00:00:01.5'", "1500000000"),
        ("blob", "0xfbff", '"+/8="'),
        ("decimal", "1.50", '"1.50"'),
        ("duration", "90m", '"1h30m"'),
        ("float", "0.1", "0.1"),
        ("double", "NaN", '"NaN"'),
        ("text", "'a\nb\u2028'", r'"a\nb\u2028"'),
        ("list<int>", "[2, 1]", "[2,1]"),
        ("map<int, text>", "{2: 'b', 1: 'a'}", '[{"key":1,"value":"a"},{"key":2,"value":"b"}]'),
        ("tuple<int, boolean>", "(null, true)", '{"field_0":null,"field_1":true}'),
    ],
)
def test_values_are_spelled_as_kafka_connect_does(site, type_, literal, expected):
    site.run(
        f"CREATE TABLE ks.t (k int PRIMARY KEY, v {type_}) {CDC}",
        f"INSERT INTO ks.t (k, v) VALUES (0, {literal});",
    )
    assert f'"after":{{"k":0,"v":{expected}}}' in site.export()[1]


def test_wide_deletes_become_a_delete_of_each_row_that_they_removed(site):
    site.run(
        TABLE,
        *(insert(c, c * 10, 1) for c in (1, 2, 3)),
        insert(4, 40, 1, using=" AND TTL 1"),
        "UPDATE ks.t USING TIMESTAMP 2 SET s = 5 WHERE p = 0;",
        "DELETE FROM ks.t USING TIMESTAMP 3 WHERE p = 0 AND c < 3;",
        "DELETE FROM ks.t USING TIMESTAMP 2000000 WHERE p = 0;",
    )
    assert brief(site.events("--since", "3"), "c", "s", "v") == [
        *(("d", 3, (1, None, 10), None), None),
        *(("d", 3, (2, None, 20), None), None),
        *(("d", 2000000, (None, 5, None), None), None),
        *(("d", 2000000, (3, None, 30), None), None),
    ]
    assert len(site.events("--until", "3")) == 5


def test_each_row_of_a_batch_has_its_own_images(site):
    site.run(
        TABLE,
        insert(1, 10, 1),
        insert(2, 20, 2),
        "BEGIN BATCH USING TIMESTAMP 3 UPDATE ks.t SET v = 9 WHERE p = 0 AND c IN (1, 2, 3); APPLY BATCH;",
    )
    assert brief(site.events(), "c", "v")[2:] == [
        ("u", 3, (1, 10), (1, 9)),
        ("u", 3, (2, 20), (2, 9)),
        ("u", 3, None, (3, 9)),
    ]


def test_clearing_the_last_cell_of_a_row_without_a_marker_deletes_it(site):
    updates = (
        f"UPDATE ks.t USING TIMESTAMP {n} SET v = {v} WHERE p = 0 AND c = 0;"
        for n, v in enumerate((1, "null", "null"))
    )
    site.run(TABLE, *updates)
    assert brief(site.events(), "v") == [("u", 0, None, (1,)), ("d", 1, (1,), None), None]


def test_the_static_row_has_a_key_of_its_own(site):
    site.run(TABLE, insert(1, 10, 1), *(f"UPDATE ks.t SET s = 5 WHERE p = {p};" for p in (0, 1)))
    assert set(compacted(site.events())) == {'{"p":0,"c":1}', '{"p":0,"c":null}', '{"p":1,"c":null}'}
    assert sorted(folded(site.events(), ["p"], ["c"], ["s"]), key=lambda row: row["p"]) == [
        {"p": 0, "c": 1, "s": 5, "v": 10},
        {"p": 1, "c": None, "s": 5, "v": None},
    ]


def test_a_snapshot_gives_one_read_of_each_row(site):
    update = "UPDATE ks.t USING TIMESTAMP 2 SET v = 20 WHERE p = 0 AND c = 1;"
    site.run(TABLE, insert(1, 10, 1), update, snapshot=True)
    site.run(insert(1, 30, 3))
    assert brief(events := site.events(), "v") == [("r", 2, None, (20,)), ("c", 3, (20,), (30,))]
    assert [value["source"]["snapshot"] for _, value in events] == ["true", "false"]


def test_equal_decimals_are_one_clustering_key_but_two_partition_keys(site):
    site.run(
        f"CREATE TABLE ks.t (p decimal, c decimal, v int, PRIMARY KEY (p, c)) {CDC}",
        insert("10.0", 1, 1, p="1.0"),
    )
    site.resume()
    site.run(insert("1E+1", 2, 2, p="1.0"), insert("10.00", 3, 3, p="1.00"))
    site.resume()
    assert {key: row["v"] for key, row in compacted(site.topic()).items()} == {
        '{"p":"1.0","c":"10"}': 2,
        '{"p":"1.00","c":"10"}': 3,
    }


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--prefix", "a b"], "cannot name a topic"),
        (["--ttl", "original"], "are for an export to cql"),
        (["--to", "cql", "--kafka"], "are for an export to debezium"),
        (["--kafka", "--output", "out"], "not both"),
        (["--kafka"], "there are no brokers"),
        (["--brokers", "me:hunter2@127.0.0.1:1"], "write brokers as HOST:PORT"),
        (["--output", "out", "--since", "5"], "are for stdout"),
        (["--since", "5", "--until", "5"], "the time range is empty"),
        (["--output", "warehouse"], "must be a new or empty folder"),
        (["--brokers", "127.0.0.1:1", "--config", "lossy.toml"], "cdclog sets acks itself"),
    ],
)
def test_a_wrong_option_is_refused_in_one_line(site, tmp_path, words, message):
    (tmp_path / "lossy.toml").write_text("[kafka.client]\nacks = 1")
    site.run(TABLE)
    code, out, err = site.export(*words)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert "hunter2" not in err

"""`cdclog.simulate` gives what a warehouse would, for the same deliveries."""

import gzip
import json
import os
import random
import re
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cdclog
from cdclog import InputError
from tests.support import event_site
from tests.support.event_site import EventSite, insert
from tests.support.feed_consumer import brief
from tests.support.local_site import without_jvm
from tests.support.manual import blocks
from tests.support.model import scenarios
from tests.support.scripts import START, seeded
from tests.support.site import TABLE, put

EXAMPLES = int(os.environ.get("CDCLOG_TEST_EXAMPLES", "3"))
RECORD = {"cql": "UPDATE a.t SET v = ? WHERE k = ?", "values": [10, 0], "timestamp": 10}


def text_of(table):
    """In which NaN equals itself."""
    return table.schema.remove_metadata(), [
        column.combine_chunks().to_string(window=10**6, container_window=10**6) for column in table.columns
    ]


def assert_as_in_a_warehouse(folder, deliveries, **kafka):
    simulated, site = cdclog.simulate(*deliveries), EventSite(folder / "warehouse")
    (config := folder / "cdclog.toml").write_text(
        "[kafka]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in kafka.items())
    )
    with without_jvm():
        for delivery in deliveries:
            site.run(delivery)
            assert site.export("--output", folder / "out", "--config", config)[0] == 0
        assert text_of(simulated["ks.t"]) == text_of(cdclog.show("ks.t", warehouse=site.root))
        for options in ({}, {"as_of": START + 15, "writetime": True, "ttl": True}):
            stored = cdclog.state("ks.t", **options, warehouse=site.root)
            assert text_of(simulated.state("ks.t", **options)) == text_of(stored)
        for after in (None, len(deliveries) - 1):
            feeds = (
                simulated.changes("ks.t", after=after),
                cdclog.changes("t", after=after, warehouse=site.root),
            )
            ours, stored = (text_of(feed.drop_columns("_commit_timestamp")) for feed in feeds)
            assert ours == stored

    def timeless(message):
        """Without the time at which it was made."""
        if value := message["value"]:
            value.get("payload", value).update(ts_ms=0, ts_us=0, ts_ns=0)
        return message

    lines = "".join(file.read_text() for file in sorted((folder / "out").glob("*.jsonl"))).split("\n")[:-1]
    assert list(map(timeless, simulated.events("ks.t", **kafka))) == [
        timeless(json.loads(line)) for line in lines
    ]


@seeded(EXAMPLES, shrinks=False)
@given(scenarios(reorderable=True), st.integers(0, 2**32))
def test_random_deliveries_give_what_a_warehouse_gives(tmp_path_factory, scenario, seed):
    statements = [request.cql for request in scenario.requests]
    random.Random(seed).shuffle(statements)
    first, *later = ("\n".join(statements[n::3]) for n in range(3))
    assert_as_in_a_warehouse(tmp_path_factory.mktemp("site"), [scenario.ddl + first, *later])


def test_schema_changes_between_deliveries_give_what_a_warehouse_gives(tmp_path):
    def write(at, change):
        return f"UPDATE ks.t USING TIMESTAMP {START + at} SET {change} WHERE k = 0;"

    images = "{'enabled': true, 'preimage': 'full', 'postimage': true}"
    assert_as_in_a_warehouse(
        tmp_path,
        [
            "CREATE TYPE ks.u (a int);"
            f"CREATE TABLE ks.t (k int PRIMARY KEY, v int, w ascii, u u) WITH cdc = {images};"
            + write(12, "v = 1, w = 'a', u = {a: 1}"),
            "ALTER TABLE ks.t ADD l list<int>; ALTER TYPE ks.u ADD b text;" + write(11, "l = [1], u.b = 'b'"),
            "ALTER TABLE ks.t DROP v;" + write(10, "w = 'b'"),
            "ALTER TABLE ks.t ALTER w TYPE text;" + write(13, "w = 'é'"),
            "TRUNCATE ks.t;" + write(20, "w = 'c'"),
        ],
    )


@pytest.mark.parametrize(
    "kafka", [{"ttl_events": True}, {"schemas": True, "operations": "debezium", "prefix": "p"}]
)
def test_events_take_the_options_of_a_topic(tmp_path, kafka):
    first = event_site.TABLE + insert(1, 1, START, using=" AND TTL 60") + insert(2, 2, START + 20)
    assert_as_in_a_warehouse(tmp_path, [first, "USE ks;", insert(2, 3, START + 10)], **kafka)


def test_a_late_delivery_is_a_run_of_its_own():
    simulated = cdclog.simulate(TABLE + put(10) + put(30), put(20), put(20))
    assert simulated["a.t"]["v"].to_pylist() == [10, 10, 20, 20, 30]
    assert brief(simulated.changes("t", after=1).to_pylist(), "v") == [
        *((2, "-", v) for v in (10, 30)),
        *((2, "+", v) for v in (10, 20, 20, 30)),
    ]
    assert simulated.state("t").to_pylist() == [{"k": 0, "v": 30}]
    assert simulated.state("t", as_of=25).to_pylist() == [{"k": 0, "v": 20}]
    assert (simulated.events("t", after=1)[-1]["value"]["after"], simulated.events("t", after=2)) == (
        {"k": 0, "v": 30},
        [],
    )
    with pytest.raises(InputError, match="up to 3"):
        simulated.changes("t", after=4)


def test_text_files_and_records_are_the_same_writes(tmp_path):
    (schema := tmp_path / "schema.cql").write_text(TABLE)
    (folder := tmp_path / "landing").mkdir()
    (folder / "outbox.gz").write_bytes(gzip.compress(json.dumps([RECORD]).encode("utf-16")))
    (script := tmp_path / "script").write_text(TABLE + put(10), encoding="utf-8-sig")
    expected = cdclog.simulate(cql=TABLE + put(10))
    assert (list(expected), expected["a.t"]["v"].to_pylist()) == (["a.t"], [10])
    for delivery in (script, str(script), [schema, folder], [TABLE, RECORD]):
        assert cdclog.simulate(delivery) == expected
    for delivery in (folder, f"{folder}/*.gz", RECORD, iter([RECORD, RECORD])):
        assert cdclog.simulate(delivery, schema=schema) == expected


def test_options_are_those_of_a_run():
    schema = "CREATE TABLE t (k int PRIMARY KEY, v date) WITH cdc = {'enabled': true};"
    records = [
        {"cql": "UPDATE t SET v = ? WHERE k = 0", "values": [f"0{n}/02/2026"], "at": 3 - n} for n in (1, 2)
    ]
    options = {"keyspace": "a", "timestamp_column": "at", "date_order": "dmy"}
    log = cdclog.simulate(records, schema=schema, preimage=True, postimage=True, **options)["a.t"]
    assert log["cdc$operation"].to_pylist() == [1, 9, 0, 1, 9]
    assert log["v"].to_pylist() == [date(2026, 2, day) for day in (2, 2, 2, 1, 1)]


def test_statements_without_a_timestamp_count_up_through_the_deliveries():
    insert = "INSERT INTO a.t (k, v) VALUES (%d, 0)"
    simulated = cdclog.simulate([TABLE, insert % 0, {"cql": insert % 1}], insert % 2, start=100)
    assert simulated.state("t", writetime=True).sort_by("k")["writetime(v)"].to_pylist() == [102, 104, 106]


def test_a_record_takes_python_s_values():
    id_, at = UUID(int=1), datetime(2026, 3, 1, 8, 0, 0, 5000, UTC)
    schema = (
        "CREATE TABLE a.t (k uuid PRIMARY KEY, b blob, d decimal, m map<uuid, date>, s set<int>, t timestamp)"
    )
    values = (id_, b"\0\xff", Decimal("1.50"), {id_: at.date()}, {2, 1}, at)
    record = {"cql": "INSERT INTO a.t (k, b, d, m, s, t) VALUES (%s, %s, %s, %s, %s, %s)", "values": values}
    [row] = cdclog.simulate(record | {"timestamp": at}, schema=schema).state("t").to_pylist()
    assert list(row.values()) == [str(id_), b"\0\xff", "1.50", [(str(id_), at.date())], [1, 2], at]


@pytest.mark.parametrize(
    ("deliveries", "message"),
    [
        ([put(1), "\n" + put(2, "w = 1")], "<delivery 2>:2:"),
        ([[put(1), put(2, "w = 1")]], "<cql, item 2>:1:"),
        ([[put(1), RECORD, {"cql": "DELETE"}]], "<cql>:3:"),
        ([RECORD | {"values": [object(), 0]}], "<cql>:1: a value of type object"),
        (["missing.cql"], "missing.cql: no such file"),
        ([b"UPDATE"], "not bytes"),
        ([None], "not NoneType"),
        (["rows.csv"], "rows.csv holds rows"),
        (["rows.xlsx"], "rows.xlsx:1:1: this is a zip file"),
    ],
)
def test_bad_input_is_named_and_placed(deliveries, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows.csv").write_text("k,v\n1,2\n")
    (tmp_path / "rows.xlsx").write_bytes(b"PK\x03\x04")
    with pytest.raises(InputError, match=re.escape(message)):
        cdclog.simulate(*deliveries, schema=TABLE)


def test_the_manual_s_example_prints_what_it_says(capsys):
    exec("".join(blocks("docs/simulate.md", "python")), {})
    assert capsys.readouterr().out == "".join(blocks("docs/simulate.md", "text"))

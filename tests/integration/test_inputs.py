"""Exports, rows and rejects through real Spark and Iceberg."""

import gzip
import json
from pathlib import Path

import pytest

import cdclog
from cdclog.sources import splits
from tests.support import exports
from tests.support.reading import in_time_order
from tests.support.real_logs import HEADER, TABLE, line, plain_log, with_cdc
from tests.support.scripts import START, log_rows, micros, project

pytestmark = pytest.mark.spark


def of_another_cluster(rows):
    """Its streams are not ours, and each key changes stream halfway."""
    for row in rows:
        yield row | {"cdc$stream_id": bytes([row["pk"] % 3 * 100 + (micros(row) < START + 20), *[1] * 15])}


def test_a_real_log_is_enriched_over_runs_that_cut_its_groups(site, monkeypatch):
    monkeypatch.setattr(splits, "SPLIT_BYTES", 1500)
    snapshot = "INSERT INTO ks.t (pk, ck, v) VALUES (0, 0, 'old') USING TIMESTAMP 0;"
    writes = "".join(
        f"UPDATE ks.t USING TIMESTAMP {START + n} SET v = 'v{n}' WHERE pk = {n % 5} AND ck IN (0, 1, 2);"
        for n in range(40)
    )
    columns, rows = plain_log(TABLE + writes)
    rows = sorted(of_another_cluster(rows), key=micros)
    (schema := site.landing.parent / "schema.cql").write_text(TABLE)

    def run(name, content, *options):
        (site.landing / name).write_bytes(content)
        images = ("--preimage", "full", "--postimage")
        code, out, err = site.command(
            "run", site.landing, "--schema", schema, "--table", "ks.t", *images, *options
        )
        assert code == 0, err
        return out

    out = run("1.csv", exports.cqlsh(columns, rows[30:100][::-1]))
    assert "know only what the log shows" in out
    assert "waiting for the rest: 1," in out
    assert len(site.rows("show")) == 3 * (2 * 23 + 18)

    # The second export ends the group that waits, and starts inside one that is published.
    (site.landing / "base.csv").write_text("pk,ck,v\n0,0,old\n")
    out = run("2.jsonl", exports.select_json(columns, rows[:31] + rows[100:]), "--snapshot")
    assert "know only" not in out
    assert cdclog.status(warehouse=site.warehouse).tables[0].waiting_groups == 0

    full = log_rows(with_cdc(TABLE, "'preimage': 'full', 'postimage': true") + snapshot + writes)["ks.t"]
    expected = [
        row | {"cdc$stream_id": f"0x{row['cdc$stream_id'].hex()}"} for row in of_another_cluster(full)
    ]
    expected = in_time_order(row for row in expected if micros(row))
    assert in_time_order(site.rows("show", "t")) == expected
    assert site.rows("show", "t", "--key", "pk=0") == [row for row in expected if row["pk"] == 0]


def test_a_real_log_whose_partitions_keep_their_streams(site, monkeypatch):
    monkeypatch.setattr("cdclog.execution.shuffle.task_count", lambda *_: 3)
    writes = "".join(f"UPDATE ks.t SET v = 'v{n}' WHERE pk = {n % 9} AND ck = 0;" for n in range(40))

    def stream(row):  # on both sides of the sign, and some alike in their first bytes
        return bytes([row["pk"] % 4 * 80, *[1] * 14, row["pk"] % 8])

    columns, rows = plain_log(TABLE + writes)
    export = exports.select_json(columns, [row | {"cdc$stream_id": stream(row)} for row in rows])
    (file := site.landing.parent / "log.jsonl").write_bytes(export)
    cdclog.run(file, schema=site.drop(TABLE), table="ks.t", preimage="full", warehouse=site.warehouse)

    full = log_rows(with_cdc(TABLE, "'preimage': 'full'") + writes)["ks.t"]
    expected = [row | {"cdc$stream_id": f"0x{stream(row).hex()}"} for row in full]
    assert in_time_order(site.rows("show", "t")) == in_time_order(expected)


def test_a_keys_only_export_is_refused_whatever_the_schema_says(site):
    (site.landing / "log.csv").write_text(HEADER + line(1, 1, 1))
    code, _, err = site.command("run", site.drop(TABLE), site.landing / "log.csv")
    assert (code, "keys-only" in err) == (2, True)


def test_quarantine_publishes_the_rest_and_keeps_the_rejects(site):
    bad = ["UPDATE a.t SET l[3] = 1 WHERE k = 0;", "UPDATE a.t SET m = [] WHERE k = 0;"]
    site.drop("CREATE TABLE a.t (k int PRIMARY KEY, l list<int>);", *bad)
    (site.landing / "rows.csv").write_text("k,l\n1,[7]\nx,\n")

    summary = cdclog.run(site.landing, table="t", on_error="quarantine", warehouse=site.warehouse)

    assert project(site.rows("show"), "k") == [(1,)]
    kept = [json.loads(text) for file in Path(summary.rejects_folder).iterdir() for text in file.open()]
    assert sorted(reject["text"] for reject in kept) == [*bad, "x,\n"]
    status = site.command("status")[1]
    assert all(f"{r['file']}:{r['line']}:{r['column']}: {r['cause']}" in status for r in kept)
    assert site.run().run is None


def test_a_batch_with_an_index_out_of_range_is_quarantined_whole(site):
    batch = (
        "BEGIN BATCH UPDATE a.t SET l[3] = 1 WHERE k = 0; UPDATE a.t SET l = [5] WHERE k = 1; APPLY BATCH;"
    )
    needs_the_batch = "UPDATE a.t SET l[0] = 6 WHERE k IN (1, 2);"
    sound = "UPDATE a.t SET l[0] = 8 WHERE k IN (2, 3);"
    table = "CREATE TABLE a.t (k int PRIMARY KEY, l list<int>) WITH cdc = {'enabled': true};"
    site.drop(table, "UPDATE a.t SET l = [7] WHERE k IN (2, 3);", batch, needs_the_batch, sound)

    summary = cdclog.run(site.landing, on_error="quarantine", warehouse=site.warehouse)

    kept = [json.loads(text) for file in Path(summary.rejects_folder).iterdir() for text in file.open()]
    assert sorted(reject["text"] for reject in kept) == [batch, needs_the_batch]
    assert sorted(project(site.rows("show"), "k")) == [(2,), (2,), (3,), (3,)]
    assert sorted(project(site.rows("state", "t"), "k", "l")) == [(2, [8]), (3, [8])]


def test_a_large_export_is_audited_on_spark_as_a_small_one_is_without(site, monkeypatch):
    schema = with_cdc(TABLE, "'preimage': true")
    writes = "".join(f"UPDATE ks.t SET v = 'v{n}' WHERE pk = {n % 9} AND ck = 0;" for n in range(90))
    columns, rows = plain_log(schema + writes)
    [stale] = (row for row in rows if (row["cdc$operation"], row["v"]) == (0, "v50"))
    stale["v"] = "v41"
    (site.landing / "1.csv.gz").write_bytes(gzip.compress(exports.cqlsh(columns, rows[:100][::-1])))
    (site.landing / "2.parquet").write_bytes(exports.parquet(columns, rows[80:]))
    (file := site.landing.parent / "schema.cql").write_text(schema)

    small = cdclog.audit(site.landing, schema=file, warehouse=site.warehouse)
    monkeypatch.setattr(splits, "SPLIT_BYTES", 1500)
    large = cdclog.audit(site.landing, schema=file, warehouse=site.warehouse)

    assert (large.rows, large.violations) == (90 + 81, {"no_stale_pre_image": 1})
    assert "has v = v41; it should be v50" in large.findings["no_stale_pre_image"][0]
    assert large.findings == small.findings
    assert not [path for path in (site.warehouse / "staging").rglob("*") if path.is_file()]

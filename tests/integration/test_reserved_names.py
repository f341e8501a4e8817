"""Columns whose names Iceberg or Spark keeps for its own."""

import json
from unittest import mock

import pytest

import cdclog
from cdclog import times
from cdclog.iceberg import identifiers
from tests.support.scripts import log_rows, project
from tests.support.site import Site

pytestmark = pytest.mark.spark

# As in Iceberg's MetadataColumns and Spark's FileFormat.
KEY = ["_partition", "_file"]
RESERVED = ["_pos", "_deleted", "_spec_id", "_row_id", "_metadata"]
RESERVED += (KEPT_BY_FORMAT_1 := ["_last_updated_sequence_number", "_change_type"])
RESERVED += ["_change_ordinal", "_commit_snapshot_id"]
VALUES = [*RESERVED, "_POS", "_Deleted"]
NAMES = [*KEY, *VALUES]
SCHEMA = f"""CREATE TYPE a.u ("_pos" int, "_deleted" int);
CREATE TABLE a.t ({", ".join(f'"{name}" int' for name in NAMES)}, u u, PRIMARY KEY ("_partition", "_file"))
WITH cdc = {{'enabled': true, 'preimage': 'full', 'postimage': true}};"""


def row(number):
    """Each column has a value of its own."""
    return dict.fromkeys(KEY, 1) | {name: number + n for n, name in enumerate(VALUES)}


def insert(number):
    names, values = ", ".join(f'"{name}"' for name in NAMES), ", ".join(map(str, row(number).values()))
    return f"""INSERT INTO a.t ({names}, u) VALUES ({values}, {{"_pos": 7}}) USING TIMESTAMP {number};"""


def require_log(site, *numbers):
    log = log_rows(SCHEMA + "".join(map(insert, numbers)))["a.t"]
    assert site.rows("show", "t", "--key", "_partition=1", "--key", "_file=1") == log
    frame = cdclog.log_dataframe("t", key={"_partition": 1}, warehouse=site.warehouse)
    assert project(frame.collect(), *NAMES) == project(log, *NAMES)
    return log


def test_they_are_columns_like_any_other(site, tmp_path, monkeypatch):
    (config := tmp_path / "cdclog.toml").write_text('suites = "suites"')
    monkeypatch.setenv("CDCLOG_CONFIG", str(config))
    kwargs = {"column": "_metadata", "max_value": 300, "min_value": 0}
    rule = {"type": "expect_column_values_to_be_between", "kwargs": kwargs, "severity": "warning"}
    (suite := tmp_path / "suites" / "t.json").parent.mkdir()
    suite.write_text(json.dumps({"name": "t", "meta": {"table": "a.t"}, "expectations": [rule]}))

    with mock.patch.object(identifiers, "_RESERVED", identifiers._RESERVED - {*KEPT_BY_FORMAT_1}):
        code, _, err = site.command("run", site.drop(SCHEMA, insert(100), insert(300)))
    assert (code, "(_metadata): 2 violations" in err) == (0, True), err
    suite.unlink()
    monkeypatch.delenv("CDCLOG_CONFIG")
    moved = Site(tmp_path / "moved")
    site.warehouse.rename(moved.warehouse)
    cdclog.relocate(warehouse=moved.warehouse)
    require_log(moved, 100, 300)
    cdclog.expire(warehouse=moved.warehouse)
    assert "cdc$_change_type" in moved.catalog().load_table("a.t_scylla_cdc_log").schema().column_names

    moved.run(insert(200))  # late
    log = require_log(moved, 100, 200, 300)
    state = [row(300) | {"u": {"_pos": 7, "_deleted": None}}]
    assert moved.rows("state", "t") == state
    assert [r.asDict(True) for r in cdclog.state_dataframe("t", warehouse=moved.warehouse).collect()] == state
    assert '"_deleted"' in moved.command("export", "t")[1]
    assert moved.command("export", "t", "--to", "debezium", "--output", tmp_path / "out")[0] == 0
    [file] = (tmp_path / "out").glob("*.jsonl")
    assert '"_deleted":301' in file.read_text().replace(" ", "")

    outside = moved.catalog().load_table("a.t_scylla_cdc_log").scan().to_arrow().to_pylist()
    stored = [f"cdc${name}" if name in KEY + RESERVED else name for name in NAMES]
    assert sorted(project(outside, *stored)) == sorted(project(log, *NAMES))

    real_now = times.now
    monkeypatch.setattr(times, "now", lambda: real_now() + 2 * 86_400 * times.SECOND)
    upkeep = cdclog.expire(warehouse=moved.warehouse).tables["a.t"]
    assert (upkeep.expired_rows, upkeep.compacted_files > 0) == (len(log), True)
    assert moved.rows("state", "t") == state

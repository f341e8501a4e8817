"""What a run records of its inputs, its options and its schema changes."""

import json

import pytest

import cdclog
from cdclog.config import Settings
from cdclog.cql.schema.changes import changes
from cdclog.cql.schema.model import Schema
from cdclog.options import RunOptions
from cdclog.pipeline.lineage import without_password
from cdclog.pipeline.plan import plan
from cdclog.sources.scylla import client
from cdclog.sources.split_planner import SplitPlanner
from cdclog.state_store.lineage import DagRun, Lineage, started_by
from cdclog.warehouse import Warehouse
from tests.support.fake_cluster import FakeCluster
from tests.support.scripts import command

BASE = """CREATE TYPE a.u (x int);
CREATE TABLE a.t (k int, c int, v int, s ascii, PRIMARY KEY (k, c)) WITH cdc = {'enabled': true};"""
CDC = "preimage false, postimage false, delta full, ttl 86400"


def after(schema, cql, **options):
    planner = SplitPlanner(schema, RunOptions(**options))
    planner.scan_text("in.cql", cql, 0)
    planner.apply_options()
    return planner.schema


@pytest.mark.parametrize(
    ("cql", "expected"),
    [
        ("INSERT INTO a.t (k, c) VALUES (1, 1)", []),
        ("ALTER TABLE a.t ADD n text STATIC", ["table a.t: column n text static added"]),
        ("ALTER TABLE a.t DROP v", ["table a.t: column v int dropped"]),
        ("ALTER TABLE a.t RENAME c TO d", ["table a.t: column c renamed to d"]),
        ("ALTER TABLE a.t ALTER s TYPE blob", ["table a.t: column s changed from ascii to blob"]),
        (
            "ALTER TABLE a.t DROP v; ALTER TABLE a.t ADD v int",
            ["table a.t: column v int dropped", "table a.t: column v int added"],
        ),
        (
            "ALTER TABLE a.t WITH default_time_to_live = 5",
            ["table a.t: default_time_to_live changed from 0 to 5"],
        ),
        (
            "ALTER TABLE a.t WITH cdc = {'enabled': false}",
            ["table a.t: cdc option enabled changed from true to false"],
        ),
        ("TRUNCATE a.t", ["table a.t: truncated"]),
        ("ALTER TYPE a.u ADD y text", ["type a.u: now x int, y text"]),
        (
            "DROP TABLE a.t; CREATE TABLE a.t (k int PRIMARY KEY) WITH cdc = {'enabled': true}",
            ["table a.t: dropped", f"table a.t: created with k int; cdc {CDC}"],
        ),
        ("DROP KEYSPACE a", ["keyspace a: dropped", "type a.u: dropped", "table a.t: dropped"]),
    ],
)
def test_a_change_is_put_in_words(cql, expected):
    before = after(Schema(), BASE)
    assert [change.text for change in changes(before, after(before, cql), {})] == expected


def planned(tmp_path, inputs, **options):
    with Warehouse(Settings(warehouse=tmp_path / "w"), create=True) as warehouse:
        return plan(warehouse, list(map(str, inputs)), None, RunOptions(**options)).record.read_lineage()


def test_a_run_records_its_inputs_and_the_options_that_last(tmp_path):
    (tmp_path / "0.cql").write_text(BASE)
    for n in range(1, 120):
        (tmp_path / f"{n}.cql").write_text(f"INSERT INTO a.t (k, c) VALUES ({n}, 1);")

    lineage = planned(tmp_path, [tmp_path / "*.cql"], postimage=True, preimage="false", keyspace="a")

    assert (lineage.inputs, lineage.input_count) == ([f"{tmp_path}/{n}.cql" for n in range(100)], 120)
    assert lineage.options == {"postimage": True, "preimage": "false", "keyspace": "a"}
    assert lineage.lasting_options == ["postimage"]
    assert lineage.schema_changes[-1].endswith("postimage changed from false to true, by the run's option")


def test_a_cluster_s_table_is_an_input_and_its_definition_a_change(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "open_session", FakeCluster().open)
    lineage = planned(tmp_path, ["scylla://127.0.0.1/ks.t"])
    assert lineage.inputs == ["scylla://127.0.0.1/ks.t"]
    assert any(change.startswith("table ks.t: created") for change in lineage.schema_changes)


def test_a_password_in_an_input_is_not_recorded():
    assert without_password("s3://key:hidden@bucket/a.cql") == "s3://key:***@bucket/a.cql"
    assert without_password("/data/token=5/a.cql") == "/data/token=5/a.cql"


def test_status_gives_a_failed_run_s_lineage_as_far_as_planning_got(tmp_path):
    (file := tmp_path / "in.cql").write_text(f"{BASE} ALTER TABLE a.t DROP absent;")
    with pytest.raises(cdclog.InputError):
        cdclog.run(file, warehouse=tmp_path / "w", columns=["k", "c"])
    _, out, _ = command("status", "--format", "json", "--warehouse", tmp_path / "w")
    lineage = json.loads(out)["runs"][0]["lineage"]
    assert (lineage["inputs"], lineage["options"]) == ([str(file)], {"columns": ["k", "c"]})
    assert "type a.u: created with x int" in lineage["schema_changes"]


def test_only_the_runs_that_a_dag_run_starts_record_it(tmp_path):
    with Warehouse(Settings(warehouse=tmp_path), create=True) as warehouse:
        runs, dag_run = warehouse.state.runs, DagRun("d", "manual/1+2", "erase", "https://airflow")
        with started_by(dag_run):
            inside = runs.begin(False, Lineage("erase a.t"))
        outside = runs.begin(False)
        assert runs.get(inside).read_lineage() == Lineage("erase a.t", dag_run=dag_run)
        assert runs.get(outside).read_lineage() == Lineage()
    assert dag_run.url == "https://airflow/dags/d/runs/manual%2F1%2B2"

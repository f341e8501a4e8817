"""`cdclog airflow -- dags test`, for real, with no set-up."""

import json

import pytest

import cdclog as library
from cdclog.cli import demo_data
from cdclog.report.models import generation_name
from tests.support.installed import TABLE, airflow_rows, cdclog, dags_test, insert, last_task_states

pytestmark = pytest.mark.spark


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Shared, so that Airflow's database is made once."""
    return tmp_path_factory.mktemp("dags-test")


def announced(folder):
    sql = "SELECT asset.uri, asset_event.extra FROM asset_event JOIN asset ON asset.id = asset_id"
    return {uri: json.loads(extra)["new_rows"] for uri, extra in airflow_rows(folder, sql)}


def test_the_dag_and_a_single_process_publish_the_same_log_for_the_demo(folder):
    schema, writes = (str(path.relative_to(folder)) for path in demo_data.write_shop(folder / "shop"))
    for warehouse in ("warehouse", "by-hand"):
        library.add_generation(demo_data.NODE_JOINS, nodes=4, warehouse=folder / warehouse)

    dags_test(folder, {"inputs": [writes], "schema": schema})
    library.run(folder / writes, schema=folder / schema, warehouse=folder / "by-hand")

    log = cdclog(folder, "show", "--format", "jsonl").splitlines()
    assert len(log) > 1000
    assert log == cdclog(folder, "show", "--format", "jsonl", "--warehouse", "by-hand").splitlines()

    labels = [generation_name(g) for g in library.list_generations(warehouse=folder / "warehouse")]
    mapped = [(f"generation.{stage}", label) for stage in ("emit", "check") for label in labels]
    assert len(mapped) == 4
    assert last_task_states(folder) == {
        "recover": ("skipped", 1),
        **dict.fromkeys(["plan", "ingest", "generations", *mapped, "publish", "report"], ("success", 1)),
    }

    tables = [json.loads(line)["cdc$table"] for line in log]
    assert announced(folder) == {
        f"cdclog://cdc_pipeline/{table}": tables.count(table) for table in set(tables)
    }


def test_bad_input_fails_the_dag_run_at_once_and_leaves_a_report(folder):
    (folder / "bad.cql").write_text(TABLE + "INSERT INTO ks.t (pk, w) VALUES (1, 'a');\n")

    dags_test(folder, {"inputs": ["bad.cql"]}, code=1)

    states = last_task_states(folder)
    assert (states["ingest"], states["report"]) == (("failed", 1), ("success", 1))
    assert states["publish"][0] == "upstream_failed"
    assert any("bad.cql:2" in page.read_text() for page in (folder / "warehouse" / "reports").glob("run-*"))


def test_the_continuous_dag_publishes_and_announces_what_it_did(folder):
    (folder / "landing").mkdir()
    (folder / "landing" / "1.cql").write_text(TABLE + insert(1, "a"))

    dags_test(folder, {"inputs": ["landing"], "postimage": True, "restart_after": "1s"}, dag_id="cdc_follow")

    assert library.show("ks.t", warehouse=folder / "warehouse")["cdc$operation"].to_pylist() == [2, 9]
    assert announced(folder)["cdclog://cdc_follow/ks.t"] == 2


def test_a_revert_and_an_erasure_can_be_triggered(folder):
    def rows():
        return sorted(library.state("ks.t", warehouse=folder / "warehouse")["pk"].to_pylist())

    for name, statements in {"good.cql": insert(2, "b"), "wrong.cql": insert(3, "c")}.items():
        (folder / name).write_text(statements)
    library.run([folder / "good.cql", folder / "wrong.cql"], warehouse=folder / "warehouse")

    dags_test(folder, {"file": "wrong.cql"}, dag_id="cdc_revert")
    assert rows() == [1, 2]
    assert announced(folder)["cdclog://cdc_pipeline/ks.t"] == 0

    dags_test(folder, {"table": "ks.t", "key": ["pk=2"]}, dag_id="cdc_erase")
    assert rows() == [1]
    runs = library.status(warehouse=folder / "warehouse").runs
    assert [run.lineage.dag_run.dag_id for run in runs[:2]] == ["cdc_erase", "cdc_revert"]
    sql = "SELECT value FROM xcom WHERE dag_id = 'cdc_erase' AND key = 'cdclog_run'"
    assert [int(value) for (value,) in airflow_rows(folder, sql)] == [runs[0].run]

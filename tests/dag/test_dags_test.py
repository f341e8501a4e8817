"""`cdclog airflow -- dags test`, for real, with no set-up."""

import json

import pytest

import cdclog as library
from cdclog import shop
from tests.dag.support import TABLE, airflow_rows, cdclog, dags_test, last_task_states


@pytest.mark.spark
def test_the_dag_and_the_command_line_publish_the_same_log_for_the_demo(tmp_path):
    schema, writes = (str(path.relative_to(tmp_path)) for path in shop.write_shop(tmp_path / "shop"))
    for warehouse in ("warehouse", "by-hand"):
        library.add_generation(shop.NODE_JOINS, nodes=4, warehouse=tmp_path / warehouse)

    dags_test(tmp_path, {"inputs": [writes], "schema": schema})
    cdclog(tmp_path, "run", writes, "--schema", schema, "--warehouse", "by-hand")

    log = cdclog(tmp_path, "show", "--format", "jsonl").splitlines()
    assert len(log) > 1000
    assert log == cdclog(tmp_path, "show", "--format", "jsonl", "--warehouse", "by-hand").splitlines()

    labels = [g.label for g in library.list_generations(warehouse=tmp_path / "warehouse")]
    mapped = [(f"generation.{stage}", label) for stage in ("emit", "check") for label in labels]
    assert len(mapped) == 4
    assert last_task_states(tmp_path) == {
        "recover": ("skipped", 1),
        **dict.fromkeys(["plan", "ingest", "generations", *mapped, "publish", "report"], ("success", 1)),
    }

    sql = "SELECT asset.uri, asset_event.extra FROM asset_event JOIN asset ON asset.id = asset_id"
    announced = {uri: json.loads(extra)["new_rows"] for uri, extra in airflow_rows(tmp_path, sql)}
    tables = [json.loads(line)["cdc$table"] for line in log]
    assert announced == {f"cdclog://cdc_pipeline/{table}": tables.count(table) for table in set(tables)}


@pytest.mark.spark
def test_bad_input_fails_the_dag_run_at_once_and_leaves_a_report(tmp_path):
    (tmp_path / "bad.cql").write_text(TABLE + "INSERT INTO ks.t (pk, w) VALUES (1, 'a');\n")

    dags_test(tmp_path, {"inputs": ["bad.cql"]}, code=1)

    states = last_task_states(tmp_path)
    assert (states["ingest"], states["report"]) == (("failed", 1), ("success", 1))
    assert states["publish"][0] == "upstream_failed"
    assert "bad.cql:2" in (tmp_path / "warehouse" / "reports" / "run-1.html").read_text()

"""`cdclog airflow -- dags test`, for real, with no set-up."""

import json

import pytest

import cdclog as library
from cdclog.cli import demo_data
from cdclog.report.models import generation_name
from tests.support.installed import (
    TABLE,
    announced,
    cdclog,
    dags_test,
    insert,
    last_task_states,
)
from tests.support.scripts import START
from tests.support.segments import Row, Segment, Table

pytestmark = pytest.mark.spark


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Shared, so that Airflow's database is made once."""
    return tmp_path_factory.mktemp("dags-test")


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
    table = Table("ks.raw", {"k": "int"}, columns={"v": "int"})
    (folder / "landing" / "2.cql").write_text(table.cql)
    Segment([[table.write(1, Row((), {"v": 7}, START))]]).write(folder / "landing" / "cdc_raw", synced=1)

    dags_test(folder, {"inputs": ["landing"], "postimage": True, "restart_after": "1s"}, dag_id="cdc_follow")

    assert library.show("ks.raw", warehouse=folder / "warehouse")["v"].to_pylist() == [7, 7]
    assert library.show("ks.t", warehouse=folder / "warehouse")["cdc$operation"].to_pylist() == [2, 9]
    assert announced(folder)["cdclog://cdc_follow/ks.t"] == 2

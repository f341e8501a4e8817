"""`cdc_revert` and `cdc_erase`, through `cdclog airflow -- dags test`."""

import cdclog as library
from tests.support.installed import TABLE, airflow_rows, announced, dags_test, insert


def test_a_revert_and_an_erasure_can_be_triggered(tmp_path):
    folder = tmp_path

    def rows():
        return sorted(library.state("ks.t", warehouse=folder / "warehouse")["pk"].to_pylist())

    for name, statements in {
        "good.cql": TABLE + insert(1, "a") + insert(2, "b"),
        "wrong.cql": insert(3, "c"),
    }.items():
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

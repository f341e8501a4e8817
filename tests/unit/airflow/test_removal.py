"""The tasks that revert and erase, up to where they would start Spark."""

from pathlib import Path
from unittest.mock import Mock

import pytest

import cdclog
from cdclog.airflow import erase_dag, revert_dag
from tests.support.installed import TABLE, insert
from tests.support.local_site import LocalSite, without_jvm


@pytest.fixture
def execute(configure, tmp_path, monkeypatch):
    """Returns the task's XComs. Airflow has no Spark connection, so nothing can be submitted."""

    def run(factory, **conf):
        dag, xcoms = factory(), {}
        [task] = dag.tasks
        task.execute(
            {"params": dag.params.dump() | conf, "ti": Mock(xcom_push=xcoms.__setitem__), "run_id": "r"}
        )
        return xcoms

    monkeypatch.setattr(
        "cdclog.airflow.operators.spark.SparkAppOperator.submit", Mock(side_effect=AssertionError)
    )
    with without_jvm():
        LocalSite(tmp_path / "warehouse").publish(TABLE + insert(1, "a") + insert(2, "b"))
        yield run


@pytest.mark.parametrize(
    ("factory", "conf", "preview"),
    [
        (revert_dag, {"run": 1}, "Would remove 2 writes of ks.t."),
        (revert_dag, {"file": " 1.cql ", "run": None}, "Would remove 2 writes of ks.t."),
        (erase_dag, {"table": "ks.t", "key": ["pk = 2", ""]}, "Would remove 1 write of ks.t."),
    ],
)
def test_a_dry_run_says_what_would_go_in_the_dag_run_s_tab(execute, factory, conf, preview):
    assert execute(factory, dry_run=True, **conf)["cdclog_no_run"].splitlines()[1] == preview
    assert len(cdclog.state("ks.t")) == 2 and Path("1.cql").exists()


@pytest.mark.parametrize(
    ("factory", "conf", "cause"),
    [
        (revert_dag, {"file": ""}, "either a run or a file"),
        (revert_dag, {"run": 9}, "has no run 9"),
        (erase_dag, {"table": "ks.t"}, "COLUMN=VALUE"),
        (erase_dag, {"table": "ks.t", "key": ["2"]}, "COLUMN=VALUE"),
        (erase_dag, {"table": "ks.t", "key": ["pk=1", "pk=2"]}, "one partition at a time"),
        (erase_dag, {"table": "ks.t", "key": ["pk=two"]}, "key column pk"),
    ],
)
def test_a_slip_in_the_form_fails_for_good(execute, factory, conf, cause):
    from airflow.sdk.exceptions import AirflowFailException

    with pytest.raises(AirflowFailException, match=cause):
        execute(factory, **conf)

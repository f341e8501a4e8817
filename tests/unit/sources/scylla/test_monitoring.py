"""What `status` and `show --source` say of a cluster's table."""

import pytest

import cdclog
from cdclog import InputError, times
from tests.support.fake_cluster import ADDRESS, NOON, SECOND
from tests.support.local_site import with_stand_ins, without_jvm


@pytest.fixture(autouse=True)
def followed(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(times, "now", lambda: cluster.now)
    monkeypatch.setenv("CDCLOG_CLUSTER_USERNAME", "ada")
    monkeypatch.setenv("CDCLOG_CLUSTER_PASSWORD", "hunter2")
    (tmp_path / "landing").mkdir()
    cluster.write(NOON - 100 * SECOND, 1, "a")
    with without_jvm(), with_stand_ins():
        cdclog.run(ADDRESS)
        yield


def test_a_row_names_its_cluster():
    [row] = cdclog.show("ks.t", source=True, columns=["v"]).to_pylist()
    assert row == {"v": "a", "cdc$run": 1, "cdc$source": ADDRESS}


def test_a_table_lags_by_what_is_unread_whatever_else_is_polled(cluster):
    cluster.now += 600 * SECOND
    cdclog.run("landing")
    status = cdclog.status(max_lag="10m")
    assert (status.tables[0].lag, status.lag) == (630 * SECOND, 630 * SECOND)
    assert [problem.kind for problem in status.problems] == ["lag"]
    cdclog.run(ADDRESS)
    assert cdclog.status(check=True, max_lag="10m").lag == 30 * SECOND


def test_a_failure_counts_until_the_table_is_read_again(cluster):
    cluster.now += 60 * SECOND
    cluster.write(NOON, 2, b"\xff")
    with pytest.raises(InputError):
        cdclog.run(ADDRESS)
    cdclog.run("landing")
    assert ([p.kind for p in cdclog.status().problems], cdclog.status().waiting) == (["run"], [])
    cdclog.run(ADDRESS.replace("127.0.0.1", "localhost"), on_error="quarantine")
    assert not cdclog.status().problems

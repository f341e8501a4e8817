"""Segments through Spark and Iceberg: replicas, a repair, and copies of history that is compacted."""

import pytest

import cdclog
from cdclog import times
from cdclog.execution import selection
from tests.support.scripts import START, project
from tests.support.segments import Cell, Row, Segment, Table

pytestmark = pytest.mark.spark

T = Table("a.t", {"k": "int"}, {"c": "int"}, {"v": "int"})


def put(c, v, at, **more):
    return T.write(0, Row(c, {"v": v}, at, **more))


def test_each_write_is_logged_once_whenever_its_copies_come(site, monkeypatch):
    # The table has mutations before it has an id, and so before they have a commit log's columns.
    site.run(
        "CREATE TABLE a.t (k int, c int, v int, PRIMARY KEY (k, c)) WITH cdc = true;",
        f"UPDATE a.t USING TIMESTAMP {START} SET v = 0 WHERE k = 0 AND c = 1;",
    )
    (schema := site.landing.with_name("schema.cql")).write_text(T.cql)
    (config := site.landing.with_name("cdclog.toml")).write_text("preimage = 'full'\ncommitlog.delete = true")
    received = times.now() // times.SECOND

    def run(id_, *mutations, nodes=("node1",)):
        for node in nodes:
            Segment([mutations], id_, compression="LZ4").write(site.landing / node)
        summary = cdclog.run(site.landing, schema=schema, warehouse=site.warehouse, config=config)
        assert not list(site.landing.rglob("CommitLog*"))
        return summary

    first = put(1, 1, START + 1, ttl=10**6, local_time=received + 10**6)
    with monkeypatch.context() as patched:
        patched.setattr(selection, "DRIVER_COST", 0)
        counts = run(1, first, nodes=("node1", "node2", "node3")).tables["a.t"]
    assert (counts.logged, counts.duplicates) == (1, 2)

    run(2, put(1, Cell(None, local_time=received), START + 1), put(2, 2, START + 1))
    assert project(site.rows("show", "a.t"), "op", "c", "v") == [(1, 1, 0), (0, 1, 0), (1, 1, 1), (1, 2, 2)]

    later = times.now() + 2 * 86_400 * times.SECOND
    monkeypatch.setattr(times, "now", lambda: later)
    cdclog.expire(warehouse=site.warehouse, config=config)
    summary = run(3, first, put(1, 3, START + 2))
    assert (summary.tables["a.t"].logged, summary.tables["a.t"].duplicates) == (1, 1)
    assert "so they count as duplicates: 1" in summary.warnings[0]
    assert project(site.rows("show", "a.t"), "op", "c", "v") == [(0, 1, 1), (1, 1, 3)]

"""`cassandra://` as the schema and as a snapshot."""

import pytest

import cdclog
from cdclog import InputError
from cdclog.cql.types import INT
from cdclog.follow import Following
from cdclog.options import RunOptions
from cdclog.pipeline.plan import NothingNew, plan
from cdclog.pipeline.runner import run_stages
from tests.support.fake_cluster import NOON, integer
from tests.support.local_site import LocalSite, with_stand_ins, without_jvm

CLUSTER = "cassandra://127.0.0.1:9042"


@pytest.fixture
def site(cluster, tmp_path):
    cluster.version, cluster.log_id, cluster.options = None, None, "cdc = true"
    with without_jvm(), with_stand_ins():
        yield LocalSite(tmp_path / "warehouse")


def run(site, *inputs, schema=None, **options):
    """The plan, or what says that there was no run."""
    with site.open() as warehouse, warehouse.locked():
        planned = plan(warehouse, inputs, schema, RunOptions(**options))
        if isinstance(planned, NothingNew):
            return planned
        saved = planned.plan
        run_stages(planned)
        return saved


def test_the_schema_comes_with_its_internals_and_starts_a_run_only_if_it_changed(cluster, site):
    cluster.columns += ", old int"
    cluster.internals = "ALTER TABLE ks.t DROP old USING TIMESTAMP 5;"

    first = run(site, schema=CLUSTER)

    assert [request.cql for request in cluster.requests] == ["DESCRIBE SCHEMA WITH INTERNALS"]
    assert (first.schema_file, first.counts.origin) == (CLUSTER, "1 cluster schema")
    assert first.schema.server_tables[str(cluster.table_id)].dropped_columns == {"old": (INT, 5)}
    again = run(site, schema=f"{CLUSTER}/ks.t")
    assert cluster.requests[-1].cql == 'DESCRIBE KEYSPACE "ks" WITH INTERNALS'
    assert (type(again), again.counts.statements, again.warnings) == (NothingNew, 0, [])

    cluster.columns += ", w int"
    changed = run(site, f"{CLUSTER}/ks")
    assert list(changed.schema.tables["ks.t"].current.by_name) == ["pk", "v", "w"]
    assert changed.warnings[0].startswith("a cassandra:// input brings only the schema")


def test_a_snapshot_needs_nothing_of_scylladb_and_is_loaded_once(cluster, site):
    cluster.base = [(7, {"pk": integer(1), "v": b"a", "WRITETIME(v)": integer(NOON, "q")})]

    planned = run(site, f"{CLUSTER}/ks.t", snapshot=True)

    assert planned.schema.tables["ks.t"].server_id == str(cluster.table_id)
    assert cdclog.state("ks.t", writetime=True, warehouse=site.root).to_pylist() == [
        {"pk": 1, "v": "a", "writetime(v)": NOON}
    ]
    read = {request.cql.partition(" FROM ")[2].partition(" ")[0] for request in cluster.requests}
    assert read == {"", "system_schema.tables", "system.local", '"ks"."t"'}
    with pytest.raises(InputError, match=r"has been loaded before.*TRUNCATE ks\.t;"):
        run(site, f"{CLUSTER}/ks.t", snapshot=True)


def test_mistakes(cluster, site):
    for given, options, message in (
        ("scylla://127.0.0.1/ks.t", {}, "not ScyllaDB.*cdc_raw folders, and write cassandra://"),
        (f"{CLUSTER}/ks", {"snapshot": True}, "a snapshot is of one table"),
        (f"{CLUSTER}/ks.tt", {}, "the cluster has no such table"),
        (f"{CLUSTER}/ks.t?since=5", {}, "write a cluster as cassandra://host:9042"),
    ):
        with pytest.raises(InputError, match=message):
            run(site, given, **options)
    with pytest.raises(InputError, match="a scylla:// address can only be an input"):
        run(site, schema="scylla://127.0.0.1/ks.t")
    with pytest.raises(InputError, match="brings only the schema"):
        Following.of([CLUSTER], None, RunOptions(), None)
    with pytest.raises(InputError, match="an audit reads no cluster"):
        cdclog.audit("log.csv", schema=CLUSTER, warehouse=site.root)

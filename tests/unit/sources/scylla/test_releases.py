"""What each ScyllaDB release describes, allows and answers."""

from unittest import mock

import cassandra
import pytest
from cassandra import protocol

from cdclog import InputError
from cdclog.sources.scylla import driver
from cdclog.sources.scylla.client import Request, TransientError, UnauthorizedError
from cdclog.sources.scylla.config import ClusterSettings
from tests.support.fake_cluster import NOON, SECOND, integer
from tests.support.ring import Ring

NO_CDC = "comment = ''"
NEEDED = "cdclog needs ScyllaDB 5.2.15 or later, or Enterprise 2023.1 or later"
VECTORS = "pk int PRIMARY KEY, v text, e vector<float, 2>"


@pytest.fixture
def cluster(cluster):
    cluster.write(NOON - 100 * SECOND, 1, "a")
    return cluster


@pytest.mark.parametrize(
    ("version", "name"),
    [
        ("5.1.19-0.20231101.abcdef", "ScyllaDB 5.1.19"),
        ("5.2.0~rc1-0.20230207.abcdef", "ScyllaDB 5.2.0"),
        ("5.2.14", "ScyllaDB 5.2.14"),
        ("2022.2.19", "ScyllaDB Enterprise 2022.2.19"),
    ],
)
def test_an_old_release_is_refused_by_name(cluster, site, version, name):
    cluster.version = version
    with pytest.raises(InputError, match=f"runs {name}, and {NEEDED}"):
        site.pull()


@pytest.mark.parametrize(
    "version", ["5.2.15", "5.4.0", "6.0.0", "2023.1.11", "2026.1.0~dev", "nightly", None]
)
def test_any_other_is_read(cluster, site, version):
    cluster.version = version
    assert site.pull() == ["a"]


@pytest.mark.parametrize(
    ("version", "forbidden", "doubts"),
    [("2023.1.1", (), True), ("5.2.3", ("system.versions",), True), ("6.2.0", (), False), (None, (), False)],
)
def test_a_release_that_may_hide_the_cdc_option(cluster, site, version, forbidden, doubts):
    cluster.version, cluster.forbidden, cluster.options = version, forbidden, NO_CDC
    with pytest.raises(InputError, match="keeps no CDC log") as raised:
        site.pull()
    assert (NEEDED in str(raised.value)) == doubts


def test_a_release_without_describe_that_does_not_tell_its_version(cluster, site, monkeypatch):
    cluster.forbidden = ("system.versions",)
    monkeypatch.setattr(cluster, "_described", mock.Mock(side_effect=InputError("no viable alternative")))
    with pytest.raises(InputError, match=f"may be too old: {NEEDED}"):
        site.pull()


@pytest.mark.parametrize(
    "changes",
    [
        {"options": 'cdc = {"delta":"full","enabled":"true","postimage":"false","ttl":"86400"}'},
        {"cdc": "'enabled': 'true', 'tablet_merge_blocked': 'true', 'new_in_future': '1'"},
        {
            "types": ("a (b frozen<b>)", "b (c frozen<c>)", "c (x int)"),
            "columns": "pk int PRIMARY KEY, v text, a a",
        },
        {"types": ("odd (x type_of_the_future)", "odder (x int ???)", "user_of_odd (x frozen<odd>)")},
        {"indexes": ("CREATE CUSTOM INDEX i ON ks.other(e) USING 'vector_index';", "CREATE INDEX ???;")},
        {"forbidden": ("system.cdc_timestamps", "system.cdc_streams", "system.versions")},
        *(
            {"columns": VECTORS, "options": NO_CDC, "indexes": (f"CREATE CUSTOM INDEX i ON ks.t{index};",)}
            for index in ("(e) USING 'vector_index'", "(v) USING 'fulltext_index'")
        ),
    ],
    ids=str,
)
def test_a_table_is_followed(cluster, site, changes):
    vars(cluster).update(changes)
    assert site.pull() == ["a"]
    cluster.now, versions = NOON + SECOND, site.table.versions
    site.pull()
    assert site.table.versions == versions


def test_another_tables_index_starts_no_log(cluster, site):
    cluster.columns, cluster.options = VECTORS, NO_CDC
    cluster.indexes = ("CREATE CUSTOM INDEX i ON ks.other(e) USING 'vector_index';",)
    with pytest.raises(InputError, match="keeps no CDC log"):
        site.pull()


def test_a_type_that_the_table_needs_is_named_with_its_fault(cluster, site):
    cluster.types, cluster.columns = ("odd (x type_of_the_future)",), "pk int PRIMARY KEY, v odd"
    with pytest.raises(InputError, match=r"cannot be understood: .*type odd: .*type_of_the_future"):
        site.pull()


def test_a_compact_table_of_keys_alone(cluster, site):
    cluster.columns = 'pk int, ck int, "" empty, PRIMARY KEY (pk, ck)'
    cluster.options, cluster.log = "COMPACT STORAGE AND cdc = {'enabled': 'true'}", []
    cluster.write_rows(NOON - 100 * SECOND, 1, (1, {"ck": integer(2)}))
    site.pull()
    assert ([c.name for c in site.table.current.columns], len(site.batches[0].rows)) == (["pk", "ck"], 1)


def test_a_tablet_keyspace_needs_no_grant_on_the_vnode_tables(cluster, site):
    cluster.rings = [Ring(NOON // 1000 - 3_600_000, is_tablets=True)]
    site.pull()
    assert not [request for request in cluster.requests if "system_distributed" in request.cql]


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (cassandra.RateLimitReached(cassandra.OperationType.Read), TransientError),
        (protocol.OverloadedErrorMessage(0x1001, "overloaded", None), TransientError),
        (cassandra.Unauthorized("no SELECT permission"), UnauthorizedError),
        (cassandra.InvalidRequest("unconfigured table"), InputError),
    ],
)
def test_which_of_the_drivers_errors_are_retried(monkeypatch, error, kind):
    monkeypatch.setattr(driver, "Cluster", fake := mock.MagicMock())
    fake.return_value.connect.return_value.execute.side_effect = error
    with pytest.raises(kind):
        driver.DriverSession(ClusterSettings()).fetch(Request("SELECT 1"), None)

import pyarrow as pa
import pytest

from cdclog import InputError
from cdclog.engine.select import Query
from tests.support.fake_cluster import NOON, SECOND, integer
from tests.support.scripts import project, queried

HOUR_AGO = NOON - 3600 * SECOND


def cell(name, data, time=HOUR_AGO, left=None):
    return {name: data, f"WRITETIME({name})": integer(time, "q"), f"TTL({name})": left and integer(left)}


def row(pk, ck, **more):
    return {"pk": integer(pk), "ck": None if ck is None else integer(ck), **more}


def state(site, seconds, *columns):
    writes = pa.concat_batches([batch.rows for batch in site.batches])
    rows = queried(site.table, writes, Query(NOON + seconds * SECOND, writetime=True))
    return sorted(project(rows, "pk", "ck", *columns), key=lambda values: (values[0], values[1] or 0))


@pytest.fixture
def cluster(cluster):
    cluster.columns = "pk int, ck int, v text, w text, s text static, tags set<int>, PRIMARY KEY (pk, ck)"
    return cluster


@pytest.mark.parametrize("null_deletes", [False, True])
def test_cells_keep_their_timestamps_over_the_whole_ring(cluster, site, null_deletes):
    static, tags = cell("s", b"s", 5), integer(1) + integer(4) + integer(7)
    cluster.base = [
        (-(2**63) + 1, row(1, 1, tags=tags) | cell("v", b"v", 10) | cell("w", b"w", 20) | static),
        (-(2**63) + 1, row(1, 2) | static),
        (0, row(2, None) | static),
        (2**63 - 1, row(3, 1, tags=tags)),
    ]
    site.pull(snapshot=True, null_deletes=null_deletes)
    assert state(site, 0, "v", "writetime(v)", "w", "writetime(w)", "s", "tags") == [
        (1, 1, "v", 10, "w", 20, "s", [7]),
        (1, 2, None, None, None, None, "s", None),
        (2, None, None, None, None, None, "s", None),
        (3, 1, None, None, None, None, None, [7]),
    ]


def test_cells_expire_when_they_do_on_the_cluster_and_take_their_row_along(cluster, site):
    cluster.base = [
        (1, row(1, 1) | cell("v", b"v", left=100) | cell("w", b"w", left=200)),
        (2, row(2, 1) | cell("v", b"v", left=100) | cell("w", b"w")),
        (3, row(3, 1) | cell("v", b"v", time=1, left=100)),
    ]
    site.pull(snapshot=True)
    assert state(site, 95, "v", "w") == [(1, 1, "v", "w"), (2, 1, "v", "w"), (3, 1, "v", None)]
    assert state(site, 105, "v", "w") == [(1, 1, None, "w"), (2, 1, None, "w")]
    assert state(site, 205, "v", "w") == [(2, 1, None, "w")]


@pytest.mark.parametrize(
    ("version", "forbidden", "bypasses"),
    [("6.2.3", (), True), ("6.2.3", ("system.versions",), True), (None, (), False)],
)
def test_only_scylladb_is_asked_to_bypass_its_cache(cluster, site, version, forbidden, bypasses):
    cluster.version, cluster.forbidden = version, forbidden
    site.pull(snapshot=True)
    assert {r.cql.endswith(" BYPASS CACHE") for r in cluster.requests if "token(" in r.cql} == {bypasses}


def test_a_table_of_keys_alone(cluster, site):
    cluster.columns, cluster.base = "pk int, ck int, PRIMARY KEY (pk, ck)", [(1, row(1, 2))]
    site.pull(snapshot=True)
    assert state(site, 0) == [(1, 2)]


def test_the_log_takes_over_a_confidence_window_before_the_snapshot(cluster, site):
    for seconds in (-31, -30, 10):
        cluster.write(NOON + seconds * SECOND, 1, str(seconds))
    assert site.pull(snapshot=True) == []
    cluster.now += 60 * SECOND
    assert site.pull() == ["-30", "10"]


def test_a_snapshot_is_only_ever_the_starting_state(site):
    site.pull()
    with pytest.raises(InputError, match="has been read before"):
        site.pull(snapshot=True)
    site.apply("TRUNCATE ks.t;")
    assert site.pull(snapshot=True) == []

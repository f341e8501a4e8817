"""`cassandra://` for the schema, for a snapshot and for `verify`, on nodes with nothing of ScyllaDB's."""

import time
from pathlib import Path

import pytest

import cdclog
from cdclog.times import SECOND
from tests.live.source.test_values import INSERT, VALUES
from tests.support.live.commitlog.nodes import cdc_node, create_keyspace
from tests.support.live.servers import HOST
from tests.support.live.stand_in import now
from tests.support.site import Site

# Beside those that SELECT JSON spells as we do.
MORE_VALUES = {
    "double": ["NaN", "-0.0"],
    "float": ["-Infinity", "NaN"],
    "decimal": ["1.00", "1E+3"],
    "inet": ["'::1'", "'2001:db8::ff00:42:8329'"],
    "date": ["0", "4294967295"],
    "list<double>": ["[NaN, 1, -0.0, 1]", "[]"],
    "set<uuid>": ["{123e4567-e89b-42d3-a456-426614174000, 78faf400-1616-11f1-9f75-cbf43e3deff7}", "null"],
    "map<text, frozen<point>>": ["{'b': {x: 1}, '': {tags: {'a'}}}", "{}"],
    "point": ["{x: 1, tags: {'a'}}", "{x: 2}"],
}


class Cassandra:
    def __init__(self, node, release):
        self.node, self.release = node, release

    def execute(self, *statements):
        for statement in statements:
            self.node.client.execute(statement, int(time.time()))

    def url(self, path=""):
        return f"cassandra://{HOST}:{self.node.port}/{path}"


@pytest.fixture(scope="module", params=["4.0", "5.0"])
def cassandra(request, tmp_path_factory):
    with cdc_node(tmp_path_factory.mktemp("node"), release=request.param) as node:
        (made := Cassandra(node, request.param)).execute(create_keyspace("ks"))
        yield made


@pytest.fixture
def own_site(tmp_path, monkeypatch):
    monkeypatch.setenv("CDCLOG_CLUSTER_TASKS", "3")
    monkeypatch.setenv("CDCLOG_CLUSTER_PAGE_SIZE", "7")
    return Site(tmp_path)


def counts(table):
    return table.matching, table.missing, table.extra, table.differing


def test_a_snapshot_of_every_type_verifies_until_differences_are_planted(cassandra, own_site):
    types = [*VALUES.items(), *MORE_VALUES.items()]
    types = [one for one in types if cassandra.release == "5.0" or not one[0].startswith("vector")]
    names = [f"c{n}" for n in range(len(types))]
    columns = ", ".join(f"{name} {type_}" for name, (type_, _) in zip(names, types, strict=True))
    cassandra.execute(
        "CREATE TYPE ks.point (x int, tags frozen<set<text>>)",
        f"CREATE TABLE ks.types (pk int PRIMARY KEY, {columns}) WITH cdc = true",
        *(
            f"INSERT INTO ks.types (pk, {', '.join(names)}) VALUES ({pk}, {', '.join(literals)})"
            for pk, literals in enumerate(zip(*(own for _, own in types), strict=True))
        ),
        "ALTER TYPE ks.point ADD later int",  # which the values above lack
        """CREATE TABLE ks.wide (a text, b int, c text, d decimal, v text, s int static,
            PRIMARY KEY ((a, b), c, d)) WITH CLUSTERING ORDER BY (c DESC, d ASC) AND cdc = true""",
        *(
            f"INSERT INTO ks.wide (a, b, c, d, v) VALUES ('é', {b}, '{c}', {d}, 'x') USING TTL 9000"
            for b in range(10)
            for c in ("", "a", "ż")
            for d in ("-1.50", "0", "10")
        ),
        *(f"UPDATE ks.wide SET s = 1 WHERE a = 'é' AND b = {b}" for b in (0, 77)),
    )
    urls = [cassandra.url("ks.types"), cassandra.url("ks.wide")]
    cdclog.run(urls, snapshot=True, warehouse=own_site.warehouse)

    code, out, err = own_site.command("verify", *urls, "--settle", "0")
    assert code == 0, out + err
    assert "ks.types: no difference in 2 rows compared.\nLeft out 0 rows." in out
    assert "ks.wide: no difference in 92 rows compared.\nLeft out 0 rows." in out

    row = "a = 'é' AND b = {} AND c = 'a' AND d = 0".format
    cassandra.execute(
        f"UPDATE ks.wide SET v = '<b>new</b>' WHERE {row(50)}",
        f"DELETE FROM ks.wide WHERE {row(1)}",
        f"UPDATE ks.wide SET v = 'x ' WHERE {row(2)}",
        "UPDATE ks.wide SET s = 2 WHERE a = 'é' AND b = 0",
        f"UPDATE ks.types SET {names[-4]} = {names[-4]} + [2] WHERE pk = 0",
    )
    found = cdclog.verify(urls, settle="0", warehouse=own_site.warehouse)
    assert not found.passed
    assert counts(found.tables["ks.wide"]) == (89, 1, 1, 2)
    assert {(one.kind, one.key["b"], one.key["c"]) for one in found.tables["ks.wide"].samples} == {
        ("missing", "50", "a"),
        ("extra", "1", "a"),
        ("differing", "2", "a"),
        ("differing", "0", None),
    }
    [appended] = found.tables["ks.types"].samples
    assert appended.cluster == {names[-4]: "[NaN, 1.0, -0.0, 1.0, 2.0]"}
    assert sum(len(file.read_text().splitlines()) for file in Path(found.differences).iterdir()) == 5

    # They came after the warehouse last read. A delete has no timestamp, nor before 5.0 has a list.
    settled = cdclog.verify(urls, settle="1ms", warehouse=own_site.warehouse).tables
    assert (counts(settled["ks.wide"]), settled["ks.wide"].left_out["recent"]) == ((89, 0, 1, 0), 3)
    assert settled["ks.types"].differing == (cassandra.release == "4.0")


def test_segments_are_read_by_the_schema_that_the_cluster_gives(cassandra, own_site):
    cassandra.execute(
        create_keyspace("app"),
        "CREATE TABLE app.t (pk int PRIMARY KEY, v text, old int) WITH cdc = true",
        "INSERT INTO app.t (pk, v, old) VALUES (1, 'a', 1)",
        "INSERT INTO app.t (pk, v) VALUES (2, 'brief') USING TTL 15",
        "ALTER TABLE app.t DROP old",
    )
    cassandra.node.order("sync")

    def run():
        return cdclog.run(cassandra.node.cdc_raw, schema=cassandra.url(), warehouse=own_site.warehouse)

    assert run().tables["app.t"].logged == 2
    assert run().run is None
    found = cdclog.verify(cassandra.url("app.t"), settle="0", warehouse=own_site.warehouse)
    assert (found.passed, found.tables["app.t"].matching >= 1) == (True, True)

    code, _, err = own_site.command("run", cassandra.url("app.t").replace("cassandra:", "scylla:"))
    assert code == 2
    assert "cdc_raw folders, and write cassandra://" in err


def test_a_log_is_verified_as_far_as_it_has_been_read(cluster, site):
    cluster.create("verified")
    micros = now() - 120 * SECOND
    for pk in (1, 2):
        cluster.execute(f"INSERT INTO ks.verified (pk, ck, v) VALUES ({pk}, 0, 'a') USING TIMESTAMP {micros}")
    cluster.log("verified", micros, 1, (INSERT, {"ck": 0, "v": "'a'"}))
    site.pull("verified")
    cluster.execute("INSERT INTO ks.verified (pk, ck, v) VALUES (3, 0, 'unread')")

    [table] = cdclog.verify(site.address("verified"), warehouse=site.warehouse).tables.values()

    assert (counts(table), table.left_out["recent"]) == ((1, 1, 0, 0), 1)
    assert table.cut_off == site.read_until() - 60 * SECOND

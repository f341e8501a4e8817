"""The warehouse is filled from CQL, and the fake cluster from cells that are spelt out here."""

import json
import struct
from pathlib import Path
from unittest import mock

import pytest
from cassandra.murmur3 import murmur3

import cdclog
from cdclog.sources.scylla import client
from cdclog.verifying import runner
from tests.support.fake_cluster import NOON, SECOND, FakeCluster, integer
from tests.support.local_site import LocalSite, without_jvm
from tests.support.removals import erased
from tests.support.scripts import command

URL = "cassandra://127.0.0.1:9042/ks.t"
LONG_AGO = NOON - 3600 * SECOND
WIDE = "pk int, ck int, v text, s int static, PRIMARY KEY (pk, ck)"


class Sides:
    def __init__(self, folder):
        self.site, self.config = LocalSite(folder / "warehouse"), folder / "cdclog.toml"
        self.cluster = FakeCluster(version=None, options="comment = ''")
        self.config.touch()

    def store(self, *writes, columns=None):
        self.cluster.columns = columns = columns or self.cluster.columns
        self.site.publish(f"CREATE TABLE ks.t ({columns}); {' '.join(writes)}", NOON)

    def serve(self, pk, at=LONG_AGO, **cells):
        """A partition's rows must come in their order."""
        given = {
            name: integer(cell) if isinstance(cell, int) else cell.encode() if isinstance(cell, str) else cell
            for name, cell in cells.items()
        }
        given |= {f"WRITETIME({name})": integer(at, "q") for name in cells}
        self.cluster.base.append((murmur3(integer(pk)), {"pk": integer(pk), **given}))
        self.cluster.base.sort(key=lambda row: row[0])

    def verify(self, url=URL, **options):
        self.summary = cdclog.verify(url, warehouse=self.site.root, config=self.config, **options)
        return self.summary.tables["ks.t"]

    def command(self, *words):
        return command("verify", *words, "--warehouse", self.site.root, "--config", self.config)

    def reports(self):
        return "".join(file.read_text() for file in self.site.root.glob("reports/**/*") if file.is_file())


@pytest.fixture
def sides(tmp_path, monkeypatch):
    made = Sides(tmp_path)
    monkeypatch.setattr(client, "open_session", made.cluster.open)
    with without_jvm():
        yield made


def insert(pk, at=LONG_AGO, ttl=0, **literals):
    names, values = ", ".join(["pk", *literals]), ", ".join(map(str, [pk, *literals.values()]))
    return f"INSERT INTO ks.t ({names}) VALUES ({values}) USING TIMESTAMP {at} AND TTL {ttl};"


def counts(table):
    return table.matching, table.missing, table.extra, table.differing


def left_out(table):
    return {why: count for why, count in table.left_out.items() if count}


def listed(summary):
    lines = (line for file in Path(summary.differences).iterdir() for line in file.read_text().splitlines())
    return sorted(map(json.loads, lines), key=lambda one: (one["kind"], str(one["key"])))


def test_missing_extra_and_differing_rows_are_listed_and_text_stays_text(sides):
    sides.store(*(insert(pk, v="'a'") for pk in range(1, 20)))
    for pk in range(3, 20):
        sides.serve(pk, v="a")
    sides.serve(0, v="")
    sides.serve(2, v="<script>\x1b")

    assert counts(sides.verify()) == (17, 1, 1, 1)
    assert listed(sides.summary) == [
        {"kind": "differing", "key": {"pk": "2"}, "warehouse": {"v": "a"}, "cluster": {"v": "<script>\x1b"}},
        {"kind": "extra", "key": {"pk": "1"}, "warehouse": {"v": "a"}, "cluster": None},
        {"kind": "missing", "key": {"pk": "0"}, "warehouse": None, "cluster": {"v": ""}},
    ]
    page = Path(sides.summary.report).read_text()
    assert "&lt;" in page
    assert "<script" not in page
    code, out, _ = sides.command(URL)
    assert code == 1
    assert "ks.t: 1 missing, 1 extra and 1 differing, of 20 rows compared.\nLeft out 0 rows.\n" in out
    assert "  differing pk = 2: v is a, and <script>\\x1b on the cluster\n" in out


def test_the_driver_gets_a_bounded_sample_and_each_task_a_share_of_the_rate_limit(sides, monkeypatch):
    sides.store()
    for pk in range(50):
        sides.serve(pk, v="x" * 1000)
    sides.config.write_text("[cluster]\nrate_limit = 400000\ntasks = 4")
    limits = []
    monkeypatch.setattr(client, "open_session", lambda own: limits.append(own.rate_limit) or sides.cluster)

    table = sides.verify()

    assert (table.missing, len(table.samples), len(table.samples[0].cluster["v"])) == (50, 20, 200)
    assert [len(one["cluster"]["v"]) for one in listed(sides.summary)] == [1000] * 50
    assert limits == [400_000, *[100_000] * 4]


def test_static_cells_are_a_row_of_their_own(sides):
    rows = [(1, 2), (1, 1), (3, 1)]
    writes = [*(insert(pk, ck=ck) for pk, ck in rows), insert(1, s=1), insert(2, s=2), insert(3, s=3)]
    sides.store(*writes, columns=WIDE)
    sides.serve(1, ck=1, s=9)
    sides.serve(1, ck=2, s=9)
    sides.serve(2, s=2)
    sides.serve(3, s=3)

    assert counts(sides.verify()) == (4, 0, 1, 1)
    assert [one["key"] for one in listed(sides.summary)] == [{"pk": "1", "ck": None}, {"pk": "3", "ck": "1"}]


def test_values_are_equal_only_if_select_would_show_them_alike(sides):
    def double(number):
        return struct.pack(">d", number)

    sides.store(
        *(insert(pk, f=literal) for pk, literal in enumerate(["NaN", "-0.0", "0.0", "null"])),
        *(insert(pk, d="1.0") for pk in (4, 5)),
        columns="pk int PRIMARY KEY, f double, d decimal",
    )
    for pk, cell in enumerate([bytes.fromhex("fff8000000000123"), double(-0.0), double(-0.0), b""]):
        sides.serve(pk, f=cell)
    sides.serve(4, d=integer(1) + bytes([10]))
    sides.serve(5, d=integer(2) + bytes([100]))

    assert counts(sides.verify()) == (3, 0, 0, 3)
    assert [(one["warehouse"], one["cluster"]) for one in listed(sides.summary)] == [
        ({"f": "0.0"}, {"f": "-0.0"}),
        ({"f": None}, {"f": "0x"}),
        ({"d": "1.0"}, {"d": "1.00"}),
    ]


def test_rows_are_too_recent_by_how_far_the_warehouse_has_read(sides):
    sides.store(insert(1, v="'a'"), insert(2, NOON - 59 * SECOND))
    sides.cluster.now = NOON + 3600 * SECOND
    sides.serve(1, NOON + 5 * SECOND, v="b")
    sides.serve(3, NOON - 59 * SECOND, v="c")

    code, out, _ = sides.command(URL)
    assert code == 0
    assert "nothing was compared, as every row was left out.\nLeft out 3 rows: 3 written too recently." in out
    assert "nothing was compared" in sides.reports()
    assert counts(table := sides.verify(settle="30s")) == (0, 1, 1, 0)
    assert (table.cut_off, left_out(table)) == (NOON - 30 * SECOND, {"recent": 1})
    assert counts(sides.verify(settle="0")) == (0, 1, 1, 1)


def test_a_ttl_that_runs_out_about_now_is_no_difference(sides):
    ttls = {1: 3598, 2: 3602, 3: 3000, 4: 4000}
    sides.store(*(insert(pk, ttl=ttl, v="'a'") for pk, ttl in ttls.items()), insert(5, ttl=3602))
    sides.serve(1, v="a")  # The server got the write a little after its timestamp.
    sides.serve(3, v="a")

    table = sides.verify()

    assert (counts(table), left_out(table)) == ((0, 1, 1, 0), {"expiring": 3})


def test_an_excluded_column_is_never_read(sides):
    sides.store(insert(1, v="'a'", card="'4111'"), columns="pk int PRIMARY KEY, v text, card text")
    sides.config.write_text('[tables."ks.t"]\nexclude = ["CARD"]')
    sides.serve(1, v="a", card="5500")
    sides.serve(2, card="5500")  # An UPDATE of it leaves nothing in the warehouse.

    table = sides.verify()

    assert (sides.summary.passed, table.matching, left_out(table)) == (True, 1, {"excluded": 1})
    assert table.excluded_columns == ["card"]
    assert not any("card" in request.cql for request in sides.cluster.requests)


def test_an_erasure_removes_the_reports_and_its_partition_is_not_shown_again(sides):
    sides.store(insert(1, v="'Ada'"), insert(2, v="'b'"))
    sides.serve(1, v="Ada Lovelace")
    sides.serve(2, v="b")
    sides.verify()
    assert "Lovelace" in sides.reports()

    erased(sides.site, "ks.t", clock=NOON, pk=1)
    table = sides.verify()

    assert (counts(table), left_out(table)) == ((1, 0, 0, 0), {"erased": 1})
    assert "Lovelace" not in sides.reports()

    def with_erasure(*arguments, compare=runner.compare):
        erased(sides.site, "ks.t", clock=NOON, pk=3)
        return compare(*arguments)

    sides.serve(3, v="Babbage")
    with (
        mock.patch.object(runner, "compare", with_erasure),
        pytest.raises(cdclog.PlatformError, match="again"),
    ):
        sides.verify()
    assert "Babbage" not in sides.reports()


def test_columns_that_the_sides_do_not_share_are_a_difference(sides):
    sides.store(insert(1, v="'a'", old=1, n=1), columns="pk int PRIMARY KEY, v text, old int, n int")
    sides.cluster.columns = "pk int PRIMARY KEY, v text, new int, n text"
    sides.serve(1, v="a", new=2, n="1")

    table = sides.verify()

    assert (sides.summary.passed, counts(table)) == (False, (1, 0, 0, 0))
    assert sorted(table.schema_differences) == [
        "column n is text on the cluster, and int in the warehouse",
        "column new is int on the cluster, and absent in the warehouse",
        "column old is absent on the cluster, and int in the warehouse",
    ]


def test_mistakes_are_named_before_any_scan(sides):
    def refusal(*words):
        code, _, err = sides.command(*words)
        assert code == 2
        return err

    sides.store()
    for words, message in {
        ("ks.t",): "write a cluster's table as cassandra://host:9042/keyspace.table",
        ("cassandra://127.0.0.1/ks",): "names no table",
        ("cassandra://me:secret@127.0.0.1/ks.t",): "must not hold a login",
        ("scylla://127.0.0.1/ks.t?since=5",): "leave out ?since=",
        ("cassandra://127.0.0.1/ks.u",): "there is no table ks.u",
        (URL, "scylla://127.0.0.1/ks.t"): "two addresses name the table ks.t",
        (URL, "--settle", "soon"): "settle must be a number",
    }.items():
        assert message in refusal(*words)
    for change, message in (
        ({"forbidden": ('"ks"."t"',)}, "no SELECT permission"),
        ({"columns": "pk text PRIMARY KEY, v text"}, "another primary key"),
        ({"partitioner": "org.apache.cassandra.dht.RandomPartitioner"}, "has RandomPartitioner"),
        ({"name": "u"}, "the cluster has no such table"),
    ):
        vars(sides.cluster).update(change)
        assert message in refusal(URL)
    sides.config.write_text('[tables."ks.*"]\nignore = true')
    assert "ignore = true" in refusal(URL)

"""The current table and the history table in Iceberg: for other engines, and through upkeep and accidents."""

import errno
import json
import shutil
from decimal import Decimal
from unittest import mock

import pyarrow as pa
import pytest

import cdclog
from cdclog import times
from cdclog.execution.spark_session import session
from cdclog.iceberg.table import IcebergTable
from tests.support.duckdb_extensions import with_iceberg
from tests.support.scripts import project
from tests.support.site import Site
from tests.support.table_runs import BOTH, assert_same_rows, base_columns, published_rows

pytestmark = pytest.mark.spark

HOUR = 3600 * times.SECOND
CDC = "WITH cdc = {'enabled': true, 'postimage': true, 'ttl': 3600}"


@pytest.fixture
def let_pass(monkeypatch):
    """Sets the clock so many hours ahead."""
    real_now = times.now
    return lambda hours: monkeypatch.setattr(times, "now", lambda: real_now() + hours * HOUR)


def configure(site, entries):
    site.config = site.landing.with_name("cdclog.toml")
    lines = (f'tables."{n}".{k} = {json.dumps(v)}\n' for n, own in entries.items() for k, v in own.items())
    site.config.write_text("".join(lines))


def call(verb, site, *arguments, **options):
    return verb(*arguments, warehouse=site.warehouse, config=site.config, **options)


def put(at, change, k=0, c=0, table="t"):
    return f"UPDATE a.{table} USING TIMESTAMP {at} SET {change} WHERE k = {k} AND c = {c};"


def rows(site, output, table="t"):
    with site.open() as warehouse:
        return published_rows(warehouse, output, f"a.{table}")


def versions(site, *columns, table="t"):
    return sorted(project(rows(site, "history", table), "k", "_valid_from", "_valid_to", *columns))


def assert_current_is_state(site, table="t"):
    assert_same_rows(base_columns(rows(site, "current", table)), site.rows("state", f"a.{table}"))


def listed(site):
    return sorted(name for _, name in site.catalog().list_tables("a"))


def read_by_each_engine(site, name):
    table = site.catalog().load_table(name)
    with site.open() as warehouse:
        yield session(warehouse).sql(f"SELECT * FROM cdclog.{name}").toArrow()
    yield table.scan().to_arrow()
    with with_iceberg(site.landing.parent) as duckdb:
        yield duckdb.execute("FROM iceberg_scan(?)", [table.metadata_location]).to_arrow_table()


def test_other_engines_agree_with_state(tmp_path, let_pass):
    def assert_equal(found, as_of=None):
        state = call(cdclog.state, site, "a.t", as_of=as_of)
        # Text in `state`, and numbers here.
        expected = state.cast(found.select(state.column_names).schema).sort_by(key)
        assert found.select(state.column_names).sort_by(key).to_pylist() == expected.to_pylist()

    def assert_engines_agree():
        for found in read_by_each_engine(site, "a.t"):
            assert_equal(found)
            assert sum(found["d"].to_pylist()) == Decimal("22.75")
        for found in read_by_each_engine(site, "a.t_cdc_history"):
            start, end = (found[name].cast(pa.int64()).to_pylist() for name in ("_valid_from", "_valid_to"))
            for time in (10, 20, 25, 30, 40):
                assert_equal(
                    found.filter([s <= time < (e or 99) for s, e in zip(start, end, strict=True)]), time
                )

    def has_deletes(name):
        return any(task.delete_files for task in site.catalog().load_table(name).scan().plan_files())

    site, key = Site(tmp_path), [("k", "ascending"), ("c", "ascending")]
    configure(site, {"*": {**BOTH, "decimal": "18,2", "retention": "forever"}})
    site.run(
        "CREATE TYPE a.price (net decimal, currency text);",
        f"""CREATE TABLE a.t (k int, c int, s text STATIC, d decimal, l list<decimal>, tags set<text>,
            m map<text, decimal>, p price, PRIMARY KEY (k, c)) {CDC};""",
        # PyIceberg reads a null map as an empty one, so every row has an entry.
        *(put(10, "d = 1, l = [2.5, 1], m = {'x': 0.1}", k, c) for k in range(8) for c in range(3)),
        put(30, "d = 1.75, tags = {'b', 'a'}, p.net = 9.99"),
    )
    site.run(
        put(20, "s = 'late', l = l + [7]"),
        "DELETE FROM a.t USING TIMESTAMP 25 WHERE k = 1 AND c > 0;",
        put(40, "l = null, m['y'] = -3", k=2),
    )
    assert has_deletes("a.t") and has_deletes("a.t_cdc_history")
    assert_engines_agree()

    let_pass(48)
    log, upkeep = site.rows("show", "a.t"), call(cdclog.expire, site).tables["a.t"]
    assert (upkeep.expired_rows, upkeep.expired_versions, site.rows("show", "a.t")) == (0, 0, log)
    assert not has_deletes("a.t") and not has_deletes("a.t_cdc_history")
    assert_engines_agree()


def test_history_outlives_the_log(site, let_pass):
    configure(site, {"a.t": BOTH, "*": {"retention": "3h"}})
    site.run(
        *(
            f"CREATE TABLE a.{n} (k int, c int, v int, w int, d decimal, PRIMARY KEY (k, c)) {CDC};"
            for n in "tu"
        ),
        *(put(at, f"v = {at}, d = 0.5", table=table) for at in (10, 20) for table in "tu"),
        *(put(15, "w = 1"), put(10, "v = 1", k=1), "DELETE FROM a.t USING TIMESTAMP 12 WHERE k = 1;"),
        *(put(10, "v = 2", k=2), put(18, "v = 2", k=2)),
    )
    old = [(0, 10, 15, 10), (0, 15, 20, 10), (0, 20, None, 20), (1, 10, 12, 1), (2, 10, None, 2)]
    let_pass(2)
    assert call(cdclog.expire, site, dry_run=True).tables["a.t"].expired_rows == 0
    let_pass(4)
    call(cdclog.expire, site)
    assert (site.rows("show", "a.t"), versions(site, "v")) == ([], old)

    configure(site, {"*": BOTH})
    site.run(put(40, "v = 40"), put(30, "v = 3", k=1), put(30, "v = 2", k=2), put(40, "v = 40", table="u"))
    site.run(put(30, "v = 20"), put(25, "v = 4", k=2))
    later = [(0, 20, 40, 20), (0, 40, None, 40), (1, 10, 12, 1), (1, 30, None, 3)]
    later += [(2, 10, 25, 2), (2, 25, 30, 4), (2, 30, None, 2)]
    assert versions(site, "v") == old[:2] + later
    assert versions(site, "v", table="u") == [(0, 20, 40, 20), (0, 40, None, 40)]

    configure(site, {"*": {"decimal": "5,2"}})
    site.run("USE a; ALTER TABLE t RENAME c TO r; ALTER TABLE t DROP w; ALTER TABLE t ALTER v TYPE blob;")
    # The first two now agree, but versions from before the compaction watermark are not merged again.
    expected = [(k, start, end, f"0x{v:08x}", 0) for k, start, end, v in old[:2] + later]
    assert versions(site, "v", "r") == expected
    history = site.catalog().load_table("a.t_cdc_history").scan("k = 0").to_arrow()
    assert history.column_names == ["k", "r", "d", "v", "_valid_from", "_valid_to", "_token"]
    assert (history["d"].type, history["d"].to_pylist()) == (pa.decimal128(5, 2), [Decimal("0.5")] * 4)
    assert project(sorted(rows(site, "current"), key=lambda row: row["k"]), "v", "r") == [
        (f"0x{v:08x}", 0) for v in (40, 3, 2)
    ]


def test_history_retention(site, let_pass):
    now = times.now()
    configure(site, {"*": {**BOTH, "retention": "forever", "history_retention": "2h"}})
    site.run(
        f"CREATE TABLE a.t (k int, c int, v int, PRIMARY KEY (k, c)) {CDC};",
        *(put(now - hours * HOUR, f"v = {hours}") for hours in (9, 8, 7, 1)),
        put(now - 9 * HOUR, "v = 0", k=1),
    )
    before = versions(site, "v")
    assert call(cdclog.expire, site, dry_run=True).tables["a.t"].expired_versions == 2
    assert versions(site, "v") == before

    with mock.patch.object(IcebergTable, "commit", side_effect=OSError(errno.ENOSPC, "No space left")):
        code, _, err = site.command("expire")
    assert (code, "a.t: removing 2 versions" in err, versions(site, "v")) == (3, True, before), err
    assert call(cdclog.expire, site).tables["a.t"].expired_versions == 2
    assert versions(site, "v") == before[2:]

    # The partition is computed again, from writes that reach further back.
    site.run(put(now - 3 * HOUR // 2, "v = 5"))
    assert [(k, v) for k, _, _, v in versions(site, "v")] == [(0, 7), (0, 5), (0, 1), (1, 0)]


def test_turning_them_off_and_on_and_dropping_the_table(site):
    table = "CREATE TABLE a.t (k int, c int, v int, PRIMARY KEY (k, c));"
    configure(site, {"*": BOTH})
    site.run(table, put(10, "v = 1"))
    assert listed(site) == ["t", "t_cdc_history"]

    configure(site, {"a.t": dict.fromkeys(BOTH, False)})
    site.run(put(20, "v = 2"))
    assert (listed(site), rows(site, "current"), rows(site, "history")) == ([], None, None)

    configure(site, {"a.*": BOTH})
    assert site.run().run == 3
    assert versions(site, "v") == [(0, 10, 20, 1), (0, 20, None, 2)]
    assert_current_is_state(site)

    site.run("DROP TABLE a.t;", table, put(5, "v = 3", k=1))
    call(cdclog.expire, site)
    assert versions(site, "v") == [(1, 5, None, 3)]
    assert site.catalog().load_table("a.t").scan().to_arrow()["v"].to_pylist() == [3]
    assert len(list(site.warehouse.glob("tables/a/*"))) == 2


def test_repair_and_relocate(site, tmp_path):
    configure(site, {"*": BOTH})
    site.run(
        f"CREATE TABLE a.t (k int, c int, v int, PRIMARY KEY (k, c)) {CDC};",
        put(10, "v = 1"),
        put(30, "v = 3"),
    )
    with site.open() as warehouse:
        [stored] = warehouse.state.published().tables.values()
    for ref in (stored.current, stored.history):
        shutil.rmtree(ref.location)
    assert sorted(call(cdclog.repair, site).rebuilt) == ["`a`.`t_cdc_history`", "`a`.`t`"]
    assert versions(site, "v") == [(0, 10, 30, 1), (0, 30, None, 3)]
    assert_current_is_state(site)

    # With no settings file: the warehouse remembers them.
    moved = Site(tmp_path / "moved")
    site.warehouse.rename(moved.warehouse)
    call(cdclog.relocate, moved)
    moved.run(put(20, "v = 2"), put(20, "v = 4", k=1))
    assert versions(moved, "v") == [(0, 10, 20, 1), (0, 20, 30, 2), (0, 30, None, 3), (1, 20, None, 4)]
    assert_current_is_state(moved)
    assert moved.catalog().load_table("a.t_cdc_history").scan().to_arrow().num_rows == 4

"""Cells outlive a change of their column's type, and a DROP that is older than they are."""

import pytest

from cdclog.query import arrow
from tests.support.local_site import LocalSite, without_jvm
from tests.support.scripts import START, log_rows, project, state_rows

IMAGES = "WITH cdc = {'enabled': true, 'preimage': 'full', 'postimage': true}"
UUID = "c2d0e3a0-0000-11f0-8000-000000000001"


def table(type_):
    return f"USE ks; CREATE TABLE t (k int PRIMARY KEY, v {type_}, w int) {IMAGES};"


def put(time, assignment, key=0):
    return f"UPDATE t USING TIMESTAMP {time} SET {assignment} WHERE k = {key};"


def state(script, *columns, chunk_rows=None):
    return sorted(project(state_rows(script, START, chunk_rows)["ks.t"], *columns))


@pytest.mark.parametrize(
    ("old", "literal", "new", "shown"),
    [
        ("int", "258", "blob", "0x00000102"),
        ("text", "'é'", "blob", "0xc3a9"),
        ("ascii", "'a'", "text", "a"),
        ("bigint", "-3", "varint", -3),
        ("timestamp", "1000", "bigint", 1000),
        ("timeuuid", UUID, "uuid", UUID),
        ("frozen<list<tinyint>>", "[7]", "blob", "0x000000010000000107"),
        ("list<int>", "[1, 2]", "list<varint>", [1, 2]),
        ("set<ascii>", "{'a'}", "set<blob>", ["0x61"]),
        ("map<text, smallint>", "{'a': 1}", "map<text, blob>", {"a": "0x0001"}),
        ("tuple<int>", "(1)", "tuple<blob, int>", ["0x00000001", None]),
    ],
)
def test_stored_values_are_read_in_the_new_type(old, literal, new, shown):
    script = table(old) + put(1, f"v = {literal}") + f"ALTER TABLE t ALTER v TYPE {new};" + put(2, "w = 1")
    assert state(script, "v") == [(shown,)]


def test_the_log_shows_earlier_rows_in_the_new_type():
    script = table("int") + put(1, "v = 1") + "ALTER TABLE t ALTER v TYPE blob;" + put(2, "v = 0xff")
    one = "0x00000001"
    expected = [(1, one), (9, one), (0, one), (1, "0xff"), (9, "0xff")]
    assert project(log_rows(script)["ks.t"], "op", "v") == expected


def test_a_field_changes_its_type_wherever_it_is_used():
    script = "CREATE TYPE ks.u (x text);" + table("u") + put(1, "v.x = 'a'")
    script += "ALTER TYPE u ALTER x TYPE blob; ALTER TYPE u ADD y int;" + put(2, "v.y = 1")
    assert state(script, "v") == [({"x": "0x61", "y": 1},)]


KEYED = [
    f"USE ks; CREATE TABLE t (k int, c text, v int, PRIMARY KEY (k, c)) {IMAGES};",
    "INSERT INTO t (k, c, v) VALUES (1, 'a', 1) USING TIMESTAMP 1;",
    "ALTER TABLE t ALTER k TYPE blob; ALTER TABLE t ALTER c TYPE blob;",
    "INSERT INTO t (k, c, v) VALUES (0x00000001, 0x61, 2) USING TIMESTAMP 2;",
]


def test_a_row_keeps_its_identity_when_its_key_changes_type():
    assert state("".join(KEYED), "k", "c", "v") == [("0x00000001", "0x61", 2)]


DROP, ADD = "ALTER TABLE t DROP v USING TIMESTAMP 20;", "ALTER TABLE t ADD v int;"


def test_a_column_that_is_added_again_shows_the_cells_newer_than_the_drop():
    writes = "".join(put(time, "v = 1, w = 0", time) for time in (10, 20, 21))
    script = table("int") + writes + DROP + ADD + put(15, "v = 2, w = 0", 15)
    assert state(script, "k", "v") == [(10, None), (15, None), (20, None), (21, 1)]


def test_the_log_loses_the_dropped_column_but_later_images_have_its_cells():
    script = table("int") + put(30, "v = 1") + DROP + ADD + put(40, "w = 1")
    expected = [(1, None), (9, None), (0, 1), (1, None), (9, 1)]
    assert project(log_rows(script)["ks.t"], "op", "v") == expected


@pytest.mark.parametrize(
    ("changes", "shown"),
    [
        (DROP + "ALTER TABLE t ADD v varint;", 1),
        (DROP + "ALTER TABLE t ADD v text;", None),
        (DROP + ADD + DROP + ADD, 1),
        (DROP + ADD + "ALTER TABLE t DROP v;" + ADD, None),
        (DROP.replace("20", "35") + ADD + DROP + ADD, None),
        (DROP + ADD + "UPDATE t SET v = 2 WHERE k = 0 IF v = 1;", 2),
    ],
)
def test_what_comes_back(changes, shown):
    assert state(table("int") + put(30, "v = 1, w = 0") + changes, "v") == [(shown,)]


@pytest.mark.parametrize("change", [DROP + ADD, "ALTER TABLE t ALTER v TYPE varint;"])
def test_a_deleted_cell_does_not_come_back_through_a_checkpoint(change):
    later = "".join(put(time, "w = 0") for time in range(50, 56))
    script = table("int") + put(30, "v = 1") + change + put(40, "v = null") + later
    assert state(script, "v", chunk_rows=2) == [(None,)]


SETS = [table("set<int>"), put(10, "v = v + {1}") + put(30, "v = v + {3}")]
STEPS = {
    "key": KEYED,
    "type": [table("int"), put(5, "v = 1"), "ALTER TABLE t ALTER v TYPE blob;", put(2, "v = 0x02", 0)],
    "alike": [
        table("bigint"),
        put(5, "v = 1"),
        "ALTER TABLE t ALTER v TYPE timestamp;",
        put(9, "w = 1"),
    ],
    "drop": [table("int"), put(30, "v = 1"), DROP + ADD, put(40, "w = 1") + put(15, "v = 2")],
    "set": [*SETS, DROP + ADD.replace("int", "set<int>"), put(40, "v = v + {4}") + put(25, "v = v + {2}")],
}


@pytest.mark.parametrize("steps", STEPS.values(), ids=STEPS)
def test_the_gate_agrees_and_the_log_does_not_depend_on_the_runs(tmp_path, steps):
    def published(name, scripts):
        site = LocalSite(tmp_path / name)
        for script in scripts:
            site.publish(f"USE ks; {script}")
        with site.open() as warehouse:
            state = warehouse.state.published()
            log = arrow.read_log(warehouse, state, state.schema.find("t"), arrow.LogFilter())
            return arrow.as_arrow(log).to_pylist()

    with without_jvm():
        assert published("apart", steps) == published("together", ["".join(steps)])

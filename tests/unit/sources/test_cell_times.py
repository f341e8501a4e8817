"""Exports that give each cell's write time, and the seconds that it had left."""

import pytest

from cdclog import InputError, times
from cdclog.engine.select import Query
from tests.support.exports import parquet_of, records_jsonl
from tests.support.reading import in_time_order, read
from tests.support.scripts import START, log_rows, project, queried

SCHEMA = """CREATE TABLE ks.t (k int, c int, s text STATIC, v text, "W" text, l list<int>, PRIMARY KEY (k, c))
  WITH cdc = {'enabled': true, 'postimage': true};"""
EXPIRING = SCHEMA.replace(";", " AND default_time_to_live = 500;")
DAY = 86_400


def state(reading, seconds_ahead=0):
    query = Query(times.now() + seconds_ahead * times.SECOND, writetime=True, ttl=True)
    return queried(reading.schema.tables["ks.t"], reading.staged["ks.t"].writes, query)


def spelled(spelling, **cells):
    row = {"k": 1, "c": 2}
    for name, (value, time, left) in cells.items():
        row |= {name: value, spelling.format("writetime", name): time, spelling.format("ttl", name): left}
    return row


def as_csv(row):
    return ",".join(row) + "\n" + ",".join("" if cell is None else str(cell) for cell in row.values()) + "\n"


WRITERS = {
    "a.csv": as_csv,
    "a.jsonl": records_jsonl,
    "a.parquet": lambda r: parquet_of({n: [r[n]] for n in r}),
}


@pytest.mark.parametrize("snapshot", [False, True])
@pytest.mark.parametrize("spelling", ["{0}({1})", "{1}_{0}"])
@pytest.mark.parametrize("name", WRITERS)
def test_cells_keep_their_times_and_what_was_left_of_their_ttls(name, spelling, snapshot):
    row = spelled(spelling, v=("a", START, DAY), W=("b", START + 5, None), s=("c", START + 9, 2 * DAY))
    reading = read(EXPIRING, {name: WRITERS[name](row)}, snapshot=snapshot)
    [found] = state(reading)
    assert project([found], "writetime(v)", "writetime(W)", "writetime(s)") == [(START, START + 5, START + 9)]
    assert DAY - 3600 < found["ttl(v)"] <= DAY + 1
    assert project(state(reading, DAY + 5), "v", "W", "s") == [(None, "b", "c")]
    assert project(state(reading, 2 * DAY + 5), "v", "W", "s") == [(None, "b", None)]
    assert "seconds that were left" in reading.warnings[-1]


def test_a_row_goes_with_its_last_cell():
    row = spelled("{0}({1})", v=("a", "2026-03-01T08:00:00.123456Z", DAY), W=(None, None, None))
    reading = read(SCHEMA, {"a.csv": as_csv(row)}, snapshot=True, null_deletes=True)
    assert project(state(reading), "v", "writetime(v)") == [("a", 1772352000123456)]
    assert state(reading, DAY + 5) == []


def test_a_row_is_logged_as_one_batch_with_a_write_for_each_timestamp():
    row = spelled("{1}_{0}", v=("a", START, None), W=("b", START + 5, 0), l=([7], START, None))
    cql = f"""BEGIN BATCH UPDATE ks.t USING TIMESTAMP {START} SET v = 'a', l = [7] WHERE k = 1 AND c = 2;
      INSERT INTO ks.t (k, c, "W") VALUES (1, 2, 'b') USING TIMESTAMP {START + 5}; APPLY BATCH;"""
    assert read(SCHEMA, {"a.jsonl": records_jsonl(row)}).log() == in_time_order(
        log_rows(SCHEMA + cql)["ks.t"]
    )


def test_a_column_of_the_table_is_no_cell_time():
    schema = "CREATE TABLE ks.t (k int PRIMARY KEY, v text, v_ttl int);"
    assert read(schema, {"a.csv": "k,v,v_ttl\n1,a,5\n"}).state() == [{"k": 1, "v": "a", "v_ttl": 5}]


@pytest.mark.parametrize(
    ("cells", "message"),
    [(",5", r"ttl\(v\) needs a writetime\(v\)"), ("5,-1", "a TTL must be"), ("x,", "neither")],
)
def test_bad_cell_times(cells, message):
    with pytest.raises(InputError, match=f"a.csv:2:.*{message}"):
        read(SCHEMA, {"a.csv": f"k,c,v,writetime(v),ttl(v)\n1,2,a,{cells}\n"}, snapshot=True)


@pytest.mark.parametrize(
    ("dump", "warns"),
    [
        ("k,c,v\n1,2,a\n", True),
        ("k,c,v,v_writetime\n1,2,a,5\n", True),
        ("INSERT INTO ks.t (k, c) VALUES (1, 2);", True),
        ("k,c,v,v_writetime,v_ttl\n1,2,a,5,\n", False),
    ],
)
def test_a_snapshot_that_would_never_expire_is_warned_of(dump, warns):
    for schema in (SCHEMA, EXPIRING):
        warnings = read(schema, {"dump": dump}, snapshot=True).warnings
        assert any("never expire" in warning for warning in warnings) == (warns and schema is EXPIRING)

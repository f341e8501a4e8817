"""An exported script rebuilds its table."""

import re

import pytest

from cdclog.engine.select import Query
from cdclog.errors import InputError
from cdclog.pipeline import simulate
from tests.support import model
from tests.support.model import SECOND
from tests.support.scripts import START, exported, log_rows, micros, queried, time_suffixes

CDC = "cdc = {'enabled': true}"


def read(cql):
    script = simulate.read_script(cql, START)
    return script.schema.tables["ks.t"], script.writes.get("ks.t")


def export(cql, **options):
    return "\n".join(exported(*read(cql), **options))


def state(cql, now, until=2**63 - 1, chunk_rows=None, ttl=True):
    table, writes = read(cql)
    return queried(table, writes, Query(now, until, True, ttl), chunk_rows) if writes else []


def as_of(cql, moment, chunk_rows=None):
    return state(cql, moment, moment + 1, chunk_rows)


def statements(cql, **options):
    return [line.strip() for line in export(cql, **options).splitlines() if "USING" in line]


def random_script(seed):
    scenario = model.runnable(model.random_scenario(seed), time_suffixes)
    return scenario if read(scenario.cql)[1] else random_script(seed + 1000)


@pytest.mark.parametrize("seed", range(12))
def test_running_an_export_gives_the_same_table(seed):
    cql = random_script(seed).cql
    copy = export(cql, chunk_rows=(None, 6)[seed % 6 == 1])
    assert state(copy, START) == state(cql, START)
    for moment in (START + 12, START + 2 * SECOND + 12):
        assert as_of(copy, moment) == as_of(cql, moment)


@pytest.mark.parametrize("seed", range(100, 104))
def test_time_ranges_add_up_and_agree_with_time_travel(seed):
    cql, cut = random_script(seed).cql, START + 14
    early, late = export(cql, until=cut), export(cql, since=cut)
    assert state(early, cut - 1) == as_of(cql, cut - 1, chunk_rows=6)
    assert state(f"{late}\n{early}", START) == state(cql, START)


@pytest.mark.parametrize("seed", range(200, 208))
def test_time_travel_shows_what_the_model_has_at_that_time(seed):
    scenario, moment = random_script(seed), START + 13
    partitions = model.replay(scenario, time_suffixes(scenario.cql))["ks.t"]
    expected = [row for partition in partitions for row in partition.rows(moment, as_of=moment)]
    assert queried(*read(scenario.cql), Query(moment, moment + 1)) == expected


def test_the_copy_has_the_same_log():
    cql = """
        CREATE TYPE ks.u (a int, b text);
        CREATE TABLE ks.t (k int, c int, s int STATIC, l list<int>, u u, PRIMARY KEY (k, c))
            WITH cdc = {'enabled': true, 'preimage': 'full', 'postimage': true};
        INSERT INTO ks.t (k, c, s, l, u) VALUES (0, 0, 1, [1, 2], {a: 1}) USING TTL 60;
        UPDATE ks.t SET l[1] = 5, u.b = 'x', u.a = null WHERE k = 0 AND c = 0 IF s = 1;
        UPDATE ks.t SET l = [9] + l WHERE k = 0 AND c = 0 IF s = 2;
        DELETE l FROM ks.t WHERE k = 0 AND c = 0;
        DELETE FROM ks.t WHERE k = 0 AND c >= 0 AND c < 5;"""
    original, copy = (
        [row | {"cdc$time": micros(row)} for row in log_rows(text)["ks.t"]] for text in (cql, export(cql))
    )
    assert copy == original
    assert len(original) > 10


def test_names_and_values_stay_data():
    name = '"a""; DROP TABLE ks.t; --\n"'
    texts = ["'); DROP TABLE ks.t; --", "two\r\nlines\x00\x1b[2J", "$$ /*", "\\'"]
    cql = f"""CREATE TYPE ks."Select" ({name} text);
        CREATE TABLE ks.t ("order" text PRIMARY KEY, {name} "Select") WITH {CDC};"""
    for text in texts:
        quoted = "'" + text.replace("'", "''") + "'"
        cql += f'UPDATE ks.t SET {name}.{name} = {quoted} WHERE "order" = {quoted};'
    copy = export(cql)
    assert sorted(row["order"] for row in state(copy, START)) == sorted(texts)
    assert state(copy, START) == state(cql, START)
    assert not re.search("[\r\x00\x1b]", copy)


def test_the_script_has_the_table_as_it_now_stands():
    cql = """
        CREATE TYPE ks.u (a int);
        CREATE TABLE ks.t (k int PRIMARY KEY, v int, u u);
        INSERT INTO ks.t (k, v) VALUES (0, 0);
        TRUNCATE ks.t;
        INSERT INTO ks.t (k, v, u) VALUES (1, 1, {a: 1}) USING TIMESTAMP 7;
        ALTER TABLE ks.t WITH cdc = {'enabled': true};
        ALTER TABLE ks.t DROP v; ALTER TABLE ks.t ADD v text; ALTER TABLE ks.t RENAME k TO id;
        ALTER TYPE ks.u RENAME a TO b;"""
    assert statements(cql) == ['INSERT INTO "ks"."t" ("id", "u") VALUES (1, {"b": 1}) USING TIMESTAMP 7;']


RANGED = f"""CREATE TABLE ks.t (k int, a int, b int, s int STATIC, PRIMARY KEY (k, a, b))
    WITH CLUSTERING ORDER BY (a DESC, b ASC) AND {CDC};"""


@pytest.mark.parametrize(
    ("given", "written"),
    [
        (["a > 1 AND a <= 5"], ['"a" <= 5 AND "a" > 1']),
        (["a = 1"], ['"a" = 1']),
        (["(a, b) >= (1, 2)"], ['"a" > 1', '"a" = 1 AND "b" >= 2']),
        (["a > 1", "a = 1 AND b < 2"], ['"a" > 1', '"a" = 1 AND "b" < 2']),
        (["a > 7", "a <= 7"], ['"a" > 0', '"a" <= 0']),  # every row, but not the static one
    ],
)
def test_ranges(given, written):
    deletes = "".join(f"DELETE FROM ks.t WHERE k = 0 AND {relation};" for relation in given)
    found = statements(f"{RANGED} BEGIN BATCH {deletes} APPLY BATCH;")
    assert [line.partition('"k" = 0 AND ')[2].rstrip(";") for line in found] == written


EXPIRING = f"CREATE TABLE ks.t (k int PRIMARY KEY, v int, l list<int>) WITH {CDC};"


def put(value, second, ttl):
    return f"UPDATE ks.t USING TIMESTAMP {second * SECOND} AND TTL {ttl} SET v = {value} WHERE k = 0;"


@pytest.mark.parametrize(
    ("writes", "expected"),
    [
        ([put(1, 10, 100)], ['TIMESTAMP 10000000 AND TTL 60 SET "v" = 1']),
        ([put(1, 60, 100)], ['TIMESTAMP 60000000 AND TTL 110 SET "v" = 1']),
        # What has expired still hides what it overwrote.
        ([put(1, 10, 0), put(2, 20, 30)], ['TIMESTAMP 10000000 SET "v" = 1', '"v" = null']),
        # As a tombstone, the loser of this tie would win it.
        ([put(1, 10, 100), put(2, 10, 5)], ['AND TTL 60 SET "v" = 1']),
        (["INSERT INTO ks.t (k) VALUES (0) USING TIMESTAMP 1 AND TTL 5;"], []),
    ],
)
def test_a_server_gets_what_is_left_of_each_ttl(writes, expected):
    found = statements(EXPIRING + "".join(writes), received=50 * SECOND)
    assert len(found) == len(expected)
    assert all(part in line for part, line in zip(expected, found, strict=True))


def test_cassandra_gets_each_list_in_its_final_order():
    changes = ["l = [1, 2, 3]", "l = [0] + l", "l[2] = 9", "l = l - [1]"]
    cql = EXPIRING + "".join(f"UPDATE ks.t SET {change} WHERE k = 0;" for change in changes)
    found = [re.search(r"(\d+) SET (.*) WHERE", line) for line in statements(cql, dialect="cassandra")]
    assert [(int(match[1]) - START, match[2]) for match in found] == [
        (2, '"l" = null'),
        (4, '"l" = "l" + [0]'),
        (6, '"l" = "l" + [9]'),
        (2, '"l" = "l" + [3]'),
    ]
    assert "cdc =" not in export(cql, dialect="cassandra")
    with pytest.raises(InputError, match="cannot address a list's elements"):
        export(cql, dialect="cassandra", since=START)


def test_write_times_and_ttls():
    cql = EXPIRING + put(1, 10, 100)
    cql += "UPDATE ks.t USING TIMESTAMP 5 SET l = [7] WHERE k = 0;"
    cql += "UPDATE ks.t USING TIMESTAMP 6 AND TTL 30 SET l += [8] WHERE k = 0;"
    [row] = as_of(cql, 20 * SECOND + 6)
    assert row == {
        "k": 0,
        "l": [7, 8],
        "writetime(l)": [5, 6],
        "ttl(l)": [None, 10],
        "v": 1,
        "writetime(v)": 10 * SECOND,
        "ttl(v)": 90,
    }
    assert [row["v"] for second in (9, 10, 109, 110) for row in as_of(cql, second * SECOND)] == [
        None,
        1,
        1,
        None,
    ]

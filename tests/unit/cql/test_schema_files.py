"""A schema file may be given on every run, in any of its editions."""

import io
import json
import re
from unittest import mock

import pytest

from cdclog import InputError, serde
from cdclog.cql.schema.model import Schema
from cdclog.options import RunOptions
from cdclog.pipeline.plan import NothingNew, plan
from cdclog.pipeline.runner import run_stages
from cdclog.sources.split_planner import SplitPlanner
from cdclog.sources.splits import Offset, SplitInput
from cdclog.state_store.published import Published
from tests.support import local_site
from tests.support.reading import read
from tests.support.scripts import START, project

CDC = "WITH cdc = {'enabled': true}"
ON, OFF = f"ALTER TABLE t {CDC};", "ALTER TABLE t WITH cdc = {'enabled': false};"
PLACES = "CREATE TABLE geo.places (id int PRIMARY KEY, spot 'PointType');"


def dump(columns="v int", options=CDC, fields="x int", key="k, c"):
    table = f"CREATE TABLE t (k int, c int, {columns}, PRIMARY KEY ({key})) {options};"
    return f"USE ks; CREATE TYPE u ({fields}); {table}"


def planned(schema, text, is_schema_file=True, **options):
    planner = SplitPlanner(schema, RunOptions(**options), declared=Schema() if is_schema_file else None)
    stream = io.BytesIO(text.encode())
    if error := planner.run(lambda: planner.scan(SplitInput("s.cql"), stream, Offset(), START, True)):
        raise error
    return planner


def declared(*texts, schema=None, **options):
    for text in texts:
        schema = planned(schema or Schema(), text, **options).schema
    return schema


def columns(schema):
    return {c.name: str(c.type) for c in schema.tables["ks.t"].current.columns if not c.is_key}


def test_a_schema_file_may_repeat_history_and_add_to_it():
    history = dump() + "ALTER TYPE u ADD y int; ALTER TABLE t ADD w u;" + OFF + ON
    stored = declared(history)
    assert declared(dump(), history, schema=stored) == stored
    assert not declared(history, history + OFF).tables["ks.t"].current.cdc.enabled
    assert "z" in columns(declared(history, history + "ALTER TABLE t ADD z int;"))


def test_a_column_is_dropped_and_added_again_only_once():
    history = dump() + "ALTER TABLE t DROP v; ALTER TABLE t ADD v int;"
    assert len(declared(dump(), history, history).tables["ks.t"].all_columns) == 4


@pytest.mark.parametrize("create", ["CREATE TABLE", "CREATE TABLE IF NOT EXISTS"])
def test_a_newer_dump_adds_columns_fields_and_tables(create):
    newer = dump("a frozen<u>, s text static, v int", fields="x int, y frozen<z>")
    newer = newer.replace("CREATE TABLE", f"CREATE TYPE z (n int); {create}")
    newer += "CREATE TABLE more (k int PRIMARY KEY);"
    stored = declared(dump(), newer)
    assert columns(stored) == {"v": "int", "a": "frozen<u>", "s": "text"}
    assert stored.tables["ks.t"].current.by_name["a"].type.names == ("x", "y")
    assert [table.id for table in stored.tables.values()] == [1, 2]
    assert declared(newer, dump(), schema=stored) == stored


@pytest.mark.parametrize("custom", ["'PointType'", "list<'PointType'>", "frozen<shape>"])
def test_a_newer_dump_adds_its_other_columns_beside_one_of_a_custom_type(custom):
    newer = "CREATE TYPE ks.shape (p 'PointType');" + dump(f"spot {custom}, v int, w text")
    planner = planned(declared(dump()), newer)
    assert columns(planner.schema) == {"v": "int", "w": "text"}
    assert "column spot of ks.t is passed over" in "".join(planner.warnings)
    assert declared(newer, schema=planner.schema) == planner.schema
    with pytest.raises(InputError, match="column v is absent here"):
        declared(dump(), newer.replace("v int, ", ""))


def test_a_stored_column_is_not_given_up_for_a_custom_type():
    planner = planned(stored := declared(dump()), dump("v 'PointType'"))
    assert planner.schema.tables == stored.tables
    assert "table ks.t keeps its stored definition" in "".join(planner.warnings)


@pytest.mark.parametrize(
    ("change", "mend"),
    [
        ("ALTER TABLE t WITH default_time_to_live = 5;", "default_time_to_live = 0"),
        (OFF, "'enabled': 'true'"),
    ],
)
def test_a_dump_with_earlier_options_says_how_to_go_back_to_them(change, mend):
    stored = declared(dump() + change)
    assert not planned(stored, dump() + change).warnings
    planner = planned(stored, dump())
    [warning] = planner.warnings
    assert planner.schema == stored
    assert mend in (statement := warning.partition("an input that says: ")[2])
    assert not planned(planned(stored, statement, is_schema_file=False).schema, dump()).warnings


def test_a_dump_that_is_refused_is_not_also_called_an_earlier_one():
    planner = SplitPlanner(declared(dump()), declared=Schema())
    stream = io.BytesIO(dump(options=f"{CDC} AND default_time_to_live = 5").encode())
    planner.scan(SplitInput("s.cql"), stream, Offset(), START, True)
    assert (len(planner.errors), planner.warnings) == (1, {})


def test_an_earlier_dump_with_the_same_options_gets_no_warning():
    stored = declared(dump(), dump("v int, w int"), table="ks.t", preimage="full")
    assert not planned(stored, dump()).warnings


@pytest.mark.parametrize(
    ("newer", "mends"),
    [
        (dump("w int"), ['DROP "v"', 'ADD "w" int']),
        (dump("v text"), ['DROP "v"', 'ADD "v" text']),
        (dump("v int static"), ['DROP "v"', 'ADD "v" int STATIC']),
        (dump("v varint"), ['ALTER "v" TYPE varint']),
        (dump().replace("c int", "d int").replace("k, c", "k, d"), ['RENAME "c" TO "d"']),
        (dump(options=f"{CDC} AND default_time_to_live = 5"), ["WITH default_time_to_live = 5"]),
        (dump(options="WITH cdc = {'enabled': true, 'ttl': 9}"), ["'ttl': '9'}"]),
        (dump(options=""), ["{'enabled': 'false'"]),
        (dump(fields="y int"), ['RENAME "x" TO "y"']),
    ],
)
def test_any_other_difference_is_refused_with_the_statements_that_mend_it(newer, mends):
    with pytest.raises(InputError, match=r"s\.cql:1:.*already exists, and differs") as caught:
        declared(dump(), newer)
    statements = str(caught.value).partition("a file that says: ")[2]
    assert statements.count(";") == len(mends)
    assert all(mend in statements for mend in mends)
    mended = planned(declared(dump()), statements, is_schema_file=False).schema
    assert declared(newer, schema=mended) == mended


@pytest.mark.parametrize(
    ("newer", "subject"),
    [
        (dump(key="(k, c)"), "the partition key or the clustering key"),
        (dump(options=f"{CDC} AND CLUSTERING ORDER BY (c DESC)"), "the clustering key"),
        (dump(options=f"{CDC} AND COMPACT STORAGE"), "COMPACT STORAGE"),
        (dump(fields="x text"), "field 1"),
    ],
)
def test_a_difference_that_nothing_mends(newer, subject):
    with pytest.raises(InputError, match=f"No ALTER can change {subject}:"):
        declared(dump(), newer)


@pytest.mark.parametrize("options", [CDC, "", "WITH cdc = false"])
def test_a_runs_own_options_are_no_difference(options):
    stored = declared(dump(options=options), table="ks.t", preimage="full", postimage=True)
    grown = declared(dump("v int, w int", options), schema=stored)
    assert list(columns(grown)) == ["v", "w"]
    assert grown.tables["ks.t"].current.cdc == stored.tables["ks.t"].current.cdc
    with pytest.raises(InputError) as caught:
        declared(dump("v text", options), schema=stored)
    assert "column v is text here, but int in the stored schema" in str(caught.value)
    assert not re.search("image|cdc", str(caught.value))


def with_internals(kept, dropped, added=""):
    drops = (f"ALTER TABLE t DROP {name} USING TIMESTAMP 20;" for name in dropped)
    listed = ", ".join([kept, *(f"{name} int" for name in dropped)])
    return dump(listed) + "".join(drops) + (added and f"ALTER TABLE t ADD {added};")


@pytest.mark.parametrize("first", [dump("v int, b text"), with_internals("v int", "ab", "b text")])
def test_a_dump_with_internals_can_be_given_again_and_again(first):
    same, newer = with_internals("v int", "ab", "b text"), with_internals("w int", "abv", "b text")
    stored = declared(first)
    assert declared(same, same, schema=stored) == stored
    grown = declared(newer, schema=stored)
    assert columns(grown) == {"b": "text", "w": "int"}
    assert declared(newer, same, first, schema=grown) == grown


def test_a_drop_that_may_be_older_than_the_stored_table_is_not_done():
    planner = planned(stored := declared(dump("v int, a int")), with_internals("v int", "a", "a int"))
    assert planner.schema == stored
    assert "column a of ks.t keeps its stored cells" in "".join(planner.warnings)


def test_a_file_may_start_by_dropping_what_it_creates():
    text = "DROP KEYSPACE IF EXISTS ks; DROP TABLE IF EXISTS ks.t; DROP TABLE ks.old;" + dump()
    planner = planned(stored := declared(text), text)
    assert planner.schema == stored
    assert "what is stored stays" in "".join(planner.warnings)


def test_migrations_may_drop_what_they_created():
    text = "CREATE TYPE ks.a (x int); CREATE TABLE ks.tmp (k int PRIMARY KEY, a a);"
    text += f"ALTER TABLE ks.tmp ADD v int; DROP TABLE ks.tmp; DROP TYPE ks.a; {dump()}"
    assert (stored := declared(text)) == declared(dump())
    assert planned(stored, text).schema == stored


@pytest.mark.parametrize("text", ["DROP TABLE ks.t;", "TRUNCATE ks.t;" + dump(), dump() + "DROP TABLE t;"])
def test_no_other_drop_or_truncate_belongs_in_a_schema_file(text):
    with pytest.raises(InputError, match="must not DROP or TRUNCATE"):
        declared(dump(), text)


def test_types_listed_by_name():
    text = (
        "USE ks; CREATE TYPE a (z frozen<z>); CREATE TYPE z (n int); CREATE TABLE t (k int PRIMARY KEY, v a);"
    )
    assert columns(declared(text)) == {"v": "a"}


UNQUALIFIED = "CREATE TABLE t (k int PRIMARY KEY, v int) WITH cdc = true;"
INSERT = "INSERT INTO t (k, v) VALUES (1, 2);"


@pytest.mark.parametrize("options", [{"keyspace": "ks"}, {"keyspace": "KS", "table": "t"}, {"table": "ks.t"}])
def test_the_keyspace_comes_from_the_options(options):
    records = [{"cql": "ALTER TABLE t ADD w int"}, {"cql": "UPDATE t SET w = 3 WHERE k = 1"}]
    files = {"a.cql": INSERT, "b.jsonl": "".join(f"{json.dumps(record)}\n" for record in records)}
    assert project(read(UNQUALIFIED, files, **options).log(), "v", "w") == [(2, None), (None, 3)]


def test_use_comes_before_the_options_and_the_error_names_them():
    assert list(declared(f"{UNQUALIFIED} USE b; {UNQUALIFIED}", keyspace="a").tables) == ["a.t", "b.t"]
    with pytest.raises(InputError, match=r"USE one first, or give --keyspace or --table keyspace\.table"):
        declared(UNQUALIFIED, table="t")


def test_a_table_that_cannot_be_modelled_does_not_stop_the_others():
    logged_places = PLACES + "ALTER TABLE geo.places_scylla_cdc_log WITH comment = '';"
    reading = read(f"USE ks; {UNQUALIFIED}\n{logged_places}", {"rows.csv": "k,v\n1,2\n"})
    assert project(reading.log(), "v") == [(2,)]
    [warning] = reading.warnings
    assert re.search(r"schema.cql:2:1: table geo.places is passed over: .*'PointType'", warning)


@pytest.fixture
def run(tmp_path):
    """Publishes a run of a schema file and a script, each of which may have been consumed before."""

    def publish(schema, script, **options):
        (tmp_path / "schema.cql").write_text(schema)
        (tmp_path / "in.cql").write_text(script)
        with warehouse.locked():
            files = [str(tmp_path / "in.cql")], str(tmp_path / "schema.cql")
            if not isinstance(planned := plan(warehouse, *files, RunOptions(**options)), NothingNew):
                run_stages(planned)
        return warehouse.state.published()

    with (
        local_site.without_jvm(),
        local_site.with_stand_ins(),
        local_site.LocalSite(tmp_path / "warehouse").open() as warehouse,
    ):
        publish.state = warehouse.state
        yield publish


def log_sizes(published):
    logs = {name: published.stored(table).log for name, table in published.schema.tables.items()}
    return {name: log and log.rows for name, log in logs.items()}


def test_one_schema_file_serves_several_keyspaces_and_a_script_does_not_keep_the_option(run):
    run(UNQUALIFIED, INSERT, keyspace="a")
    assert log_sizes(run(UNQUALIFIED, INSERT * 3, keyspace="b")) == {"a.t": 1, "b.t": 2}


def test_a_write_to_a_table_that_was_passed_over_is_a_fault_in_later_runs(run):
    run(PLACES, "")
    with pytest.raises(InputError, match=r"in\.cql:1:13: table geo\.places was passed over: .*'PointType'"):
        run(PLACES, "INSERT INTO geo.places (id) VALUES (1);")
    with pytest.raises(InputError, match=r"table geo\.places was passed over"):
        run(PLACES, "", table="places")


@pytest.mark.parametrize("edit", ["", "-- edited\n"])
def test_the_cdc_flag_that_an_earlier_release_ignored(run, edit):
    schema = f"USE ks; {UNQUALIFIED}"
    with mock.patch("cdclog.cql.schema.options._flag", return_value=False):
        saved = serde.dumps(run(schema, "")).decode()
    with run.state.transaction():
        run.state.publish(serde.loads(Published, re.sub(r',"stated_cdc":\{.*?\}', "", saved)))
    assert log_sizes(run(edit + schema, f"USE ks; {INSERT}")) == {"ks.t": 1}

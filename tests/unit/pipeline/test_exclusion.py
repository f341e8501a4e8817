"""`exclude` and `ignore` keep values out, and a purge takes out those that nothing needs."""

import gzip
import os
import random
import re
from dataclasses import replace
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from cdclog.config import Settings
from cdclog.engine.exclusion import columns_read
from cdclog.engine.mutation_schema import Op
from cdclog.engine.placeholders import Placeholders
from cdclog.errors import InputError, PlatformError
from cdclog.maintenance.column_purge import ColumnPurge
from cdclog.options import RunOptions
from cdclog.pipeline import simulate
from cdclog.pipeline.outputs import outputs_of
from cdclog.pipeline.plan import NothingNew, plan
from cdclog.pipeline.runner import run_stages
from cdclog.query.arrow import LogFilter, read_log
from cdclog.query.time_travel import MutationScan
from cdclog.times import FOREVER
from cdclog.warehouse import Warehouse
from tests.support import exports, real_logs, scripts
from tests.support.local_site import listed_files, with_stand_ins
from tests.support.model import random_scenario, runnable, scenarios
from tests.support.scripts import START, in_bulk, project, seeded, spelled
from tests.support.table_runs import BOTH, TableRuns, assert_same_rows, base_columns, published_rows
from tests.support.traces import traces
from tests.unit.engine.test_model import comparable

EXAMPLES = int(os.environ.get("CDCLOG_TEST_EXAMPLES", "18"))
CDC = "WITH cdc = {'enabled': true, 'preimage': 'full', 'postimage': true}"
TABLE = f"""CREATE TABLE a.t (
    k int PRIMARY KEY, v int, card text, born date, l list<text>, m map<text, text>) {CDC};"""
EXCLUDED = {"exclude": ["card", "born", "L", '"m"']}
SECRET = "s3cr3t"

pytestmark = pytest.mark.usefixtures("no_jvm")


class Site:
    def __init__(self, folder):
        self.folder, self.warehouse, self.tables, self.files = folder, folder / "warehouse", {}, 0

    def open(self):
        return Warehouse(Settings(warehouse=self.warehouse, tables=self.tables), create=True)

    def run(self, content=None, name="in.cql", **options):
        self.files += 1
        file = self.folder / f"{self.files}-{name}"
        file.write_bytes(content if isinstance(content, bytes) else (content or "").encode())
        with self.open() as warehouse, warehouse.locked(), with_stand_ins():
            run = plan(warehouse, [str(file)] if content else [], None, RunOptions(**options))
            return run if isinstance(run, NothingNew) else run_stages(run)

    def log(self, name="a.t"):
        with self.open() as warehouse:
            published = warehouse.state.published()
            rows = read_log(warehouse, published, published.schema.find(name), LogFilter())
            return spelled(rows.columns, rows.batches)

    def current(self, name="a.t"):
        with self.open() as warehouse:
            return base_columns(published_rows(warehouse, "current", name))

    def due(self):
        with self.open() as warehouse:
            history = MutationScan.of(warehouse, "a.t", FOREVER)
            return ColumnPurge.due(history, warehouse.settings.table_options("a.t", history.stored.options))


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def put(change, at=10, key=0):
    return f"UPDATE a.t USING TIMESTAMP {START + at} SET {change} WHERE k = {key};"


def put_if(change, condition):
    return f"UPDATE a.t SET {change} WHERE k = 0 IF {condition};"


INPUTS = {
    "in.cql": put(f"v = 1, card = '{SECRET}', l = ['{SECRET}'], m = {{'{SECRET}': '{SECRET}'}}")
    + put(f"l[5] = '{SECRET}', m -= {{'{SECRET}'}}", 11)
    + put(f"l = l - ['{SECRET}']", 12)
    + put_if(f"card = card + '{SECRET}'", "v = 1"),
    "in.csv": f"k,v,card,l\n0,1,{SECRET},['{SECRET}']\n",
    "headerless.csv": f"0,,{SECRET},,,1\n",
    "in.csv.gz": gzip.compress(f"k,v,card\n0,1,{SECRET}\n".encode()),
    "in.jsonl": f'{{"k": 0, "v": 1, "m": {{"{SECRET}": "x"}}}}\n',
    "records.jsonl": '{"cql": "%s", "applied": true}\n' % put_if("v = 1", f"card = '{SECRET}'"),  # noqa: UP031
}


@pytest.mark.parametrize("name", INPUTS)
def test_an_excluded_value_is_stored_nowhere(tmp_path, name):
    for folder, options in (("control", {}), ("excluding", EXCLUDED)):
        (tmp_path / folder).mkdir()
        site = Site(tmp_path / folder)
        site.tables = {"a.t": BOTH | options}
        site.run(TABLE)
        with in_bulk():
            summary = site.run(INPUTS[name], name, on_error="fail" if options else "quarantine")
        if not options and name != "records.jsonl":
            assert traces(site.warehouse, SECRET)
    assert traces(site.warehouse, SECRET) == []
    assert SECRET not in str(summary)
    assert site.current() == [{"k": 0, "v": 1, "card": None, "born": None, "l": None, "m": None}]
    assert site.due() is None


def test_a_warning_quotes_no_cell(site):
    site.tables = {"a.t": EXCLUDED}
    site.run(TABLE)
    [warning] = site.run("k;born\n1;25/03/1961\n2;01/02/1962\n", "it's.csv").warnings
    assert warning.endswith(
        "it's.csv:3: column born is read with the day first, as in (withheld) on line 2. "
        "--date-order dmy says so"
    )


def test_pending_rows_have_no_excluded_value(site):
    site.tables = {"ks.t": {"exclude": ["v"]}}
    site.run(real_logs.TABLE)
    site.run(real_logs.HEADER + real_logs.line(1, 1, 1, SECRET, last=""), "log.csv")
    assert list((site.warehouse / "waiting").rglob("*.parquet"))
    assert traces(site.warehouse, SECRET) == []
    site.run(real_logs.HEADER + real_logs.line(1, 1, 2, SECRET, seq=1), "log.csv")
    assert project(site.log("ks.t"), "ck", "v") == [(1, None), (2, None)]


def test_a_write_is_the_same_one_with_or_without_exclude(site):
    site.run(TABLE + put("v = 1, card = 'x'"))
    site.tables = {"a.t": EXCLUDED}
    summary = site.run(put("card = 'x', v = 1") + put("card = 'y', v = 1"))
    assert (summary.tables["a.t"].duplicates, summary.tables["a.t"].logged) == (1, 1)
    assert "a.t: the earlier values of excluded columns are still stored" in summary.warnings[0]


def test_the_setting_is_remembered_without_a_run_and_can_be_turned_off(site):
    site.run(TABLE)
    site.tables = {"a.t": EXCLUDED | BOTH}
    site.run()
    site.tables = {}
    site.run(put(f"v = 1, card = '{SECRET}'"))
    assert traces(site.warehouse, SECRET) == []

    site.tables = {"a.t": {"exclude": []}}
    site.run(put("card = 'kept'", 20))
    assert project(site.current(), "v", "card") == [(1, "kept")]
    assert site.due() is None
    site.tables = {"a.t": {"exclude": ["card"]}}
    assert str(site.due()) == "the values of card"


@pytest.mark.parametrize(
    ("pattern", "name", "problem"),
    [
        ("a.t", "k", "k cannot be excluded, as it is in the primary key"),
        ("*", "K", "k cannot be excluded, as it is in the primary key"),
        ("a.t", "crad", "exclude names crad, which is no column; did you mean card?"),
        ("a.t", '"Card"', 'exclude names "Card", which is no column'),
        ("a.*", "v", "v cannot be excluded, as the IF of a stored write needs its value"),
    ],
)
def test_refusals(site, pattern, name, problem):
    site.run(TABLE + put_if("card = 'x'", "v = null"))
    site.tables = {pattern: {"exclude": [name]}}
    for content in (None, put("v = 1")):
        with pytest.raises(InputError, match=problem):
            site.run(content)
    site.tables = {}
    assert site.run(put("v = 2")).warnings == []


def test_a_wildcard_may_name_a_column_that_is_yet_to_come(site):
    site.tables = {"a.*": {"exclude": ["pin"]}}
    assert site.run(TABLE + put("v = 1")).warnings == [
        '[tables."a.*"]: exclude names pin, which is no column'
    ]
    retyped = "ALTER TABLE a.t ALTER pin TYPE blob;"
    assert site.run("ALTER TABLE a.t ADD pin text;" + put(f"pin = '{SECRET}'") + retyped).warnings == []
    assert traces(site.warehouse, SECRET) == []
    assert site.due() is None


def test_a_condition_on_an_excluded_column_is_a_bad_record(site):
    site.tables = {"a.t": EXCLUDED}
    with pytest.raises(InputError, match=r"in\.cql:3:1: this write's IF needs the value of card") as raised:
        site.run(TABLE + "\n" + put_if("v = 1", f"card = '{SECRET}'"))
    assert SECRET not in str(raised.value)
    assert traces(site.warehouse, SECRET) == []


def test_an_ignored_table_is_counted_and_not_stored(site):
    site.tables = {"a.t": {"ignore": True}}
    other = "INSERT INTO a.other (k) VALUES (1);"
    site.run(TABLE + f"CREATE TABLE a.other (k int PRIMARY KEY) {CDC};")
    write = put(f"card = '{SECRET}'")
    statements = site.run(f"{write} BEGIN BATCH {write} {write} {other} APPLY BATCH;")
    rows = site.run(f"k,card\n1,{SECRET}\n2,x\n3,y\n", "in.csv", table="a.t")
    said = "statements or rows not logged, because they write to a.t, which has ignore = true"
    assert (statements.warnings, rows.warnings) == ([f"{said}: 2"], [f"{said}: 3"])
    assert (list(statements.tables), site.log()) == (["a.other"], [])
    assert traces(site.warehouse, SECRET) == []


def test_the_next_plan_removes_the_plain_input_of_a_run_that_was_killed(site):
    site.tables = {"a.t": EXCLUDED}
    site.run(TABLE)
    with (
        mock.patch("cdclog.pipeline.runner.ingest", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        site.run(INPUTS["in.csv.gz"], "in.csv.gz")
    assert traces(site.warehouse, SECRET)
    site.run()
    assert traces(site.warehouse, SECRET) == []

    with mock.patch("cdclog.pipeline.emit._run_tasks", side_effect=OSError), pytest.raises(PlatformError):
        site.run(INPUTS["in.csv.gz"], "in.csv.gz")
    assert traces(site.warehouse, SECRET) == []


def _data_columns(ddl):
    table = simulate.read_script(ddl, START).schema.tables["ks.t"]
    return [column.name for column in table.current.columns if not column.is_key]


@seeded(EXAMPLES // 6, shrinks=False)
@given(scenarios(reorderable=True), st.integers(0, 2**32))
def test_other_columns_keep_their_values_and_the_checks_pass(scenario, seed):
    chance, statements = random.Random(seed), [request.cql for request in scenario.requests]
    assume(names := _data_columns(scenario.ddl))
    name, runs = chance.choice(names), TableRuns(scenario.ddl)
    runs.configure("ks.t", exclude=[f'"{name}"'], **BOTH)
    for part in (statements[::2], statements[1::2]):
        runs.run(part)

    def others(rows):
        """Which rows exist may differ, and so which of them repeat the static values."""
        static = [c.name for c in table.current.columns if c.role == "static"]
        cells = [
            {key: row[key] for key in row if key == n or key in (partition if n in static else keys)}
            for row in rows
            for n in names
            if n != name and row[n] is not None
        ]
        return set(map(comparable, cells))

    table = simulate.read_script(scenario.ddl, START).schema.tables["ks.t"]
    partition, keys = {c.name for c in table.current.partition_key}, {*table.current.by_name} - {*names}
    found = runs.state(START)["ks.t"]
    assert others(found) == others(scripts.state_rows(scenario.cql, START)["ks.t"])
    assert all(row[name] is None for row in found + runs.log()["ks.t"])
    assert_same_rows(base_columns(runs.current("ks.t")), found)


def purge_in_place(site):
    """Stands in for the purge, which needs Iceberg. Each row keeps its position."""
    with site.open() as warehouse:
        published = warehouse.state.published()
        stored = published.stored(table := published.schema.find("ks.t"))
        options = warehouse.settings.table_options("ks.t", stored.options)
        if not (due := ColumnPurge.due(MutationScan(warehouse, table, stored), options)):
            return
        for output, ref in outputs_of(stored):
            for file in listed_files(ref):
                rows = pq.read_table(file)
                pq.write_table(pa.Table.from_batches(due.rows(output, b) for b in rows.to_batches()), file)
        warehouse.state.publish(published.with_stored(table, due.state(stored, 0)))


@pytest.mark.parametrize("seed", range(EXAMPLES // 6))
def test_a_column_that_is_excluded_later_ends_as_if_it_always_was(seed):
    scenario = random_scenario(seed, reorderable=True)
    statements = [request.cql for request in scenario.requests]
    ddl = scenario.ddl if seed % 4 else re.sub(r"cdc = \{[^}]*\}", "cdc = {'enabled': false}", scenario.ddl)
    options = {"exclude": [f'"{name}"' for name in _data_columns(ddl)[:2]], **BOTH}
    always, later = TableRuns(ddl), TableRuns(ddl, **BOTH)
    always.configure("ks.t", **options)
    always.run(statements)
    later.run(statements[::2])
    later.configure("ks.t", **options)
    purge_in_place(later.site)
    later.run_without_input(START)
    later.run(statements[1::2])

    if seed % 4:
        assert later.log() == always.log()
    assert_same_rows(later.current("ks.t"), always.current("ks.t"))
    assert_same_rows(later.history("ks.t"), always.history("ks.t"))


@pytest.mark.parametrize("seed", real_logs.SEEDS[::4])
def test_a_real_log_keeps_its_rows(site, seed):
    ddl, (columns, rows), expected = real_logs.random_logs(seed)
    if not (rows and (names := _data_columns(ddl))):
        return
    site.tables = {"ks.t": {"exclude": [f'"{names[0]}"'], **BOTH}}
    site.run(ddl)
    site.run(exports.dsbulk_json(columns, rows), "log.json", **real_logs.IMAGES)

    def deltas(log):
        own = [row for row in log if row["cdc$operation"] in (1, 2)]
        return sorted(
            map(comparable, ({n: row[n] for n in ("cdc$time", *names[1:])} for row in own)), key=str
        )

    assert deltas(site.log("ks.t")) == deltas(expected)
    assert all(row[names[0]] is None for row in site.log("ks.t"))


@pytest.mark.parametrize("seed", range(2 * EXAMPLES))
def test_placeholders_change_no_log_row(seed):
    scenario = runnable(random_scenario(seed), scripts.time_suffixes)
    cql = real_logs.with_cdc(scenario.cql, "'preimage': 'full', 'postimage': true")
    script = simulate.read_script(cql, START)
    if (rows := script.writes.get("ks.t")) is None:
        return
    tested = set(columns_read(rows.filter([op == Op.CONDITION for op in rows["op"].to_pylist()])))
    columns = [c for c in script.schema.tables["ks.t"].all_columns if not c.is_key and c.id not in tested]
    # Keys of so few bits can collide.
    columns = [c for c in columns if not any(n in str(c.type) for n in ("<boolean", "<tinyint"))]
    script = simulate.read_script(cql + "".join(f'ALTER TABLE ks.t DROP "{c.name}";' for c in columns), START)
    table, rows = script.schema.tables["ks.t"], script.writes["ks.t"]
    for column in columns:
        rows = Placeholders(column, FOREVER, b"key").put(rows)

    def log(writes):
        found = simulate.logs(replace(script, writes=script.writes | {"ks.t": writes}))["ks.t"]
        return list(map(comparable, scripts.spelled_log(table, found.to_batches())))

    assert log(rows) == log(script.writes["ks.t"])


DROP, ADD = "ALTER TABLE a.t DROP card", "ALTER TABLE a.t ADD card text;"
TIMED = f"{DROP} USING TIMESTAMP {START + 15};"


@pytest.mark.parametrize(
    ("changes", "purged", "warning"),
    [
        (f"{DROP};", [FOREVER], None),
        (f"{DROP}; {ADD}", [FOREVER], None),
        ("ALTER TABLE a.t ALTER card TYPE blob;", [], None),
        (f"ALTER TABLE a.t ALTER card TYPE blob; {DROP};", [FOREVER, FOREVER], None),
        (TIMED, [FOREVER], None),
        (put("card = 'later'", 20) + TIMED, [START + 15], "takes the later cells over"),
        (put("card = 'later'", 20) + TIMED + ADD, [START + 15], "takes the later cells over"),
        (put("card = 'later'", 20) + f"{TIMED} {ADD} {DROP};", [FOREVER, FOREVER], None),
        (put_if("card = card + 'x'", "EXISTS") + TIMED, [], "takes the later cells over"),
        (put_if("v = 1", "card = 'x'") + f"{DROP};", [], "the IF of a stored write needs them"),
        (f"ALTER TABLE a.t WITH cdc = {{'enabled': false}}; {DROP};", [], "the log shows it"),
    ],
)
def test_a_dropped_column_keeps_only_the_values_that_are_needed(site, caplog, changes, purged, warning):
    site.run(TABLE + put("card = 'early'") + changes)
    caplog.clear()
    due = site.due()
    assert [own.until for own in (due.dropped if due else ())] == purged
    assert [warning in message for message in caplog.messages] == ([True] if warning else [])

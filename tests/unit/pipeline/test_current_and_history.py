"""The current table and the history table are functions of the writes, however those are spread over runs."""

import os
from dataclasses import replace
from decimal import Decimal
from unittest import mock

import pyarrow as pa
import pytest

from cdclog import InputError
from cdclog.query.arrow import read_state, state_query
from tests.support.many_runs import any_time
from tests.support.model import SECOND, START, IndexOutOfRange, random_scenario, replay, runnable, values
from tests.support.model.datatypes import ListOf
from tests.support.model.tables import AddAgain, Drop, Expected, Rename, ToBlob, Truncate
from tests.support.scripts import project, time_suffixes
from tests.support.table_runs import BOTH, TableRuns, assert_same_rows

EXAMPLES = int(os.environ.get("CDCLOG_TEST_EXAMPLES", "2"))

pytestmark = pytest.mark.usefixtures("no_jvm")


class Delivery:
    """Gives a scenario's statements to a warehouse, and compares it with the model after each run."""

    def __init__(self, chance, scenario, **options):
        self.chance, self.so_far = chance, replace(scenario, requests=())
        self.now = START - 3 * SECOND
        ddl = scenario.ddl if chance.random() < 0.8 else scenario.ddl.replace("d': true", "d': false")
        print(f"{ddl}-- {options}")
        self.runs = TableRuns(ddl, chance.choice([2, 1000]), **options)
        self.kept = options.keys() & BOTH

    def run(self, steps, clock=None, **options):
        self.now = clock or max(self.now, self.chance.choice([self.now, any_time(self.chance)]))
        print("\n".join([f"-- at {self.now} {options}", *(step.cql for step in steps)]))
        self.runs.run([step.cql for step in steps], clock=self.now, **options)
        self.so_far = replace(self.so_far, requests=(*self.so_far.requests, *steps))
        self.compare()
        if self.chance.random() < 0.4:
            print(f"-- checkpoint at {(until := any_time(self.chance))}")
            self.runs.site.checkpoint(until)

    def in_pieces(self, steps):
        while steps:
            size = self.chance.randint(1, 12)
            self.run(steps[:size])
            steps = steps[size:]

    def wait(self, seconds, **options):
        self.now += seconds * SECOND
        print(f"-- no input at {self.now} {options}")
        self.runs.configure(expiry_interval="1s", **options)
        self.kept |= options.keys() & BOTH
        self.runs.run_without_input(self.now)
        self.compare()

    def compare(self):
        suffixes = time_suffixes(self.so_far.cql)
        for table in self.so_far.tables:
            expected = Expected(self.so_far, table, suffixes)
            if "current" in self.kept:
                assert_same_rows(self.runs.current(table.name), expected.current(self.now))
            if "history" in self.kept:
                assert_same_rows(self.runs.history(table.name), expected.history())


def shuffled(chance, repeats=4):
    """A scenario, and its requests in any order."""
    scenario = random_scenario(chance.getrandbits(64), reorderable=True)
    steps = [*dict.fromkeys(scenario.requests), *chance.choices(scenario.requests, k=repeats)]
    chance.shuffle(steps)
    return scenario, steps


def test_any_split_order_and_repetition_under_a_moving_clock(chance):
    scenario, steps = shuffled(chance)
    delivery = Delivery(chance, scenario, **BOTH)
    delivery.in_pieces(steps)
    delivery.wait(1)
    delivery.wait(chance.randint(1, 4))


def test_conditions_and_list_edits(chance):
    scenario = runnable(random_scenario(chance.getrandbits(64)), time_suffixes)
    delivery, done, size = Delivery(chance, scenario, **BOTH), 0, len(scenario.requests)
    for end in sorted({*chance.sample(range(1, size + 1), min(3, size)), size}):
        prefix = replace(scenario, requests=scenario.requests[:end])
        try:
            replay(prefix, time_suffixes(prefix.cql))
        except IndexOutOfRange:
            continue  # The element comes with a later line.
        # The model dates a statement without a timestamp by its line.
        delivery.run(scenario.requests[done:end], clock=START + 2 * (min(scenario.lines) - 1 + done))
        done = end
    delivery.wait(chance.randint(1, 3))


def test_truncation(chance):
    scenario, steps = shuffled(chance, repeats=0)
    for _ in range(chance.randint(1, 3)):
        steps.insert(chance.randint(0, len(steps)), Truncate(chance.choice(scenario.tables)))
    Delivery(chance, scenario, **BOTH).in_pieces(steps)


def test_schema_changes(chance):
    scenario, steps = shuffled(chance, repeats=0)
    table = scenario.tables[0]
    columns = [] if table.compact else chance.sample(table.columns, len(table.columns))
    for column in columns[:1]:
        steps.insert(chance.randint(0, len(steps)), AddAgain(table, column))
    # No request can be spelled after one of these.
    last = [Rename(table, chance.choice(table.partition_key + table.clustering_key))]
    last += [
        Drop(table, c) if c.multicell or chance.random() < 0.5 else ToBlob(table, c) for c in columns[-2:]
    ]
    delivery = Delivery(chance, scenario, **BOTH)
    delivery.in_pieces(steps + chance.sample(last, chance.randint(1, len(last))))
    delivery.wait(1)


def edits_a_list(request):
    return any(isinstance(edit.column.type, ListOf) for one in request.statements for edit in one.edits)


def test_turning_them_on_later_over_a_snapshot(chance):
    scenario, steps = shuffled(chance, repeats=0)
    first, second = chance.sample(sorted(BOTH), 2)
    # The model lacks the digests of a snapshot's writes, which order a list's edits of one timestamp.
    snapshot = [step for step in steps[::2] if not edits_a_list(step)]
    steps = [step for step in steps if step not in snapshot]
    delivery, half = Delivery(chance, scenario), len(steps) // 2
    if snapshot:
        delivery.run(snapshot, snapshot=True)
    delivery.wait(1, **{first: True})
    delivery.in_pieces(steps[:half])
    delivery.runs.configure(**{second: True})
    delivery.kept.add(second)
    delivery.in_pieces(steps[half:])


def test_decimals_with_a_precision_at_any_depth(chance):
    scalars = {name: values.SCALARS[name] for name in ("int", "float", "text", "timeuuid")}
    scalars["decimal"] = [values.decimal(s) for s in ("0.00", "1.50", "-2.50", "-10.00", "9" * 36 + ".99")]
    with mock.patch.dict(values.SCALARS, scalars, clear=True):
        scenario, steps = shuffled(chance)
    Delivery(chance, scenario, **BOTH, decimal="38,2").in_pieces(steps)


TABLE = "CREATE TABLE a.t (k int, c int, s int STATIC, v int, w int, PRIMARY KEY (k, c));"
MINUTE, HOUR = 60 * SECOND, 3600 * SECOND
TIMESTAMP = pa.timestamp("us", "UTC")


def put(at, change, ttl=0, k=0, c=0, table="a.t"):
    row = f"k = {k}" if c is None else f"k = {k} AND c = {c}"
    return f"UPDATE {table} USING TIMESTAMP {at} AND TTL {ttl} SET {change} WHERE {row};"


def versions(runs, *columns):
    return sorted(
        project(runs.history(), "_valid_from", "_valid_to", *columns), key=lambda v: (v[0], repr(v))
    )


@pytest.mark.parametrize(
    ("deliveries", "expected"),
    [
        pytest.param(
            [[put(10, "v = 1"), put(30, "v = 3")], [put(20, "v = 2")]],
            [(10, 20, 0, None, 1), (20, 30, 0, None, 2), (30, None, 0, None, 3)],
            id="a late write splits a version",
        ),
        pytest.param(
            [[put(10, "v = 1"), put(30, "v = 3")], [put(20, "v = 3")], [put(40, "v = 3")]],
            [(10, 20, 0, None, 1), (20, None, 0, None, 3)],
            id="the same values again are no new version",
        ),
        pytest.param(
            [[put(10, "v = 1")], [put(10, "v = 2"), put(20, "v = 3")], [put(20, "v = null")]],
            [(10, 20, 0, None, 2)],
            id="no version is empty",
        ),
        pytest.param(
            [[put(START, "v = 1", ttl=60)]],
            [(START, START + MINUTE, 0, None, 1)],
            id="expiry is written ahead",
        ),
        pytest.param(
            [[put(START, "v = 1", ttl=60)], [put(START + 5, "v = 1")]],
            [(START, None, 0, None, 1)],
            id="and taken back",
        ),
        pytest.param(
            [
                [put(10, "s = 1", c=None), put(20, "v = 2")],
                [put(30, "s = 3", c=None), "DELETE FROM a.t USING TIMESTAMP 40 WHERE k = 0 AND c >= 0;"],
            ],
            [(10, 20, None, 1, None), (20, 30, 0, 1, 2), (30, 40, 0, 3, 2), (40, None, None, 3, None)],
            id="statics are joined, or stand alone",
        ),
        pytest.param(
            [[put(10, "v = 1"), put(20, "v = 2", k=1, c=1)], ["TRUNCATE a.t;"], [put(50, "v = 5")]],
            [(10, 21, 0, None, 1), (20, 21, 1, None, 2), (50, None, 0, None, 5)],
            id="a TRUNCATE follows the last write that it removed",
        ),
        pytest.param(
            [[put(10, "v = 1"), put(20, "v = 2", k=1, c=1), "TRUNCATE a.t;"], [put(15, "v = 5", k=2)]],
            [(10, 15, 0, None, 1), (15, None, 0, None, 5)],
            id="unless a write after it is earlier",
        ),
        pytest.param(
            [[put(10, "v = 1"), put(20, "w = 2"), put(30, "w = 3", c=1)], ["ALTER TABLE a.t DROP w;"]],
            [(10, None, 0, None, 1)],
            id="a dropped column takes its versions along",
        ),
    ],
)
def test_versions(deliveries, expected):
    runs = TableRuns(TABLE, history=True)
    for statements in deliveries:
        runs.run(statements)
    assert versions(runs, "c", "s", "v") == expected


def test_a_snapshot_after_a_truncate_leaves_the_earlier_history(caplog):
    def as_of(time):
        with runs.site.open() as warehouse:
            published = warehouse.state.published()
            rows = read_state(warehouse, published, published.schema.find("a.t"), state_query(time))
            return [v for batch in rows.batches for v in batch["v"].to_pylist()]

    runs = TableRuns(TABLE, history=True)
    runs.run([put(10, "v = 1"), put(30, "v = 3"), "TRUNCATE a.t;"])
    runs.run([put(0, "v = 7")], snapshot=True)
    assert versions(runs, "v") == [(10, 30, 1), (30, 31, 3), (31, None, 7)]
    assert [as_of(time) for time in (5, 30, 31)] == [[], [3], [7]]

    runs.run([put(20, "v = 2", k=1)])
    assert versions(runs, "v") == [(10, 20, 1), (20, None, 2), (20, None, 7)]
    assert sorted(as_of(20)) == [2, 7]
    assert "history table loses what the table held before" in caplog.text


def test_a_late_write_invents_no_start_before_the_history_is_whole():
    runs = TableRuns(TABLE)
    runs.run([put(10, "v = 1")])
    with mock.patch("cdclog.pipeline.materialized.plan._known_from", return_value=1000):
        runs.configure(history=True)
        runs.run_without_input(START)
    runs.run([put(100, "v = 2", c=1)])
    assert versions(runs, "v") == [(100, None, 2), (1000, None, 1)]


def test_a_collection_that_is_added_again_starts_empty():
    runs = TableRuns(TABLE.replace("w int", "l list<double>"), **BOTH)
    runs.run([put(10, "v = 1, l = [0.5]", k=k) for k in (0, 1)])
    runs.run(["ALTER TABLE a.t DROP l; ALTER TABLE a.t ADD l list<double>;"])
    assert project(runs.current(), "v", "l") == [(1, None)] * 2
    assert versions(runs, "v", "l") == [(10, None, 1, None)] * 2


def test_a_row_expires_when_it_visibly_changes():
    runs = TableRuns(TABLE, current=True)
    runs.run(
        [
            # The marker's expiry changes nothing, while a cell outlives it.
            f"INSERT INTO a.t (k, c) VALUES (0, 0) USING TIMESTAMP {START} AND TTL 1;",
            put(START, "v = 0", ttl=60),
            *(put(START, "v = 1", k=1), put(START, "s = 1", ttl=120, k=1, c=None)),
            put(START + HOUR, "v = 2", k=2),
            put(START - SECOND, "v = 3", ttl=1, k=3),
        ]
    )
    expected = [(0, START + MINUTE), (1, START + 2 * MINUTE), (2, None)]
    assert sorted(project(runs.current(), "v", "_expires_at")) == expected


def test_every_run_removes_expired_cells_from_every_table():
    runs = TableRuns(TABLE + TABLE.replace("a.t", "a.u"), current=True)
    runs.run([put(START, "v = 1", ttl=60), put(START, "w = 2")])
    runs.run([put(START, "v = 1", table="a.u")], clock=START + MINUTE)
    assert project(runs.current(), "v", "w", "_expires_at") == [(None, 2, None)]


def test_runs_for_expiry_alone_keep_their_interval():
    runs = TableRuns(TABLE, current=True)
    runs.run([put(START, "v = 0", ttl=60 * minutes, c=minutes) for minutes in (1, 2, 200)])
    for time, starts_run, rows in [
        (MINUTE - 1, False, [1, 2, 200]),
        (MINUTE, True, [2, 200]),
        (MINUTE + HOUR - 1, False, [2, 200]),
        (MINUTE + HOUR, True, [200]),
        (3 * HOUR, False, [200]),
        (4 * HOUR, True, []),
        (9 * HOUR, False, []),
    ]:
        assert runs.run_without_input(START + time) == starts_run, time
        assert sorted(row["c"] for row in runs.current()) == rows


def test_the_history_table_needs_no_run_for_expiry():
    runs = TableRuns(TABLE, history=True)
    runs.run([put(START, "v = 0", ttl=60)])
    assert not runs.run_without_input(START + HOUR)


def test_a_setting_lasts_until_it_is_changed():
    runs = TableRuns(TABLE + TABLE.replace("a.t", "b.t"))
    runs.run([put(10, "v = 1")])
    runs.configure("a.*", **BOTH)
    assert [runs.run_without_input(START) for _ in range(2)] == [True, False]
    assert [runs.ref(output).identifier for output in BOTH] == ["`a`.`t`", "`a`.`t_cdc_history`"]
    assert (runs.current("b.t"), runs.history("b.t")) == (None, None)

    runs.configure()
    runs.run([put(20, "v = 2")])
    assert project(runs.current(), "v") == [(2,)]
    assert versions(runs, "v") == [(10, 20, 1), (20, None, 2)]


def test_the_columns_are_those_of_state_and_then_their_own():
    names = ["_expires_at", "_file", "_token", "_valid_from"]
    columns = ", ".join(f'"{name}" int' for name in names)
    runs = TableRuns(f"CREATE TABLE a.t (l list<text>, k int PRIMARY KEY, {columns});", **BOTH)
    runs.run([put(10, """l = ['b', 'a'], "_token" = 7, "_file" = 8""", c=None)])
    current, history = runs.arrow("current"), runs.arrow("history")
    assert current.column_names[-3:] == ["l", "_expires_at", "_token"]
    assert history.column_names[-4:] == ["l", "_valid_from", "_valid_to", "_token"]
    assert current.schema.types[-2:] == [TIMESTAMP, pa.int64()]
    assert history.schema.types[-3:] == [TIMESTAMP, TIMESTAMP, pa.int64()]
    assert "cdc$_expires_at" in current.column_names
    assert "cdc$_valid_from" in history.column_names
    for rows in (current, history):
        assert project(rows.to_pylist(), "k", "cdc$_token", "cdc$_file", "l") == [(0, 7, 8, ["b", "a"])]


PRICES = """CREATE TYPE a.price (net decimal);
CREATE TABLE a.t (k int, c decimal, d decimal, l list<decimal>, m map<decimal, frozen<price>>,
    PRIMARY KEY (k, c));"""


def test_a_precision_makes_decimals_numbers_and_can_be_taken_back():
    runs = TableRuns(PRICES, **BOTH)
    runs.run([put(10, "d = 1E+1, l = [0.500, -99.99], m = {1: {net: 2.5}}")])
    runs.configure(decimal="4,2")
    assert runs.run_without_input(START)
    for rows in map(runs.arrow, BOTH):
        assert rows["c"].type == rows["d"].type == rows["l"].type.value_type == pa.decimal128(4, 2)
        assert project(rows.to_pylist(), "d", "l", "m") == [
            (10, [Decimal("0.5"), Decimal("-99.99")], [(1, {"net": Decimal("2.5")})])
        ]
    runs.configure(decimal="text")
    assert runs.run_without_input(START)
    assert [runs.arrow(output)["l"].to_pylist() for output in BOTH] == [[["0.500", "-99.99"]]] * 2


MISFITS = [
    (put(20, "d = 100.5"), "100.5"),
    (put(20, "d = 0.125"), "0.125"),
    (put(20, "d = 1", c="0.125"), "0.125"),
    (put(20, "l = l + [1, 0.125]"), "0.125"),
    (put(20, "l[0] = 0.125"), "0.125"),
    ("UPDATE a.t SET d = d + 0.125 WHERE k = 0 AND c = 0 IF EXISTS;", "0.125"),
    (put(20, "m[0.125] = {net: 1}"), "0.125"),
    (put(20, "m[1] = {net: -100}"), "-100"),
]


@pytest.mark.parametrize(("statement", "value"), MISFITS)
def test_a_decimal_that_does_not_fit_is_a_bad_record(statement, value):
    runs = TableRuns(PRICES, current=True, decimal="4,2")
    with pytest.raises(InputError, match=rf"\d\.cql:2:.*{value}"):
        runs.run([put(10, "d = 1"), statement])


def test_it_can_be_quarantined():
    runs = TableRuns(PRICES, **BOTH, decimal="4,2")
    runs.run([put(10, "d = 1"), *(statement for statement, _ in MISFITS)], on_error="quarantine")
    assert project(runs.current(), "d", "l", "m") == [(1, None, None)]
    assert versions(runs, "d") == [(10, None, 1)]


@pytest.mark.parametrize("output", BOTH)
def test_a_precision_that_a_stored_value_does_not_fit_is_refused(output):
    runs = TableRuns(PRICES)
    runs.run([put(10, "l = [0.125]")])
    runs.configure(decimal="4,2", **{output: True})
    with pytest.raises(InputError, match=r"0\.125"):
        runs.run_without_input(START)
    runs.configure(decimal="4,3", **{output: True})
    assert runs.run_without_input(START)
    assert runs.arrow(output)["l"].to_pylist() == [[Decimal("0.125")]]


@pytest.mark.parametrize("decimal", ["text", "4,2"])
def test_a_decimal_key_is_one_row_in_any_spelling(decimal):
    runs = TableRuns(PRICES, **BOTH, decimal=decimal)
    for at, key, value in [(10, "1.0", 1), (30, "1.00", 3), (20, "1", 1)]:
        runs.run([put(at, f"d = {value}", c=key)])
    assert project(runs.current(), "c", "d") == [(1, 3)]
    assert versions(runs, "c", "d") == [(10, 30, 1, 1), (30, None, 1, 3)]

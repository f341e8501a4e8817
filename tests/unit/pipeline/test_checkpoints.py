"""A run replays little, and gives the log that replaying everything would."""

import os
import random
import re
import shutil
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cdclog import times
from cdclog.errors import PlatformError
from cdclog.pipeline import checkpoint
from cdclog.query.replay import Replay
from tests.support.local_site import counting_mutations
from tests.support.many_runs import Runs, any_time
from tests.support.model import scenarios
from tests.support.scripts import START, log_rows, micros, project, seeded

EXAMPLES = int(os.environ.get("CDCLOG_TEST_EXAMPLES", "6"))
TABLE = """USE a; CREATE TABLE t (k int, c int, s int STATIC, v int, w text, PRIMARY KEY (k, c))
WITH cdc = {'enabled': true, 'preimage': 'full', 'postimage': true};"""
LATER = START + 100  # in the last generation
MINUTE = 60 * times.SECOND

pytestmark = pytest.mark.usefixtures("no_jvm")


def put(at, c=0, k=0, change=None):
    change = change or f"v = {at % 1000}"
    return f"UPDATE a.t USING TIMESTAMP {LATER + at} SET {change} WHERE k = {k} AND c = {c};"


def replayed(runs, *statements):
    """How many stored mutations the run of these gives to the engine."""
    with counting_mutations() as sizes:
        runs.run(statements)
    return sum(sizes) - len(statements)


def stored(runs):
    with runs.site.open() as warehouse:
        return next(iter(warehouse.state.published().tables.values()))


def without_streams(rows):
    return sorted(({**row, "cdc$stream_id": None} for row in rows), key=lambda r: (micros(r), r["cdc$time"]))


def earliest(statement):
    return min(map(int, re.findall(r"(?i)(?<=TIMESTAMP )\d{16}", statement)), default=START + 50)


@seeded(EXAMPLES, shrinks=False)
@given(scenarios(), st.integers(0, 2**32), st.sampled_from([2, 1000]))
def test_conditions_and_list_edits_are_decided_as_by_a_full_replay(scenario, seed, chunk_rows):
    chance, statements = random.Random(seed), [request.cql for request in scenario.requests]
    statements += chance.choices(statements, k=2)
    # Mostly in order, or nearly every partition would be too late for its checkpoint.
    statements.sort(key=lambda text: earliest(text) + chance.choice([0, 0, 0, 3, 10**6]))
    runs, full = Runs(scenario.ddl, chunk_rows), Runs(scenario.ddl)
    while statements:
        size = chance.randint(1, 5)
        part, statements = statements[:size], statements[size:]
        counted = runs.run(part, on_error="quarantine")
        with mock.patch.object(Replay, "for_rows", lambda replay, *_: replay.published()):
            assert counted == full.run(part, on_error="quarantine")
        if chance.random() < 0.6:
            runs.site.checkpoint(
                chance.choice([any_time(chance), *(earliest(s) - 1 for s in statements[:3])])
            )
    assert runs.log() == full.log()


def test_a_write_in_order_reads_only_its_own_row_and_the_deletes_over_it():
    runs = Runs(TABLE)
    runs.run([put(10 * at + c, c, k) for at in range(20) for c in range(10) for k in (0, 1)])
    assert replayed(runs, put(300, c=3)) == 20
    runs.site.checkpoint(LATER + 300)
    assert replayed(runs, put(301, c=3)) == 1
    assert replayed(runs, put(302, c=99)) == 0
    runs.run([f"DELETE FROM a.t USING TIMESTAMP {LATER + 303} WHERE k = 0 AND c > 3;"])
    assert replayed(runs, put(304, c=4)) == 3  # the row, and two bounds
    last = [row for row in runs.log()["a.t"] if micros(row) in (LATER + 301, LATER + 304)]
    assert project(last, "op", "v") == [(0, 300), (1, 301), (9, 301), (1, 304), (9, 304)]


def test_only_a_write_older_than_the_checkpoint_replays_its_partition():
    runs, first = Runs(TABLE), [put(2 * at, at % 2, k) for at in range(50) for k in (0, 1)]
    runs.run(first)
    runs.site.checkpoint(LATER + 90)
    later = [put(95), put(89), put(100), put(100, k=1), put(102)]
    assert replayed(runs, later[0]) == 2 + 4  # two checkpoint rows, and the writes at 92 to 98
    assert replayed(runs, later[1]) == 51
    assert replayed(runs, later[2]) == 52  # The checkpoint still lacks the write at 89.
    assert replayed(runs, later[3]) == 1 + 2
    runs.site.checkpoint(LATER + 100)
    assert replayed(runs, later[4]) == 1
    assert without_streams(runs.log()["a.t"]) == without_streams(
        log_rows(TABLE + "".join(first + later))["a.t"]
    )


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE a.t ALTER w TYPE blob;",
        "ALTER TABLE a.t DROP v; ALTER TABLE a.t ADD v int;",
        f"ALTER TABLE a.t DROP v USING TIMESTAMP {LATER + 1}; ALTER TABLE a.t ADD v int;",
        "ALTER TABLE a.t ADD x set<int>;",
        "TRUNCATE a.t;",
        "ALTER TABLE a.t WITH cdc = {'enabled': false}; "
        + put(4)
        + TABLE.replace(TABLE[: TABLE.index("WITH")], "ALTER TABLE a.t "),
    ],
)
def test_a_checkpoint_outlives_a_change_of_schema(change):
    parts = [
        put(1, 0, change="v = 1, w = 'a'") + put(2, 1) + put(3, 2),
        change,
        put(5),
        put(6, 1) + put(7, 2),
    ]
    runs, plain = Runs(TABLE), Runs(TABLE)
    for number, part in enumerate(parts):
        runs.run([part])
        plain.run([part])
        if number in (0, 2):
            runs.site.checkpoint(LATER + 2 + 2 * number)
    assert runs.log() == plain.log()


@pytest.mark.parametrize("is_checkpointed", [False, True])
@pytest.mark.parametrize(
    ("change", "x", "y", "b"),
    [
        ("ALTER TABLE a.t ALTER l TYPE list<blob>;", "0x78", "0x79", "0x62"),
        (f"ALTER TABLE a.t DROP l USING TIMESTAMP {LATER}; ALTER TABLE a.t ADD l list<text>;", *"xyb"),
    ],
)
def test_a_column_inherits_what_a_list_edit_came_to(change, x, y, b, is_checkpointed):
    runs = Runs(TABLE.replace("w text", "l list<text>"))
    edits = ["l = ['a', 'b', 'c', 'd']", "l = l - ['a']", "l[1] = 'x'"]
    runs.run([put(at, change=edit) for at, edit in enumerate(edits, 1)])
    if is_checkpointed:
        runs.site.checkpoint(LATER + 5)
    runs.run([change])
    runs.run([put(9, change=f"l[2] = {y if y.startswith('0x') else repr(y)}")])
    assert list(runs.log()["a.t"][-1]["l"].values()) == [b, x, y]


def test_a_column_inherits_what_an_increment_came_to():
    runs = Runs(TABLE)
    increment = "UPDATE a.t SET v = v + 10 WHERE k = 0 AND c = 0 IF EXISTS;"
    runs.run([put(1), increment, "ALTER TABLE a.t ALTER v TYPE varint;", increment], clock=LATER + 5)
    assert [int(v) for op, v in project(runs.log()["a.t"], "op", "v") if op == 9] == [1, 11, 21]


def test_a_row_is_found_after_its_clustering_key_changes_type():
    runs = Runs(TABLE.replace("c int", "c text"))
    runs.run([put(1, "'a'"), put(2, "'b'")])
    runs.site.checkpoint(LATER + 1)
    runs.run(["ALTER TABLE a.t ALTER c TYPE blob;"])
    assert replayed(runs, put(3, "0x61"), put(4, "0x62")) == 2
    assert [v for op, v in project(runs.log()["a.t"], "op", "v") if op == 0] == [1, 2]


def test_a_checkpoint_is_written_when_it_pays_and_trails_the_present(monkeypatch):
    monkeypatch.setattr(checkpoint, "LEAST_REPLAYED", 50)
    wide, busy = Runs(TABLE), Runs(TABLE)
    for runs, row in ((wide, lambda n: n), (busy, lambda n: 0)):
        ahead = [put(30 * MINUTE), put(10**6 * MINUTE)]
        runs.run([*(put(n, row(n)) for n in range(200)), *ahead], clock=LATER + 10 * MINUTE)
    assert stored(wide).checkpoint is None
    assert (stored(busy).checkpoint.until, stored(busy).checkpoint.rows) == (LATER + 8 * MINUTE, 3)
    assert replayed(busy, put(9 * MINUTE)) == 3
    for hour in (1, 2, 3):
        busy.run([put(60 * hour * MINUTE + n) for n in range(200)], clock=LATER + (60 * hour + 5) * MINUTE)
    assert stored(busy).checkpoint.until > LATER + 60 * MINUTE
    assert len(list(busy.site.root.glob("checkpoints/*"))) == 2  # with the one that an export may be reading


def test_an_unused_checkpoint_waits_for_its_readers_and_other_folders_stay(monkeypatch):
    runs = Runs(TABLE)
    runs.run([put(1)])
    runs.site.checkpoint(LATER + 1)
    runs.site.checkpoint(LATER + 2)
    (runs.site.root / "checkpoints" / "streaming-job").mkdir()
    for minutes, left in ((0, 3), (14, 3), (15, 2)):
        monkeypatch.setattr(times, "now", lambda minutes=minutes: LATER + minutes * MINUTE)
        with runs.site.open() as warehouse, warehouse.locked():
            checkpoint.remove_old_checkpoints(warehouse)
        assert len(list(runs.site.root.glob("checkpoints/*"))) == left
    assert replayed(runs, put(3)) == 1


def test_a_checkpoint_that_fails_is_not_tried_after_every_run(monkeypatch, caplog):
    monkeypatch.setattr(checkpoint, "_is_due", lambda stored: stored.replayed >= 50)
    runs = Runs(TABLE)
    with mock.patch.object(checkpoint, "write_checkpoint", side_effect=MemoryError) as write:
        for k in range(3):
            runs.run([put(n, k=k) for n in range(1 if k else 60)] + [put(9 * MINUTE, k=k)], clock=LATER * 2)
    assert (write.call_count, "could not be written" in caplog.text) == (1, True)


def test_a_damaged_checkpoint_is_named_with_its_remedy():
    runs = Runs(TABLE)
    runs.run([put(1)])
    runs.site.checkpoint(LATER + 1)
    for file in runs.site.root.glob("checkpoints/*/*"):
        file.write_bytes(bytes(file.stat().st_size))
    with pytest.raises(PlatformError, match=r"a checkpoint could not be read.*cdclog repair"):
        runs.run([put(2)])


def test_a_lost_checkpoint_only_costs_a_replay(caplog):
    runs = Runs(TABLE)
    runs.run([put(at) for at in range(10)])
    runs.site.checkpoint(LATER + 10)
    shutil.rmtree(runs.site.root / "checkpoints")
    assert replayed(runs, put(20)) == 10
    assert "has lost files" in caplog.text
    assert project(runs.log()["a.t"][-3:], "op", "v") == [(0, 9), (1, 20), (9, 20)]

"""The log is a function of the writes, however they are spread over runs."""

import os
import random
import re
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cdclog.engine import log_schema
from cdclog.engine.cdc_log.emitter import EmitMetrics
from tests.support.many_runs import STREAMS, Runs, any_time
from tests.support.model import scenarios
from tests.support.scripts import START, micros, project, seeded

EXAMPLES = int(os.environ.get("CDCLOG_TEST_EXAMPLES", "10"))

pytestmark = pytest.mark.usefixtures("no_jvm")


@seeded(EXAMPLES)
@given(scenarios(reorderable=True), st.integers(0, 2**32), st.sampled_from([2, 1000]))
def test_any_split_order_repetition_and_checkpoints_give_the_same_log(scenario, seed, chunk_rows):
    chance, statements = random.Random(seed), [request.cql for request in scenario.requests]
    whole, pieces = Runs(scenario.ddl), Runs(scenario.ddl, chunk_rows)
    expected = whole.run(statements)

    deliveries = statements + chance.choices(statements, k=chance.randint(0, 5))
    chance.shuffle(deliveries)
    total = EmitMetrics()
    while deliveries:
        size = chance.randint(1, 10)
        with mock.patch("cdclog.pipeline.deletes.is_small", lambda _: chance.random() < 0.5):
            total += pieces.run(deliveries[:size])
        del deliveries[:size]
        if chance.random() < 0.5:
            pieces.site.checkpoint(any_time(chance))

    assert pieces.log() == whole.log()
    assert pieces.state(START) == whole.state(START)
    assert (
        total.logged + total.no_ops + total.unlogged == expected.logged + expected.no_ops + expected.unlogged
    )


@seeded(EXAMPLES)
@given(scenarios(reorderable=True), st.sampled_from([2, 1000]))
def test_compacting_history_changes_no_later_image(scenario, chunk_rows):
    statements = [request.cql for request in scenario.requests]
    # The same writes again, 3 seconds after the last: some TTLs have run out by then, and some have not.
    later = [
        re.sub(r"(?i)(?<=TIMESTAMP )\d{16}", lambda t: str(int(t[0]) + 6_000_000), text)
        for text in statements
    ]
    kept, compacted = Runs(scenario.ddl), Runs(scenario.ddl, chunk_rows)
    kept.run(statements)
    compacted.run(statements)
    compacted.compact()
    assert compacted.state(START + 3_000_000) == kept.state(START + 3_000_000)
    assert compacted.run(later[::2]).restated_rows == kept.run(later[::2]).restated_rows == 0
    assert compacted.log() == kept.log()


TABLE = "CREATE TABLE a.t (k int PRIMARY KEY, v int, l list<int>) WITH cdc = {'enabled': true%s};"


def put(key, at, change):
    return f"UPDATE a.t USING TIMESTAMP {at} SET {change} WHERE k = {key};"


def rows_of(runs, *columns):
    return project(sorted(runs.log()["a.t"], key=micros), *columns)


def test_a_late_write_restates_only_its_own_partition():
    runs = Runs(TABLE % ", 'preimage': true")
    runs.run([put(key, START + at, f"v = {at}") for key in (0, 1) for at in (10, 30)])
    metrics = runs.run([put(key, START + at, f"v = {at}") for key, at in ((0, 20), (1, 10), (1, 40))])
    assert (metrics.logged, metrics.late, metrics.duplicates, metrics.new_rows, metrics.restated_rows) == (
        2,
        1,
        1,
        4,
        2,
    )
    assert [row[1:] for row in rows_of(runs, "k", "op", "v") if row[0] == 0] == [
        (1, 10),
        (0, 10),
        (1, 20),
        (0, 20),
        (1, 30),
    ]


def test_without_images_a_late_write_restates_only_what_read_the_row():
    runs = Runs(TABLE % "")
    runs.run(
        [
            put(0, 10, "v = 1"),
            "UPDATE a.t SET v = 2 WHERE k = 0 IF v = 1;",
            "UPDATE a.t SET v = 3 WHERE k = 0 IF v = 9;",
            put(0, START * 2, "v = 4"),
        ]
    )
    assert rows_of(runs, "v") == [(1,), (2,), (4,)]
    assert runs.run([put(0, 20, "v = 9")]).restated_rows == 1
    assert rows_of(runs, "v") == [(1,), (9,), (3,), (4,)]


def test_a_late_write_can_leave_a_list_edit_out_of_range():
    runs = Runs(TABLE % "")
    runs.run([put(0, 10, "l = [1]"), put(0, 30, "l[0] = 2")])
    metrics = runs.run([put(0, 20, "l = null")])
    assert (metrics.invalidated, metrics.refused) == (1, 0)
    assert rows_of(runs, "micros") == [(10,), (20,)]


def test_a_tombstone_shadows_an_older_write_that_arrives_later():
    runs = Runs(TABLE % "")
    runs.run(["DELETE FROM a.t USING TIMESTAMP 20 WHERE k = 0;"])
    runs.run([put(0, 20, "v = 1"), put(0, 10, "l = [1]")])
    assert runs.state(START) == {"a.t": []}


def test_a_write_on_a_boundary_belongs_to_the_new_generation():
    runs = Runs(TABLE % "")
    runs.run([put(0, at, "v = 0") for at in (-5, START + 7, START + 8, START + 20)])
    ids = [{f"0x{id_.hex()}" for id_ in streams.sorted_ids.to_pylist()} for streams in STREAMS]
    generations = [
        next(n for n, own in enumerate(ids) if id_ in own) for (id_,) in rows_of(runs, log_schema.STREAM_ID)
    ]
    assert generations == [0, 0, 1, 3]

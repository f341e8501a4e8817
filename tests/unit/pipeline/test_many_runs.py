"""The log is a function of the writes, however they are spread over runs. Lists stand in for storage."""

import random
import re
from collections import defaultdict

import pyarrow as pa
import pyarrow.compute as pc
from hypothesis import given
from hypothesis import strategies as st

from cdclog.engine import log_schema
from cdclog.engine.cdc_log.emitter import EmitMetrics, Emitter
from cdclog.engine.columnar.arrays import numbers
from cdclog.engine.mutation_schema import STREAM
from cdclog.engine.ring.generations import Generation, timeline
from cdclog.engine.ring.streams import vnode_streams
from cdclog.engine.select import compact
from cdclog.pipeline.simulate import by_stream, read_script
from cdclog.times import BEGINNING
from tests.support.model import scenarios
from tests.support.scripts import START, micros, project, seeded, selected, spelled_log

# Boundaries in the thick of the random scenarios' timestamps. Few streams, so that partitions share them.
GENERATIONS = [
    Generation(n, start, None, "", 2) for n, start in enumerate((0, START + 8, START + 9, START + 15))
]
STREAMS = [vnode_streams(generation.start, 1, 1, 2) for generation in GENERATIONS]


class Runs:
    def __init__(self, ddl, chunk_rows=1000):
        self.schema, self.chunk_rows, self.count = read_script(ddl, START).schema, chunk_rows, 0
        self.writes, self.groups = defaultdict(list), defaultdict(dict)

    def run(self, statements, clock=START):
        self.count += 1
        script, tally = read_script("\n".join(statements), clock, self.schema, self.count), EmitMetrics()
        for name, new in script.writes.items():
            table = self.schema.tables[name]
            watermark = max((micros(rows[0]) for rows in self.groups[name].values()), default=BEGINNING)
            self.writes[name].append(new)
            history = pa.concat_batches(self.writes[name])
            history = history.filter(pc.is_in(history["token"], new["token"]))
            for interval, streams in zip(timeline(GENERATIONS, name, ()), STREAMS, strict=True):
                rows = history.filter(pc.less(history["start"], interval.end))
                emitter = Emitter(table, interval, streams, self.count, watermark, chunk_rows=self.chunk_rows)
                self.publish(
                    table, list(emitter.emit(by_stream(rows, streams.locate(numbers(rows["token"])))))
                )
                tally += emitter.tally
        return tally

    def publish(self, table, batches):
        groups, added = self.groups[table.full_name], defaultdict(list)
        for row in spelled_log(table, batches):
            if row[log_schema.OPERATION] is None:
                groups.pop(row[log_schema.TIME], None)
            else:
                added[row[log_schema.TIME]].append(row)
        assert not added.keys() & groups.keys(), "a group was published twice"
        groups.update(added)

    def fold(self):
        for name, batches in self.writes.items():
            rows = pa.concat_batches(batches)
            settled = compact(
                self.schema.tables[name], by_stream(rows, numbers(rows["token"])), self.chunk_rows
            )
            self.writes[name] = [batch.drop_columns(STREAM) for batch in settled]

    def log(self):
        return {name: groups for name, groups in self.groups.items() if groups}

    def state(self, now):
        return {n: selected(self.schema.tables[n], pa.concat_batches(b), now) for n, b in self.writes.items()}


@seeded(40)
@given(scenarios(reorderable=True), st.integers(0, 2**32), st.sampled_from([2, 1000]))
def test_any_split_order_and_repetition_gives_the_same_log(scenario, seed, chunk_rows):
    chance, statements = random.Random(seed), [request.cql for request in scenario.requests]
    whole, pieces = Runs(scenario.ddl), Runs(scenario.ddl, chunk_rows)
    expected = whole.run(statements)

    deliveries = statements + chance.choices(statements, k=chance.randint(0, 5))
    chance.shuffle(deliveries)
    total = EmitMetrics()
    while deliveries:
        size = chance.randint(1, 10)
        total += pieces.run(deliveries[:size])
        del deliveries[:size]

    assert pieces.log() == whole.log()
    assert pieces.state(START) == whole.state(START)
    assert (
        total.logged + total.no_ops + total.unlogged == expected.logged + expected.no_ops + expected.unlogged
    )


@seeded(40)
@given(scenarios(reorderable=True), st.sampled_from([2, 1000]))
def test_folding_history_changes_no_later_image(scenario, chunk_rows):
    statements = [request.cql for request in scenario.requests]
    # The same writes again, 3 seconds after the last: some TTLs have run out by then, and some have not.
    later = [
        re.sub(r"(?i)(?<=TIMESTAMP )\d{16}", lambda t: str(int(t[0]) + 6_000_000), text)
        for text in statements
    ]
    kept, folded = Runs(scenario.ddl), Runs(scenario.ddl, chunk_rows)
    kept.run(statements)
    folded.run(statements)
    folded.fold()
    assert folded.state(START + 3_000_000) == kept.state(START + 3_000_000)
    assert folded.run(later[::2]).restated_rows == kept.run(later[::2]).restated_rows == 0
    assert folded.log() == kept.log()


TABLE = "CREATE TABLE a.t (k int PRIMARY KEY, v int, l list<int>) WITH cdc = {'enabled': true%s};"


def put(key, at, change):
    return f"UPDATE a.t USING TIMESTAMP {at} SET {change} WHERE k = {key};"


def rows_of(runs, *columns):
    return project(sorted((row for rows in runs.log()["a.t"].values() for row in rows), key=micros), *columns)


def test_a_late_write_restates_only_its_own_partition():
    runs = Runs(TABLE % ", 'preimage': true")
    runs.run([put(key, at, f"v = {at}") for key in (0, 1) for at in (10, 30)])
    tally = runs.run([put(0, 20, "v = 20"), put(1, 10, "v = 10"), put(1, 40, "v = 40")])
    assert (tally.logged, tally.late, tally.duplicates, tally.new_rows, tally.restated_rows) == (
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
    tally = runs.run([put(0, 20, "l = null")])
    assert (tally.invalidated, tally.refused) == (1, 0)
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

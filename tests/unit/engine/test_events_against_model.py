"""Change events against the reference model, on random scripts."""

import os
import random
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from cdclog.engine import select
from cdclog.engine.events import change_events
from cdclog.engine.events.expiry import ExpiryRange
from cdclog.pipeline.simulate import read_script
from cdclog.sinks.formats.debezium import Envelope
from cdclog.times import SECOND
from tests.support.event_consumer import (
    assert_in_sequence,
    compacted,
    connect_data,
    from_lines,
    in_any_order,
    parse,
    retracting,
)
from tests.support.model import START, random_scenario, replay, runnable
from tests.support.model.events import expected_events, expected_rows
from tests.support.scripts import by_token, time_suffixes


def seeded(examples):
    """Tiny chunks cut partitions, as a long history does."""
    seeds = range(int(os.environ.get("CDCLOG_TEST_EXAMPLES", examples)))
    return pytest.mark.parametrize(("seed", "chunk_rows"), [(n, 1000 if n % 4 else 5) for n in seeds])


def serialized(pages, attempt=0, schemas=False):
    envelope = Envelope("p", "ks", "t", schemas)
    return list(from_lines("".join(envelope.lines(page, attempt) for page in pages)))


def messages(table, writes, chunk_rows, sent=0, truncated=False, attempt=0, **options):
    mutations = by_token(table, writes)
    pages = change_events.changes(table, mutations, table.current, sent, truncated, chunk_rows, **options)
    return serialized(pages, attempt)


def described(key, value):
    source = value["source"]
    return key, value["op"], source["ts_us"], value["before"], value["after"], source.get("expired", False)


def in_random_runs(scenario, chance):
    """Each request keeps its timestamp and goes to a random run, so conditions get decided anew."""
    lines = max(scenario.lines, default=0) + 1
    run_of_line = np.array([chance.randint(1, 4) for _ in range(lines)], np.int32)
    for table, writes, partitions in tables_of(scenario):
        runs = pa.array(run_of_line[np.asarray(writes["line"])])
        yield table, writes.set_column(writes.schema.get_field_index("run"), "run", runs), partitions


def up_to(run, writes):
    return writes.filter(np.asarray(writes["run"]) <= run)


def clocks(writes, chance, count):
    """Rising times, mostly at or beside a write or an expiry. Many are before writes that have been sent."""
    time, ttl = (writes[name].to_numpy(zero_copy_only=False).astype(np.int64) for name in ("time", "ttl"))
    moments = [*time, *(time + ttl * SECOND)[ttl > 0].repeat(3), START + 10**4 * SECOND]
    return sorted(int(chance.choice(moments)) + chance.choice([-1, 0, 0, 1]) for _ in range(count))


def rows_at(now, partitions):
    return in_any_order(row for partition in partitions for row in expected_rows(partition, now))


def tables_of(scenario):
    """Each table that is written to, with its writes and the model's partitions."""
    script, model = read_script(scenario.cql, START), replay(scenario, time_suffixes(scenario.cql))
    return [(script.schema.tables[name], writes, model[name]) for name, writes in script.writes.items()]


def without_ttls(scenario):
    """Only then can a topic end equal to the table without events for expiry."""
    for table in scenario.tables:
        object.__setattr__(table, "default_ttl", 0)
    requests = (
        replace(request, statements=tuple(replace(statement, ttl=None) for statement in request.statements))
        for request in scenario.requests
    )
    return replace(scenario, requests=tuple(requests))


@seeded(40)
def test_each_event_has_the_row_before_and_after_its_cdc_batch(seed, chunk_rows):
    for table, writes, partitions in tables_of(runnable(random_scenario(seed), time_suffixes)):
        sent = messages(table, writes, chunk_rows)
        found = [described(parse(key), value) for key, value in sent if value]
        assert found == [event for partition in partitions for event in expected_events(partition)]
        after_deletes = [(key, None) for key, value in sent if value and value["op"] == "d"]
        assert [sent[n + 1] for n, (_, v) in enumerate(sent) if v and v["op"] == "d"] == after_deletes


@seeded(40)
def test_a_topic_ends_equal_to_the_table_however_late_the_writes_come(seed, chunk_rows):
    chance = random.Random(seed)
    scenario = runnable(without_ttls(random_scenario(-seed - 10**6)), time_suffixes)
    for table, writes, partitions in in_random_runs(scenario, chance):
        topic = []
        for run in range(1, 5):
            due = messages(table, up_to(run, writes), chunk_rows, sent=run - 1)
            topic += due[: chance.randint(0, len(due))] + due  # An attempt is cut short, and made again.
            assert_in_time_order(due)
        assert in_any_order(compacted(topic).values()) == rows_at(START, partitions)
        assert messages(table, writes, chunk_rows, sent=4) == []
        assert compacted(topic + messages(table, writes, chunk_rows, sent=4, truncated=True)) == {}


def assert_in_time_order(sent):
    for key in dict(sent):
        times = [value["source"]["ts_us"] for own, value in sent if own == key and value]
        assert times == sorted(times)


def with_short_ttls(seed):
    """Most writes get a TTL that ends among the others."""
    scenario, chance = random_scenario(seed), random.Random(seed)

    def shortened(statement):
        takes_one = statement.verb != "DELETE"
        return replace(statement, ttl=chance.choice([None, 1, 1, 2, 3])) if takes_one else statement

    requests = (replace(r, statements=tuple(map(shortened, r.statements))) for r in scenario.requests)
    return runnable(replace(scenario, requests=tuple(requests)), time_suffixes)


@seeded(16)
def test_each_expiry_that_changes_a_row_is_an_event(seed, chunk_rows):
    for table, writes, partitions in tables_of(with_short_ttls(seed + 2 * 10**6)):
        now = clocks(writes, random.Random(seed), 2)[-1]
        sent = messages(table, writes, chunk_rows, expiry=ExpiryRange(now, now))
        found = [described(parse(key), value) for key, value in sent if value]
        expected = [event for partition in partitions for event in expected_events(partition, now)]
        if chunk_rows < len(writes):  # A row that a chunk does not name may learn of its expiry later.
            found, expected = (sorted(own, key=lambda event: repr(event[0])) for own in (found, expected))
        assert found == expected


def compacted_history(table, writes, sent, until):
    """As `expire` leaves it, which never passes a write that the topic lacks."""
    starts = np.asarray(writes["start"])[np.asarray(writes["run"]) > sent]
    parts = list(select.split_at(by_token(table, writes), int(starts.min(initial=until + 1)) - 1))
    batches = [*select.compact(table, (early for early, _ in parts)), *(late for _, late in parts)]
    return pa.concat_batches([batch.select(writes.schema.names) for batch in batches or [writes]])


@seeded(16)
@pytest.mark.parametrize("debezium", [False, True], ids=["scylla", "debezium"])
def test_with_expiry_a_topic_equals_the_table_at_any_time(seed, chunk_rows, debezium):
    chance = random.Random(seed)
    for table, writes, partitions in in_random_runs(with_short_ttls(seed + 3 * 10**6), chance):
        topic, times, last = [], clocks(writes, chance, 7), chance.randint(5, 6)
        for run in range(1, last + 1):
            expiry, is_truncated = ExpiryRange(times[run - 1], times[run]), run == last
            options = {"attempt": run, "expiry": expiry, "debezium_operations": debezium}
            topic += (
                due := messages(table, up_to(run, writes), chunk_rows, run - 1, is_truncated, **options)
            )
            assert_in_time_order(due)
            held = compacted(topic).values()
            if run >= 4:
                assert in_any_order(held) == ([] if is_truncated else rows_at(expiry.now, partitions))
            if debezium:
                cells = ({name: v for name, v in row.items() if v is not None} for row in held)
                assert in_any_order(retracting(topic)) == in_any_order(cells)
            if chance.random() < 0.2:
                writes = compacted_history(table, writes, run, expiry.now)
        assert_in_sequence(topic)


@seeded(16)
def test_a_topic_that_was_told_of_no_expiry_is_brought_up_to_date(seed, chunk_rows):
    for table, writes, partitions in tables_of(with_short_ttls(seed + 4 * 10**6)):
        [now], topic = clocks(writes, random.Random(seed), 1), messages(table, writes, chunk_rows)
        for truncated, rows in (False, rows_at(now, partitions)), (True, []):
            mutations = by_token(table, writes)
            pages = change_events.resynchronized(table, mutations, table.current, now, truncated, chunk_rows)
            assert in_any_order(compacted(topic + serialized(pages)).values()) == rows


@seeded(12)
def test_with_schemas_connect_reads_the_same_events(seed, chunk_rows):
    for table, writes, partitions in tables_of(runnable(random_scenario(seed + 5 * 10**6), time_suffixes)):
        pages = change_events.changes(table, by_token(table, writes), table.current, chunk_rows=chunk_rows)
        sent = serialized(pages, schemas=True)
        found = [described(connect_data(parse(key)), connect_data(value))[:5] for key, value in sent if value]
        expected = [event for partition in partitions for event in expected_events(partition)]
        assert found == [
            (key, op, time, *(_nan_as_null(row, key) for row in images))
            for key, op, time, *images, _ in expected
        ]


def _nan_as_null(row, key):
    """Outside the key, wherever Connect has a floating-point type for it."""

    def number(value):
        return None if value == "NaN" else value

    return row and {
        name: value if name in key else list(map(number, value)) if type(value) is list else number(value)
        for name, value in row.items()
    }

"""Change events against the reference model, on random scripts."""

import os
import random
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from cdclog.engine.events import change_events
from cdclog.pipeline.simulate import read_script
from cdclog.sinks.formats.debezium import Envelope
from tests.support.event_consumer import compacted, from_lines, in_any_order, parse
from tests.support.model import START, random_scenario, replay, runnable
from tests.support.model.events import expected_events, expected_rows
from tests.support.scripts import by_token, time_suffixes

# Tiny chunks cut partitions, as a long history does.
seeded = pytest.mark.parametrize(
    ("seed", "chunk_rows"),
    [(n, 1000 if n % 4 else 5) for n in range(int(os.environ.get("CDCLOG_TEST_EXAMPLES", "40")))],
)


def messages(table, writes, chunk_rows, sent=0, truncated=False):
    pages = change_events.changes(table, by_token(table, writes), table.current, sent, truncated, chunk_rows)
    return list(from_lines("".join(map(Envelope("p", "ks", "t").lines, pages))))


def tables_of(scenario):
    """Each table that is written to, with its writes and the model's partitions."""
    script, model = read_script(scenario.cql, START), replay(scenario, time_suffixes(scenario.cql))
    return [(script.schema.tables[name], writes, model[name]) for name, writes in script.writes.items()]


def without_ttls(scenario):
    """Expiry sends no event, so only then can a topic end equal to the table."""
    for table in scenario.tables:
        object.__setattr__(table, "default_ttl", 0)
    requests = (
        replace(request, statements=tuple(replace(statement, ttl=None) for statement in request.statements))
        for request in scenario.requests
    )
    return replace(scenario, requests=tuple(requests))


@seeded
def test_each_event_has_the_row_before_and_after_its_cdc_batch(seed, chunk_rows):
    for table, writes, partitions in tables_of(runnable(random_scenario(seed), time_suffixes)):
        sent = messages(table, writes, chunk_rows)
        found = [(parse(k), v["op"], v["source"]["ts_us"], v["before"], v["after"]) for k, v in sent if v]
        assert found == [event for partition in partitions for event in expected_events(partition)]
        after_deletes = [(key, None) for key, value in sent if value and value["op"] == "d"]
        assert [sent[n + 1] for n, (_, v) in enumerate(sent) if v and v["op"] == "d"] == after_deletes


@seeded
def test_a_topic_ends_equal_to_the_table_however_late_the_writes_come(seed, chunk_rows):
    """Each request keeps its timestamp and goes to a random run, so conditions get decided anew."""
    chance, scenario = (
        random.Random(seed),
        runnable(without_ttls(random_scenario(-seed - 10**6)), time_suffixes),
    )
    run_of_line = np.array(
        [chance.randint(1, 4) for _ in range(max(scenario.lines, default=0) + 1)], np.int32
    )
    for table, writes, partitions in tables_of(scenario):
        runs = run_of_line[np.asarray(writes["line"])]
        writes = writes.set_column(writes.schema.get_field_index("run"), "run", pa.array(runs))
        topic = []
        for run in range(1, 5):
            due = messages(table, writes.filter(runs <= run), chunk_rows, sent=run - 1)
            topic += due[: chance.randint(0, len(due))] + due  # An attempt is cut short, and made again.
            for key in dict(due):
                times = [value["source"]["ts_us"] for own, value in due if own == key and value]
                assert times == sorted(times)
        rows = [row for partition in partitions for row in expected_rows(partition, START)]
        assert in_any_order(compacted(topic).values()) == in_any_order(rows)
        assert messages(table, writes, chunk_rows, sent=4) == []
        assert compacted(topic + messages(table, writes, chunk_rows, sent=4, truncated=True)) == {}

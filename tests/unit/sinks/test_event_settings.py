"""Exports with events for expiry, Debezium's operations and Connect's schemas, on a clock that tests set."""

import json
import random
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

from cdclog.config import load_settings
from cdclog.engine.mutation_schema import Op
from cdclog.maintenance.expire import last_compactable_run
from cdclog.query.time_travel import MutationScan
from cdclog.sinks import offsets, plan
from cdclog.sinks.delivery import Head, is_behind
from cdclog.times import FOREVER, SECOND
from cdclog.warehouse import Warehouse
from tests.support.event_consumer import (
    assert_in_sequence,
    brief,
    compacted,
    connect_data,
    folded,
    in_any_order,
    parse,
    retracting,
)
from tests.support.event_site import CDC, TABLE, fail_at, insert
from tests.support.local_site import counting_mutations
from tests.support.scripts import START

TTL_EVENTS, DEBEZIUM, SCHEMAS = "ttl_events = true", 'operations = "debezium"', "schemas = true"
PROGRESS = Path("out/_progress.json")


def configure(*lines):
    Path("cdclog.toml").write_text("\n".join(["[kafka]", *lines]))


def at(second):
    return START + second * SECOND


def on_clock(second):
    return mock.patch("cdclog.times.now", lambda: at(second))


def exported(site, second):
    with on_clock(second):
        return site.resume()


def expiring(c, v, second, ttl, p=0):
    return insert(c, v, at(second), p, f" AND TTL {ttl}")


def set_v(c, v, second, ttl=0, p=0):
    return f"UPDATE ks.t USING TIMESTAMP {at(second)} AND TTL {ttl} SET v = {v} WHERE p = {p} AND c = {c};"


def assert_equal_to_state(site, second):
    with on_clock(second):
        assert in_any_order(folded(site.topic(), ["p"], ["c"], ["s"])) == in_any_order(site.state())


def refusal(site, second=100):
    with on_clock(second):
        code, _, err = site.export("--output", "out")
    assert (code, err.count("\n")) == (2, 1), err
    return err


def record(site, **changes):
    """What `expire` would."""
    with site.open() as warehouse:
        history = MutationScan.of(warehouse, "ks.t", FOREVER)
        published = warehouse.state.published()
        warehouse.state.publish(published.with_stored(history.table, replace(history.stored, **changes)))


def test_expiry_updates_a_row_that_stays_and_deletes_one_that_goes(site):
    configure(TTL_EVENTS)
    site.run(TABLE, expiring(1, 10, 0, ttl=20), set_v(1, 11, 1, ttl=5))
    assert [value["source"]["expired"] for _, value in exported(site, 5)] == [False, False]
    events = exported(site, 6) + exported(site, 19) + exported(site, 20) + exported(site, 21)
    assert brief(events, "v") == [("u", at(6), (11,), (None,)), ("d", at(20), (None,), None), None]
    assert [value["source"]["expired"] for _, value in events[:2]] == [True, True]
    with on_clock(30):
        assert brief(site.events("--since", at(2), "--until", at(20)), "v") == brief(events[:1], "v")


def test_only_the_partitions_with_an_expiry_are_computed(site):
    configure(TTL_EVENTS)
    site.run(TABLE, *(expiring(0, 1, 0, ttl=10 + p, p=p) for p in range(100)))
    exported(site, 20)
    with counting_mutations() as read:
        assert brief(exported(site, 22)[::2], "p") == [("d", at(21), (11,), None), ("d", at(22), (12,), None)]
    assert sum(read) == 2


def test_an_expiry_is_computed_from_the_checkpoint(site):
    configure(DEBEZIUM)
    site.run(TABLE, *(expiring(0, second, second, ttl=100) for second in range(50)))
    exported(site, 60)
    site.checkpoint(at(55))
    with counting_mutations() as read:
        assert brief(exported(site, 200), "v") == [("d", at(149), (49,), None), None]
    assert read == [1, 1]  # once for what the consumer holds


@pytest.mark.parametrize("has_checkpoint", [False, True])
def test_a_write_from_the_future_is_sent_again_once_an_earlier_cell_expires(site, has_checkpoint):
    configure(DEBEZIUM)
    site.run(TABLE, expiring(1, 10, 0, ttl=10), set_v(1, "null", 20))
    assert brief(exported(site, 5), "v") == [("c", at(0), None, (10,)), ("u", at(20), (10,), (None,))]
    if has_checkpoint:
        site.checkpoint(at(25))
    assert brief(exported(site, 30), "v") == [("d", at(10), (None,), None), None]


def test_an_interrupted_export_ends_at_the_time_that_it_was_planned_for(site, monkeypatch):
    configure(TTL_EVENTS)
    site.run(TABLE, expiring(1, 10, 0, ttl=10))
    fail_at(monkeypatch, 1)
    with on_clock(5):
        assert site.export("--output", "out")[0] == 3
    again = exported(site, 15)
    assert [(v["op"], v["source"]["sequence"][:10]) for _, v in again if v] == [
        ("c", "0000000002"),
        ("d", "0000000003"),
    ]


def test_a_clock_that_steps_back_brings_no_row_back(site):
    configure(DEBEZIUM)
    site.run(TABLE, expiring(1, 10, 0, ttl=10))
    exported(site, 15)
    site.run(insert(2, 20, at(1)))
    assert brief(exported(site, 5) + exported(site, 20), "c") == [("c", at(1), None, (2,))]


def random_statement(chance, now):
    p, c, second = chance.randrange(3), chance.randrange(3), now + chance.randint(-8, 4)
    return chance.choice(
        [
            *[expiring(c, now, second, chance.choice([0, 2, 5]), p)] * 2,
            *[set_v(c, chance.choice([now, "null"]), second, chance.choice([0, 3]), p)] * 2,
            f"UPDATE ks.t USING TIMESTAMP {at(second)} AND TTL 4 SET s = {now} WHERE p = {p};",
            f"DELETE FROM ks.t USING TIMESTAMP {at(second)} WHERE p = {p} AND c > {c};",
        ]
    )


@pytest.mark.parametrize(("seed", "setting"), list(enumerate([TTL_EVENTS, DEBEZIUM, ""] * 2)))
def test_a_folder_equals_the_state_through_checkpoints_truncation_and_failures(
    site, monkeypatch, seed, setting
):
    """Without a setting at first, expiry is turned on halfway."""
    chance, can_fail = random.Random(seed), setting != DEBEZIUM  # A repeated event has the same `before`.
    monkeypatch.setattr(plan, "MUTATIONS_PER_BATCH", 12)
    fail_at(monkeypatch, chance.randint(2, 8) if can_fail else None)
    site.run(TABLE)
    for now in range(0, 18, 3):
        configure(chosen := setting or (TTL_EVENTS if now >= 9 else ""))
        if chance.random() < 0.8:
            statements = [random_statement(chance, now) for _ in range(8)]
            site.run(*statements[:5], "TRUNCATE ks.t;" if chance.random() < 0.2 else "", *statements[5:])
        if chance.random() < 0.4:
            site.checkpoint(at(now - chance.randint(0, 4)))
        with on_clock(now):
            has_finished = site.export("--output", "out")[0] == 0
        if chosen and has_finished:
            assert_equal_to_state(site, now)
    exported(site, 20)
    assert_equal_to_state(site, 20)
    assert_in_sequence(site.topic())
    if not can_fail:
        assert len(retracting(site.topic())) == len(compacted(site.topic()))


def test_debeziums_operations_start_from_the_row_that_the_consumer_holds(site):
    configure(DEBEZIUM)
    never_there = "DELETE FROM ks.t USING TIMESTAMP 5 WHERE p = 0 AND c = 9;"
    site.run(TABLE, set_v(1, 10, 1), insert(1, 30, at(3)), never_there)
    assert brief(site.resume(), "v") == [("c", at(1), None, (10,)), ("u", at(3), (10,), (30,))]
    site.run(insert(1, 20, at(2)))
    assert brief(site.resume(), "v") == [("u", at(2), (30,), (20,)), ("u", at(3), (20,), (30,))]
    site.run("ALTER TABLE ks.t DROP v;")
    assert [(v["op"], v["before"], v["after"]) for _, v in site.resume() if v] == [
        ("d", {"p": 0, "c": 1, "s": None, "v": 30}, None),
        ("r", None, {"p": 0, "c": 1, "s": None}),
    ]
    site.run("ALTER TABLE ks.t ADD w int;", "TRUNCATE ks.t;")
    assert brief(site.resume(), "c", "w") == [("d", at(3), (1, None), None), None]
    assert retracting(site.topic()) == []


def test_debeziums_operations_cannot_go_without_expiry(site):
    configure(DEBEZIUM, "ttl_events = false")
    site.run(TABLE)
    assert "remove ttl_events = false" in refusal(site)


def test_an_offset_of_an_earlier_release_goes_on_and_can_be_given_expiry(site):
    site.run(TABLE, expiring(1, 10, 0, ttl=5), insert(2, 20, at(1)))
    exported(site, 2)
    stored = json.loads(PROGRESS.read_text())
    reached = {key: stored["reached"][key] for key in ("run", "started", "view")}
    del stored["schemas"], stored["operations"]
    PROGRESS.write_text(json.dumps(stored | {"reached": reached}))
    assert exported(site, 9) == []
    configure(TTL_EVENTS)
    assert brief(exported(site, 10), "c") == [("d", at(1), None, None), None, ("r", at(1), None, (2,))]
    assert exported(site, 11) == []


@pytest.mark.parametrize(
    ("setting", "mishap", "message"),
    [
        (SCHEMAS, None, "kafka.schemas = false, and a change would give each row a second key"),
        (DEBEZIUM, None, 'kafka.operations = "scylla"'),
        (TTL_EVENTS, lambda site: record(site, compacted_run=1), "`expire` has compacted ks.t"),
        (TTL_EVENTS, lambda site: site.run("ALTER TABLE ks.t RENAME c TO d;"), "the key of ks.t has changed"),
    ],
)
def test_a_setting_that_would_leave_wrong_rows_behind_is_refused(site, setting, mishap, message):
    site.run(TABLE, expiring(1, 10, 0, ttl=5))
    exported(site, 2)
    if mishap:
        mishap(site)
    configure(setting)
    assert message in refusal(site)


def test_a_table_that_never_had_a_ttl_takes_the_setting_at_no_cost(site):
    site.run(TABLE, insert(1, 10, at(0)))
    exported(site, 2)
    record(site, compacted_run=1)
    configure(TTL_EVENTS)
    assert exported(site, 3) == []


def test_retention_waits_for_a_topic_whose_write_was_sent_ahead_of_its_time(site):
    def last_compactable(second):
        exported(site, second)
        with on_clock(30), Warehouse(load_settings(site.root)) as warehouse:
            warehouse.state.sink_offsets.save("topic", PROGRESS.read_text())
            return last_compactable_run(Head.of(warehouse, "ks.t").history, 1)

    configure(TTL_EVENTS)
    site.run(TABLE, expiring(1, 10, 0, ttl=10), set_v(1, "null", 20))
    assert [last_compactable(5), last_compactable(25)] == [None, 1]


def test_an_export_is_refused_if_expire_compacted_a_write_that_was_sent_ahead_of_its_time(site):
    def scan(history, columns, *where):
        is_for_watermarks = ("op", "=", Op.WATERMARK.value) in where
        return real(history, columns, *(where[1:] if is_for_watermarks else where))

    configure(TTL_EVENTS)
    site.run(TABLE, expiring(1, 10, 0, ttl=10), set_v(1, "null", 20))
    exported(site, 5)
    record(site, compacted_run=1, compaction_watermark=at(25))
    real = MutationScan.scan
    with mock.patch.object(MutationScan, "scan", scan):  # Each write stands for a watermark at its time.
        assert "whose expiry it had not been sent" in refusal(site)


@pytest.mark.parametrize(
    ("statement", "behind_from"),
    [
        (expiring(1, 10, 0, ttl=10), 3600),
        (expiring(1, 10, 0, ttl=5000), 5000),
        (expiring(1, 10, 4000, ttl=5000), 4000),  # or `expire` would wait for it
    ],
)
def test_expiry_alone_makes_an_export_due_at_most_once_an_hour(site, statement, behind_from):
    def is_due(second):
        with on_clock(second), Warehouse(load_settings(site.root)) as warehouse:
            return is_behind(Head.of(warehouse, "ks.t"), offsets.parse(PROGRESS.read_text(), ""))

    configure(TTL_EVENTS)
    site.run(TABLE, statement)
    exported(site, 0)
    assert (is_due(behind_from - 1), is_due(behind_from)) == (False, True)


def test_a_keys_schema_never_changes(site):
    """It is part of the key's bytes, in topics that outlive a release."""
    configure(SCHEMAS)
    site.run(f"CREATE TABLE ks.t (p int, c int, v int, PRIMARY KEY (p, c)) {CDC}", insert(1, 10, 1))
    site.resume()
    site.run("ALTER TABLE ks.t ADD s int STATIC;", "DELETE FROM ks.t WHERE p = 0 AND c = 1;")
    site.resume()
    [key] = dict(site.topic())
    assert key == (
        '{"schema":{"type":"struct","name":"cdclog.ks.t.Key","fields":['
        '{"type":"int32","optional":false,"field":"p"},{"type":"int32","optional":true,"field":"c"}],'
        '"optional":false},"payload":{"p":0,"c":1}}'
    )
    assert connect_data(parse(key)) == {"p": 0, "c": 1}
    assert [value and connect_data(value)["op"] for _, value in site.topic()] == ["c", "d", None]

"""What a second export adds. A folder stands in for a topic, as the two share everything but the sending."""

import json
import random
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cdclog
from cdclog.maintenance.expire import last_compactable_run
from cdclog.query.time_travel import MutationScan
from cdclog.sinks import plan
from cdclog.times import FOREVER
from tests.support.event_consumer import brief, compacted, in_any_order
from tests.support.event_site import CDC, TABLE, EventSite, fail_at, insert
from tests.support.local_site import counting_mutations, without_jvm
from tests.support.model import scenarios
from tests.support.scripts import START, command, seeded

CLAIM = "INSERT INTO ks.t (p, c, v) VALUES (0, 1, 7) IF NOT EXISTS;"


def sent(site, *statements):
    site.run(*statements)
    return site.resume()


def held(site):
    return in_any_order(compacted(site.topic()).values())


def test_only_what_is_new_is_read_and_sent(site):
    assert len(sent(site, TABLE, *(insert(0, 1, 10, p=p) for p in range(100)))) == 100
    assert site.resume() == []
    site.run(insert(0, 2, 20, p=5), insert(0, 1, 10, p=6))
    with counting_mutations() as read:
        assert brief(site.resume(), "p", "v") == [("c", 20, (5, 1), (5, 2))]
    assert sum(read) == 4


def test_an_export_starts_from_the_checkpoint(site):
    sent(site, TABLE, *(insert(0, at, at) for at in range(1, 100)))
    site.run(insert(0, 100, 100))
    site.checkpoint(until=99)
    with counting_mutations() as read:
        assert brief(site.resume(), "v") == [("c", 100, (99,), (100,))]
    assert sum(read) == 2


@seeded(5, shrinks=False)
@given(scenarios(), st.integers(0, 2**32))
def test_checkpoints_change_no_event(scenario, seed):
    chance, statements = random.Random(seed), [request.cql for request in scenario.requests]
    chance.shuffle(statements)
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other, without_jvm():
        sites = [EventSite(Path(folder, "warehouse")) for folder in (one, other)]
        for part in [[scenario.ddl], *(statements[n : n + 3] for n in range(0, len(statements), 3))]:
            for site in sites:
                site.run(*part, on_error="quarantine")
            if chance.random() < 0.6:
                sites[0].checkpoint(START + chance.randint(-3, 5) * 10**6 + chance.randint(0, 30))
            if chance.random() < 0.6:
                assert _unstamped(sites[0].resume()) == _unstamped(sites[1].resume())


def _unstamped(messages):
    """Without the time of sending."""
    return [
        (key, value and {k: v for k, v in value.items() if not k.startswith("ts_")})
        for key, value in messages
    ]


def test_a_late_write_is_followed_by_its_own_rows_later_events_corrected(site):
    sent(site, TABLE, insert(1, 10, 10), insert(1, 30, 30), insert(2, 40, 40))
    assert brief(sent(site, insert(1, 20, 20)), "c", "v") == [
        ("c", 20, (1, 10), (1, 20)),
        ("c", 30, (1, 20), (1, 30)),
    ]


def test_a_write_under_a_later_range_delete_is_deleted_again(site):
    sent(site, TABLE, "DELETE FROM ks.t USING TIMESTAMP 30 WHERE p = 0 AND c > 0;")
    assert brief(sent(site, insert(1, 20, 20)), "v") == [("c", 20, None, (20,)), ("d", 30, (20,), None), None]


def test_a_row_is_withdrawn_when_a_late_write_undoes_the_condition_that_made_it(site):
    batch = f"BEGIN BATCH {CLAIM} UPDATE ks.t SET v = 8 WHERE p = 0 AND c = 2; APPLY BATCH;"
    assert len(sent(site, TABLE, batch)) == 2
    assert [event and event[0] for event in brief(sent(site, insert(1, 5, 5)))] == ["c", "d", None]
    assert held(site) == in_any_order([{"p": 0, "c": 1, "s": None, "v": 5}])
    assert sent(site, CLAIM) == []


def test_an_interrupted_export_goes_on_from_its_last_batch(site, monkeypatch):
    monkeypatch.setattr(plan, "MUTATIONS_PER_BATCH", 25)
    site.run(TABLE, *(insert(0, 1, 10, p=p) for p in range(100)))
    fail_at(monkeypatch, 3)
    assert site.export("--output", "out")[0] == 3
    before = site.topic()
    again = {key for key, _ in site.resume()} & {key for key, _ in before}
    assert 0 < len(again) < len(before) / 2
    assert held(site) == in_any_order(site.state())


def test_what_an_interrupted_export_sent_is_corrected_too(site, monkeypatch):
    site.run(TABLE, f"BEGIN BATCH {CLAIM} UPDATE ks.t SET v = 8 WHERE p = 0 AND c = 2; APPLY BATCH;")
    fail_at(monkeypatch, 1)
    assert site.export("--output", "out")[0] == 3
    assert len(held(site)) == 2
    sent(site, insert(1, 5, 5))
    assert held(site) == in_any_order([{"p": 0, "c": 1, "s": None, "v": 5}])


def test_truncate_deletes_each_row_before_anything_newer_is_sent(site):
    sent(site, TABLE, insert(1, 1, 10), insert(2, 2, 20))
    expected = [
        ("c", 30, None, (3, 3)),
        *(part for c in (1, 2, 3) for part in (("d", 30, (c, c), None), None)),
        ("c", 5, None, (1, 4)),
    ]
    assert (
        brief(sent(site, insert(3, 3, 30), "TRUNCATE ks.t;", "TRUNCATE ks.t;", insert(1, 4, 5)), "c", "v")
        == expected
    )
    assert brief(site.events(), "c", "v")[2:] == expected
    assert site.resume() == []


def test_an_added_column_sends_nothing_again(site):
    sent(site, TABLE, insert(1, 1, 10))
    assert sent(site, "ALTER TABLE ks.t ADD w int;") == []
    assert brief(sent(site, insert(2, 2, 20)), "c", "w") == [("c", 20, None, (2, None))]


@pytest.mark.parametrize(
    ("change", "rows"),
    [
        ("ALTER TABLE ks.t DROP v;", [{"p": 0, "c": 1, "s": None}]),
        ("ALTER TABLE ks.t DROP v; ALTER TABLE ks.t ADD v int;", [{"p": 0, "c": 1, "s": None, "v": None}]),
        ("ALTER TABLE ks.t RENAME c TO d;", [{"p": 0, "d": d, "s": None, "v": d} for d in (1, 2)]),
        ("ALTER TABLE ks.t RENAME c TO d; TRUNCATE ks.t;", []),
    ],
)
def test_a_dropped_or_renamed_column_leaves_nothing_behind(site, change, rows):
    sent(site, TABLE, insert(1, 1, 10), "UPDATE ks.t SET v = 2 WHERE p = 0 AND c = 2;")
    sent(site, change)
    assert held(site) == in_any_order(rows) == in_any_order(site.state())


def test_a_field_added_to_a_type_in_the_key_replaces_the_keys(site):
    ddl = f"CREATE TYPE ks.u (a int); CREATE TABLE ks.t (p int, k frozen<u>, PRIMARY KEY (p, k)) {CDC}"
    sent(site, ddl, "INSERT INTO ks.t (p, k) VALUES (0, {a: 1});")
    sent(site, "ALTER TYPE ks.u ADD b int;")
    assert list(compacted(site.topic())) == ['{"p":0,"k":{"a":1,"b":null}}']


def replace_warehouse(site):
    shutil.rmtree(site.root)
    site.run(TABLE)


def expire_unsent(site):
    site.run(insert(2, 2, 20))
    with site.open() as warehouse:
        history = MutationScan.of(warehouse, "ks.t", FOREVER)
        warehouse.state.publish(
            warehouse.state.published().with_stored(history.table, replace(history.stored, compacted_run=2))
        )


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        (lambda site: site.run("DROP TABLE ks.t;", TABLE), "that has since been dropped"),
        (replace_warehouse, "from another warehouse"),
        (expire_unsent, "`expire` has removed changes"),
        (lambda site: (site.root.parent / "out" / "_progress.json").write_text("{"), "is damaged"),
    ],
)
def test_an_export_that_could_not_end_equal_to_the_table_is_refused(site, mishap, message):
    sent(site, TABLE, insert(1, 1, 10))
    mishap(site)
    code, _, err = site.export("--output", "out")
    assert (code, err.count("\n")) == (2, 1)
    assert message in err


def test_expire_spares_what_a_topic_has_not_been_sent(site, caplog):
    def compactable(due):
        with site.open() as warehouse:
            return last_compactable_run(MutationScan.of(warehouse, "ks.t", FOREVER), due)

    sent(site, TABLE, insert(1, 1, 10))
    with site.open() as warehouse:
        warehouse.state.sink_offsets.save("0a1b", Path("out/_progress.json").read_text())
    site.run("CREATE TABLE ks.other (k int PRIMARY KEY); INSERT INTO ks.other (k) VALUES (1);")
    site.run(insert(2, 2, 20))
    assert (compactable(2), compactable(3)) == (2, 1)
    assert "`cdclog expire --forget-sink 0a1b`" in caplog.text
    site.run("TRUNCATE ks.t;")
    assert compactable(1) is None
    with pytest.raises(cdclog.InputError, match=r"no offset of a sink 0a1c\n0a1b is .*out"):
        cdclog.expire(forget_sink="0a1c", warehouse=site.root)
    with pytest.raises(cdclog.InputError, match="dry run"):
        cdclog.expire(dry_run=True, forget_sink="0a1b", warehouse=site.root)
    assert compactable(1) is None
    with mock.patch("cdclog.maintenance.table.TableMaintenance") as maintenance:
        maintenance().compact.return_value = (0, 0)
        assert command("expire", "--forget-sink", "0a1b", "--warehouse", site.root)[0] == 0
    assert compactable(4) == 4


def test_an_offset_keeps_the_keys_that_format_1_gave_it(site):
    sent(site, TABLE, insert(1, 1, 10))
    keys = "destination identity table_id folded_run reached goal pieces done attempts"
    assert list(json.loads(Path("out/_progress.json").read_text()))[:9] == keys.split()

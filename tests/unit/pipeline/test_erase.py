"""What the outputs, the feed and the sinks hold after an erasure. No JVM starts, so no file is purged."""

import re
from dataclasses import replace
from unittest import mock

import pytest

import cdclog
from cdclog import InputError, PlatformError
from cdclog.pipeline.deletes import deletes_at
from cdclog.pipeline.removal import stage
from cdclog.sinks.destinations.files import Folder
from cdclog.sinks.destinations.kafka import Topic
from tests.support.event_consumer import compacted, from_lines
from tests.support.feed_consumer import ADDED, by_key
from tests.support.model import SECOND, START
from tests.support.removals import erased, reverted
from tests.support.scripts import command, parse_jsonl
from tests.support.table_runs import BOTH, TableRuns, assert_same_rows

TABLE = """CREATE TABLE a.t (k text, c int, s int STATIC, v int, PRIMARY KEY (k, c))
    WITH cdc = {'enabled': true, 'preimage': 'full', 'postimage': true};"""
NOW = START + 60 * SECOND
KEY = ("cdc$stream_id", "cdc$time", "cdc$batch_seq_no")

pytestmark = pytest.mark.usefixtures("no_jvm")


def put(k, c, at):
    return f"INSERT INTO a.t (k, c, v) VALUES ('{k}', {c}, {at % 1000}) USING TIMESTAMP {START + at};"


def writes(k):
    """In three runs. The second is late, and the third follows a TRUNCATE."""
    using = f"USING TIMESTAMP {START}"
    return [
        [put(k, 1, 2), put(k, 2, 12), f"UPDATE a.t {using} SET s = 1 WHERE k = '{k}';"],
        [put(k, 1, 1), f"DELETE FROM a.t {using} WHERE k = '{k}' AND c > 5;"],
        [put(k, 3, 20), f"UPDATE a.t SET v = 0 WHERE k = '{k}' AND c = 3 IF v = 20;"],
    ]


def warehouse_of(*keys):
    runs = TableRuns(TABLE, 2, **BOTH)
    for number, own in enumerate(zip(*map(writes, keys), strict=True)):
        truncate = ["TRUNCATE a.t;"] if number == 2 else []
        runs.run([*truncate, *(statement for some in own for statement in some)], clock=START + 30)
    return runs


def feed(runs, *words):
    return parse_jsonl(
        command("changes", "a.t", "--format", "jsonl", "--warehouse", runs.site.root, *words)[1]
    )


def without(k, rows):
    return [row for row in rows if row["k"] != k]


def test_the_partition_leaves_every_output_and_the_others_keep_their_history():
    runs = warehouse_of("bob", "ann")
    [log], current, history = runs.log().values(), runs.current(), runs.history()
    assert erased(runs.site, "a.t", dry_run=True, clock=NOW, k="ann").removed == {"a.t": 7}
    assert runs.log()["a.t"] == log

    summary = erased(runs.site, "a.t", clock=NOW, k="ann")
    assert summary.tables["a.t"].retracted_rows == len(log) - len(without("ann", log)) > 0
    assert runs.log()["a.t"] == without("ann", log)
    assert_same_rows(runs.current(), without("ann", current))
    assert_same_rows(runs.history(), without("ann", history))
    assert [row["k"] for row in runs.state(NOW)["a.t"]] == ["bob"]
    files = [str(runs.site.root.with_name(f"{number}.cql")) for number in (2, 3, 4)]
    assert summary.unreached[:3] == [f"the input {file}" for file in files]


def test_versions_go_that_have_outlived_their_writes():
    runs = TableRuns(TABLE, **BOTH)
    runs.run(
        [put("ann", 1, 1), put("bob", 1, 1), f"DELETE FROM a.t USING TIMESTAMP {START + 2} WHERE k = 'ann';"]
    )
    runs.compact()
    assert len(runs.history()) == 2
    erased(runs.site, "a.t", clock=NOW, k="ann")
    assert [row["k"] for row in runs.history()] == ["bob"]


@pytest.mark.parametrize("rename", [[], ["ALTER TABLE a.t RENAME k TO id;"]])
def test_the_feed_loses_its_inserts_and_brings_any_copy_up_to_date_with_bare_deletes(rename):
    runs = warehouse_of("bob", "ann")
    runs.run([put("ann", 9, 21)])
    reverted(runs.site, run=5)
    before = feed(runs)
    runs.run(rename or [put("bob", 9, 22)])
    erased(runs.site, "a.t", clock=NOW, **{"id" if rename else "k": "ann"})

    own = {change["cdc$time"] for change in before if change["k"] == "ann"}
    left = [change for change in feed(runs) if change["cdc$time"] in own]
    assert {change["_change_type"] for change in left} == {"delete"}
    assert {name for change in left for name, value in change.items() if value is not None} == {*KEY, *ADDED}
    for position in range(1, 7):
        copy = {}
        for change in [
            *(c for c in before if c["_commit_version"] <= position),
            *feed(runs, "--after", position),
        ]:
            [key] = by_key([change])
            copy = (
                copy | {key: None}
                if change["_change_type"] == "insert"
                else {k: None for k in copy if k != key}
            )
        assert copy.keys() == by_key(runs.log()["a.t"]).keys()


def test_earlier_writes_are_kept_out_and_later_ones_are_not():
    runs, ahead = TableRuns(TABLE), 3000 * SECOND
    runs.run([put("ann", 1, 1), put("ann", 2, ahead)])
    erased(runs.site, "a.t", clock=NOW, k="ann")
    again = [put("ann", 1, 1), put("ann", 2, ahead), put("ann", 3, 60 * SECOND), put("bob", 1, 1)]
    runs.run([*again, put("ann", 4, 60 * SECOND + 1)], clock=NOW + SECOND)
    assert sorted((row["k"], row["c"]) for row in runs.state(NOW)["a.t"]) == [("ann", 4), ("bob", 1)]
    [warning] = cdclog.status(warehouse=runs.site.root).runs[0].summary.warnings
    assert warning.endswith("because they are earlier writes to an erased partition: 3")

    runs.run([f"DROP TABLE a.t; {TABLE}", *again], clock=NOW + SECOND)
    assert [row["k"] for row in runs.state(NOW)["a.t"]] == ["bob"]


def test_an_undated_write_straight_after_an_erasure_is_a_new_one():
    runs = TableRuns(TABLE)
    runs.run([put("ann", 1, 1)])
    erased(runs.site, "a.t", clock=NOW, k="ann")
    runs.run(["INSERT INTO a.t (k, c) VALUES ('ann', 2);"], clock=NOW - SECOND)  # by a slower clock
    assert [row["c"] for row in runs.state(NOW + SECOND)["a.t"]] == [2]


def test_an_equal_decimal_of_another_scale_is_another_partition_in_the_feed_too():
    runs = TableRuns(TABLE.replace("k text", "k decimal"))
    for at in (2, 1):
        runs.run([put("K", 1, at).replace("'K'", k) for k in ("1.5", "1.50")])
    before = [change for change in feed(runs) if str(change["k"]) == "1.5"]
    erased(runs.site, "a.t", clock=NOW, k="1.50")
    assert [change for change in feed(runs) if change["k"] is not None] == before != []


def test_the_hash_of_a_key_differs_between_warehouses():
    digests = []
    for runs in (TableRuns(TABLE), TableRuns(TABLE)):
        erased(runs.site, "a.t", k="ann")
        with runs.site.open() as warehouse:
            digests += warehouse.state.erasures.by_table()["a.t"].until
    assert len(set(digests)) == 2


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ({}, "the whole partition key of a.t, and no more: --key k=VALUE"),
        ({"k": "ann", "c": 1}, "and no more"),
        ({"v": 1}, "v is not a key column"),
    ],
)
def test_only_a_whole_partition_can_be_erased(key, cause):
    runs = TableRuns(TABLE)
    with pytest.raises(InputError, match=cause):
        erased(runs.site, "a.t", **key)


def exported(runs, name):
    folder = runs.site.root.with_name(name)
    code, _, err = command(
        "export", "a.t", "--to", "debezium", "--output", folder, "--warehouse", runs.site.root
    )
    assert code == 0, err
    return list(from_lines("".join(file.read_text() for file in sorted(folder.glob("*.jsonl"))))), err


def test_row_keys_are_kept_only_until_every_topic_has_their_tombstones():
    runs = TableRuns(TABLE)
    runs.run([*writes("ann")[0], put("bob", 1, 1)])
    # A folder that keeps its offset in the state store is a topic in all but its transport.
    with (
        mock.patch.multiple(Folder, load=Topic.load, save=Topic.save),
        mock.patch("cdclog.sinks.destinations.files.is_empty", lambda _: True),
    ):
        sent = [exported(runs, name)[0] for name in ("one", "two")]
        runs.run([put("ann", 7, 30)])
        erased(runs.site, "a.t", clock=NOW, k="ann")
        runs.run([put("ann", 1, 61 * SECOND)], clock=NOW + SECOND)
        for name, earlier in zip(("one", "two"), sent, strict=True):
            assert list(runs.site.root.glob("erased/*/*"))
            messages, _ = exported(runs, name)
            new = [(key, value and (value["op"], value["before"])) for key, value in messages[len(earlier) :]]
            keys = [f'{{"k":"ann","c":{c}}}' for c in ("null", 1, 2)]
            assert new == [*((k, v) for k in keys for v in (("d", None), None)), (keys[1], ("c", None))]
            assert sorted((row["k"], row["v"]) for row in compacted(messages).values()) == [
                ("ann", 0),
                ("bob", 1),
            ]
    assert not list(runs.site.root.glob("erased/*"))


@pytest.mark.parametrize("ttl", [0, 5])
def test_a_topic_that_may_keep_expired_rows_is_listed(ttl):
    runs = TableRuns(TABLE)
    runs.run([put("ann", 1, 1).replace(";", f" AND TTL {ttl};")])
    with mock.patch.multiple(Folder, load=Topic.load, save=Topic.save):
        exported(runs, "topic")
    with runs.site.open() as warehouse:
        table = (published := warehouse.state.published()).schema.find("a.t")
        stored = replace(published.stored(table), compacted_run=2)
        warehouse.state.publish(published.with_stored(table, stored))
    unreached = erased(runs.site, "a.t", dry_run=True, clock=NOW, k="ann").unreached
    assert any("for good" in place for place in unreached) == bool(ttl)


def test_a_folder_is_told_that_it_keeps_the_rows():
    runs = TableRuns(TABLE)
    runs.run([put("ann", 1, 1)])
    sent, _ = exported(runs, "out")
    erased(runs.site, "a.t", clock=NOW, k="ann")
    assert not list(runs.site.root.glob("erased/*"))
    messages, err = exported(runs, "out")
    assert messages == sent and "has rows that run 3 erased" in err and "Export to a new folder" in err
    assert exported(runs, "new")[0] == []


def test_another_table_keeps_its_partition_of_that_key_though_the_run_refreshes_it():
    runs = TableRuns(TABLE + TABLE.replace("a.t", "a.other"), **BOTH)
    expiring = f"INSERT INTO a.other (k, c) VALUES ('ann', 2) USING TIMESTAMP {START} AND TTL 1;"
    runs.run([put("ann", 1, 1), put("ann", 1, 1).replace("a.t", "a.other"), expiring])
    erased(runs.site, "a.t", clock=NOW, k="ann")
    assert (runs.current(), [row["c"] for row in runs.current("a.other")]) == ([], [1])


def test_the_check_reads_the_deletes_back():
    runs = warehouse_of("bob", "ann")
    with (
        mock.patch.object(stage, "deletes_at", lambda file, rows, folder: deletes_at(file, rows[1:], folder)),
        pytest.raises(PlatformError) as failure,
    ):
        erased(runs.site, "a.t", clock=NOW, k="ann")
    assert re.search(
        r"must remove 7 stored writes. It deletes \d, and leaves 3", str(failure.value.__cause__)
    )

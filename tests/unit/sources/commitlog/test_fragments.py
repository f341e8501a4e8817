"""A write is the union of its partition's cells at its timestamp, however its copies come."""

import os
import random
from dataclasses import dataclass, replace
from itertools import pairwise
from unittest import mock

import pytest

import cdclog
from tests.support.event_consumer import compacted, from_lines
from tests.support.feed_consumer import applied, by_key
from tests.support.local_site import LocalSite
from tests.support.removals import erased, reverted
from tests.support.scripts import START, log_rows, micros, project, state_rows
from tests.support.segment_site import SegmentSite
from tests.support.segments import Cell, Deletion, Elements, End, Row, Start
from tests.support.table_runs import BOTH, assert_same_rows, published_rows
from tests.unit.sources.commitlog.conftest import T

EXAMPLES = int(os.environ.get("CDCLOG_TEST_EXAMPLES", "3"))
SECOND = 10**6
NOW = START // SECOND
IMAGES = "cdc = {'enabled': true, 'preimage': 'full', 'postimage': true}"


@dataclass(frozen=True)
class Part:
    """The least that a repair can send: a statement on one cell, a row marker or one delete."""

    p: int
    at: int
    cql: str  # with {} for its USING clause
    rows: tuple = ()
    static: Row | None = None
    deletion: int | None = None
    ttl: int = 0

    @property
    def statement(self):
        using = f"USING TIMESTAMP {self.at}" + (f" AND TTL {self.ttl}" if self.ttl else "")
        return self.cql.replace("{}", using, 1).replace("?", f"p = {self.p}") + ";"

    def expired(self):
        """As compaction leaves an expired cell: a tombstone with the time at which the server wrote it."""

        def dead(value):
            if isinstance(value, Elements):
                return Elements({path: dead(None) for path in value.cells})
            return Cell(None, local_time=self.at // SECOND)

        rows = tuple(replace(row, cells={n: dead(v) for n, v in row.cells.items()}) for row in self.rows)
        return replace(self, rows=rows)


def random_part(chance, p, at):
    c, value, ttl = chance.randrange(3), chance.randrange(3), chance.choice([0, 0, 2, 5])
    row, where = Row(c, at=at, ttl=ttl), f"WHERE ? AND c = {c}"
    null, end = Cell(None, local_time=NOW + 1000), c + chance.randint(1, 3)

    def update(change, cells, own_ttl=ttl):
        return Part(
            p, at, f"UPDATE ks.t {{}} SET {change} {where}", (replace(row, cells=cells),), ttl=own_ttl
        )

    bounds = Start(c, at, inclusive=False), End(end, at)
    kinds = {
        3: [
            Part(
                p,
                at,
                f"INSERT INTO ks.t (p, c) VALUES ({p}, {c}) {{}}",
                (replace(row, marker=True),),
                ttl=ttl,
            ),
            update(f"v = {value}", {"v": value}),
            update(f"w = 'w{value}'", {"w": f"w{value}"}),
            update(f"s = s + {{{value}}}", {"s": Elements({value})}),
        ],
        1: [
            update("v = null", {"v": null}, 0),
            update(f"s = s - {{{value}}}", {"s": Elements({value: null})}, 0),
            update("s = null", {"s": Elements(deletion=Deletion(at - 1))}, 0),
            Part(p, at, f"UPDATE ks.t {{}} SET n = {value} WHERE ?", static=Row(cells={"n": value}, at=at)),
            Part(p, at, f"DELETE FROM ks.t {{}} {where}", (Row(c, deletion=at),)),
            Part(p, at, f"DELETE FROM ks.t {{}} WHERE ? AND c > {c} AND c <= {end}", bounds),
        ],
        0.3: [Part(p, at, "DELETE FROM ks.t {} WHERE ?", deletion=at)],
    }
    parts, weights = zip(*((part, weight) for weight, own in kinds.items() for part in own), strict=True)
    return chance.choices(parts, weights)[0]


def fragments(chance, parts):
    """Mutations that each hold some parts of one partition, whatever their timestamps."""
    parts = [*parts, *chance.choices(parts, k=len(parts) // 2)]
    parts += [part.expired() for part in parts if part.ttl and chance.random() < 0.5]
    chance.shuffle(parts)
    while parts:
        own = [parts.pop()]
        while parts and parts[-1].p == own[0].p and not (parts[-1].static or parts[-1].deletion):
            own.append(parts.pop())
        rows = (row for part in own for row in part.rows)
        yield T.write(own[0].p, *rows, static=own[0].static, deletion=own[0].deletion)


def without_last_bits(log):
    return sorted(
        ({**row, "cdc$time": micros(row), "cdc$table": None} for row in log),
        key=lambda row: (row["p"], row["cdc$time"], row["cdc$batch_seq_no"]),
    )


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_any_fragments_in_any_runs_give_what_whole_batches_give(tmp_path, seed):
    chance = random.Random(seed)
    times = [(p, START + n * SECOND) for p in range(2) for n in chance.sample(range(10), 6)]
    writes = [[random_part(chance, *own) for _ in range(chance.randint(1, 5))] for own in times]
    batches = (f"BEGIN BATCH {' '.join(part.statement for part in own)} APPLY BATCH;" for own in writes)
    script = "\n".join([replace(T, options=IMAGES).cql, *batches])

    site = SegmentSite(tmp_path / "a", T, chunk_rows=chance.choice([2, 1000]), tables={"*": BOTH})
    site.now = START + chance.randint(9, 12) * SECOND
    (config := tmp_path / "cdclog.toml").write_text("kafka.ttl_events = true")
    mutations, logged = list(fragments(chance, [part for own in writes for part in own])), 0
    cuts = [0, *sorted(chance.sample(range(1, len(mutations)), 2)), len(mutations)]
    for begin, end in pairwise(cuts):
        logged += site.deliver(*mutations[begin:end], node=f"node{begin}").tables["ks.t"].logged
        if chance.random() < 0.4:
            site.checkpoint(START + chance.randrange(10) * SECOND)
        with mock.patch("cdclog.times.now", lambda: site.now):
            cdclog.export("ks.t", to="debezium", output=tmp_path / "out", warehouse=site.root, config=config)

    expected = without_last_bits(log_rows(script)["ks.t"])
    for row in (*(found := without_last_bits(site.log())), *expected):
        del row["cdc$stream_id"]
    assert found == expected
    assert logged == len(writes)
    assert applied(site.rows("changes", "ks.t")) == by_key(site.log())
    assert_same_rows(site.state(), state := state_rows(script, site.now)["ks.t"])
    events = from_lines("".join(file.read_text() for file in sorted((tmp_path / "out").glob("*.jsonl"))))
    held = {(row["p"], row["c"]) for row in compacted(events).values() if row["c"] is not None}
    assert held == {(row["p"], row["c"]) for row in state if row["c"] is not None}

    (tmp_path / "b").mkdir()
    (whole := LocalSite(tmp_path / "b" / "warehouse", tables={"*": BOTH})).publish(script, site.now)
    with site.open() as one, whole.open() as other:
        for output in BOTH:
            assert_same_rows(published_rows(one, output, "ks.t"), published_rows(other, output, "ks.t"))


def put(c, v, at=START, **more):
    return T.write(0, Row(c, {"v": v}, at, **more))


def test_replicas_and_hints_are_duplicates_and_restate_nothing(site):
    for node in ("a", "b", "c"):
        site.land(put(1, 1), put(1, 2, START + 1), node=node, compression="LZ4" if node == "b" else None)
    first = site.run().tables["ks.t"]
    hint = site.deliver(put(1, 1), node="a").tables["ks.t"]

    assert (first.logged, first.duplicates) == (2, 4)
    assert (hint.logged, hint.duplicates, hint.new_rows, hint.restated_rows) == (0, 1, 0, 0)
    assert project(site.log(), "op", "v") == [(1, 1), (9, 1), (0, 1), (1, 2), (9, 2)]


def test_a_later_fragment_restates_its_write_under_the_same_time(site):
    site.deliver(put(1, 1))
    [time] = {row["cdc$time"] for row in site.log()}
    summary = site.deliver(T.write(0, Row(1, {"w": "a"}, START), Row(2, {"v": 2}, START))).tables["ks.t"]

    assert (summary.logged, summary.duplicates, summary.retracted_rows) == (0, 1, 2)
    assert project(site.log(), "cdc$time", "op", "c", "v", "w") == [
        (time, op, *row) for op in (1, 9) for row in ((1, 1, "a"), (2, 2, None))
    ]


def test_fragments_may_come_on_both_sides_of_a_new_column(site):
    site.deliver(put(1, 1))
    site.describe(wider := replace(T, columns=T.columns | {"x": "int"}))
    site.deliver(wider.write(0, Row(1, {"x": 5}, START)))
    assert project(site.log(), "op", "v", "x") == [(1, 1, 5), (9, 1, 5)]


def test_a_revert_takes_back_one_run_s_fragment(site):
    site.deliver(put(1, 1))
    second = site.deliver(put(2, 2))
    reverted(site, run=second.run)
    assert project(site.log(), "op", "c") == [(1, 1), (9, 1)]

    with pytest.raises(cdclog.InputError, match="give `cdclog revert --run N`"):
        reverted(site, file=site.land(put(3, 3)))


def test_a_repair_does_not_bring_an_erased_partition_back(site):
    site.deliver(put(1, 1, START - 9))
    site.deliver(put(2, 2, START - 9))
    assert "the other replicas' segments" in erased(site, "ks.t", p=0).unreached
    site.deliver(put(3, 3, START - 9))
    assert site.log() == site.state() == []


def test_a_copy_does_not_undo_a_truncate(site):
    site.deliver(put(1, 1))
    site.publish("TRUNCATE ks.t;")
    summary = site.deliver(put(1, 1), put(2, 2, START + 1), node="lagging").tables["ks.t"]
    assert (summary.logged, summary.duplicates) == (1, 1)
    assert project(site.state(), "c") == [(2,)]


@pytest.mark.parametrize("at", [START - 3600 * SECOND, START + 3600 * SECOND], ids=["old", "ahead"])
def test_a_cell_expires_by_the_server_s_clock(tmp_path, at):
    site = SegmentSite(tmp_path, T, tables={"*": BOTH})
    site.deliver(put(1, 1, at, ttl=60, local_time=NOW + 60))
    assert project(site.log(), "op", "ttl", "v") == [(1, 60, 1), (9, None, 1)]

    site.now = START + 60 * SECOND - 1
    assert project(site.rows("state", "ks.t", "--ttl"), "v", "ttl(v)") == [(1, 1)]
    with site.open() as warehouse:
        assert project(published_rows(warehouse, "current", "ks.t"), "_expires_at") == [(site.now + 1,)]
    site.now += 1
    assert site.state() == []


def test_images_and_events_follow_the_server_s_expiry(site):
    old, config = START - 3600 * SECOND, site.root.with_name("cdclog.toml")
    config.write_text("kafka.ttl_events = true")

    def events():
        with mock.patch("cdclog.times.now", lambda: site.now):
            cdclog.export(
                "ks.t", to="debezium", output=config.parent / "out", warehouse=site.root, config=config
            )
        text = "".join(file.read_text() for file in sorted((config.parent / "out").glob("*.jsonl")))
        return [(value["op"], value["after"]) for _, value in from_lines(text) if value]

    site.deliver(put(1, 1, old, ttl=60, local_time=NOW + 60), T.write(0, Row(1, {"w": "a"}, START)))
    assert project(site.log(), "op", "v")[2:] == [(0, 1), (1, None), (9, 1)]
    assert events()[-1][1]["v"] == 1
    site.now += 7200 * SECOND
    assert events()[-1][1]["v"] is None


def test_of_two_attempts_with_one_timestamp_the_later_expiry_wins(site):
    site.deliver(put(1, 1, ttl=50, local_time=NOW + 70), put(1, 2, ttl=60, local_time=NOW + 60))
    assert project(site.log(), "op", "ttl", "v") == [(1, 50, 1), (9, None, 1)]


@pytest.mark.parametrize(("deleted_at", "left"), [(NOW, 1), (NOW + 1, None)], ids=["compacted", "deleted"])
def test_only_the_compacted_copy_of_an_expired_cell_is_passed_over(site, deleted_at, left):
    site.deliver(put(1, Cell(None, local_time=deleted_at)))
    site.deliver(put(1, 1, ttl=60, local_time=NOW + 60))
    assert project(site.log(), "op", "v") == [(1, left), (9, left)]

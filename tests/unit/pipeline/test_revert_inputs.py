"""Which writes `revert` takes back, what it refuses, and what runs read afterwards. No JVM starts."""

import os
import shutil
from dataclasses import replace
from unittest import mock

import pytest
from sqlalchemy import text

import cdclog
from cdclog import InputError, serde
from cdclog.maintenance.expire import last_compactable_run
from cdclog.options import RunOptions
from cdclog.pipeline.runner import run_pipeline
from cdclog.query.time_travel import MutationScan
from cdclog.sinks.delivery import Head
from cdclog.sinks.offsets import Delivery
from cdclog.times import FOREVER
from tests.support import real_logs
from tests.support.event_consumer import brief, from_lines
from tests.support.event_site import fail_at
from tests.support.local_site import LocalSite, with_stand_ins, without_jvm
from tests.support.removals import erased, reverted
from tests.support.scripts import command
from tests.support.site import TABLE, put


class Landing(LocalSite):
    def __init__(self, root):
        super().__init__(root / "warehouse")
        (landing := root / "landing").mkdir()
        self.landing, self.out = landing, root / "out"
        self.run(schema=TABLE)

    def run(self, mode="w", options=RunOptions(), **files):  # noqa: B008
        for name, statements in files.items():
            with self.file(name).open(mode) as file:
                file.write(f"{statements}\n")
        with self.open() as warehouse, with_stand_ins():
            return run_pipeline(warehouse, [str(self.landing)], None, options)

    def file(self, name):
        return self.landing / f"{name}.cql"

    def revert(self, name, **options):
        return reverted(self, file=self.file(name), **options)

    def deltas(self):
        log = cdclog.show("a.t", warehouse=self.root).to_pylist()
        return sorted(row["v"] for row in log if row["cdc$operation"] == 1)

    def export(self):
        return command("export", "a.t", "--to", "debezium", "--output", self.out, "--warehouse", self.root)

    def events(self):
        return brief(from_lines("".join(f.read_text() for f in sorted(self.out.glob("*.jsonl")))), "v")

    def change(self, **fields):
        with self.open() as warehouse:
            table = (published := warehouse.state.published()).schema.find("a.t")
            warehouse.state.publish(published.with_stored(table, replace(published.stored(table), **fields)))

    def sql(self, statement):
        with self.open() as warehouse:
            warehouse.state._db.change(text(statement))


@pytest.fixture
def site(tmp_path):
    with without_jvm():
        yield Landing(tmp_path)


def test_one_file_of_a_run_goes_and_is_not_read_again_until_it_changes(site):
    site.run(a=put(10), b=put(20) + put(21, key=1), c=put(30))
    assert site.revert("b", dry_run=True).removed == {"a.t": 2}
    assert site.deltas() == [10, 20, 21, 30]

    summary = site.revert("b")
    assert (summary.run, summary.removed, summary.warnings) == (3, {"a.t": 2}, [])
    # The two deltas and a pre-image go, and the later write's two rows are restated.
    assert (summary.tables["a.t"].retracted_rows, summary.tables["a.t"].restated_rows) == (5, 2)
    assert [row["v"] for row in cdclog.show("a.t", warehouse=site.root).to_pylist()] == [10, 10, 30]
    os.utime(site.file("b"))
    assert site.run().run is site.revert("a", dry_run=True).run is None
    assert site.revert("b").removed == {}
    assert site.run(b=put(22)).run and site.deltas() == [10, 22, 30]


def test_a_file_that_grew_goes_whole_and_only_its_later_growth_is_read(site):
    for at in (10, 20):
        site.run("a", outbox=put(at), other=put(at + 1))
    assert site.revert("outbox").removed == {"a.t": 2}
    site.run("a", outbox=put(30))
    assert site.deltas() == [11, 21, 30]


def test_a_file_that_grew_is_read_whole_once_its_end_is_corrected(site):
    for at in (10, 666):
        site.run("a", outbox=put(at))
    site.revert("outbox")
    site.run(outbox=f"{put(10)}\n{put(20)}")
    assert site.deltas() == [10, 20]
    assert (site.revert("outbox").removed, site.deltas()) == ({"a.t": 2}, [])


@pytest.mark.parametrize("is_reverted", [False, True])
def test_a_file_can_be_read_again_as_it_is(site, is_reverted):
    for at in (10, 20):
        site.run("a", outbox=put(at))
    if is_reverted:
        site.revert("outbox")
    summary = site.revert("outbox", reread=True)
    assert (summary.reread, summary.set_aside, site.deltas()) == ([str(site.file("outbox"))], [], [])
    assert (site.run().warnings, site.deltas()) == ([], [10, 20])
    assert (site.revert("outbox").removed, site.run().run) == ({"a.t": 2}, None)


def test_a_run_takes_back_only_its_part_of_a_file(site):
    runs = [site.run("a", outbox=put(at)).run for at in (10, 20, 30)]
    assert reverted(site, run=runs[1]).removed == {"a.t": 1}
    assert (site.run().run, site.deltas()) == (None, [10, 30])


def test_a_write_that_another_file_delivered_stays_until_that_goes_too(site):
    site.run(a=put(10) + put(20))
    site.run(b=put(20) + put(30))
    assert site.revert("a").warnings == [
        "a.t: writes that stay in the log, as other input delivered them too: 1"
    ]
    assert site.deltas() == [20, 30]
    site.revert("b")
    assert site.deltas() == []


def test_so_does_a_file_that_has_a_copy_though_no_run_stored_that(site):
    run = site.run(a=put(10)).run
    shutil.copyfile(site.file("a"), site.file("copy"))
    site.run()
    for summary in (reverted(site, run=run), site.revert("a")):
        assert (summary.removed, site.deltas()) == ({}, [10])
        assert f"cdclog revert --file {site.file('copy')}" in summary.warnings[0]
    assert (site.revert("copy").removed, site.deltas()) == ({"a.t": 1}, [])


def test_a_copy_in_the_same_run_goes_with_that_run(site):
    run = site.run(a=put(10), copy=put(10)).run
    assert site.revert("a", dry_run=True).removed == {}
    assert (reverted(site, run=run).warnings, site.run().run, site.deltas()) == ([], None, [])


@pytest.mark.parametrize("by_run", [False, True])
def test_equal_files_for_different_tables_are_no_copies(site, by_run):
    site.run(more=TABLE.replace("a.t", "a.u"))
    runs = {}
    for name in "tu":
        (file := site.landing.parent / f"{name}.csv").write_text("k,v\n0,1\n")
        with site.open() as warehouse, with_stand_ins():
            runs[name] = run_pipeline(warehouse, [str(file)], None, RunOptions(table=f"a.{name}")).run
    summary = reverted(site, run=runs["u"]) if by_run else reverted(site, file=file)
    assert (summary.removed, summary.warnings) == ({"a.u": 1}, [])
    assert reverted(site, file=file.with_stem("t")).removed == {"a.t": 1}


@pytest.mark.parametrize("name", ["a", "moved"])
@pytest.mark.parametrize("is_seen", [False, True])
def test_a_file_that_was_renamed_goes_by_either_name(site, name, is_seen):
    site.run(a=put(10))
    site.file("a").rename(site.file("moved"))
    if is_seen:
        site.run()
    site.revert(name)
    assert (site.run().run, site.deltas()) == (None, [])


def test_of_files_with_one_name_the_last_goes(site):
    first = site.run(daily=put(10)).run
    site.run(daily=put(20))
    site.file("daily").write_text(put(30))
    earlier, changed = site.revert("daily").warnings
    assert earlier.endswith(f"give --run ({first})") and "reads it as a new file" in changed
    site.run()
    assert site.deltas() == [10, 30]


@pytest.mark.parametrize("poison", ["UPDATE a.t SET nope = 1 WHERE k = 0;", "ALTER TABLE a.nope ADD x int;"])
@pytest.mark.parametrize("name", ["new", "good"])
def test_a_file_that_was_never_published_is_set_aside(site, poison, name):
    site.run(good=put(10))
    with pytest.raises(InputError, match="nope"):
        site.run(**{name: put(20) + poison}, later=put(30))
    summary = site.revert(name)
    assert summary.run and summary.removed == {}
    site.run()
    assert site.deltas() == [10, 30]
    site.run(**{name: put(20)})
    assert site.deltas() == [10, 20, 30]


@pytest.mark.parametrize("is_removed", [False, True])
def test_setting_a_file_aside_never_takes_back_the_earlier_one_of_its_name(site, is_removed):
    run = site.run(daily=put(10)).run
    with pytest.raises(InputError):
        site.run(daily="nonsense;")
    if is_removed:
        site.file("daily").unlink()
    for _ in range(2):
        [warning] = site.revert("daily").warnings
        assert warning.endswith(f"give --run ({run})") and site.deltas() == [10]


def test_the_check_warns_that_setting_a_grown_file_aside_takes_its_start_back(site):
    site.run(outbox=put(10))
    with pytest.raises(InputError):
        site.run("a", outbox="nonsense;")
    [problem] = cdclog.status(warehouse=site.root).problems
    assert "may also take back what was published" in problem.remedy


def test_a_revert_that_fails_keeps_the_rejects_and_names_itself_as_the_remedy(site):
    run = site.run(options=RunOptions(on_error="quarantine"), a=put(10) + put(20, "v = 'x'")).run
    with (
        mock.patch("cdclog.pipeline.publish._commit", side_effect=cdclog.PlatformError("down")),
        pytest.raises(cdclog.PlatformError),
    ):
        reverted(site, run=run)
    assert (site.deltas(), len(cdclog.list_rejects(warehouse=site.root))) == ([10], 1)
    [problem] = cdclog.status(warehouse=site.root).problems
    assert f"`cdclog revert --run {run}`" in problem.remedy


def test_schema_statements_stay_with_a_warning(site):
    site.run(a=f"ALTER TABLE a.t ADD w int; {put(10, 'w = 1')}", b=put(20))
    assert site.revert("b").warnings == []
    [warning] = site.revert("a").warnings
    assert warning.startswith(f"the schema statements of {site.file('a')} stay")
    assert cdclog.state("a.t", warehouse=site.root).column_names == ["k", "v", "w"]


def test_what_cannot_be_taken_back_says_why(site):
    run = site.run(a=put(10)).run
    with pytest.raises(InputError):
        site.run(bad="nonsense;")
    undone = reverted(site, run=run).run
    for arguments, cause in [
        ({}, "either a run or a file"),
        ({"run": run, "reread": True}, "only a file can be read again"),
        ({"run": 99}, "has no run 99"),
        ({"run": 2**70}, "has no run"),
        ({"run": run + 1}, "never published"),
        ({"run": undone}, "cannot be undone"),
        ({"file": site.file("nope")}, "no such file, and no run has read one"),
        ({"file": site.landing}, "is a folder"),
    ]:
        with pytest.raises(InputError, match=cause):
            reverted(site, **arguments)


def test_a_file_from_before_inputs_were_recorded_goes_only_with_its_run(site):
    run = site.run(a=put(10)).run
    site.sql("DELETE FROM inputs")
    site.sql("UPDATE files SET digest = NULL")
    with pytest.raises(InputError, match=r"before cdclog recorded which file.*revert --run"):
        site.revert("a")
    reverted(site, run=run)
    assert site.deltas() == []


def test_writes_that_were_not_counted_are_refused_once_compaction_has_reached_their_run(site):
    run = site.run(a=put(10)).run
    site.change(compacted_run=run, compaction_watermark=5)
    assert site.revert("a", dry_run=True).removed == {"a.t": 1}
    site.sql("UPDATE inputs SET mutations = NULL")
    with pytest.raises(InputError, match=r"`expire` has compacted some of its writes to a.t"):
        site.revert("a")


def test_a_reverted_snapshot_no_longer_bounds_what_is_known(site):
    site.run(options=RunOptions(snapshot=True), a="INSERT INTO a.t (k, v) VALUES (0, 1) USING TIMESTAMP 5;")
    site.run(b=put(10))
    site.revert("a")
    assert [row["v"] for row in cdclog.show("a.t", warehouse=site.root).to_pylist()] == [10]
    assert command("state", "a.t", "--as-of", 3, "--warehouse", site.root)[2] == ""


def test_a_sink_gets_corrections_for_what_it_was_sent_and_for_nothing_else(site):
    site.run(a=put(10), b=put(20) + put(21, key=1))
    site.export()
    sent = len(site.events())
    site.run(c=put(30, key=2))
    for name in "bc":
        site.revert(name)
    site.export()
    assert sorted(filter(None, site.events()[sent:])) == [("d", 21, None, None), ("r", 20, None, (10,))]


def test_an_export_that_was_interrupted_ends_as_planned_and_is_then_corrected(site, monkeypatch):
    site.run(a=put(10), b=put(20))
    fail_at(monkeypatch, 1)
    assert site.export()[0] == 3
    site.revert("b")
    assert site.export()[0] == 0
    assert site.events()[2:] == [("u", 10, None, (10,)), ("u", 20, (10,), (20,)), ("r", 20, None, (10,))]


@pytest.mark.parametrize("verb", ["revert", "erase"])
def test_the_rows_of_an_incomplete_cdc_batch_go_too(site, verb):
    def deliver(name, *lines):
        (site.landing / name).write_text(real_logs.HEADER + "".join(lines))
        site.run(options=RunOptions(table="ks.t"))

    site.run(log_schema=real_logs.TABLE)
    deliver("first.csv", real_logs.line(1, 1, 1, "a", last=""))
    assert cdclog.status(warehouse=site.root).tables[1].waiting_groups == 1
    if verb == "revert":
        reverted(site, file=site.landing / "first.csv")
    else:
        erased(site, "ks.t", pk=7)
    assert cdclog.status(warehouse=site.root).tables[1].waiting_groups == 0


def test_a_file_s_rejects_go_with_it_and_so_do_those_that_were_retried(site):
    bad = [put(20, "v = 20, w = 1"), put(30, "v = 'x'")]
    site.run(options=RunOptions(on_error="quarantine"), a="\n".join([put(10), *bad]), b=put(40) + bad[1])
    site.run(more="ALTER TABLE a.t ADD w int;")
    with with_stand_ins():
        cdclog.retry_rejects(warehouse=site.root)
    assert site.deltas() == [10, 20, 40]
    assert site.revert("a").warnings == [f"rejects that go with the writes of {site.file('a')}: 1"]
    assert site.deltas() == [40]
    assert cdclog.list_rejects(warehouse=site.root)["file"].to_pylist() == [str(site.file("b"))]


def test_the_retried_rejects_of_an_earlier_file_of_that_name_stay(site):
    quarantine = RunOptions(on_error="quarantine")
    site.run(options=quarantine, daily=put(10) + put(20, "v = 20, w = 1"))
    site.run(options=quarantine, daily=put(30))
    site.run(more="ALTER TABLE a.t ADD w int;")
    with with_stand_ins():
        retry = cdclog.retry_rejects(warehouse=site.root).runs[0].run
    warnings = site.revert("daily").warnings
    assert site.deltas() == [10, 20]
    assert any(warning.endswith(f"that name: give --run ({retry})") for warning in warnings)


def test_retention_waits_for_a_topic_and_a_consumer_that_lack_the_corrections(site):
    def compactable():
        with site.open() as warehouse:
            return last_compactable_run(MutationScan.of(warehouse, "a.t", FOREVER), 3)

    site.run(a=put(10), b=put(20))
    with site.open() as warehouse:
        head = Head.of(warehouse, "a.t")
        sent = serde.dumps(Delivery("topic", "", head.history.table.id, 0, head.offset)).decode()
    site.revert("b")
    assert compactable() == 3
    site.sql("INSERT INTO consumers VALUES ('a.t', 'billing', 2)")
    assert compactable() is None
    with site.open() as warehouse:
        warehouse.state.consumers.advance("a.t", "billing", 3)
        warehouse.state.sink_offsets.save("id", sent)
    assert compactable() is None

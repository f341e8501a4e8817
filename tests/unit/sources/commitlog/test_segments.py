"""Segments as Cassandra leaves them: live, compressed, torn, damaged, and full of other tables' writes."""

import gzip
import os
import shutil
import subprocess
import uuid
from dataclasses import replace

import pytest

import cdclog
from cdclog import InputError
from cdclog.pipeline.plan import NothingNew
from cdclog.pipeline.simulate import read_script
from cdclog.sources import splits
from cdclog.sources.commitlog.offsets import SegmentOffset
from cdclog.sources.commitlog.planning import SegmentPlan
from cdclog.sources.commitlog.segment import Index
from cdclog.sources.split_reader import SplitReader
from tests.support.manual import blocks
from tests.support.scripts import START, command, project
from tests.support.segment_site import SegmentSite
from tests.support.segments import Row, Segment, Table, batch
from tests.unit.sources.commitlog.conftest import QUIET, T

OTHER = Table("other.t", {"p": "int"}, columns={"v": "int"})
# The id that every Cassandra gives this table.
ROLES = Table("system_auth.roles", {"role": "text"}, columns={"salted_hash": "text"})
ROLES.id = uuid.UUID("5bc52802-de25-35ed-aeab-188eecebb090")


def put(n, table=T):
    return table.write(n, Row(1 if table.clustering else (), {"v": n}, START + n))


def keys(site, table="ks.t"):
    return sorted(row["p"] for row in site.state(table))


def files(site):
    return sorted(file.name for file in site.landing.rglob("Commit*"))


def flip(file, offset):
    data = bytearray(file.read_bytes())
    data[offset] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize("compression", [None, "LZ4", "Snappy", "Deflate", "Zstd"])
def test_a_live_segment_is_read_up_to_its_index_and_on_from_there(site, compression, monkeypatch):
    monkeypatch.setattr(splits, "SPLIT_BYTES", 100)
    segment = Segment([[put(1), put(2)], [put(3)], [put(4)], []], compression=compression, version=8)
    segment.write(site.landing, synced=1)
    assert site.run().tables["ks.t"].writes == 2
    assert isinstance(site.run(), NothingNew)
    (site.landing / segment.index_name).write_text("")
    assert isinstance(site.run(), NothingNew)

    segment.write(site.landing)
    assert site.run().tables["ks.t"].writes == 2
    assert keys(site) == [1, 2, 3, 4]
    assert isinstance(site.run(), NothingNew)


def test_a_segment_without_an_index_is_left_with_a_warning(site):
    Segment([[put(1)]]).write(site.landing, synced=0)
    [warning] = site.run().warnings
    assert "has no segment with an index" in warning


def test_an_index_that_stays_empty_is_warned_of(site):
    file = (segment := Segment([[put(1)]])).write(site.landing)
    (site.landing / segment.index_name).write_text("")
    site.now = file.stat().st_mtime_ns // 1000 + 60 * 10**6
    assert site.run().warnings == [f"{file}: its index is empty, so the segment is left for later"]


def test_a_row_s_source_is_its_segment_and_offset(site):
    segment = Segment([[put(1)]])
    file = segment.write(site.landing)
    site.run()
    assert {row["cdc$source"] for row in site.rows("show", "ks.t", "--source")} == {
        f"{file}:{segment.offset(0) + 8}"
    }


def test_another_node_s_segment_under_the_same_name_is_read_whole(site):
    Segment([[put(1)]]).write(site.landing)
    site.run()
    Segment([[put(2)], [put(3)]]).write(site.landing)
    site.run()
    assert keys(site) == [1, 2, 3]


def test_an_index_that_is_ahead_of_its_copy_loses_nothing(site):
    whole = Segment([[put(1)], [put(2)]])
    file = replace(whole, sections=whole.sections[:1]).write(site.landing)
    (site.landing / whole.index_name).write_bytes(whole.index())
    site.now = file.stat().st_mtime_ns // 1000
    with pytest.raises(InputError, match=f"{file}: offset {whole.offset(1)}: the segment ends here"):
        site.run()
    assert "still being copied" in site.run(is_polling=True).warnings[0]

    whole.write(site.landing)
    assert site.run().tables["ks.t"].writes == 1
    assert keys(site) == [1, 2]


@pytest.mark.parametrize(
    ("compression", "tear", "left"),
    [
        (None, lambda data: data[:-5], [1, 2]),
        (None, lambda data: data[:-9] + bytes(500), [1, 2]),
        (None, lambda data: data + b"\x17" * 30, [1, 2, 3]),
        ("LZ4", lambda data: data[:-5], [1]),
        ("LZ4", lambda data: data + b"\0\0\1", [1, 2, 3]),
    ],
)
def test_after_a_crash_the_index_is_the_file_s_length_and_the_tail_may_be_torn(site, compression, tear, left):
    segment = Segment([[put(1)], [put(2), put(3)]], compression=compression)
    file = segment.write(site.landing, synced=1)
    site.run()
    file.write_bytes(data := tear(segment.data()[: None if compression else segment.offset()]))
    (site.landing / segment.index_name).write_text(f"{len(data)}\nCOMPLETED")

    [warning] = site.run().warnings
    assert "its node stopped while writing this" in warning
    assert keys(site) == left


def read_alone(file, index, schema):
    """The keys that planning and reading find, or None if they report damage."""
    (plan := SegmentPlan(SegmentOffset(str(file)), index)).walk()
    reader = SplitReader(schema, [schema], 1)
    found = [key for batch in reader.read(plan.splits) for key in batch.rows["partition"].to_pylist()]
    return (
        None
        if reader.bad_records.count or (plan.error and not plan.is_torn)
        else list(map(int.from_bytes, found))
    )


@pytest.mark.parametrize(
    ("compression", "has_crashed"), [(None, False), (None, True), ("LZ4", False), ("Zstd", False)]
)
def test_no_flipped_byte_loses_a_write_or_passes_for_a_crash(tmp_path, compression, has_crashed):
    segment = Segment([[put(1)], [put(2)]], compression=compression)
    data, file = segment.data(), segment.write(tmp_path)
    index = Index(len(data) if has_crashed else segment.offset(), is_complete=True)
    schema, outcomes = read_script(T.cql, START).schema, []
    for offset in range(len(data) if compression else segment.offset()):
        file.write_bytes(data)
        flip(file, offset)
        outcomes.append(read_alone(file, index, schema))
    assert [(n, found) for n, found in enumerate(outcomes) if found not in (None, [1, 2])] == []
    assert outcomes.count(None) > 0.9 * len(outcomes)


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ({"version": 6}, "is of version 6"),
        ({"version": 9}, "is of version 9"),
        ({"parameters": {"encCipher": "AES/CBC/PKCS5Padding", "encKeyAlias": "a"}}, "is encrypted"),
        ({"parameters": {"compressionClass": "org.example.Squeezer"}}, "its compression is none of"),
    ],
)
def test_what_cannot_be_read_is_named(site, how, cause):
    file = site.land(put(1), **how)
    with pytest.raises(InputError, match=f"^{file}: offset 0: .*{cause}"):
        site.run()


def test_mistaken_inputs_say_what_to_do(site):
    file = site.land(put(1))
    with pytest.raises(InputError, match="give the segments to a run of their own"):
        site.run(snapshot=True)
    site.describe(T.cql.replace(f"ID = {T.id} AND", ""))
    with pytest.raises(InputError, match=r"no table ids.*WITH INTERNALS"):
        site.run()
    file.with_suffix(".log.gz").write_bytes(gzip.compress(file.read_bytes()))
    with pytest.raises(InputError, match="unpack it"):
        site.run()


def test_the_format_can_be_named_for_renamed_segments(site):
    for file in site.land(put(1)).parent.iterdir():
        file.rename(site.landing / f"node1-{file.name}")
    site.run(format="commitlog")
    assert keys(site) == [1]


def test_a_damaged_segment_is_kept_until_a_good_copy_has_been_read(tmp_path):
    site, segment = (
        SegmentSite(tmp_path, T, **{"commitlog.delete": True}),
        Segment([[put(1), put(2)], [put(3)]]),
    )
    flip(file := segment.write(site.landing), segment.offset(0) + 20)
    [reject] = site.run(on_error="quarantine").rejects
    assert (
        reject == f"{file}: offset {segment.offset(0) + 8}: this mutation is damaged: its checksum is wrong"
    )
    assert keys(site) == [2, 3]
    assert isinstance(site.run(on_error="quarantine"), NothingNew)
    assert cdclog.status(warehouse=site.root).segments[0].kept == {str(file): "it has quarantined records"}

    segment.write(site.landing)
    os.utime(file, (1, 1))
    site.run()
    assert (keys(site), files(site)) == ([1, 2, 3], [])


def test_nothing_of_a_table_without_cdc_is_kept_or_said(site, caplog):
    quiet = QUIET.write(1, Row((), {"secret": "hunter2"}, START))
    unfit = replace(QUIET, columns={"hunter2": "text"}).write(2, Row((), {"hunter2": "hunter2"}, START))
    role = ROLES.write("hunter2", Row((), {"salted_hash": "hunter2"}, START))
    file = site.land(role, batch(quiet, put(1)), batch(put(3), quiet, unfit), batch(unfit, put(2)), quiet)
    flip(file, file.read_bytes().rindex(b"hunter2") + 8)

    summary = site.run(on_error="quarantine")
    assert (keys(site), summary.rejected, summary.warnings) == ([1, 3], 2, [])
    assert "past a table without CDC whose definition is outdated" in summary.rejects[0]
    assert site.state("ks.quiet") == []
    stored = b"".join(file.read_bytes() for file in site.root.rglob("*") if file.is_file())
    assert b"hunter2" not in stored + f"{summary}{caplog.text}".encode()


@pytest.mark.parametrize("before", [[], [replace(OTHER, options="cdc = false")]], ids=["unknown", "no cdc"])
def test_segments_are_read_again_for_a_table_that_the_schema_gains(site, before):
    site.describe(T, *before)
    summary = site.deliver(put(1), put(2, OTHER))
    assert [str(OTHER.id) in warning for warning in summary.warnings] == [True] * (not before)
    site.describe(T, OTHER)
    tables = site.run().tables
    assert (tables["other.t"].logged, tables["ks.t"].duplicates) == (1, 1)
    assert isinstance(site.run(), NothingNew)


def test_the_server_s_options_are_followed_back_and_forth(site):
    for p, options in enumerate(["cdc = true", "cdc = false", "cdc = true AND default_time_to_live = 9"]):
        site.describe(replace(T, options=options), OTHER)
        file = site.land(put(p))
        assert ["CDC is now off" in warning for warning in site.run(file).warnings] == [True] * (p == 1)
    assert keys(site) == [0, 2]


def test_a_log_that_an_input_turned_on_outlasts_a_new_description(site):
    site.run()
    site.publish("ALTER TABLE ks.quiet WITH cdc = true;")
    site.describe(T, QUIET, OTHER)
    site.run()
    site.publish("INSERT INTO ks.quiet (p) VALUES (1);")
    assert project(site.log("ks.quiet"), "op") == [(2,), (9,)]


def test_an_unknown_table_is_bad_input_only_if_it_hides_a_write_with_cdc(site):
    assert site.deliver(batch(put(1), put(1, OTHER), put(1, OTHER))).tables["ks.t"].logged == 1
    with pytest.raises(InputError, match=r"writes to ks\.t after a table whose definition is missing"):
        site.deliver(batch(put(2, OTHER), put(2)))


def test_a_view_and_a_table_without_cdc_that_was_made_again_are_known(tmp_path):
    site, again = (
        SegmentSite(tmp_path, T, QUIET, **{"commitlog.delete": True}),
        replace(QUIET, id=uuid.UUID(int=7)),
    )
    site.deliver(put(1))
    view = "CREATE MATERIALIZED VIEW ks.v AS SELECT * FROM ks.t WHERE c IS NOT NULL PRIMARY KEY (c, p)"
    site.describe(T, again, f"\n-- by row\n{view}\n WITH ID = {OTHER.id} AND cdc = false;")
    summary = site.deliver(put(5, OTHER), batch(again.write(2, Row((), {"secret": "a"}, START)), put(2)))
    assert (summary.warnings, keys(site), files(site)) == ([], [1, 2], [])


def test_an_outdated_schema_stops_the_run_and_loses_nothing(site):
    wider = replace(T, columns=T.columns | {"x": "int"})
    site.land(put(1), wider.write(2, Row(1, {"x": 5}, START)))
    with pytest.raises(InputError, match=r"offset \d+: ks.t has no column .?x.?: give --schema"):
        site.run()
    assert site.run(on_error="quarantine").rejected == 1
    site.describe(wider)
    site.run()
    assert keys(site) == [1, 2]


@pytest.mark.parametrize("type_", ["frozen<place>", "place"])
def test_a_field_that_the_schema_lacks_is_not_dropped_silently(tmp_path, type_):
    old = Table("ks.t", {"p": "int"}, columns={"u": type_}, types={"place": {"a": "int"}})
    site, new = SegmentSite(tmp_path, old), replace(old, types={"place": {"a": "int", "b": "int"}})
    with pytest.raises(InputError, match="is its definition outdated"):
        site.deliver(new.write(1, Row((), {"u": {"a": 1, "b": 2}}, START)))


def test_a_column_that_came_and_went_between_two_schemas_is_passed_over(site):
    site.deliver(put(1))
    wider = replace(T, columns=T.columns | {"x": "bigint"})
    drops = (f"ALTER TABLE ks.t DROP {name} USING TIMESTAMP {START + 5};" for name in "xw")
    site.describe(wider, *drops, "ALTER TABLE ks.t ADD w text;")
    site.deliver(*(wider.write(p, Row(1, {"v": p, "w": "a", "x": 7}, START + p)) for p in (5, 6)))
    assert sorted(project(site.state(), "p", "w")) == [(1, None), (5, None), (6, "a")]


def test_a_table_that_was_made_again_must_be_started_over(site):
    site.deliver(put(1))
    site.describe(again := replace(T, id=uuid.UUID(int=7)))
    site.land(put(2), put(3, again))
    with pytest.raises(InputError, match=r"dropped and made again.*DROP TABLE ks\.t;"):
        site.run()
    (site.landing / "again.cql").write_text(f"DROP TABLE ks.t; {again.cql}")
    assert site.run().warnings == []
    assert keys(site) == [3]


def test_an_empty_number_is_null_and_an_impossible_timestamp_is_bad(site):
    [warning] = site.deliver(T.write(1, Row(1, {"v": b"", "w": ""}, START))).warnings
    assert "empty values of type int" in warning
    assert project(site.state(), "v", "w") == [(None, "")]
    with pytest.raises(InputError, match="its timestamp is out of range"):
        site.deliver(T.write(1, Row(1, {"v": 1}, START * 1000)))
    with pytest.raises(InputError, match="the key column c is an empty int"):
        site.run(site.land(T.write(1, Row(b"", {"v": 1}, START))))


def test_excluded_columns_and_ignored_tables_are_not_stored(tmp_path):
    site = SegmentSite(tmp_path, T, OTHER, tables={"ks.t": {"exclude": ["w"]}, "other.t": {"ignore": True}})
    site.deliver(T.write(1, Row(1, {"v": 1, "w": "secret"}, START)), put(1, OTHER))
    assert [(row["v"], row.get("w")) for row in site.state()] == [(1, None)]
    assert site.log("other.t") == []


def test_only_completed_and_published_segments_are_deleted(tmp_path):
    site = SegmentSite(tmp_path, T, **{"commitlog.delete": True})
    done, live = Segment([[put(1)]], 1), Segment([[put(2)]], 2)
    done.write(site.landing), live.write(site.landing, synced=1)
    bad = Segment([[put(3)]], 3, version=6).write(site.landing)
    with pytest.raises(InputError):
        site.run()
    assert len(files(site)) == 6

    bad.unlink(), bad.with_name(f"{bad.stem}_cdc.idx").unlink()
    site.run()
    assert files(site) == [live.name, live.index_name]
    (site.landing / live.index_name).write_bytes(live.index())
    assert isinstance(site.run(), NothingNew)
    assert (files(site), keys(site)) == ([], [1, 2])


def test_a_segment_with_an_unknown_table_is_kept_until_that_is_waived(tmp_path):
    site, config = SegmentSite(tmp_path, T, **{"commitlog.delete": True}), tmp_path / "cdclog.toml"
    site.deliver(put(1), put(2, OTHER))
    config.write_text("[commitlog]\ndelete = true")
    code, out, _ = command("status", "--check", "--warehouse", site.root, "--config", config)
    assert (code, len(files(site))) == (1, 2)
    assert f"is not deleted, as it writes to the table {OTHER.id}" in out

    site.settings = site.settings.model_copy(update={"commitlog_ignore_ids": frozenset([str(OTHER.id)])})
    site.run()
    assert files(site) == []


def test_a_segment_that_has_more_for_the_new_schema_is_not_deleted_first(site):
    site.describe(T, replace(OTHER, options="cdc = false"))
    site.deliver(put(1), put(2, OTHER))
    site.settings = site.settings.model_copy(update={"commitlog_delete": True})
    site.describe(T, OTHER)
    site.run(site.land(put(3), node="node2"))
    site.run()
    assert (keys(site, "other.t"), files(site)) == ([2], [])


@pytest.mark.parametrize("index", [b"soon", b"\xff"])
def test_a_damaged_index_is_quarantined_once_and_can_be_mended(site, index):
    (segment := Segment([[put(1)]])).write(site.landing)
    (site.landing / segment.index_name).write_bytes(index)
    assert "holds no offset" in site.run(on_error="quarantine").rejects[0]
    assert isinstance(site.run(on_error="quarantine"), NothingNew)
    (site.landing / segment.index_name).write_text(segment.index().decode() + "\n", "utf-16", newline="\r\n")
    site.run()
    assert keys(site) == [1]


def test_status_shows_the_backlog_as_it_is_now(site):
    site.deliver(put(1))
    new = Segment([[put(2)], [put(3)]], 7)
    new.write(site.landing / "node1", synced=1)
    [found] = cdclog.status(warehouse=site.root).segments
    assert (found.segments, found.bytes, found.deletable) == (2, 8192, 1)
    assert (found.unread_segments, found.unread_bytes) == (1, new.offset(1))
    assert len(files(site)) == 4
    assert "commit log backlog" in command("status", "--warehouse", site.root)[1]
    metric = f'cdclog_segment_bytes{{folder="{site.landing}/node1"}} 8192'
    assert metric in command("status", "--format", "prometheus", "--warehouse", site.root)[1]

    shutil.rmtree(site.landing)
    assert "backlog not known" in command("status", "--warehouse", site.root)[1]


def test_the_manual_s_script_ships_what_has_changed_and_frees_the_node(site, tmp_path):
    [script] = (block for block in blocks("docs/commitlog.md", "sh") if block.startswith("put()"))
    node, segment = tmp_path / "cdc_raw", Segment([[put(1)], [put(2)]])
    (sent := tmp_path / "sent").mkdir()
    places = {"CDC_RAW": node, "LANDING": site.landing, "SENT": sent, "PATH": os.environ["PATH"]}
    for synced, published in ((1, [1]), (1, [1]), (None, [1, 2])):
        segment.write(node, synced)
        subprocess.run(["sh", "-c", script], env=places, check=True)
        site.run()
        assert keys(site) == published
    assert [*node.iterdir(), *sent.iterdir()] == []


@pytest.mark.parametrize("other", ["node1", "node2"])
def test_a_segment_that_goes_before_it_is_read_to_its_end_is_warned_of(site, other):
    site.land(put(1), node=other)
    live = Segment([[put(2)]], 9)
    file = live.write(site.landing / "node1", synced=1)
    site.run()
    file.unlink(), file.with_name(live.index_name).unlink()
    assert site.run().warnings == [
        f"{file} is gone, and had not been read to its end: `cdclog verify` finds lost writes"
    ]
    assert site.run().warnings == []

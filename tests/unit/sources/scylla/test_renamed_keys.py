"""Renaming a key column empties it in the log's earlier rows, on the cluster and in its exports."""

import re

import pytest

from cdclog import InputError
from tests.support.fake_cluster import ADDRESS, NOON, SECOND, integer
from tests.support.reading import read
from tests.support.real_logs import STREAM, time
from tests.support.scripts import project

INSERT, FROM, AFTER, THROUGH, BEFORE = 2, 5, 6, 7, 8
COLUMNS = "pk int, c1 int, c2 int, v text, PRIMARY KEY (pk, c1, c2)"
WAY_OUT = "renaming a key column .* run with --on-error quarantine"
WRITES = {
    "insert": [(INSERT, 1, 2)],
    "closed range": [(FROM, 1, 2), (THROUGH, 1, 5)],
    "open end": [(FROM, 1, 2), (THROUGH, 1, None)],
    "exclusive start": [(AFTER, 1, 2), (THROUGH, 1, None)],
    "open start": [(FROM, None, None), (BEFORE, 1, 2)],
    "one row": [(THROUGH, 1, 2)],
}
PREFIX = [(FROM, 1, None), (THROUGH, 1, None)]


@pytest.fixture
def cluster(cluster):
    cluster.columns = COLUMNS
    return cluster


def write(cluster, seconds, rows, text=b"old"):
    """Under the names that the key has now."""
    pk, *key = re.findall(r"(\w+) int", cluster.columns)
    deltas = [(op, {pk: integer(1), "v": text if op == INSERT else None}) for op, *_ in rows]
    for (_, cells), (_, *values) in zip(deltas, rows, strict=True):
        cells.update({name: integer(n) for name, n in zip(key, values, strict=True) if n is not None})
    cluster.write_rows(NOON + seconds * SECOND, 1, *deltas)


def operations(site):
    return [op for batch in site.batches for op in batch.rows["op"].to_pylist()]


@pytest.mark.parametrize("history", ["seen", "seen but not recorded", "before the first run"])
@pytest.mark.parametrize("column", ["pk", "c1", "c2"])
@pytest.mark.parametrize("name", WRITES)
def test_an_unread_write_is_never_applied_and_the_error_leads_on(cluster, site, name, column, history):
    if history.startswith("seen"):
        site.pull()
    write(cluster, -10, WRITES[name])
    cluster.rename(column, "renamed")
    if history == "seen but not recorded":
        cluster.dropped.clear()
    write(cluster, 200, [(INSERT, 1, 9)], b"new")
    cluster.now += 300 * SECOND

    with pytest.raises(InputError, match=WAY_OUT):
        site.pull()

    assert site.pull(on_error="quarantine") == ["new"]
    assert (operations(site), len(site.rejects)) == ([INSERT], len(WRITES[name]))
    cluster.now += SECOND
    assert site.pull() is None


def test_the_time_that_the_error_names_skips_the_lost_rows(cluster, site):
    write(cluster, -1000, WRITES["insert"])
    cluster.rename("c1", "renamed")
    write(cluster, 10, PREFIX)
    cluster.now += 300 * SECOND
    with pytest.raises(InputError) as raised:
        site.pull()
    site.pull(ADDRESS + re.search(r"\?since=\S+", str(raised.value))[0])
    assert operations(site) == [FROM, THROUGH]


@pytest.mark.parametrize("column", ["pk", "c2"])
def test_rows_that_were_read_before_the_rename_stop_nothing(cluster, site, column):
    write(cluster, -40, WRITES["insert"])
    assert site.pull() == ["old"]
    cluster.rename(column, "renamed")
    for expected in ([], None):  # A run publishes the new name, and then there is nothing new.
        cluster.now += SECOND
        assert site.pull() == expected
        assert "is not read again for late writes" in site.warnings[0]


def test_a_dropped_column_is_no_rename(cluster, site):
    write(cluster, -100, PREFIX)
    cluster.dropped = {"gone": NOON, "cdc$deleted_gone": NOON + 1000}
    site.pull()
    assert operations(site) == [FROM, THROUGH]


def schema(renamed=None, columns=COLUMNS):
    table = f"CREATE TABLE ks.t ({columns}) WITH cdc = {{'enabled': true}};"
    return table + (f"ALTER TABLE ks.t RENAME {renamed} TO was_{renamed};" if renamed else "")


def export(*batches, lost=None, header="pk,c1,c2"):
    """A CDC batch a second. All but the last lack the column `lost`."""
    lines = [
        f"cdc$stream_id,cdc$time,cdc$batch_seq_no,cdc$end_of_batch,cdc$operation,cdc$ttl,{header},v,cdc$deleted_v"
    ]
    for second, rows in enumerate(batches):
        for number, (op, c1, c2) in enumerate(rows):
            key = {"pk": 7, "c1": c1, "c2": c2} | ({lost: None} if lost and second < len(batches) - 1 else {})
            head = [STREAM, time(second), number, number == len(rows) - 1 or None, op, None]
            cells = [*head, *key.values(), "a" if op == INSERT else None, None]
            lines.append(",".join("" if cell is None else str(cell) for cell in cells))
    return [f"{line}\n" for line in lines]


@pytest.mark.parametrize("is_known", [False, True])
@pytest.mark.parametrize("column", ["pk", "c1", "c2"])
@pytest.mark.parametrize("name", WRITES)
def test_an_export_with_lost_keys(name, column, is_known):
    header = "pk,c1,c2".replace(column, f"was_{column}" if is_known else column)
    lines = export(WRITES["insert"], WRITES[name], [(INSERT, 3, 3)], lost=column, header=header)
    given = schema(column if is_known else None), {"log.csv": "".join(lines)}
    with pytest.raises(InputError, match=rf"log.csv:2:\d+: the key column \w+ cannot be null; {WAY_OUT}"):
        read(*given)
    reading = read(*given, on_error="quarantine")
    assert project(reading.log(), "op") == [(INSERT,)]
    assert (len(reading.rejects), reading.pending) == (1 + len(WRITES[name]), 0)


@pytest.mark.parametrize("rows", [[(FROM, None, None), (THROUGH, None, None)], [(FROM, None, None)]])
def test_a_range_without_bounds_is_a_bad_record_by_itself(rows):
    with pytest.raises(InputError, match=rf"log.csv:3:\d+: this range delete has no bound .*{WAY_OUT}"):
        read(schema(), {"log.csv": "".join(export(WRITES["insert"], rows))})


@pytest.mark.parametrize(("end", "left", "pending"), [(None, 1, 2), (5, 0, 0)])
def test_a_range_whose_rows_are_in_two_files(end, left, pending):
    header, *lines = export(WRITES["insert"], [(FROM, None, None), (THROUGH, end, None)])
    reading = read(schema(), {"1.csv": header + lines[0] + lines[1], "2.csv": header + lines[2]})
    assert (len(reading.state(now=2**60)), reading.pending) == (left, pending)


@pytest.mark.parametrize(("batches", "warns"), [([PREFIX], True), ([WRITES["insert"], PREFIX], False)])
def test_an_export_that_cannot_show_whether_a_range_came_before_the_rename(batches, warns):
    reading = read(schema("c2"), {"log.csv": "".join(export(*batches, header="pk,c1,was_c2"))})
    assert any("without the renamed key column was_c2" in text for text in reading.warnings) == warns


def test_cqlsh_leaves_a_lost_text_key_as_blank_as_an_empty_one():
    columns = COLUMNS.replace("c2 int", "c2 text")
    blank = "".join(export([(INSERT, 1, None)]))
    reading = read(schema(None, columns), {"log.csv": blank}, format="cqlsh")
    assert project(reading.log(), "c2") == [("",)]
    assert any("if it was renamed" in text for text in reading.warnings)
    with pytest.raises(InputError, match=WAY_OUT):
        read(schema("c2", columns), {"log.csv": blank.replace(",c2,", ",was_c2,")}, format="cqlsh")

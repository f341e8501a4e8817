"""Compaction lays a log out by day, so that time filters and retention deal in whole files."""

import hashlib
from datetime import UTC, datetime
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pyiceberg.expressions import And, GreaterThanOrEqual, LessThan

import cdclog
from cdclog import times
from cdclog.filesystem import from_spark
from tests.support.scripts import log_rows, micros

pytestmark = pytest.mark.spark

LOG, TIME = "a.t_scylla_cdc_log", "cdc$writetime"
HOUR = 3600 * times.SECOND
DAY = 24 * HOUR
FIRST_DAY = 19_000
TABLE = "CREATE TABLE a.t (k int PRIMARY KEY, v text) WITH cdc = {'enabled': true, 'ttl': 3600};"


def writes(keys, days):
    """Spread evenly over the days, with values that do not compress."""
    return [
        f"UPDATE a.t USING TIMESTAMP {(FIRST_DAY + days[key % len(days)]) * DAY + key} "
        f"SET v = '{hashlib.shake_128(str(key).encode()).hexdigest(200)}' WHERE k = {key};"
        for key in keys
    ]


def files(site, *filters):
    return {
        task.file.file_path: task.file for task in site.catalog().load_table(LOG).scan(*filters).plan_files()
    }


def rows_of(path, *columns):
    """Iceberg escapes the names in the files that it writes."""
    with Path(from_spark(path)).open("rb") as file:
        rows = pq.read_table(file, columns=[column.replace("$", "_x24") for column in columns])
    return [tuple(row.values()) for row in rows.to_pylist()]


def test_a_backfill_is_sorted_into_days(site, monkeypatch):
    start = times.now()
    busy, sparse = writes(range(730), range(4)), writes(range(730, 1030), range(10, 1210, 4))
    site.run(TABLE, *busy)
    first = files(site)
    monkeypatch.setattr(times, "now", lambda: start + HOUR // 2)
    site.run(*sparse)
    log = log_rows("".join([TABLE, *busy, *sparse]))["a.t"]
    order = ["cdc$generation", "cdc$stream_id", TIME, "cdc$time", "cdc$batch_seq_no"]
    assert site.sort_order(LOG) == [("day", TIME), *(("identity", column) for column in order)]
    assert {file.sort_order_id for file in files(site).values()} == {0}, "a run's files claim no order"

    # So the second run's file is not too large, and only its span is a reason to rewrite it.
    [size] = (file.file_size_in_bytes for path, file in files(site).items() if path not in first)
    with site.catalog().load_table(LOG).transaction() as change:
        change.set_properties({"write.target-file-size-bytes": size * 3 // 5})
    cdclog.expire(warehouse=site.warehouse)
    assert site.rows("show", "t") == log
    compacted = files(site)
    assert 4 <= len(compacted) <= 8, "304 days, of which the quiet ones share files"
    for path, file in compacted.items():
        keys = [(row[2].date(), *row) for row in rows_of(path, *order)]
        assert (file.sort_order_id, keys) == (
            site.catalog().load_table(LOG).sort_order().order_id,
            sorted(keys),
        )

    since, until = (datetime.fromtimestamp((FIRST_DAY + n) * 86_400, UTC).isoformat() for n in (3, 4))
    read = files(site, And(GreaterThanOrEqual(TIME, since), LessThan(TIME, until)))
    assert 1 <= len(read) <= 3 < len(compacted)

    # The first run's rows expire.
    quiet_days = (FIRST_DAY + 10) * DAY
    times_in = {path: [times.to_micros(at) for [at] in rows_of(path, TIME)] for path in compacted}
    whole = [path for path in compacted if max(times_in[path]) < quiet_days]
    monkeypatch.setattr(times, "now", lambda: start + HOUR * 5 // 4)
    assert cdclog.expire(warehouse=site.warehouse).tables["a.t"].expired_rows == 730
    assert site.rows("show", "t") == [row for row in log if micros(row) >= quiet_days]
    summaries = [snapshot.summary for snapshot in site.catalog().load_table(LOG).snapshots()]
    dropped = sum(int(s["deleted-data-files"] or 0) for s in summaries if s.operation.value == "delete")
    assert dropped == len(whole) >= 2
    assert all(Path(from_spark(path)).exists() for path in whole), "for those who still read them"
    deleted = sum(int(summary["added-position-deletes"] or 0) for summary in summaries)
    assert deleted == 730 - sum(len(times_in[path]) for path in whole) > 0
    assert set(files(site)) & set(compacted), "a file older than the deletes, which are gone all the same"
    assert cdclog.status(warehouse=site.warehouse).tables[0].log_rows == 300

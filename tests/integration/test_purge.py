"""What a table no longer shows leaves its files, and all else stays as it was."""

import shutil
from dataclasses import replace

import pytest

import cdclog
from cdclog.execution.selection import Executors
from cdclog.maintenance import purge
from cdclog.pipeline.checkpoint import write_checkpoint
from tests.support.traces import traces

pytestmark = pytest.mark.spark

CDC = "cdc = {'enabled': true, 'preimage': 'full', 'postimage': true, 'ttl': 0}"


def configure(site, *lines):
    site.config = site.landing.with_name("cdclog.toml")
    site.config.write_text("\n".join(lines) + "\n")


def expire(site, **options):
    return cdclog.expire(warehouse=site.warehouse, config=site.config, **options)


def write_checkpoints(site):
    with site.open() as warehouse, warehouse.locked():
        for table in warehouse.state.published().schema.tables.values():
            write_checkpoint(Executors(warehouse), table, warehouse.state.runs.last_published(), 10**6)


def test_deleted_rows_leave_the_files(site, monkeypatch):
    def put(key, at):
        return f"UPDATE a.t USING TIMESTAMP {at} SET v = {at} WHERE k = '{key}';"

    def shown():
        current = site.catalog().load_table("a.t").scan().to_arrow().sort_by("k").to_pylist()
        return current, *(site.rows(verb, "t") for verb in ("show", "changes", "state"))

    def rows_of_the_current_table():
        return [place for place in traces(site.warehouse, "zz-deleted") if place.startswith("tables/a/t-")]

    configure(site, '[tables."*"]', "current = true")
    site.run(f"CREATE TABLE a.t (k text PRIMARY KEY, v int) WITH {CDC};", put("a", 20), put("zz-deleted", 20))
    site.run(put("a", 10), "DELETE FROM a.t USING TIMESTAMP 30 WHERE k = 'zz-deleted';")
    write_checkpoints(site)
    file = next((site.warehouse / "tables/a").glob("t-*/data/run-1-*/*.parquet"))
    shutil.copy(file, file.with_name("attempt.parquet"))
    with site.open() as warehouse, warehouse.locked():
        table = (published := warehouse.state.published()).schema.find("t")
        stored = replace(published.stored(table), needs_purge=True, needs_maintenance=False)
        warehouse.state.publish(published.with_stored(table, stored))
    before, found = shown(), rows_of_the_current_table()
    for part in ("attempt.parquet (rows)", ".parquet (statistics)", ".avro (records)"):
        assert any(part in place for place in found)

    for step in ("_record_outputs", "_remove_unreferenced"):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(purge._Purge, step, interrupt)
            expire(site)
        assert shown() == before
    expire(site)

    assert rows_of_the_current_table() == []
    assert shown() == before
    assert not list((site.warehouse / "checkpoints").iterdir())
    assert len(site.catalog().load_table("a.t").snapshots()) == 1
    with site.open() as warehouse:
        assert not warehouse.state.published().stored(table).needs_purge


def interrupt(*_, **__):
    raise KeyboardInterrupt

"""Runs without a JVM that keep the current table and the history table, and ways to compare those."""

import json
from collections import Counter
from functools import partial
from unittest import mock

import pyarrow as pa

from cdclog.config import Settings
from cdclog.cql.types import BIGINT
from cdclog.engine import log_schema
from cdclog.engine.select import state_columns
from cdclog.iceberg.scan import scan
from cdclog.options import RunOptions
from cdclog.pipeline.plan import NothingNew, plan
from cdclog.pipeline.runner import run_stages
from tests.support.local_site import LocalSite, with_stand_ins
from tests.support.many_runs import Runs
from tests.support.scripts import spelled
from tests.unit.engine.test_model import comparable

BOTH = {"current": True, "history": True}
OWN_COLUMNS = {"current": ("_expires_at", "_token"), "history": ("_valid_from", "_valid_to", "_token")}


def published_rows(warehouse, output, name):
    """As `state --format jsonl` spells them, with times in microseconds. None if there is no such table."""
    published = warehouse.state.published()
    table = published.schema.find(name)
    if not (ref := getattr(published.stored(table), output)):
        return None
    columns = state_columns(table) | dict.fromkeys(OWN_COLUMNS[output], BIGINT)
    return spelled(columns, [log_schema.plain_batch(b, columns) for b in scan(ref, {}, list(columns), [])])


def base_columns(rows):
    own = {name for names in OWN_COLUMNS.values() for name in names}
    return [{name: value for name, value in row.items() if name not in own} for row in rows]


def assert_same_rows(found, expected):
    """In any order."""
    left, right = ([comparable(dict(sorted(row.items()))) for row in rows] for rows in (found, expected))
    rows = dict(zip(left + right, found + expected, strict=True))
    extra = [rows[key] for key in (Counter(left) - Counter(right)).elements()]
    missing = [rows[key] for key in (Counter(right) - Counter(left)).elements()]
    assert not extra and not missing, f"extra: {extra}\nmissing: {missing}"


class TableRuns(Runs):
    def __init__(self, ddl, chunk_rows=1000, **options):
        with mock.patch("tests.support.many_runs.LocalSite", partial(LocalSite, tables={"*": options})):
            super().__init__(ddl, chunk_rows)

    def configure(self, pattern="*", expiry_interval="1h", **options):
        """Replaces the settings, with one entry of `[tables]`."""
        tables = {pattern: options}
        self.site.settings = Settings(
            warehouse=self.site.root, expiry_interval=expiry_interval, tables=tables
        )

    def run_without_input(self, clock):
        """Whether a run was started."""
        with self.site.open() as warehouse, warehouse.locked(), mock.patch("cdclog.times.now", lambda: clock):
            if isinstance(run := plan(warehouse, [], None, RunOptions()), NothingNew):
                return False
            with with_stand_ins():
                run_stages(run)
            return True

    def current(self, name="a.t"):
        with self.site.open() as warehouse:
            return published_rows(warehouse, "current", name)

    def history(self, name="a.t"):
        with self.site.open() as warehouse:
            return published_rows(warehouse, "history", name)

    def ref(self, output, name="a.t"):
        with self.site.open() as warehouse:
            published = warehouse.state.published()
            return getattr(published.stored(published.schema.find(name)), output)

    def arrow(self, output, name="a.t"):
        """Under the names and in the types that other engines see."""
        ref = self.ref(output, name)
        names = [field["name"] for field in json.loads(ref.schema)["fields"]]
        return pa.Table.from_batches(scan(ref, {}, names, []))

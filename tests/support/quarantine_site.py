"""A warehouse with bad input, driven through the public functions and the command line, with no JVM."""

import base64
import io
import json
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq

import cdclog
from cdclog.api import open_warehouse
from cdclog.cli.main import execute
from tests.support.exports import records_jsonl
from tests.support.local_site import with_stand_ins, without_jvm

SCHEMA = """
CREATE TABLE shop.orders (id int PRIMARY KEY, qty int, card text, pin int, tags set<text>, note text)
  WITH cdc = {'enabled': true};
CREATE TABLE shop.vault (id int PRIMARY KEY, qty int, word text);
CREATE TABLE shop.visits (site text, day date, n int, qty int, PRIMARY KEY ((site, day), n))
  WITH cdc = {'enabled': true};
"""


@contextmanager
def quarantine_site(folder):
    with without_jvm(), with_stand_ins(), mock.patch("cdclog.pipeline.runner.preload"):
        yield QuarantineSite(folder)


def parquet(**columns):
    pq.write_table(pa.table(columns), sink := io.BytesIO())
    return sink.getvalue()


class QuarantineSite:
    def __init__(self, folder):
        self.folder, self.root = folder, folder / "warehouse"
        self.at = {"config": folder / "cdclog.toml"}
        self.configure("")
        self.run("schema.cql", SCHEMA)

    def configure(self, toml):
        self.at["config"].write_text(toml)

    def open(self):
        return open_warehouse(None, self.at["config"])

    def run(self, name, content, on_error="quarantine", **options):
        (self.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return cdclog.run(self.folder / name, on_error=on_error, **options, **self.at)

    def alter(self, statement):
        return self.run(f"alter-{len(list(self.folder.iterdir()))}.cql", statement)

    def rejects(self, **selectors):
        return cdclog.list_rejects(**selectors, **self.at).to_pylist()

    def texts(self):
        return [reject["text"] for reject in self.rejects()]

    def retry(self, **selectors):
        return cdclog.retry_rejects(**selectors, **self.at)

    def rows(self, *columns, table="shop.orders"):
        found = cdclog.state(table, writetime=True, **self.at).to_pylist()
        return sorted(tuple(row[column] for column in columns) for row in found)

    def command(self, *words):
        """Its exit code, and what it printed."""
        with redirect_stdout(out := io.StringIO()), redirect_stderr(out):
            return execute([*map(str, words), "--config", str(self.at["config"])]), out.getvalue()

    def as_format_7(self):
        """Leaves of each stored reject what that format kept."""
        for file in self.root.glob("rejects/*/*.jsonl"):
            saved = map(json.loads, file.read_text().splitlines())
            keys = ("file", "line", "column", "cause", "text")
            file.write_text(records_jsonl(*({key: reject[key] for key in keys} for reject in saved)))

    def quoted(self):
        """All that rejects, reports, runs and their stages' results hold."""
        files = [file for folder in ("rejects", "reports") for file in (self.root / folder).rglob("*")]
        parts = [file.read_text() for file in files if file.is_file()]
        for file in self.root.glob("rejects/*/*.jsonl"):
            rows = (json.loads(line).get("row", "") for line in file.read_text().splitlines())
            parts += (base64.b64decode(row).decode(errors="replace") for row in rows)
        with self.open() as warehouse:
            for record in warehouse.state.runs.recent(100):
                parts += [str(record), *warehouse.state.results.load(record.id, "*")]
        return "\n".join(parts)

"""A landing folder and its warehouse."""

import sys
from urllib.parse import quote

from pyiceberg.catalog.sql import SqlCatalog

import cdclog
from cdclog.config import load_settings
from cdclog.warehouse import Warehouse
from tests.support.scripts import command, parse_jsonl, project

CDCLOG = [sys.executable, "-m", "cdclog"]
TABLE = "CREATE TABLE a.t (k int PRIMARY KEY, v int) WITH cdc = {'enabled': true, 'preimage': true};"


def put(at, change=None, key=0):
    return f"UPDATE a.t USING TIMESTAMP {at} SET {change or f'v = {at}'} WHERE k = {key};"


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.suffix != ".log"}


class Site:
    def __init__(self, root, state=None):
        """`state` is the URL of a database."""
        self.landing, self.warehouse = root / "landing", root / "warehouse"
        self.state = self.config = None
        self.landing.mkdir(parents=True)
        if state:
            self.configure(state)

    def configure(self, state, **more):
        self.state, self.config = state, self.landing.with_name("cdclog.toml")
        self.config.write_text(
            "".join(f"{key} = '{value}'\n" for key, value in {"state": state, **more}.items())
        )

    @property
    def options(self):
        return ["--warehouse", self.warehouse, *(["--config", self.config] if self.config else [])]

    def drop(self, *statements):
        file = self.landing / f"{len(list(self.landing.iterdir()))}.cql"
        file.write_text("\n".join(statements) + "\n", encoding="utf-8")
        return file

    def run(self, *statements):
        if statements:
            self.drop(*statements)
        return cdclog.run(self.landing, warehouse=self.warehouse, config=self.config)

    def command(self, *words):
        return command(*words, *self.options)

    def rows(self, *words):
        code, out, err = self.command(*words, "--format", "jsonl")
        assert code == 0, err
        return parse_jsonl(out)

    def open(self):
        return Warehouse(load_settings(self.warehouse, self.config))

    def catalog(self):
        """The embedded catalog, as any other engine sees it."""
        literal = {"py-io-impl": "cdclog.iceberg.scan.LiteralFileIO"}
        if self.state:
            uri = f"{self.state.replace(':', '+psycopg2:', 1)}?options=-csearch_path=cdclog"
        else:
            uri = f"sqlite:///file:{quote(quote(str(self.warehouse)))}/catalog.db?uri=true"
        return SqlCatalog("cdclog", uri=uri, **literal)

    def sort_order(self, identifier):
        table = self.catalog().load_table(identifier)
        return [
            (str(f.transform), table.schema().find_column_name(f.source_id))
            for f in table.sort_order().fields
        ]

    def seen_by_other_engines(self):
        rows = self.catalog().load_table("a.t_scylla_cdc_log").scan().to_arrow().to_pylist()
        return sorted(project(rows, "cdc$time", "seq", "v"))

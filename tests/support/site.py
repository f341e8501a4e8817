"""A landing folder and its warehouse."""

import sys
from urllib.parse import quote

from pyiceberg.catalog.sql import SqlCatalog

import cdclog
from cdclog.config import Settings
from cdclog.warehouse import Warehouse
from tests.support.scripts import command, parse_jsonl, project

CDCLOG = [sys.executable, "-m", "cdclog"]
TABLE = "CREATE TABLE a.t (k int PRIMARY KEY, v int) WITH cdc = {'enabled': true, 'preimage': true};"


def put(at, change=None, key=0):
    return f"UPDATE a.t USING TIMESTAMP {at} SET {change or f'v = {at}'} WHERE k = {key};"


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.suffix != ".log"}


class Site:
    def __init__(self, root):
        self.landing, self.warehouse = root / "landing", root / "warehouse"
        self.landing.mkdir(parents=True)

    def drop(self, *statements):
        file = self.landing / f"{len(list(self.landing.iterdir()))}.cql"
        file.write_text("\n".join(statements) + "\n", encoding="utf-8")
        return file

    def run(self, *statements):
        if statements:
            self.drop(*statements)
        return cdclog.run(self.landing, warehouse=self.warehouse)

    def command(self, *words):
        return command(*words, "--warehouse", self.warehouse)

    def rows(self, *words):
        code, out, err = self.command(*words, "--format", "jsonl")
        assert code == 0, err
        return parse_jsonl(out)

    def open(self):
        return Warehouse(Settings(warehouse=self.warehouse))

    def catalog(self):
        """The embedded catalog, as any other engine sees it."""
        literal = {"py-io-impl": "cdclog.iceberg.scan.LiteralFileIO"}
        return SqlCatalog(
            "cdclog", uri=f"sqlite:///file:{quote(quote(str(self.warehouse)))}/catalog.db?uri=true", **literal
        )

    def seen_by_other_engines(self):
        rows = self.catalog().load_table("a.t_scylla_cdc_log").scan().to_arrow().to_pylist()
        return sorted(project(rows, "cdc$time", "seq", "v"))

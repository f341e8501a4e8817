"""A landing folder and its warehouse."""

import sys
from urllib.parse import quote

from pyiceberg.catalog.sql import SqlCatalog

import cdclog
from cdclog.config import Settings
from cdclog.store.warehouse import Warehouse
from tests.support import command, parse_jsonl

CDCLOG = [sys.executable, "-m", "cdclog"]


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
        literal = {"py-io-impl": "cdclog.store.scan.LiteralFileIO"}
        return SqlCatalog(
            "cdclog", uri=f"sqlite:///file:{quote(quote(str(self.warehouse)))}/catalog.db?uri=true", **literal
        )

"""Works out the layout of a reject that format 7 or before stored without it."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace

from cdclog.cql.parser.lexer import CqlError
from cdclog.cql.schema.model import Schema, Table
from cdclog.errors import InputError
from cdclog.options import RunOptions
from cdclog.sources.files.compression import open_plain
from cdclog.sources.files.format_selection import detect
from cdclog.sources.formats.json import load_object
from cdclog.sources.rejects.stored import Reject
from cdclog.sources.splits import Content, Layout
from cdclog.sources.tabular.raw_batch import normalized

_CQL = re.compile(r"\s*(?:insert\s+into|update\s+\S+\s+(?:set|using)|delete\s|begin\s)", re.IGNORECASE)


@dataclass
class Layouts:
    schema: Schema
    options: RunOptions  # of the settings, which are likely to be those that read it
    _by_file: dict[str, Layout | None] = field(default_factory=dict)

    def of(self, reject: Reject) -> Layout | None:
        if reject.origin or not reject.text:
            return reject.layout
        if _CQL.match(reject.text) or re.search(r"\.cql(?:\.gz|\.zst)?$", reject.file):
            return Layout()
        if not reject.text.startswith("{"):  # Only its file can tell the columns of CSV.
            return self._detected(reject.file)
        if re.search(r'"cql"\s*:|"batch"\s*:\s*\[\s*"', reject.text):
            return Layout(Content.STATEMENTS, "statements")
        if reject.file.startswith(("scylla://", "cassandra://")):
            return Layout(Content.ROWS, "cluster", reject.file.rpartition("/")[2].partition("?")[0])
        if (found := self._detected(reject.file)) and found.table and not found.columns:
            return replace(found, format="json")
        tables = self._candidates(reject)
        return Layout(Content.ROWS, "json", tables[0].full_name if len(tables) == 1 else None)

    def _detected(self, file: str) -> Layout | None:
        if file not in self._by_file:
            self._by_file[file] = None
            with suppress(InputError, OSError), open_plain(file) as stream:
                self._by_file[file] = detect(file, stream, self.schema, self.options)[0]
        return self._by_file[file]

    def _candidates(self, reject: Reject) -> list[Table]:
        """The table in its file's path, or else those whose partition key it has."""
        tables = list(self.schema.tables.values())
        if named := [t for t in tables if re.search(rf"/{re.escape(t.full_name)}(?![^\W_])", reject.file)]:
            return [max(named, key=lambda table: len(table.name))]
        with suppress(CqlError):
            names = set(map(normalized, load_object(reject.data)))
            return [t for t in tables if {normalized(c.name) for c in t.current.partition_key} <= names]
        return tables

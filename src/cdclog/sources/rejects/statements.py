"""The statements in a reject: one of a script, or those of a statement record."""

from dataclasses import dataclass
from typing import Any

from cdclog.cql.parser.lexer import CqlError
from cdclog.sources.formats.json import JsonSplitter
from cdclog.sources.rejects.outline import Edits, Outline
from cdclog.sources.rejects.stored import Reject
from cdclog.sources.splits import Content, Layout
from cdclog.sources.statements.percent_markers import translate


@dataclass(frozen=True)
class Statements:
    layout: Layout
    outlines: list[Outline]  # none if it is no statement record at all
    record: dict[str, Any] | None = None

    @property
    def is_valid(self) -> bool:
        return bool(self.outlines) and all(outline.is_valid for outline in self.outlines)

    def edited(self, edits: list[Edits], record: dict[str, Any] | None = None) -> str:
        """With each outline's edits, and without comments. `record` stands in for the other fields."""
        if not (record := record or self.record):
            return self.outlines[0].edited(edits[0])[0]
        entries = []
        for entry, outline, own in zip(entries_of(record), self.outlines, edits, strict=True):
            cql, values = outline.edited(own)
            if cql.strip():
                entries.append(entry | {"cql": cql} | ({"values": values} if "values" in entry else {}))
        return JsonSplitter(self.layout).dump(record | {"batch": entries} if is_batch(record) else entries[0])


def statements_of(reject: Reject, layout: Layout) -> Statements:
    keyspace = reject.keyspace
    if layout.content is Content.CQL:
        return Statements(layout, [Outline(reject.text, [], keyspace)])
    try:
        record = JsonSplitter(layout).load(reject.data)
    except CqlError:
        return Statements(layout, [])
    keyspace = own if type(own := record.get("keyspace")) is str else keyspace
    return Statements(layout, [_outline(entry, keyspace) for entry in entries_of(record)], record)


def is_batch(record: dict[str, Any]) -> bool:
    return record.get("cql") is None and isinstance(record.get("batch"), list)


def entries_of(record: dict[str, Any]) -> list[dict[str, Any]]:
    if not is_batch(record):
        return [record]
    return [entry if isinstance(entry, dict) else {"cql": entry} for entry in record["batch"]]


def _outline(entry: dict[str, Any], keyspace: str | None) -> Outline:
    cql, values = entry.get("cql"), entry.get("values")
    cql = cql if isinstance(cql, str) else ""
    try:
        if isinstance(values, list | dict | None):
            translation = translate(cql, values or [])
            return Outline(translation.cql, translation.values, keyspace)
    except CqlError:
        pass
    outline = Outline(cql, [], keyspace)
    outline.is_valid = False
    return outline

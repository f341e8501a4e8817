"""Takes the values of excluded columns and ignored tables out of a reject's text and cause."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from cdclog.cql.parser.lexer import CqlError
from cdclog.cql.types import quoted
from cdclog.cql.values import json_values
from cdclog.sources.formats import parquet
from cdclog.sources.formats.csv import CsvSplitter
from cdclog.sources.formats.json import JsonSplitter, dump
from cdclog.sources.rejects.causes import masked
from cdclog.sources.rejects.exclusions import Exclusions, TableExclusions, mentions
from cdclog.sources.rejects.outline import Edits, Outline, Write
from cdclog.sources.rejects.statements import Statements, entries_of, is_batch, statements_of
from cdclog.sources.rejects.stored import Omission, Reject
from cdclog.sources.splits import Content, Layout
from cdclog.sources.statements.record_fields import VERDICT_FIELDS
from cdclog.sources.tabular.raw_batch import TABLE_FIELD

_RECORD_FIELDS = ("cql", "values", "keyspace", "timestamp", *VERDICT_FIELDS)
_NAME = r'(?:\w+|\\?"[^"\\]+\\?")'
# Also in what seems to be a string, as an unclosed quote swallows the statements after it.
_WRITTEN_TO = re.compile(
    rf"\b(?:insert\s+into|update|from)\s+((?:{_NAME}\s*\.\s*)?{_NAME})\s*(?:\(|(?:json|set|using|where)\b)",
    re.IGNORECASE,
)
_STARTS_WELL = re.compile(r"\s*(?:\{|(?:insert|update|delete|begin)\b)", re.IGNORECASE)


class _UnclearError(Exception):
    """No part of the record is known to be safe."""


class _IgnoredError(Exception):
    """All of the record is for tables that are ignored."""


def redacted(reject: Reject, layout: Layout | None, exclusions: Exclusions) -> Reject:
    """`layout` is None if that is not known. To redact a reject again changes nothing."""
    if reject.withheld or not exclusions.tables:
        return reject
    if not reject.text:
        return replace(reject, cause=about_file(reject.cause, layout.table if layout else None, exclusions))
    try:
        return _Redaction(reject, exclusions).apply(layout)
    except _IgnoredError:
        cause = "this is for a table that is ignored, so what is wrong with it is withheld"
    except (_UnclearError, RecursionError):
        # Such causes are about syntax, so their small numbers are counts.
        words = [
            word for word in re.findall(r"\w{3,}", reject.text) if word.lower() not in exclusions.known_names
        ]
        cause = masked(reject.cause, " ".join(words), " ".join(exclusions.known_names))
        cause += " (its text is withheld, as it may hold a value that is not to be stored)"
    return replace(reject, cause=cause, text="", row=None, withheld=True)


def about_file(message: str, table: str | None, exclusions: Exclusions) -> str:
    """A message about a whole file may quote any of its cells."""
    tables = [exclusions.of_table(table)] if table else exclusions.tables
    is_exposed = any(own is None or own.is_ignored or own.excluded for own in tables)
    return masked(message, kept=" ".join(exclusions.known_names)) if is_exposed else message


@dataclass
class _Redaction:
    reject: Reject
    exclusions: Exclusions
    omitted: list[Omission] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)  # text

    def apply(self, layout: Layout | None) -> Reject:
        reject = self.reject
        if layout is None:
            raise _UnclearError
        if layout.content in (Content.CQL, Content.STATEMENTS):
            text = self._statements(statements_of(reject, layout))
        else:
            text = self._csv(layout) if layout.columns else self._json(layout)
        if text == reject.text:
            return reject
        omitted = tuple(dict.fromkeys([*reject.omitted, *self.omitted]))
        return replace(self.reject, text=text, cause=self._cause(text), omitted=omitted)

    def _cause(self, text: str) -> str:
        cause = self.reject.cause
        for _, column in self.omitted:
            if column and re.match(rf"(?:column )?(?:cdc\$deleted_elements_)?{re.escape(column)}:", cause):
                return f"column {column}: its value is not valid, and is withheld"
        names = " ".join(column for _, column in self.omitted if column)
        return masked(cause, " ".join(self.removed), f"{text} {names}")

    def _table(self, name: str | None, columns: Collection[str] = ()) -> TableExclusions:
        if not name or (own := self.exclusions.of_table(name, columns)) is None:
            raise _UnclearError
        return own

    def _omit(self, own: TableExclusions, column: str | None, value: Any) -> None:
        self.omitted.append((own.name, column))
        self.removed.append(str(value))

    def _unparsed(self, tables: list[str]) -> str:
        """A record that names its columns stays whole, if it cannot hold what is to go. Otherwise it goes."""
        text = self.reject.text
        named = [self.exclusions.of_table(name) for name in tables]
        if not named or not all(own is not None and own.table for own in named):
            named = [*named, *self.exclusions.tables]
        # Its name alone shows that a table's write may be in there.
        named += (own for own in self.exclusions.tables if own.table and _has_word(text, own.table.name))
        if any(own is None or own.may_be_in(text) for own in named):
            raise _UnclearError
        return text

    def _csv(self, layout: Layout) -> str:
        reject, own, splitter = self.reject, self._table(layout.table), CsvSplitter(layout)
        if own.is_ignored:
            raise _IgnoredError
        hidden = [own.hidden(name) for name in layout.columns]
        if not own.excluded and not any(hidden):
            return reject.text
        if not splitter.is_well_formed(reject.data):
            raise _UnclearError
        data, null = reject.data, (reject.options.null_marker or "").encode()
        for name, column, cell in reversed(
            list(zip(layout.columns, hidden, splitter.fields(data), strict=True))
        ):
            if cell[1].strip() in (b"", b'""', null) or not (column or (own.excluded and not name)):
                continue
            if column:
                self._omit(own, column, cell[1].decode(errors="replace"))
            elif not layout.skips_unnamed:  # Its fields may have shifted.
                raise _UnclearError
            data = data[: cell.start(1)] + null + data[cell.end(1) :]
        return data.decode(errors="surrogateescape")

    def _json(self, layout: Layout) -> str:
        reject, splitter = self.reject, JsonSplitter(layout)
        try:
            node = splitter.load(reject.data)
        except CqlError:
            named = re.findall(r'"cdc\$table"\s*:\s*"([^"]*)"', reject.text)
            return self._unparsed([*named, layout.table] if layout.table else named)
        if not (table := node.get(TABLE_FIELD) or layout.table):
            return self._unparsed([])
        if (own := self._table(str(table), node)).is_ignored:
            raise _IgnoredError
        if len(kept := self._members(own, node)) == len(node):
            return reject.text
        if reject.row:
            self.reject = replace(
                reject, row=parquet.to_file(parquet.from_file(reject.row).select(list(kept)))
            )
        return splitter.dump(kept)

    def _members(self, own: TableExclusions, node: dict[str, Any]) -> dict[str, Any]:
        kept, columns = {}, own.table.current.by_name if own.table else {}
        for key, value in node.items():
            # An unknown field may hold a whole row.
            is_nest = isinstance(value, dict | list) and json_values.name_of(key) not in columns
            is_nest = is_nest and not key.startswith("cdc$")
            has_row = is_nest and any(mentions(str(value), name) for name in own.excluded | own.dropped)
            if column := own.hidden(key) or (key if has_row else None):
                self._omit(own, column, value)
            else:
                kept[key] = value
        return kept

    def _statements(self, statements: Statements) -> str:
        reject = self.reject
        if not statements.is_valid:
            keyspace = None if statements.record else reject.keyspace
            names = [re.sub(r'[\s"\\]', "", name) for name in _WRITTEN_TO.findall(reject.text)]
            names = [f"{keyspace}.{name}" if keyspace and "." not in name else name for name in names]
            names += (write.table for outline in statements.outlines for write in outline.writes)
            return self._unparsed(names if _STARTS_WELL.match(reject.text) else [])
        tables = [self._table(write.table) for outline in statements.outlines for write in outline.writes]
        if tables and all(own.is_ignored for own in tables):
            raise _IgnoredError
        edits = [
            {span: new for write in outline.writes for span, new in self._write(outline, write).items()}
            for outline in statements.outlines
        ]
        is_exposed = any(edits) or any(own.excluded for own in tables)
        record = statements.record and self._other_fields(statements.record, is_exposed)
        if not any(edits) and record == statements.record:
            return reject.text
        return statements.edited(edits, record)

    def _other_fields(self, record: dict[str, Any], is_exposed: bool) -> dict[str, Any]:
        """An outbox's own fields may repeat any value. Their names stay, as a misspelt one is an error."""
        wanted = (*_RECORD_FIELDS, self.reject.options.timestamp_column)
        names = [own.table.name for own in self.exclusions.tables if own.table]

        def emptied(node: dict[str, Any]) -> dict[str, Any]:
            others = {key: value for key, value in node.items() if key not in wanted and value is not None}
            if not (is_exposed or any(_has_word(str(others), name) for name in names)):
                return node
            self.removed += map(str, others.values())
            return node | dict.fromkeys(others)

        if not is_batch(record):
            return emptied(record)
        entries = zip(record["batch"], entries_of(record), strict=True)
        batch = [emptied(entry) if entry is given else given for given, entry in entries]
        return emptied(record | {"batch": None}) | {"batch": batch}

    def _write(self, outline: Outline, write: Write) -> Edits:
        own, edits = self._table(write.table, [part.column for part in write.parts]), Edits()
        if own.is_ignored:
            self._omit(own, None, outline.text(write.tokens))
            return {write.tokens: ("", [])}
        if write.document and (own or not own.table):
            return self._document(own, outline, write.document)
        for clause, name, span in write.parts:
            new = {"values": "null", "delete": quoted(name)}.get(clause, f"{quoted(name)} = null")
            text, values = outline.text(span)
            if (column := own.hidden(name)) and text.strip() != new:
                self._omit(own, column, f"{text} {values}")
                edits[span] = new, []
        return edits

    def _document(self, own: TableExclusions, outline: Outline, span: range) -> Edits:
        try:
            node = json_values.load(outline.string(span) or "")
        except ValueError:
            node = None
        if not isinstance(node, dict):
            self._unparsed([own.name])
            return {}
        if len(kept := self._members(self._table(own.name, node), node)) == len(node):
            return {}
        is_bound = bool(outline.text(span)[1])
        return {span: ("?", [dump(kept)]) if is_bound else ("'" + dump(kept).replace("'", "''") + "'", [])}


def _has_word(text: str, word: str) -> bool:
    return bool(re.search(rf"\b{re.escape(word)}\b", text, re.IGNORECASE))

"""Takes an erased partition's writes out of a reject, whatever is wrong with its other values."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cdclog.cql import types
from cdclog.cql.parser import syntax
from cdclog.cql.parser.lexer import CqlError
from cdclog.cql.parser.statements import parse
from cdclog.cql.parser.token_stream import Bindings, TokenStream
from cdclog.cql.schema.model import Column, Schema, Table
from cdclog.cql.types import Value
from cdclog.cql.values import json_values
from cdclog.cql.values.evaluator import Evaluator, Scope
from cdclog.engine.mutation_schema import plain_type
from cdclog.engine.ring.tokens import partition_keys
from cdclog.sources.bad_records import BadRecords
from cdclog.sources.formats import parquet
from cdclog.sources.formats.csv import CsvSplitter
from cdclog.sources.formats.json import JsonSplitter
from cdclog.sources.registry import FILES, source_name
from cdclog.sources.rejects.causes import masked
from cdclog.sources.rejects.outline import Edits, Outline, Write
from cdclog.sources.rejects.statements import entries_of, statements_of
from cdclog.sources.rejects.stored import Reject
from cdclog.sources.splits import Content, Layout, Notation, Split, SplitInput
from cdclog.sources.tabular.mutation_builder import MutationBuilder
from cdclog.sources.tabular.raw_batch import TABLE_FIELD, Cells, RawBatch, normalized
from cdclog.sources.tabular.text_values import ValueParser

_MEMBER = re.compile(r'("(?:[^"\\]|\\.)*")\s*:\s*("(?:[^"\\]|\\.)*"|[-+.\w]+(?=\s*[,}]))')
_RECORD_FIELDS = ("cql", "batch", "values", "keyspace", "timestamp", "applied", "[applied]")


class Verdict(NamedTuple):
    kept: Reject | None
    is_unsure: bool = False  # what is kept may be the partition's, as its key or its table cannot be read


@dataclass(frozen=True)
class Erasure:
    schema: Schema
    table: Table
    is_erased: Callable[[bytes], bool]  # takes a serialized partition key

    def apply(self, reject: Reject, layout: Layout | None) -> Verdict:
        if not reject.text:
            return Verdict(reject)
        if layout is None:
            return Verdict(reject, is_unsure=True)
        if layout.content in (Content.CQL, Content.STATEMENTS):
            return self._statements(reject, layout)
        found = self._csv(reject, layout) if layout.columns else self._json(reject, layout)
        return Verdict(None) if found else Verdict(reject, found is None)

    # Below, None means that it cannot be told.

    def _is_table(self, name: str | None) -> bool | None:
        found = self.schema.named(name) if name else []
        if found and self.table.id not in {table.id for table in found}:
            return False
        return True if len(found) == 1 else None

    def _verdict(self, table: str | None, keys: Callable[[], list[bytes] | None]) -> bool | None:
        if (is_table := self._is_table(table)) is False:
            return False
        if (found := keys()) is None:
            return None
        return any(map(self.is_erased, found)) and is_table

    @cached_property
    def _key(self) -> list[Column]:
        return self.table.current.partition_key

    def _column(self, given: str) -> Column | None:
        """Of the partition key, by any name that it has had."""
        if given in (columns := self.table.current.by_name):
            return columns[given] if columns[given] in self._key else None
        for version in reversed(self.table.versions):
            for column, then in zip(self._key, version.partition_key, strict=True):
                if normalized(then.name) == normalized(given):
                    return column
        return None

    def _serialized(self, columns: list[pa.Array]) -> list[bytes] | None:
        if any(column.null_count for column in columns):
            return None
        return list(partition_keys(columns, [column.type for column in self._key]).to_pylist())

    def _row_key(self, reject: Reject, layout: Layout, given: dict[str, Cells]) -> list[bytes] | None:
        cells = {column.name: own for name, own in given.items() if (column := self._column(name))}
        split, one = Split(SplitInput(reject.file, layout), 1), np.zeros(1, np.int64)
        raw = RawBatch(split, self.table, cells, one, one, lambda _: b"", lambda *_: (1, 1))
        builder = MutationBuilder(raw, reject.options.null_marker, set())
        columns = [builder.read(column.name, types.logged_type(column.type)) for column in self._key]
        if builder.parser.is_cqlsh:  # It writes empty text like null.
            columns = [own.fill_null("") if pa.types.is_string(own.type) else own for own in columns]
        return None if raw.errors else self._serialized(columns)

    def _csv(self, reject: Reject, layout: Layout) -> bool | None:
        places = [n for n, name in enumerate(layout.columns) if self._column(name)]
        fields = CsvSplitter(layout).fields(reject.data)

        def keys() -> list[bytes] | None:
            if not places or len(fields) <= places[-1]:
                return None
            # A record of the key alone, and of one more field so that it is never taken for a blank line.
            own = replace(layout, columns=(*(layout.columns[n] for n in places), "-"), header="")
            text = layout.delimiter.encode().join([*(fields[n][1] for n in places), b"-"])
            split, null = Split(SplitInput(reject.file, own), 1), reject.options.null_marker
            raw = CsvSplitter(own).raw_batch(split, text, self.table, null, BadRecords())
            return self._row_key(reject, layout, raw.cells) if len(raw) == 1 else None

        found = self._verdict(layout.table, keys)
        # After a field too many or too few, those of the key may have shifted.
        is_placed = places == list(range(len(places))) or CsvSplitter(layout).is_well_formed(reject.data)
        return (
            None if found is False and not is_placed and self._is_table(layout.table) is not False else found
        )

    def _json(self, reject: Reject, layout: Layout) -> bool | None:
        try:
            node = JsonSplitter(layout).load(reject.data)
        except CqlError:
            node = _legible_members(reject.text)

        def keys() -> list[bytes] | None:
            if source_name(layout.format) != FILES:
                return self._wire_key(node)
            if not reject.row:
                return self._row_key(reject, layout, {name: [value] for name, value in node.items()})
            row = parquet.from_file(reject.row)
            return self._row_key(reject, layout, {name: row[name].chunk(0) for name in row.column_names})

        return self._verdict(str(node.get(TABLE_FIELD) or layout.table or ""), keys)

    def _wire_key(self, node: dict[str, Any]) -> list[bytes] | None:
        """A cluster's row is stored as it came, in hex."""
        cells = {self._column(name): value for name, value in node.items()}
        if not all(cells.get(column) for column in self._key):
            return None
        columns = [pa.array([bytes.fromhex(cells[column][2:])]) for column in self._key]
        return list(partition_keys(columns, [types.BLOB] * len(columns)).to_pylist())

    def _statements(self, reject: Reject, layout: Layout) -> Verdict:
        statements = statements_of(reject, layout)
        outlines = statements.outlines
        if not outlines and isinstance(cql := _legible_members(reject.text).get("cql"), str):
            outlines = [Outline(cql, [], reject.keyspace)]
        found = [[(w, self._writes_to(reject, o, w)) for w in o.writes] for o in outlines]
        verdicts = [verdict for own in found for _, verdict in own]
        is_unsure = None in verdicts or not verdicts
        if not any(verdicts):
            # Past an unclosed quote there may be more statements.
            may_have_more = not (statements.outlines and all(outline.is_whole for outline in outlines))
            name = re.compile(rf"\b{re.escape(self.table.name)}\b", re.IGNORECASE)
            own = sum(self._is_table(write.table) is True for writes in found for write, _ in writes)
            return Verdict(reject, is_unsure or (may_have_more and len(name.findall(reject.text)) > own))
        # A record's other fields may repeat any of its values.
        nodes = [statements.record, *entries_of(statements.record)] if statements.record else []
        known = {*_RECORD_FIELDS, reject.options.timestamp_column}
        if all(verdicts) or not statements.is_valid or any(node.keys() - known for node in nodes):
            return Verdict(None)
        edits: list[Edits] = [{write.tokens: ("", []) for write, verdict in own if verdict} for own in found]
        text = statements.edited(edits)
        return Verdict(replace(reject, text=text, cause=masked(reject.cause, reject.text, text)), is_unsure)

    def _writes_to(self, reject: Reject, outline: Outline, write: Write) -> bool | None:
        def keys() -> list[bytes] | None:
            options: dict[Column, list[Value]] = {}
            for column, value in self._key_values(reject, outline, write):
                options.setdefault(column, []).append(value)
            if len(options) < len(self._key):
                return None
            values = zip(*product(*(options[column] for column in self._key)), strict=True)
            return self._serialized(
                [pa.array(own, plain_type(c.type)) for own, c in zip(values, self._key, strict=True)]
            )

        return self._verdict(write.table, keys)

    def _key_values(self, reject: Reject, outline: Outline, write: Write) -> Iterator[tuple[Column, Value]]:
        """Those that can be read, each on its own."""
        scalar = ValueParser(notation=Notation(reject.options.date_order)).scalar
        evaluator = Evaluator([], 0, (), scalar, scope=Scope(self.schema, self.table, lambda *_: 0))
        if write.document:
            try:
                document = json_values.load(text := outline.string(write.document) or "", first_wins=True)
            except ValueError:
                document = _legible_members(text)
            for name, node in document.items() if isinstance(document, dict) else ():
                if column := self._column(json_values.name_of(name)):
                    with suppress(ValueError):
                        yield column, evaluator.from_json(node, column.type)
        for clause, name, span in write.parts:
            if clause in ("values", "where") and (column := self._column(name)):
                text, values = outline.text(span)
                for term in _terms(text if clause == "where" else f"k = {text}", values):
                    with suppress(CqlError):
                        if (value := evaluator.value(term, column.type)) is not None:
                            yield column, value


def _terms(relation: str, values: list[Any]) -> list[syntax.Term]:
    """The values that it allows its column, if it lists them."""
    with suppress(CqlError):
        parsed = parse(TokenStream(f"DELETE FROM t WHERE {relation}", Bindings(values)))
        if isinstance(parsed, syntax.Delete) and parsed.where[0].operator in ("=", "in"):
            return [option[0] for option in parsed.where[0].options]
    return []


def _legible_members(broken: str) -> dict[str, Any]:
    """The first scalar of each name in what is no JSON."""
    found: dict[str, Any] = {}
    for name, value in _MEMBER.findall(broken):
        with suppress(ValueError):
            found.setdefault(json_values.load(name), json_values.load(value))
    return found

"""Finds a file's format, content, table and notation, where the options leave them open."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import PurePosixPath
from typing import IO, Any

from cdclog.cql.parser.lexer import CqlError
from cdclog.cql.parser.splitter import skip_gap
from cdclog.cql.parser.statements import VERBS
from cdclog.cql.schema.model import LOG_SUFFIX, Schema, Table
from cdclog.cql.types import parts
from cdclog.decoding import BOM
from cdclog.engine import log_schema
from cdclog.errors import InputError
from cdclog.options import RunOptions
from cdclog.sources.bad_records import FileError
from cdclog.sources.files.notations import cues, find_notations
from cdclog.sources.files.sampling import matching_lines
from cdclog.sources.formats import parquet
from cdclog.sources.formats.csv import CQLSH, CsvSplitter
from cdclog.sources.formats.csv_dialect import ESCAPES, OPEN_QUOTES, check_open_quotes, dialect_of
from cdclog.sources.formats.csv_layout import CsvHead
from cdclog.sources.formats.json import JsonSplitter, framing_of
from cdclog.sources.splits import Content, Layout, Notation, Offset
from cdclog.sources.tabular.notation import NotationFinder
from cdclog.sources.tabular.raw_batch import TABLE_FIELD, ColumnResolver, check_table, content_of, normalized

_HEAD_BYTES = 2**20
_SAMPLED_RECORDS = 1000
_STATEMENT_START = re.compile(rb"(?:%b)(?:[\s;]|/\*|\Z)" % "|".join(VERBS).encode(), re.IGNORECASE)
_PARQUET_START = parquet.MAGIC + b"\x15"
_OTHER_FILES = {
    b"PK\x03\x04": "a zip file or a spreadsheet: save it as CSV",
    b"BZh9": "a bzip2 file: use gzip or zstd",
    b"\xfd7zXZ": "an xz file: use gzip or zstd",
    _PARQUET_START: "a Parquet file, not text",
}
# A header with a rule under it, in one column or in several, or a row under EXPAND ON.
_GRID = re.compile(
    rb"^(?:.*\|.*\r?\n[ |:]*-+[ :]*[+|][-+|: ]*| \S+ *\r?\n-{3,}|@ Row 1\r?\n-[-+]*)\r?$", re.MULTILINE
)
_GRID_HINT = (
    "this is a table as cqlsh prints it, in which null, spaces and '|' cannot be told from text: "
    "export with COPY ... TO 'FILE' WITH HEADER = true, with SELECT JSON, or with dsbulk unload"
)


def detect(name: str, stream: IO[bytes], schema: Schema, options: RunOptions) -> tuple[Layout, list[str]]:
    """The file's layout, and warnings about what was assumed, and what the file lacks or has lost."""
    stream.seek(0)
    detector = _Detector(name, stream, stream.read(_HEAD_BYTES), schema, options)
    layout = detector.layout()
    if layout.table:
        table = schema.tables[layout.table]
        check_table(table, layout.content)
        detector.warnings += _loss_warnings(layout, table, options)
    return layout, detector.warnings


def check_is_text(head: bytes) -> None:
    for magic, what in _OTHER_FILES.items():
        if head.startswith(magic):
            raise FileError(f"this is {what}")
    if b"\0" in head[:4]:
        raise FileError("this is not UTF-8 text")


@dataclass
class _Detector:
    name: str
    stream: IO[bytes]
    head: bytes
    schema: Schema
    options: RunOptions
    warnings: list[str] = field(default_factory=list)

    def layout(self) -> Layout:
        layout = self._structure()
        if layout.content in (Content.CQL, Content.STATEMENTS):
            return layout
        if self.options.columns and not layout.columns:
            self._warn(1, "--columns is for CSV, so this file is read by the names that it has")
        return self._with_notation(layout)

    def _warn(self, line: int, message: str) -> None:
        self.warnings.append(f"{self.name}:{line}: {message}")

    def _structure(self) -> Layout:
        head, given = self.head, self.options.format
        if given == "parquet" or (not given and head.startswith(_PARQUET_START)):
            return self._parquet()
        check_is_text(head)
        if given == "cql" or not head.removeprefix(BOM).strip(b' \t\r\n,;|"'):
            return Layout()
        suffixes = set(PurePosixPath(self.name.lower()).suffixes)
        framing = framing_of(head) or ("lines" if suffixes & {".jsonl", ".ndjson"} else None)
        if given in ("json", "dsbulk-json", "statements") or (framing and not given):
            return self._json(framing or "lines")
        if given:
            return self._csv()

        is_named_csv, begin = bool(suffixes & {".csv", ".tsv"}), skip_gap(head, 0)
        starts_like_cql = begin == len(head) or _STATEMENT_START.match(head, begin)
        is_like_cql = starts_like_cql and b";" in head
        if not is_named_csv and (".cql" in suffixes or is_like_cql):
            return Layout()
        grid = _GRID.search(b"\n".join(line[:4096] for line in head.splitlines()[:8]))
        if grid and not grid.string.count(b'"', 0, grid.end()) % 2:  # Otherwise it is in a quoted field.
            raise FileError(_GRID_HINT, grid.string.count(b"\n", 0, grid.start()) + 1)
        is_told = is_named_csv or self.options.columns or self.options.delimiter or self.options.header
        try:
            layout = self._csv()
            if is_told or layout.header or not (starts_like_cql or len(layout.columns) < 2):
                return layout
        except InputError:
            if (is_told and not is_like_cql) or b"cdc$" in head[:4096].lower():
                raise
        self.warnings.clear()
        return Layout()  # The CQL reader will say what is wrong with it.

    def _csv(self) -> Layout:
        options = self.options
        if options.format == "tsv":
            options = replace(options, delimiter=options.delimiter or "\t")
        layout = CsvHead(self.head, self._table(), options, self._warn).layout()
        return replace(layout, format=self.options.format or "csv")

    def _json(self, framing: str) -> Layout:
        layout, given = Layout(Content.ROWS, "json", framing=framing), self.options.format
        nodes = list(_sample(layout, self.head))
        if given == "statements" or (not given and self._are_statements(nodes)):
            return replace(layout, content=Content.STATEMENTS, format="statements")
        keys = {key for node in nodes for key in node}
        marks_ends = log_schema.END_OF_BATCH in map(normalized, keys)
        layout = replace(layout, content=content_of(keys), marks_ends=marks_ends)
        if not nodes or (TABLE_FIELD in keys and not self.options.table):
            return layout
        return replace(layout, table=self._table().full_name)

    def _are_statements(self, nodes: list[dict[str, Any]]) -> bool:
        """Whether a record has a statement's field, which is no column."""
        if not nodes:
            return b'"cql"' in self.head
        named = self.schema.named(self.options.table or "")
        if any("cql" in node for node in nodes):
            return not any("cql" in table.current.by_name for table in named)
        is_a_column = any("batch" in table.current.by_name for table in named or self.schema.tables.values())
        return not is_a_column and any(isinstance(node.get("batch"), list) for node in nodes)

    def _parquet(self) -> Layout:
        given = parquet.column_names(self.stream)
        resolver = ColumnResolver(self._table(), content_of(given), self.options)
        try:
            self.warnings += resolver.check_complete(names := resolver.resolve(given))
        except ValueError as error:
            raise FileError(str(error)) from None
        table = resolver.table.full_name
        return Layout(resolver.content, "parquet", table, marks_ends=log_schema.END_OF_BATCH in names)

    def _table(self) -> Table:
        if not self.schema.tables:
            raise InputError(f"{self.name}: no table is defined yet: give --schema")
        if self.options.table:
            return self.schema.find(self.options.table)
        for name in filter(self._is_named_for, self.schema.passed_over.get("table", ())):
            self.schema.check_modelled(name)
        tables = list(self.schema.tables.values())
        named = [table for table in tables if self._is_named_for(table.full_name)]
        for candidates in (named, tables, [t for t in tables if t.log_version]):
            if len(candidates) == 1:
                return candidates[0]
        raise InputError(
            f"{self.name}: which table is this for? Give --table, or put it in a folder named keyspace.table"
        )

    def _is_named_for(self, table: str) -> bool:
        return bool(re.search(rf"/{re.escape(table)}(?:{LOG_SUFFIX})?(?!\w)", self.name))

    def _stream_ids(self, layout: Layout) -> Iterator[str]:
        if not layout.columns:
            nodes = _sample(layout, self.head)
            return (
                str(node[key]) for node in nodes for key in node if normalized(key) == log_schema.STREAM_ID
            )
        splitter, index = (
            CsvSplitter(replace(layout, format="dsbulk")),
            layout.columns.index(log_schema.STREAM_ID),
        )
        rows = map(splitter.cells, self.head[layout.body :].splitlines()[:_SAMPLED_RECORDS])
        return (row[index] for row in rows if len(row) == len(layout.columns) and row[index])

    def _with_notation(self, layout: Layout) -> Layout:
        """And with its dialect, as one pass over the text serves both."""
        options, is_text = self.options, layout.format != "parquet"
        tables = [self.schema.tables[layout.table]] if layout.table else self.schema.tables.values()
        resolvers = [ColumnResolver(table, layout.content, options) for table in tables]
        is_base64 = options.format in ("dsbulk", "dsbulk-json")
        if layout.content is Content.LOG and is_text:  # Its stream ids show how it writes blobs.
            is_base64 = next(self._stream_ids(layout), "").endswith("==")
        notation = Notation(options.date_order, options.decimal_mark, "base64" if is_base64 else None)
        layout = replace(layout, notation=notation)

        escapes, wanted = ESCAPES if layout.columns and not options.format else (), cues(layout, resolvers)
        quotes = OPEN_QUOTES if escapes and layout.delimiter == "\t" else ()
        found = matching_lines(self.stream, layout.body, (*escapes, *quotes, *wanted) if is_text else ())
        check_open_quotes(layout, [found[pattern] for pattern in quotes], self._warn)
        is_dsbulk = not options.format and bool(re.match(r"output-\d+\.", PurePosixPath(self.name).name))
        if escapes:
            lines = {number: line for pattern in escapes for number, line in found[pattern].items()}
            is_default_order = list(layout.columns) == resolvers[0].default_order
            dialect = dialect_of(
                layout, self.head, lines, is_dsbulk or is_base64, is_default_order, self._warn
            )
            layout = replace(layout, format=dialect)
        finder = NotationFinder(notation, self._warn, is_dsbulk or layout.format == "dsbulk")
        has_cue = any(not is_text or found[pattern] for pattern in wanted)
        return replace(layout, notations=find_notations(self.stream, layout, resolvers, finder, has_cue))


def _sample(layout: Layout, head: bytes) -> Iterator[dict[str, Any]]:
    splitter = JsonSplitter(layout)
    for _, _, record in islice(splitter.records(Offset(), head), _SAMPLED_RECORDS):
        with suppress(CqlError):  # The reader reports it.
            yield splitter.load(record)


def _loss_warnings(layout: Layout, table: Table, options: RunOptions) -> list[str]:
    type_names = [str(column.type) for column in table.current.columns]
    has_floats = any(str(p) in ("float", "double") for c in table.current.columns for p in parts(c.type))
    warnings = []
    if layout.format in CQLSH and has_floats:
        warnings.append("cqlsh's CSV rounds floats and doubles, so their last digits may be lost")
    if layout.format in CQLSH and {"text", "ascii"} & set(type_names) and not options.null_marker:
        warnings.append("cqlsh's CSV writes empty text like null, so any that it held is read as null")
    if layout.format == "json" and layout.content is Content.LOG and not layout.notation.blobs and has_floats:
        warnings.append("SELECT JSON writes NaN and infinities as null, so any that it held are lost")
    if layout.content is Content.LOG and not layout.marks_ends:
        warnings.append("an export has no cdc$end_of_batch, so an incomplete CDC batch cannot be noticed")
    if options.snapshot and layout.content is Content.ROWS and any(s.startswith("list<") for s in type_names):
        warnings.append(
            "a snapshot has no list keys, so a logged change to one of its elements cannot find it"
        )
    return warnings

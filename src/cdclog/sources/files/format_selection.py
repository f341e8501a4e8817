"""Detects a file's format, content and table from its name and first bytes."""

import re
from collections.abc import Iterable
from dataclasses import replace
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
from cdclog.sources.formats import parquet
from cdclog.sources.formats.csv import CQLSH
from cdclog.sources.formats.csv_dialect import csv_layout
from cdclog.sources.formats.json import JsonSplitter, framing_of
from cdclog.sources.splits import Content, Layout, Offset
from cdclog.sources.tabular.raw_batch import TABLE_FIELD, ColumnResolver, check_table, content_of, normalized

_HEAD_BYTES = 2**20
_SAMPLED_RECORDS = 1000
_STATEMENT_START = re.compile(rb"(?:%b)(?:[\s;]|/\*|\Z)" % "|".join(VERBS).encode(), re.IGNORECASE)
_OTHER_FILES = {
    b"PK\x03\x04": "a zip file or a spreadsheet: save it as CSV",
    b"BZh9": "a bzip2 file: use gzip or zstd",
    b"\xfd7zXZ": "an xz file: use gzip or zstd",
}


def detect(name: str, stream: IO[bytes], schema: Schema, options: RunOptions) -> tuple[Layout, list[str]]:
    """The file's layout, and warnings about what it lacks or has lost."""
    stream.seek(0)
    head = stream.read(_HEAD_BYTES)
    if options.format == "parquet" or (head.startswith(parquet.MAGIC) and b"\x15" in head[4:5]):
        layout, warnings = _parquet(name, stream, schema, options)
    else:
        layout, warnings = _text(name, head, schema, options)
    if layout.table:
        table = schema.tables[layout.table]
        check_table(table, layout.content)
        warnings += _loss_warnings(layout, table, options)
    return layout, warnings


def check_is_text(head: bytes) -> None:
    for magic, what in _OTHER_FILES.items():
        if head.startswith(magic):
            raise FileError(f"this is {what}")
    if b"\0" in head[:4]:
        raise FileError("this is not UTF-8 text")


def _text(name: str, head: bytes, schema: Schema, options: RunOptions) -> tuple[Layout, list[str]]:
    check_is_text(head)
    suffixes = set(PurePosixPath(name.lower()).suffixes)
    if options.format == "cql" or not head.removeprefix(BOM).strip(b' \t\r\n,;"'):
        return Layout(), []
    framing = framing_of(head) or ("lines" if suffixes & {".jsonl", ".ndjson"} else None)
    if options.format in ("json", "statements") or (framing and not options.format):
        return _json(name, head, framing or "lines", schema, options)

    is_named_csv = bool(options.format or suffixes & {".csv", ".tsv"})
    begin = skip_gap(head, 0)
    starts_like_cql = begin == len(head) or _STATEMENT_START.match(head, begin)
    if not is_named_csv and (".cql" in suffixes or (starts_like_cql and b";" in head)):
        return Layout(), []
    try:
        layout, warnings = csv_layout(name, head, _table(name, schema, options), options)
    except InputError:
        if (is_named_csv and not (starts_like_cql and b";" in head)) or b"cdc$" in head[:4096].lower():
            raise
        return Layout(), []  # The CQL reader will say what is wrong with it.
    is_doubtful = not is_named_csv and not layout.header and (starts_like_cql or len(layout.columns) < 2)
    return (Layout(), []) if is_doubtful else (layout, warnings)


def _json(
    name: str, head: bytes, framing: str, schema: Schema, options: RunOptions
) -> tuple[Layout, list[str]]:
    layout = Layout(Content.ROWS, "json", framing=framing)
    nodes = _sample(layout, head)
    keys = {key for node in nodes for key in node}
    has_statements = _are_statements(nodes, schema, options) if nodes else b'"cql"' in head
    if options.format == "statements" or (has_statements and not options.format):
        return replace(layout, content=Content.STATEMENTS, format="statements"), []
    ids = (str(node[key]) for node in nodes for key in node if normalized(key) == log_schema.STREAM_ID)
    is_dsbulk = bool(re.match(r"output-\d+\.json", PurePosixPath(name).name)) and b'"0x' not in head
    is_base64 = next(ids, "").endswith("==") or is_dsbulk
    marks_ends = log_schema.END_OF_BATCH in map(normalized, keys)
    layout = replace(layout, content=content_of(keys), base64=is_base64, marks_ends=marks_ends)
    if not nodes or (TABLE_FIELD in keys and not options.table):
        return layout, []
    return replace(layout, table=_table(name, schema, options).full_name), []


def _are_statements(nodes: list[dict[str, Any]], schema: Schema, options: RunOptions) -> bool:
    """Whether a record has a statement's field, which is no column."""
    named = schema.named(options.table or "")
    if any("cql" in node for node in nodes):
        return not any("cql" in table.current.by_name for table in named)
    is_a_column = any("batch" in table.current.by_name for table in named or schema.tables.values())
    return not is_a_column and any(isinstance(node.get("batch"), list) for node in nodes)


def _sample(layout: Layout, head: bytes) -> list[dict[str, Any]]:
    splitter, nodes = JsonSplitter(layout), []
    for _, _, record in islice(splitter.records(Offset(), head), _SAMPLED_RECORDS):
        try:
            nodes.append(splitter.load(record))
        except CqlError:
            continue  # The reader reports it.
    return nodes


def _parquet(name: str, stream: IO[bytes], schema: Schema, options: RunOptions) -> tuple[Layout, list[str]]:
    given = parquet.column_names(stream)
    resolver = ColumnResolver(_table(name, schema, options), content_of(given), options)
    try:
        warnings = resolver.check_complete(names := resolver.resolve(given))
    except ValueError as error:
        raise FileError(str(error)) from None
    table = resolver.table.full_name
    return Layout(resolver.content, "parquet", table, marks_ends=log_schema.END_OF_BATCH in names), warnings


def _table(name: str, schema: Schema, options: RunOptions) -> Table:
    if not schema.tables:
        raise InputError(f"{name}: no table is defined yet: give --schema")
    if options.table:
        return schema.find(options.table)
    tables = list(schema.tables.values())
    for candidates in (_named_in(name, tables), tables, [table for table in tables if table.log_version]):
        if len(candidates) == 1:
            return candidates[0]
    raise InputError(
        f"{name}: which table is this for? Give --table, or put it in a folder named keyspace.table"
    )


def _named_in(location: str, tables: Iterable[Table]) -> list[Table]:
    return [t for t in tables if re.search(rf"/{re.escape(t.full_name)}(?:{LOG_SUFFIX})?(?!\w)", location)]


def _loss_warnings(layout: Layout, table: Table, options: RunOptions) -> list[str]:
    type_names = [str(column.type) for column in table.current.columns]
    has_floats = any(str(p) in ("float", "double") for c in table.current.columns for p in parts(c.type))
    warnings = []
    if layout.format in CQLSH and has_floats:
        warnings.append("cqlsh's CSV rounds floats and doubles, so their last digits may be lost")
    if layout.format in CQLSH and {"text", "ascii"} & set(type_names) and not options.null_marker:
        warnings.append("cqlsh's CSV writes empty text like null, so any that it held is read as null")
    if layout.format == "json" and layout.content is Content.LOG and not layout.base64 and has_floats:
        warnings.append("SELECT JSON writes NaN and infinities as null, so any that it held are lost")
    if layout.content is Content.LOG and not layout.marks_ends:
        warnings.append("an export has no cdc$end_of_batch, so an incomplete CDC batch cannot be noticed")
    if options.snapshot and layout.content is Content.ROWS and any(s.startswith("list<") for s in type_names):
        warnings.append(
            "a snapshot has no list keys, so a logged change to one of its elements cannot find it"
        )
    return warnings

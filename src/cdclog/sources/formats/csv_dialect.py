"""Detects a CSV file's header, delimiter and dialect from its first bytes."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

from cdclog.cql.schema.model import Table
from cdclog.decoding import BOM
from cdclog.engine import log_schema
from cdclog.errors import suggestion
from cdclog.options import RunOptions
from cdclog.sources.bad_records import FileError
from cdclog.sources.formats.csv import DELIMITERS, CsvSplitter, unquoted
from cdclog.sources.splits import Content, Layout
from cdclog.sources.tabular.raw_batch import ColumnResolver, content_of

_TITLE_LINES = 20
_QUOTED = rb'"(?:[^"\\]|\\.)*"'
_HEX_ID, _BASE64_ID = r"0[xX][0-9a-fA-F]{32}", r"[A-Za-z0-9+/]{22}=="
# cqlsh's formatter escapes text, and its CSV writer then does again, except on Python 3.9.
_TWO_LAYERS = re.compile(rb'(?:[^\\]++|\\"|\\\\(?:\\\\|[nrt]|x[0-9a-f]{2}))*+')
_ONE_LAYER = re.compile(rb'(?:[^\\]++|\\["\\nrt]|\\x[0-9a-f]{2})*+')
_CQLSH_TIMESTAMP = re.compile(rb"\d \d\d:\d\d:\d\d\.\d{3}(?:\d{3})?[+-]\d{4}")


class _Line(NamedTuple):
    number: int
    begin: int
    end: int
    delimiter: str
    cells: list[str]


def csv_layout(name: str, head: bytes, table: Table, options: RunOptions) -> tuple[Layout, list[str]]:
    """The layout, and warnings. Raises FileError if the text is no CSV of this table."""
    lines = list(_first_lines(head))
    header = next((line for line in lines if _is_header(line, table, options)), None)
    if header and not any(_is_like_data(line, header) for line in lines if line.number < header.number):
        layout, warnings = _with_header(header, head, table, options)
        if titles := [line.number for line in lines if line.number < header.number]:
            warnings.append(f"{name}: the text above the header, on line {titles[0]}, is skipped as a title")
    else:
        layout, warnings = _without_header(lines[0], table, options), []
    body = head[layout.body :]
    is_default = list(layout.columns) == ColumnResolver(table, layout.content, options).default_order
    dialect = options.format or _dialect(name, body, layout, is_default)
    is_base64 = _first_cell(body, layout, log_schema.STREAM_ID, _BASE64_ID)
    if layout.content is Content.ROWS:
        is_base64 = dialect == "dsbulk" and not re.search(rb"\b0x[0-9a-f]", body)
    return replace(layout, format=dialect or "csv", is_guess=not dialect, base64=is_base64), warnings


def _first_lines(head: bytes) -> Iterator[_Line]:
    begin = len(BOM) if head.startswith(BOM) else 0
    for number, text in enumerate(head[begin:].splitlines(keepends=True)[:_TITLE_LINES], 1):
        outside = re.sub(_QUOTED, b"", text).decode(errors="replace")
        delimiter = max(DELIMITERS, key=outside.count)
        fields = CsvSplitter(Layout(format="dsbulk", delimiter=delimiter, is_padded=True)).fields(text)
        cells = [unquoted(field[1].decode(errors="replace")) for field in fields]
        if any(cells):
            yield _Line(number, begin, begin + len(text), delimiter, cells)
        begin += len(text)


def _is_header(line: _Line, table: Table, options: RunOptions) -> bool:
    """Near misses count, so that a misspelt header is reported and not read as a row."""
    resolver, cells = ColumnResolver(table, content_of(line.cells), options), list(filter(None, line.cells))
    found = {resolver.find(cell) for cell in cells} - {None}
    alike = sum(bool(resolver.find(cell) or suggestion(cell[:200], resolver.known)) for cell in cells)
    has_key = all(column.name in found for column in table.current.partition_key)
    return has_key or len(found) > 1 or (len(cells) > 1 and alike == len(cells))


def _is_like_data(line: _Line, header: _Line) -> bool:
    return len(line.cells) == len(header.cells) and 2 * sum(map(bool, line.cells)) > len(header.cells) + 1


def _with_header(header: _Line, head: bytes, table: Table, options: RunOptions) -> tuple[Layout, list[str]]:
    resolver = ColumnResolver(table, content_of(header.cells), options)
    text = head[header.begin : header.end]
    try:
        names = iter(resolver.resolve(filter(None, header.cells)))
        columns = tuple(next(names) if cell else "" for cell in header.cells)
        warnings = resolver.check_complete(columns)
    except ValueError as error:
        raise FileError(str(error), header.number) from None
    delimiter, first_record = header.delimiter.encode(), head[header.end :].partition(b"\n")[0]
    return Layout(
        resolver.content,
        table=table.full_name,
        marks_ends=log_schema.END_OF_BATCH in columns,
        columns=columns,
        header=text.rstrip(b"\r\n").decode(errors="replace"),
        body=header.end,
        delimiter=header.delimiter,
        is_padded=all(_is_padded(some, delimiter) for some in (text, first_record)),
        quotes_nulls=_quotes_everything(head[header.end :], delimiter),
    ), warnings


def _is_padded(line: bytes, delimiter: bytes) -> bool:
    """Whether a space follows every delimiter, except perhaps before a quote."""
    _, *others = re.sub(_QUOTED, b'"', line).split(delimiter)
    return {field[:1] for field in others} - {b'"'} == {b" "}


def _quotes_everything(body: bytes, delimiter: bytes) -> bool:
    whole_lines = body[: body.rfind(b"\n") + 1] or body
    return not re.sub(_QUOTED, b"", whole_lines, flags=re.DOTALL).strip(delimiter + b" \r\n")


def _without_header(first: _Line, table: Table, options: RunOptions) -> Layout:
    content = Content.LOG if re.fullmatch(_HEX_ID, first.cells[0]) and len(first.cells) > 6 else Content.ROWS
    if content is Content.LOG and len(first.cells) == len(table.current.columns):
        content = Content.ROWS
    columns = ColumnResolver(table, content, options).default_order
    if content is Content.LOG and len(first.cells) == len(columns) - 1:
        columns = [name for name in columns if name != log_schema.END_OF_BATCH]
    if len(first.cells) != len(columns):
        raise FileError(
            f"no header names the columns of {table.full_name}, and this record has {len(first.cells)} "
            f"fields, not the {len(columns)} of {', '.join(columns)}",
            first.number,
        )
    return Layout(
        content,
        table=table.full_name,
        marks_ends=log_schema.END_OF_BATCH in columns,
        columns=tuple(columns),
        body=first.begin,
        delimiter=first.delimiter,
    )


def _first_cell(body: bytes, layout: Layout, name: str, pattern: str) -> bool:
    """Whether the first value of a column matches."""
    if name not in layout.columns:
        return False
    splitter, index = CsvSplitter(replace(layout, format="dsbulk")), layout.columns.index(name)
    for line in body.splitlines()[:1000]:
        fields = splitter.fields(line)
        if len(fields) == len(layout.columns) and (cell := fields[index][1].strip(b' "')):
            return bool(re.fullmatch(pattern.encode(), cell))
    return False


def _dialect(name: str, body: bytes, layout: Layout, is_default_order: bool) -> str | None:
    """None if nothing tells the dialects apart."""
    body = body[: body.rfind(b"\n") + 1] or body
    ends_with = (layout, log_schema.END_OF_BATCH)
    if (
        re.match(r"output-\d+\.csv", PurePosixPath(name).name)
        or _first_cell(body, layout, log_schema.STREAM_ID, _BASE64_ID)
        or _first_cell(body, *ends_with, "1")
    ):
        return "dsbulk"
    comma = re.escape(layout.delimiter).encode()
    # In plain CSV, a backslash comes before a quote only at the end of a field, or before a doubled one.
    escapes_quotes = re.search(rb'\\"(?!["\r\n]|%b|\Z)' % comma, body)
    is_cqlsh = not layout.header or _first_cell(body, *ends_with, "True") or _CQLSH_TIMESTAMP.search(body)
    if escapes_quotes and not is_cqlsh and re.search(rb'"[\[{]\\"|\d\dT\d\d:\d\d(:[\d.]+)?Z', body):
        return "dsbulk"
    has_pairs = b"\\\\" in body
    if _TWO_LAYERS.fullmatch(body) and (is_cqlsh or (is_default_order and has_pairs)):
        needless_quotes = re.search(
            rb'(?m)(?:^|%b)"[^"%b\n]*\\\\[^"%b\n]*"(?:%b|\r?$)' % ((comma,) * 4), body
        )
        return "cqlsh-py39" if needless_quotes and not layout.quotes_nulls else "cqlsh"
    if is_cqlsh and _ONE_LAYER.fullmatch(body) and (layout.content is Content.LOG or escapes_quotes):
        return "cqlsh-py39"
    if escapes_quotes and b"\\" not in body.replace(b'\\"', b""):
        in_bare_field = re.search(
            rb'(?m)(?:^|%b)[^"%b\n]*\\"' % (comma, comma), re.sub(rb'(?<!\\)"(?:[^"\\]|\\.)*"', b"", body)
        )
        return "cqlsh" if in_bare_field else "dsbulk"
    return None

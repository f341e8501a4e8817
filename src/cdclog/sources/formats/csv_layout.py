"""Finds a CSV file's header, delimiter and columns in its first lines, where no option gives them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from cdclog.cql.parser.lexer import excerpt
from cdclog.cql.schema.model import Table
from cdclog.decoding import BOM
from cdclog.engine import log_schema
from cdclog.errors import suggestion
from cdclog.options import RunOptions
from cdclog.sources.bad_records import FileError, WarnAt
from cdclog.sources.formats.csv import DELIMITERS, CsvSplitter
from cdclog.sources.splits import Content, Layout
from cdclog.sources.tabular.raw_batch import ColumnResolver, content_of, normalized
from cdclog.sources.tabular.text_values import could_read

_SAMPLED_LINES = 20
_QUOTED = rb'"(?:[^"\\]|\\.)*"'
_SKIP = ("", "_", "-")  # in --columns
_WORDS = re.compile(r"[^\W\d][\w .()/-]{0,60}")  # as a header's names are
_HEADER_OR_ROW = "this may be a header or a row: give --header or --no-header"
_LOG_ROW = re.compile(rb' *"?(?:0[xX][0-9a-fA-F]{32}|[A-Za-z0-9+/]{22}==)"?\W+[0-9a-fA-F-]{36}\b')


class _Line(NamedTuple):
    number: int
    begin: int
    end: int
    delimiter: str  # the commonest in it
    cells: list[str]


class _Reading(NamedTuple):
    """The first records, as one delimiter divides them."""

    delimiter: str
    columns: tuple[str, ...]
    rows: list[list[str]]

    def __str__(self) -> str:
        cells = zip(self.columns, self.rows[0], strict=True)
        return ", ".join(f"{name} = {excerpt(cell)}" for name, cell in cells if name)


@dataclass(frozen=True)
class CsvHead:
    """The first bytes of a file of this table's rows or log. Raises FileError if it is no such CSV."""

    text: bytes
    table: Table
    options: RunOptions
    warn: WarnAt

    def layout(self) -> Layout:
        """Complete but for its dialect and notation."""
        if not (lines := list(islice(self._lines(), _SAMPLED_LINES))):
            raise FileError("this file starts with no record")
        header = self._header(lines)
        first = header or lines[0]
        if header and header is not lines[0]:
            self.warn(
                lines[0].number,
                "the text above the header is skipped as a title. If it is rows, give --no-header",
            )
        try:
            if header and not self.options.columns:
                delimiter, columns = header.delimiter, self._named(header)
            else:
                delimiter, columns = self._by_position(first, header)
            warnings = (resolver := self._resolver(columns)).check_complete(columns)
        except ValueError as error:
            raise FileError(str(error), first.number) from None
        for warning in warnings:
            self.warn(first.number, warning)
        layout = Layout(
            resolver.content,
            table=self.table.full_name,
            marks_ends=log_schema.END_OF_BATCH in columns,
            columns=columns,
            skips_unnamed=bool(self.options.columns),
            body=first.begin,
            delimiter=delimiter,
        )
        if not header:
            # No program pads a number or a date by chance, but text may start with a space.
            is_typed = any(
                str(resolver.value_types.get(name)) not in ("text", "ascii") for name in columns[1:] if name
            )
            padded = (_is_padded(self.text[line.begin : line.end], delimiter) for line in lines)
            return replace(layout, is_padded=is_typed and all(padded))
        end = self._header_end(header, lines)
        text, body = self.text[header.begin : header.end], self.text[end:]
        *inner, _ = text.split(delimiter.encode())
        return replace(
            layout,
            header=text.rstrip(b"\r\n").decode(errors="replace"),
            body=end,
            is_padded=all(_is_padded(line, delimiter) for line in (text, body.partition(b"\n")[0])),
            is_aligned=bool(inner) and all(name.endswith(b" ") for name in inner),
            quotes_nulls=_quotes_everything(body, delimiter),
        )

    def _resolver(self, names: Sequence[str]) -> ColumnResolver:
        return self._resolvers[content_of(names)]

    @cached_property
    def _resolvers(self) -> dict[Content, ColumnResolver]:
        return {kind: ColumnResolver(self.table, kind, self.options) for kind in (Content.ROWS, Content.LOG)}

    def _lines(self) -> Iterator[_Line]:
        begin = len(BOM) if self.text.startswith(BOM) else 0
        for number, text in enumerate(self.text[begin:].splitlines(keepends=True)[:1000], 1):
            outside = re.sub(_QUOTED, b"", text).decode(errors="replace")
            delimiter = self.options.delimiter or max(DELIMITERS, key=outside.count)
            cells = CsvSplitter(Layout(format="dsbulk", delimiter=delimiter, is_padded=True)).cells(text)
            if any(cells):
                yield _Line(number, begin, begin + len(text), delimiter, cells)
            begin += len(text)

    def _header(self, lines: list[_Line]) -> _Line | None:
        if self.options.header is False:
            return None
        named = next((line for line in lines if self._names_columns(line, line is not lines[0])), None)
        if named and (
            self.options.header or not any(_is_like_data(line, named) for line in lines[: lines.index(named)])
        ):
            return named
        if named and len(named.cells) > 1 and all(named.cells):
            problem = "this names the columns, but there seem to be rows above it"
            raise FileError(f"{problem}: give --header to skip those, or --no-header", named.number)
        if self.options.header:
            return lines[0]
        # Data may resemble the names as well, but then seldom in its first line alone.
        if self._resembles_names(lines[0]) and not any(map(self._resembles_names, lines[1:])):
            if not self.options.columns:
                return lines[0]  # whose names are then reported as unknown
            raise FileError(_HEADER_OR_ROW, lines[0].number)
        return None

    def _header_end(self, header: _Line, lines: list[_Line]) -> int:
        below = next((line for line in lines if line.number > header.number), None)
        if below and len(below.cells) > 1 and all(re.fullmatch("--+", cell) for cell in below.cells):
            self.warn(below.number, "these dashes are skipped, as a rule under the header")
            return below.end
        return header.end

    def _names_columns(self, line: _Line, must_be_exact: bool) -> bool:
        names = [self._resolver(line.cells).find(cell) for cell in line.cells if cell]
        found, key = set(names) - {None}, self.table.current.partition_key
        if must_be_exact and len(found) < len(names):
            return False
        return len(found) > 1 or all(column.name in found for column in key)

    def _resembles_names(self, line: _Line) -> bool:
        """Whether it is all names: each misspelt, or most with a column's word, as full_name has name."""
        known = [normalized(column.name) for column in self.table.current.columns]
        cells = [normalized(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell)) for cell in line.cells if cell]
        if not all(re.fullmatch(r"[^\W\d][\w.]{0,60}", cell) for cell in cells):
            return False
        words = [cell for cell in cells if not re.search(r"\d", cell)]
        is_misspelt = len(words) == len(cells) > 1 and all(suggestion(word, known) for word in words)
        alike = [a for a in words if any(a in b.split("_") or b in a.split("_") for b in known)]
        has_name = any(word in known or word.endswith("_id") for word in words)
        return is_misspelt or has_name or 2 * len(alike) > len(cells)

    def _named(self, header: _Line) -> tuple[str, ...]:
        resolver, cells = self._resolver(header.cells), list(header.cells)
        unknown = [n for n, cell in enumerate(cells) if cell and not resolver.find(cell)]
        found = set(map(resolver.find, cells))
        unnamed = [name for name in resolver.default_order if name not in found]
        if self.options.header and unknown and len(unknown) == len(unnamed):  # as COPY FROM goes by position
            pairs = ", ".join(
                f"{excerpt(cells[n])} as {name}" for n, name in zip(unknown, unnamed, strict=True)
            )
            self.warn(header.number, f"the header has other names, and is read with {pairs}: give --columns")
            for n, name in zip(unknown, unnamed, strict=True):
                cells[n] = name
        try:
            return _resolved(resolver, cells)
        except ValueError as error:
            hint = "To rename or skip fields, give --columns; if this line is a row, --no-header"
            raise ValueError(f"{error}{' ' if str(error).endswith('?') else '. '}{hint}") from None

    def _by_position(self, first: _Line, header: _Line | None) -> tuple[str, tuple[str, ...]]:
        if given := self.options.columns:
            resolver = self._resolver(given)
            names = ["" if name in _SKIP and name not in resolver.known else name for name in given]
            orders = [_resolved(resolver, names)]
        else:
            orders = self._default_orders(first)
        best, *others = self._readings(first, orders, header is not None)
        for other in others[:1]:
            self.warn(
                first.number,
                f"its fields are divided at {best.delimiter!r}, but {other.delimiter!r} fits too, and would "
                f"give {other}: give --delimiter",
            )
        if not given:
            self.warn(
                first.number,
                f"with no header, this is read as {best}. If not so, give --columns, --delimiter or --header",
            )
        elif header and self.options.header is None:
            self.warn(first.number, "this is skipped as a header. If it is a row, give --no-header")
        elif self.options.header is None and all(map(_WORDS.fullmatch, best.rows[0])):
            if self._misfits(best._replace(rows=best.rows[:1]), has_header=False):
                raise ValueError(_HEADER_OR_ROW)
            self.warn(first.number, f"this is read as a row, with {best}. If it is a header, give --header")
        return best.delimiter, best.columns

    def _default_orders(self, first: _Line) -> list[tuple[str, ...]]:
        rows, log = (tuple(self._resolver(names).default_order) for names in ([], [log_schema.TIME]))
        older = tuple(name for name in log if name != log_schema.END_OF_BATCH)
        return [log, older, rows] if _LOG_ROW.match(self.text, first.begin) else [rows]

    def _readings(self, first: _Line, orders: list[tuple[str, ...]], has_header: bool) -> list[_Reading]:
        """Those that fit best. A tab comes first, as text has commas far more often."""
        body, found = self.text[first.begin :], []
        has_escapes = re.search(rb'\\"(?![,;\t|\r\n])', body)
        dialect = self.options.format or ("dsbulk" if has_escapes else "csv")
        for delimiter in self.options.delimiter or "\t,;|":
            is_padded = _is_padded(self.text[first.begin : first.end], delimiter)
            splitter = CsvSplitter(Layout(format=dialect, delimiter=delimiter, is_padded=is_padded))
            records = islice(splitter.each_record(body), _SAMPLED_LINES)
            rows = [cells for cells in map(splitter.cells, records) if any(cells)] or [[]]
            columns = next((order for order in orders if len(order) == len(rows[0])), ())
            is_plausible = (len(columns) > 1 or delimiter == ",") and not all(
                "\t" in row[0] for row in rows if row
            )
            if columns and (is_plausible or self.options.delimiter):
                found.append(_Reading(delimiter, columns, rows))
        if not found:
            problem = f"this record has {len(first.cells)} fields, not the {len(orders[0])} of"
            if "\t" in first.cells[0]:
                problem = f"this record's tabs do not divide it into the {len(orders[0])} fields of"
            if self.options.columns:
                raise ValueError(f"{problem} --columns")
            raise ValueError(
                f"no header names the columns of {self.table.full_name}, and {problem} "
                f"{', '.join(orders[0])}: give --columns or --delimiter"
            )
        misfits = [len(found) > 1 and self._misfits(reading, has_header) for reading in found]
        return [reading for reading, count in zip(found, misfits, strict=True) if count == min(misfits)]

    def _misfits(self, reading: _Reading, has_header: bool) -> int:
        """How many cells hold no value of their column, in any notation."""
        count, by_name = 0, self.table.current.by_name
        for row in reading.rows[has_header:]:
            if len(row) != len(reading.columns):
                count += len(reading.columns)
                continue
            for name, cell in zip(reading.columns, row, strict=True):
                count += name in by_name and not could_read(cell, by_name[name].type)
                count += cell.count('"') % 2  # The delimiter may have cut a quoted field.
        return count


def _resolved(resolver: ColumnResolver, cells: Sequence[str]) -> tuple[str, ...]:
    names = iter(resolver.resolve(filter(None, cells)))
    return tuple(next(names) if cell else "" for cell in cells)


def _is_like_data(line: _Line, header: _Line) -> bool:
    width, filled = len(header.cells), sum(map(bool, line.cells))
    return len(line.cells) == width and 2 * filled > width + 1


def _is_padded(line: bytes, delimiter: str) -> bool:
    """Whether a space follows every delimiter, except perhaps before a quote."""
    _, *others = re.sub(_QUOTED, b'"', line).split(delimiter.encode())
    return {field[:1] for field in others} - {b'"'} == {b" "}


def _quotes_everything(body: bytes, delimiter: str) -> bool:
    whole_lines = body[: body.rfind(b"\n") + 1] or body
    return not re.sub(_QUOTED, b"", whole_lines, flags=re.DOTALL).strip(delimiter.encode() + b" \r\n")

"""Reads CSV in five dialects: finds the record boundaries, and has Arrow parse the well-formed records."""

import re
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from cdclog.cql.parser.lexer import CqlError
from cdclog.cql.schema.model import Table
from cdclog.decoding import BOM, BadByteError, record_text
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Ints, numbers
from cdclog.sources.bad_records import BadRecords, FileError
from cdclog.sources.splits import ByteRange, Layout, Split
from cdclog.sources.tabular.raw_batch import RawBatch, bad_record
from cdclog.sources.tabular.text_values import unescaped

CQLSH = ("cqlsh", "cqlsh-py39")
DELIMITERS = ",;\t|"
_DIALECT_HINT = "give --format csv, cqlsh, cqlsh-py39 or dsbulk"

_UNCLOSED = "this field's quote is not closed where the field ends"
_OTHER_HEADER = "this is the header again, but written otherwise: give what follows a file of its own"
_END = rb"(?:\r\n|\n|\r)"
_NOTHING = rb"\b\B"  # matches nowhere


class CsvSplitter:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._comma = rb"\x%02x" % ord(layout.delimiter)
        self._separator = self._comma + (b" *" if layout.is_padded else b"")
        self._quoted = rb'"(?:[^"]|"")*"' if layout.format == "csv" else rb'"(?:[^"\\]|\\.|"")*"'
        # A quote inside a field that does not start with one is just a character.
        self._bare = rb'(?:[^"%b\r\n][^%b\r\n]*)?' % (self._comma, self._comma)
        if layout.format == "tsv":
            self._quoted, self._bare = _NOTHING, rb"[^%b\r\n]*" % self._comma
        if layout.format in CQLSH:
            # On Python 3.9 a backslash hides no delimiter.
            escape = rb"\\[^%b\r\n]" % (self._comma if layout.format == "cqlsh-py39" else b"")
            self._bare = rb'(?:(?:[^"\\%b\r\n]|%b)(?:[^\\%b\r\n]|%b)*)?' % ((self._comma, escape) * 2)

    @cached_property
    def _whole_quoted(self) -> bytes:
        """The same as `_quoted`, in the form that Python matches without backtracking."""
        plain = {"csv": rb'"(?:[^"]++|"")*+"', "tsv": _NOTHING}
        return plain.get(self.layout.format, rb'"(?:[^"\\]++|\\.|"")*+"')

    @cached_property
    def _record(self) -> re.Pattern[bytes]:
        """Any text up to a line break outside quotes. A quote that closes in mid-field opens nothing."""
        if self.layout.format == "tsv":
            return re.compile(rb"[^\r\n]*+%b" % _END)
        quoted, comma = self._whole_quoted, self._comma
        field = rb'(?:%b(?=[%b\r\n])|(?:(?!")|(?=%b.))[^%b\r\n]*+)' % (quoted, comma, quoted, comma)
        separator = self._separator + b"+" if self.layout.is_padded else self._separator
        return re.compile(rb"%b(?:%b%b)*+%b" % (field, separator, field, _END), re.DOTALL)

    @cached_property
    def _field(self) -> re.Pattern[bytes]:
        quoted, comma = self._whole_quoted, self._comma
        field = rb"%b(?=[%b\r\n]|\Z)|[^%b\r\n]*+" % (quoted, comma, comma)
        return re.compile(rb"(%b)(%b)?" % (field, self._separator), re.DOTALL)

    def _ends(self, text: bytes) -> Ints:
        """Where each complete record ends."""
        data = np.frombuffer(text, np.uint8)
        breaks = np.flatnonzero((data == 10) | ((data == 13) & (np.append(data[1:], 0) != 10))) + 1
        if b'"' not in text:
            return breaks
        if pc.all(self._are_well_formed(_as_array(text, breaks))).as_py():
            return breaks
        return np.cumsum([len(record) for record in self._whole_records(text)], dtype=np.int64)

    def _whole_records(self, text: bytes) -> Iterator[bytes]:
        at = 0
        while found := self._record.match(text, at):
            yield found[0]
            at = found.end()

    def each_record(self, text: bytes) -> Iterator[bytes]:
        """One by one, to look at the first few. Where none is whole, the first line stands for it."""
        records = self._whole_records(text + b"\n")
        yield next(records, b"") or text.partition(b"\n")[0]
        yield from records

    def _are_well_formed(self, records: pa.Array) -> pa.Array:
        field = b"(?:%b|%b)" % (self._quoted, self._bare)
        pattern = b"(?s)^%b%b?$" % (self._separator.join([field] * len(self.layout.columns)), _END)
        return pc.match_substring_regex(records, pattern.decode())

    def is_well_formed(self, record: bytes) -> bool:
        return bool(self._are_well_formed(pa.array([record]))[0].as_py())

    def byte_ranges(self, text: bytes) -> list[ByteRange]:
        ends = self._ends(text.removesuffix(b"\r"))  # which may be half of a line break
        return [ByteRange(0, int(ends[-1]), len(ends))] if len(ends) else []

    def ending(self, rest: bytes) -> ByteRange | CqlError | None:
        if not rest.strip(b" \t\r\n\x1a"):
            return None
        if self.is_well_formed(rest):
            return ByteRange(0, len(rest), 1)
        return CqlError(self._diagnose(rest)[1])

    def fields(self, record: bytes) -> list[re.Match[bytes]]:
        found = []
        for field in self._field.finditer(record):
            found.append(field)
            if not field[2]:
                break
        return found

    def cells(self, record: bytes) -> list[str]:
        """Roughly, before the dialect is known."""
        return [unquoted(field[1].decode(errors="replace")) for field in self.fields(record)]

    def values(self, record: bytes) -> list[str]:
        """As this dialect reads a record that it could have written."""
        escape = r'"(")' if self.layout.format == "csv" else r"\\(.)"
        fields = (field[1].decode(errors="replace") for field in self.fields(self._for_arrow(record)))
        cells = [re.sub(escape, r"\1", text[1:-1] if text[:1] == '"' else text) for text in fields]
        return list(map(unescaped, cells)) if self.layout.format in CQLSH else cells

    def rows(self, text: bytes) -> Iterator[tuple[int, list[str]]]:
        """The line and cells of each record that has any, for a small file with no fixed columns."""
        records = self.records(text)
        for line, record in zip((_lines_before(records) + 1).tolist(), records.to_pylist(), strict=True):
            if self._unclosed(fields := self.fields(record)):
                raise FileError(_UNCLOSED, line)
            try:
                if any(cells := [unquoted(record_text(field[1])) for field in fields]):
                    yield line, cells
            except BadByteError as error:
                raise FileError(str(error), line) from None

    def _unclosed(self, fields: list[re.Match[bytes]]) -> re.Match[bytes] | None:
        well_formed = re.compile(rb"%b|%b" % (self._whole_quoted, self._bare), re.DOTALL)
        return next((field for field in fields if not well_formed.fullmatch(field[1])), None)

    def _diagnose(self, record: bytes) -> tuple[int, str]:
        if field := self._unclosed(fields := self.fields(record)):
            hint = f": if it escapes quotes another way, {_DIALECT_HINT}" if b'\\"' in record else ""
            if not hint and self.layout.delimiter == "\t":
                hint = ": if the file's quotes are all text, give --format tsv"
            return field.start(), _UNCLOSED + hint
        return 0, f"this record has {len(fields)} fields, but there are {len(self.layout.columns)} columns"

    def records(self, text: bytes) -> pa.Array:
        ends = self._ends(text)
        return _as_array(text, ends if len(ends) and ends[-1] == len(text) else np.append(ends, len(text)))

    def raw_batch(
        self, split: Split, text: bytes, table: Table, null: str | None, bad_records: BadRecords
    ) -> RawBatch:
        records = self.records(text)
        if BOM in text:  # where files were concatenated
            records = pa.array([record.removeprefix(BOM) for record in records.to_pylist()], pa.binary())
        lines = split.start.line + _lines_before(records)

        def place(record: int, offset: int) -> tuple[int, int]:
            before = records[record].as_py()[:offset]
            column = len(before.rpartition(b"\n")[2].decode(errors="replace")) + 1
            return int(lines[record]) + before.count(b"\n"), column

        is_skipped = self._are_skipped(records)
        is_valid = np.asarray(self._are_well_formed(records)) & ~is_skipped
        is_valid &= ~(is_header := self._are_other_headers(records) & ~is_skipped)
        for record in np.flatnonzero(~is_valid & ~is_skipped).tolist():
            own = records[record].as_py()
            offset, cause = (0, _OTHER_HEADER) if is_header[record] else self._diagnose(own)
            bad_records.add(bad_record(split, record, place(record, offset), cause, place(record, 0)), own)

        kept, names = np.flatnonzero(is_valid), self.layout.columns

        def place_of(row: int, name: str | None) -> tuple[int, int]:
            fields = self.fields(records[kept[row]].as_py())
            return place(kept[row], fields[names.index(name)].start() if name in names else 0)

        columns = self._columns(arrays.raw_bytes(records.filter(is_valid))[1].tobytes(), null)
        cells = {name: column for name, column in zip(names, columns, strict=True) if name}
        raw = RawBatch(
            split, table, cells, kept, lines[kept], lambda row: records[kept[row]].as_py(), place_of
        )
        unnamed = (column for name, column in zip(names, columns, strict=True) if not name)
        for column in () if self.layout.skips_unnamed else unnamed:
            is_filled = numbers(pc.binary_length(column)) > 0
            raw.reject(
                is_filled, "", "a value stands in a column that has no name: to skip it, give --columns"
            )
        return raw

    def _are_skipped(self, records: pa.Array) -> arrays.Bools:
        """Empty rows, and the header where files were concatenated."""
        header = "".join(f"\\x{n:02x}" for n in self.layout.header.encode())
        pattern = rf'^(?:(?:[\s\x1a{self._comma.decode()}]|"")*|{header}\s*)$'
        return np.asarray(pc.match_substring_regex(records, pattern))

    def _are_other_headers(self, records: pa.Array) -> arrays.Bools:
        """Records that have the header's names in another order, case or quoting."""
        names, found = self._names(self.layout.header.encode()), np.zeros(len(records), bool)
        if len(names) > 1:
            either = "|".join("".join(f"\\x{n:02x}" for n in name.encode()) for name in names)
            starts_so = pc.match_substring_regex(records, rf"(?i)^\W{{0,4}}(?:{either})\W+(?:{either})\b")
            for record in np.flatnonzero(starts_so).tolist():
                found[record] = self._names(records[record].as_py()) == names
        return found

    def _names(self, record: bytes) -> list[str]:
        return sorted(cell.lower() for cell in self.cells(record) if cell)

    def _columns(self, text: bytes, null: str | None) -> list[pa.Array]:
        layout, names = self.layout, [str(n) for n in range(len(self.layout.columns))]
        if not text:
            return [pa.array([], pa.binary())] * len(names)
        text = self._for_arrow(text) + b"\n"
        table = csv.read_csv(
            pa.py_buffer(text),
            csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names),
            csv.ParseOptions(
                delimiter=layout.delimiter,
                quote_char=layout.format != "tsv" and '"',
                escape_char=layout.format not in ("csv", "tsv") and "\\",
                newlines_in_values=True,
            ),
            csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.binary()),
                null_values=[null or ""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=layout.quotes_nulls,
            ),
        )
        return [column.combine_chunks() for column in table.columns]

    def _for_arrow(self, text: bytes) -> bytes:
        """Arrow takes every backslash as an escape, and a space before a quote as text."""
        layout = self.layout
        if layout.format == "cqlsh-py39":
            text = re.sub(rb'\\[^"]', lambda found: found[0].replace(b"\\", b"\\\\"), text)
        if not (layout.is_padded or layout.is_aligned or (layout.format == "dsbulk" and b"\\" in text)):
            return text

        def plain(field: re.Match[bytes]) -> bytes:
            content = field[1].rstrip(b" ") if layout.is_aligned else field[1]
            if layout.format == "dsbulk":
                literal = rb'(\\[\\"])|\\' if content.startswith(b'"') else rb"()\\"
                content = re.sub(literal, lambda found: found[1] or b"\\\\", content)
            return content + (field[2] or b"")[:1]

        return self._field.sub(plain, text)


def unquoted(cell: str) -> str:
    cell = cell.strip()
    return re.sub(r'["\\]"', '"', cell[1:-1]) if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def _lines_before(records: pa.Array) -> Ints:
    heights = numbers(pc.count_substring(records, "\n")) + np.asarray(pc.ends_with(records, "\r"))
    return arrays.offsets_of(heights)[:-1]


def _as_array(text: bytes, ends: Ints) -> pa.Array:
    offsets = pa.py_buffer(np.append(0, ends).astype(np.int32))
    return pa.Array.from_buffers(pa.binary(), len(ends), [None, offsets, pa.py_buffer(text)])

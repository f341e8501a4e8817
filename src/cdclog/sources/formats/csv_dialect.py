"""Tells which program's escapes a CSV file has, from its lines with a backslash or an open quote."""

import re
from collections import Counter
from dataclasses import replace

from cdclog.cql.parser.lexer import excerpt
from cdclog.sources.bad_records import FileError, WarnAt
from cdclog.sources.formats.csv import CQLSH, CsvSplitter
from cdclog.sources.splits import Content, Layout

# A doubled backslash, one before a quote, and any other: lines with each tell the dialects apart.
ESCAPES = (r"\\\\", r'\\"', r'(?:^|[^\\])(?:\\\\)*\\(?:[^\\"]|$)')
# Between tabs: a line that opens a quoted field and does not close it, and one that closes it.
OPEN_QUOTES = (r'(?:^|\t)"(?:[^"\n]|"")*$', r'^(?:[^"\n]|"")*"(?:\t|\r?$)')

_ONCE = r'\\["\\nrt]|\\x[0-9a-f]{2}'
# cqlsh's formatter escapes text, and its CSV writer then does again. On Python 3.9 that quotes it instead.
_TWICE = r'\\"|\\\\(?:\\\\|[nrt]|x[0-9a-f]{2})'
_NEEDS_NO_QUOTES = r'(?:[^"\\D]|\\")*+\\\\(?:[^"\\D]|\\.)*+"'
# What each program writes in a quoted field, and in a bare one. D stands for the delimiter.
_FIELDS = {
    "csv": (r'(?:[^"]|"")*+', r'[^"D]*+'),
    "dsbulk": (r'(?:[^"\\]|\\.)*+', r'[^"D]*+'),
    "cqlsh": (rf'(?!{_NEEDS_NO_QUOTES})(?:[^"\\]|{_TWICE})*+', rf'(?:[^"\\D]|{_TWICE})*+'),
    # It never leaves a doubled backslash bare, but it reads that as the many programs that do.
    "cqlsh-py39": (rf'(?:[^"\\]|{_ONCE})*+', r'(?:[^"\\D]|\\"|\\\\(?![\\nrtx]))*+'),
}
_CQLSH_TIMESTAMP = re.compile(rb"\d \d\d:\d\d:\d\d\.\d{3}(?:\d{3})?[+-]\d{4}")
_DSBULK_VALUE = re.compile(rb'"[\[{]\\"|\d\dT\d\d:\d\d(:[\d.]+)?Z')


def dialect_of(
    layout: Layout,
    head: bytes,
    lines: dict[int, bytes],
    is_dsbulk: bool,
    is_default_order: bool,
    warn: WarnAt,
) -> str:
    """`lines` have the `ESCAPES`. Raises FileError if they can be read in two ways, and nothing decides."""
    writers = {number: _writers(line, layout.delimiter) for number, line in sorted(lines.items())}
    votes = Counter(name for _, names in writers.values() for name in names)
    fitting = [name for name in _FIELDS if votes[name] == max(votes.values(), default=0)]
    escaped = b"\n".join(lines.values())
    likely = ["dsbulk"] if is_dsbulk else _likely(layout, head, escaped, is_default_order, "csv" in fitting)
    best = next((name for name in (*likely, "csv") if name in fitting), fitting[0])
    for number, (record, names) in writers.items():
        readings = {name: CsvSplitter(replace(layout, format=name)).values(record) for name in names}
        for other in (name for name in fitting if best in names and name in names):
            for own, rival in zip(readings[best], readings[other], strict=False):
                if own == rival:
                    continue
                both = f"{excerpt(own)} with --format {best}, but {excerpt(rival)} with --format {other}"
                if best not in likely and (best != "csv" or re.search(rb'\\[\\"]', record)):
                    raise FileError(
                        f"this backslash may be an escape: give --format, as a field is {both}", number
                    )
                warn(number, f"this backslash may be an escape: a field is {both}. The first is assumed")
                return best
    return best


def check_open_quotes(layout: Layout, found: list[dict[int, bytes]], warn: WarnAt) -> None:
    """Many programs write tabs and never quote, so what looks like one field may be several rows."""
    widths = {line.count(b"\t") + 1 for lines in found for line in lines.values()}
    if all(found) and widths == {len(layout.columns)}:
        said = "this quote opens a field that runs over several lines, though each could be a row"
        warn(min(found[0]), f"{said}. If the file's quotes are all text, give --format tsv")


def _writers(line: bytes, delimiter: str) -> tuple[bytes, list[str]]:
    """The line, with its quotes closed if its record runs over several, and the dialects that write it."""
    patterns = {
        name: '(?: *"{0}"|{1})(?:D(?: *"{0}"|{1}))*+'.format(*field).replace("D", rf"\x{ord(delimiter):02x}")
        for name, field in _FIELDS.items()
    }
    for record in (line, line + b'"', b'"' + line, b'"' + line + b'"'):
        if names := [name for name, pattern in patterns.items() if re.fullmatch(pattern.encode(), record)]:
            return record, names
    return line, ["csv"]  # which takes a stray quote as text


def _likely(layout: Layout, head: bytes, escaped: bytes, is_default_order: bool, is_csv: bool) -> list[str]:
    """The dialects that the rest of the file points to."""
    is_log, is_twice = layout.content is Content.LOG, re.fullmatch(rf"(?:[^\\]|{_TWICE})*+".encode(), escaped)
    if escaped and is_csv and (layout.quotes_nulls or re.search(rb'\w""', head)):  # as cqlsh never quotes
        return ["csv"] if is_twice else []
    has_marks = not layout.header or _CQLSH_TIMESTAMP.search(head) or (is_log and b",True," in head)
    if has_marks and (is_twice or is_log or not is_csv):
        return [*CQLSH, "dsbulk"]
    if is_default_order and is_twice and b"\\\\" in escaped:
        return [*CQLSH] if b"\r\n" in head else ["csv", *CQLSH]  # cqlsh ends its lines so
    return ["dsbulk"] if not is_csv and _DSBULK_VALUE.search(head) else []

"""Rows as JSON Lines, CSV, Parquet or a table for a terminal."""

import csv
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, TextIO

import pyarrow as pa
import pyarrow.parquet as pq
from rich.cells import cell_len

from cdclog.cql.types import CqlType, Native, Value
from cdclog.cql.values.json_values import json_string, to_json, to_text
from cdclog.engine import log_schema

TABLE_FIELD = "cdc$table"
PAGE_ROWS = 1000


@dataclass(frozen=True)
class ResultSet:
    """One table's rows, in plain Arrow types. The batches can be read once."""

    table: str
    columns: dict[str, CqlType]
    batches: Iterable[pa.RecordBatch]

    def formatted(self, text: Callable[[Value, CqlType], str]) -> Iterator[tuple[str, ...]]:
        for batch in self.batches:
            for offset in range(0, len(batch), PAGE_ROWS):
                page = batch.slice(offset, PAGE_ROWS)
                columns = ([text(v, t) for v in page[name].to_pylist()] for name, t in self.columns.items())
                yield from zip(*columns, strict=True)


def write_jsonl(rows: ResultSet, out: TextIO, with_name: bool) -> None:
    keys = [f"{json_string(name)}: " for name in rows.columns]
    opening = f"{{{json_string(TABLE_FIELD)}: {json_string(rows.table)}, " if with_name else "{"
    for cells in rows.formatted(to_json):
        out.write(opening + ", ".join(map(str.__add__, keys, cells)) + "}\n")


def write_csv(rows: ResultSet, out: TextIO, with_name: bool) -> None:
    writer = csv.writer(out)
    writer.writerow(([TABLE_FIELD] if with_name else []) + [_not_a_formula(name) for name in rows.columns])
    writer.writerows([rows.table, *cells] if with_name else cells for cells in rows.formatted(_csv_cell))


def _csv_cell(value: Value, type_: CqlType) -> str:
    if value is None:
        return ""
    is_text = isinstance(type_, Native) and type_.name in ("text", "ascii")
    return _not_a_formula(value) if is_text else to_text(value, type_)


def _not_a_formula(text: str) -> str:
    """A spreadsheet would run text that starts like this. Taking off one leading apostrophe undoes it."""
    return (
        f"'{text}" if text.startswith(("\t", "\r", "'")) or text.lstrip().startswith(tuple("=+-@")) else text
    )


def write_table(rows: ResultSet, out: TextIO, with_name: bool) -> None:
    if with_name:
        out.write(f"{rows.table}\n")
    header, count = [printable(name) for name in rows.columns], 0
    lines = rows.formatted(lambda value, type_: "null" if value is None else printable(to_text(value, type_)))
    while (page := list(itertools.islice(lines, PAGE_ROWS))) or not count:
        out.write(grid(header, page) + "\n")
        if not page:
            break
        count += len(page)
    out.write(f"({count:,} row{'s' * (count != 1)})\n" + "\n" * with_name)


def grid(header: list[str], lines: Iterable[Iterable[str]]) -> str:
    rows = [header, *map(list, lines)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    text = [
        " "
        + " | ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        for row in rows
    ]
    rule = "+".join("-" * (width + 2) for width in widths)
    return "\n".join(line.rstrip() for line in (text[0], rule, *text[1:]))


def printable(text: str) -> str:
    """Text that a terminal shows and does not obey."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


FORMATS = {"table": write_table, "jsonl": write_jsonl, "csv": write_csv}


def write_parquet(rows: ResultSet, out: IO[bytes]) -> None:
    with pq.ParquetWriter(out, log_schema.public_schema(rows.columns), compression="zstd") as writer:
        for batch in filter(len, rows.batches):
            writer.write_batch(log_schema.public_batch(batch, rows.columns))

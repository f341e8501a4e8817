"""Shows a file's columns to a `NotationFinder`, reading no more of it than its table's types call for."""

from collections.abc import Iterator
from typing import IO

import pyarrow as pa

from cdclog.cql import types
from cdclog.engine.columnar.arrays import Ints
from cdclog.sources.bad_records import BadRecords
from cdclog.sources.files.sampling import record_blocks
from cdclog.sources.formats import parquet
from cdclog.sources.formats.csv import CsvSplitter
from cdclog.sources.formats.json import JsonSplitter
from cdclog.sources.splits import Content, Layout, Notation, Split, SplitInput
from cdclog.sources.tabular.notation import DATED, YEAR_LAST, NotationFinder, local_numbers
from cdclog.sources.tabular.raw_batch import Cells, ColumnResolver
from cdclog.sources.tabular.text_values import NUMERIC

# A part of the file: each column's name, type, cells and their lines.
_Part = list[tuple[str, types.CqlType, Cells, Ints]]


def cues(layout: Layout, resolvers: list[ColumnResolver]) -> list[str]:
    """Patterns for text that a column of these tables could hold in more than one notation."""
    held = [type_ for resolver in resolvers for type_ in resolver.value_types.values()]
    has_dates = any(str(part) in DATED for type_ in held for part in types.parts(type_))
    has_numbers = layout.columns and any(str(type_) in NUMERIC for type_ in held)
    found = [YEAR_LAST] if has_dates and not layout.notation.date_order else []
    return found + (
        [local_numbers(layout.delimiter)] if has_numbers and not layout.notation.decimal_mark else []
    )


def find_notations(
    stream: IO[bytes], layout: Layout, resolvers: list[ColumnResolver], finder: NotationFinder, has_cue: bool
) -> dict[str, Notation]:
    """With a cue, the whole file is read, as its last row may be the one that settles a column."""
    has_blobs = layout.content is Content.ROWS and any(
        types.BLOB in types.parts(type_) for resolver in resolvers for type_ in resolver.value_types.values()
    )
    parts = _parquet_parts if layout.format == "parquet" else _text_parts
    for number, part in enumerate(parts(stream, layout, resolvers) if has_cue or has_blobs else ()):
        for name, type_, cells, lines in part:
            if has_blobs and not number and types.BLOB in types.parts(type_):
                finder.see_blobs(name, cells, lines, type_)
            if has_cue and DATED & set(map(str, types.parts(type_))):
                finder.see_dates(name, cells, lines)
            if has_cue and layout.columns and str(type_) in NUMERIC:
                finder.see_numbers(name, cells, lines, type_)
        if not has_cue:
            break
    return finder.notations()


def _text_parts(stream: IO[bytes], layout: Layout, resolvers: list[ColumnResolver]) -> Iterator[_Part]:
    splitter = CsvSplitter(layout) if layout.columns else JsonSplitter(layout)
    by_table = {resolver.table.full_name: resolver for resolver in resolvers}

    def resolver_for(named: str | None) -> ColumnResolver | None:
        return by_table.get(named or layout.table or "")

    for start, text in record_blocks(stream, layout.body, splitter):
        split = Split(SplitInput("", layout), 0, start=start)
        unheard = BadRecords()  # The readers report them.
        if isinstance(splitter, JsonSplitter):
            batches = list(splitter.raw_batches(split, text, resolver_for, unheard))
        else:
            null = resolvers[0].options.null_marker
            batches = [splitter.raw_batch(split, text, resolvers[0].table, null, unheard)]
        yield [
            (name, type_, raw.cells[name], raw.lines)
            for raw in batches
            for name, type_ in by_table[raw.table.full_name].value_types.items()
            if name in raw.cells
        ]


def _parquet_parts(stream: IO[bytes], layout: Layout, resolvers: list[ColumnResolver]) -> Iterator[_Part]:
    [resolver] = resolvers
    wanted = {name for name, type_ in resolver.value_types.items() if str(type_) in (*DATED, "blob")}
    for lines, batch in parquet.text_columns(stream, lambda given: resolver.find(given) in wanted):
        cells = zip(resolver.resolve(batch.schema.names), batch.columns, strict=True)
        yield [(name, resolver.value_types[name], column.cast(pa.binary()), lines) for name, column in cells]

"""Parsed records of any file format, in columns, and the resolver from their headers to column names."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from cdclog.cql import types
from cdclog.cql.parser.lexer import excerpt
from cdclog.cql.schema.model import Column, Table
from cdclog.cql.types import CqlType
from cdclog.cql.values import json_values
from cdclog.engine import log_schema
from cdclog.engine.columnar.arrays import Bools, Ints, marked
from cdclog.errors import InputError, suggestion
from cdclog.options import RunOptions
from cdclog.sources.bad_records import BadRecord, BadRecords, Origin
from cdclog.sources.splits import Content, Split

TABLE_FIELD = "cdc$table"
_LOG_KEY = (log_schema.STREAM_ID, log_schema.TIME, log_schema.SEQUENCE)

Cells: TypeAlias = pa.Array | list[Any]  # Arrow values, CSV text, or nodes from `json_values.load`


@dataclass
class RawBatch:
    split: Split
    table: Table
    cells: dict[str, Cells]
    numbers: Ints  # of the records within the split
    lines: Ints
    text_of: Callable[[int], bytes]
    place_of: Callable[
        [int, str | None], tuple[int, int]
    ]  # the line and column of a cell, or else of its row
    given: dict[str, Bools] = field(default_factory=dict)  # for a column that only some records name
    errors: dict[int, tuple[str, str]] = field(default_factory=dict)  # each row's first column and cause
    # A cluster tells these, and a file does not.
    exported_at: Ints | None = None  # when each row was read from its table
    renamed_until: int | None = None  # no log row from this time on was written before a key was renamed

    def __len__(self) -> int:
        return len(self.numbers)

    def names(self, name: str) -> Bools:
        """Which records have the column at all, even as null."""
        return self.given.get(name, np.full(len(self), name in self.cells))

    def reject(self, rows: Bools, name: str, cause: str) -> None:
        for row in np.flatnonzero(rows).tolist():
            self.errors.setdefault(row, (name, cause))

    def report(self, bad_records: BadRecords) -> Bools:
        """Adds the rejected rows to `bad_records`, and returns which rows are valid."""
        for row, (name, cause) in sorted(self.errors.items()):
            place, start = self.place_of(row, name), self.place_of(row, None)
            bad = bad_record(self.split, int(self.numbers[row]), place, cause, start)
            bad_records.add(bad, self.text_of(row))
        return ~marked(len(self), np.array(list(self.errors), np.int64))


def bad_record(
    split: Split, number: int, place: tuple[int, int], cause: str, start: tuple[int, int]
) -> BadRecord:
    """`number` counts within the split. `place` is the error's line and column, and `start` the record's."""
    origin = Origin.of(split, number, start)
    return BadRecord(split.first_statement + number, split.source.name, *place, cause, origin)


def normalized(name: str) -> str:
    """A name without the differences that people and programs bring into headers."""
    decoded = re.sub(r"_x([0-9A-F]{2})", lambda found: chr(int(found[1], 16)), name)  # as Iceberg's files
    return re.sub(r"[\s_-]+", "_", decoded.strip().strip("\"'").strip().lower())


def of_cell(function: str, column: Column) -> str:
    """The name under which a row has its cell's `writetime` or `ttl`."""
    return f"{function}({column.name})"


def content_of(names: Iterable[str]) -> Content:
    return Content.LOG if set(_LOG_KEY) & set(map(normalized, names)) else Content.ROWS


@dataclass(frozen=True)
class ColumnResolver:
    """The columns that rows of a table, or its log, may have."""

    table: Table
    content: Content
    options: RunOptions

    @cached_property
    def known(self) -> list[str]:
        names = [log_schema.OPERATION, log_schema.TTL, log_schema.WRITETIME, TABLE_FIELD]
        if self.content is Content.LOG:
            names += [*_LOG_KEY, log_schema.END_OF_BATCH, log_schema.GENERATION]
        elif self.options.timestamp_column:
            names.append(self.options.timestamp_column)
        for column in self.table.current.columns:
            names += [column.name] if column.is_key else [column.name, log_schema.DELETED + column.name]
            names += [log_schema.DELETED_ELEMENTS + column.name] if types.is_multi_cell(column.type) else []
        return list(dict.fromkeys([*names, *self._cell_times.values()]))

    @cached_property
    def _cell_times(self) -> dict[str, str]:
        """The names for a cell's write time and TTL, by DSBulk's and scylla-migrator's spellings."""
        found: dict[str, str] = {}
        for column in self.table.current.columns if self.content is Content.ROWS else ():
            for function in () if column.is_key else ("writetime", "ttl"):
                own = of_cell(function, column)
                found |= {f"{column.name}_{function}": own, f'{function}("{column.name}")': own}
        return found

    @cached_property
    def value_types(self) -> dict[str, CqlType]:
        """What the known columns hold, where that is a value or a time."""
        times = (name for name in self.known if name.startswith("writetime(") or name == log_schema.WRITETIME)
        columns = self.table.current.columns
        return {
            **dict.fromkeys(filter(None, (*times, self.options.timestamp_column)), types.TIMESTAMP),
            **{column.name: column.type for column in columns},
            **{
                log_schema.DELETED_ELEMENTS + column.name: types.SetType(types.element_key_type(column.type))
                for column in columns
                if types.is_multi_cell(column.type)
            },
        }

    @cached_property
    def default_order(self) -> list[str]:
        """As cqlsh's COPY TO writes them: the key, then the others by name."""
        columns = self.table.current.columns
        if self.content is Content.ROWS:
            return [c.name for c in columns if c.is_key] + sorted(c.name for c in columns if not c.is_key)
        others = set(self.known) - {*_LOG_KEY, log_schema.WRITETIME, log_schema.GENERATION, TABLE_FIELD}
        return [*_LOG_KEY, *sorted(others)]

    @cached_property
    def _spellings(self) -> tuple[dict[str, str], dict[str, str | None]]:
        """The names by their exact spellings, and by their normalized ones, where those are not shared."""
        exact, loose = {name: name for name in self.known}, dict[str, str | None]()
        for name in self.known:
            loose[normalized(name)] = None if normalized(name) in loose else name
        aliases = {normalized(alias): name for alias, name in self._cell_times.items()}
        return self._cell_times | exact, {**aliases, **loose}

    def find(self, given: str) -> str | None:
        exact, loose = self._spellings
        return (
            exact.get(given) or exact.get(json_values.name_of(given.strip())) or loose.get(normalized(given))
        )

    def resolve(self, given: Iterable[str]) -> list[str]:
        """Raises ValueError for a name that is unknown, or given twice."""
        names: list[str] = []
        for text in given:
            if (name := self.find(text)) is None:
                owner = f"{'the log of' if self.content is Content.LOG else 'table'} {self.table.full_name}"
                hint = suggestion(text.strip(), self.known)
                raise ValueError(f"{owner} has no column {excerpt(text.strip())}{hint}")
            if name in names:
                raise ValueError(f"column {name} is given twice")
            names.append(name)
        return names

    def check_complete(self, names: Iterable[str]) -> list[str]:
        """Raises ValueError if a file cannot do without a column that it lacks. Returns warnings."""
        names, version = set(names), self.table.current
        needed = [column.name for column in version.partition_key]
        if self.content is Content.ROWS:
            needed += filter(None, [self.options.timestamp_column])
        else:
            needed += [*_LOG_KEY, log_schema.OPERATION, *(column.name for column in version.clustering_key)]
            for column in version.columns:
                parts = {p + column.name for p in ("", log_schema.DELETED, log_schema.DELETED_ELEMENTS)}
                parts &= set(self.known)
                needed += sorted(parts) if parts & names else []
        if missing := [name for name in needed if name not in names]:
            raise ValueError(f"the column {missing[0]} is missing")
        if self.content is Content.ROWS:
            return []
        data = [column.name for column in version.columns if not column.is_key]
        if data and not names & set(data):
            raise ValueError("this log has only keys, and images need the values: export every column")
        absent = [name for name in (*data, log_schema.TTL) if name not in names]
        return [f"an export has no column {name}, which is read as never written" for name in absent]


def check_table(table: Table, content: Content) -> None:
    if table.current.has_counters:
        raise InputError(f"{table.full_name} is a counter table, and those have no CDC")
    if content is Content.LOG and table.current.cdc.delta == "keys":
        raise InputError(
            f"{table.full_name} has cdc = {{'delta': 'keys'}}: its log does not say what was written, "
            "so no image can be computed from it"
        )

"""The second pass over the input: reads splits of any source and format into mutations."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np

from cdclog.cql.schema.model import Column, Role, Schema, Table
from cdclog.engine.columnar.arrays import numbers
from cdclog.engine.exclusion import excluded_columns, without_columns
from cdclog.engine.mutation_keys import identified, placed
from cdclog.engine.mutation_schema import Op, mutation_schema
from cdclog.errors import InputError
from cdclog.options import RunOptions, TableOptions
from cdclog.sources import splits
from cdclog.sources.bad_records import BadRecords
from cdclog.sources.base import ReadContext, ReadMetrics, TableBatch
from cdclog.sources.registry import source_class
from cdclog.sources.splits import Content, Split
from cdclog.sources.statements.reader import DROPPED, StatementReader
from cdclog.sources.tabular import reassembly
from cdclog.sources.tabular.base_rows import row_mutations
from cdclog.sources.tabular.cdc_rows import log_rows
from cdclog.sources.tabular.lifetimes import warn_of_lost_ttls
from cdclog.sources.tabular.mutation_builder import BOUNDS, WRITES, MutationBuilder
from cdclog.sources.tabular.raw_batch import ColumnResolver, RawBatch, check_table


@dataclass
class SplitReader:
    """Reads for the tables as they stand at the end of the run, which is `final`."""

    final: Schema
    schemas: list[Schema]
    run: int
    options: RunOptions = field(default_factory=RunOptions)
    bad_records: BadRecords = field(default_factory=BadRecords)
    read_metrics: ReadMetrics = field(default_factory=ReadMetrics)
    source_settings: dict[str, object] = field(default_factory=dict)  # by the name of the source
    table_options: dict[int, TableOptions] = field(default_factory=dict)
    _memo: dict[Any, Any] = field(default_factory=dict)

    def read(self, task: Iterable[Split]) -> Iterator[TableBatch]:
        """Without the columns that are excluded, and the tables that are ignored."""
        for batch in self._read(task):
            yield batch._replace(rows=without_columns(batch.rows, self._excluded.get(batch.table.id, ())))

    @cached_property
    def _excluded(self) -> dict[int, list[Column]]:
        given = ((table, self._options_of(table)) for table in self.final.tables.values())
        return {
            table.id: excluded_columns(table, own) for table, own in given if own.exclude and not own.ignore
        }

    def _options_of(self, table: Table) -> TableOptions:
        return self.table_options.get(table.id, TableOptions())

    def _count_ignored(self, table: Table, count: int) -> None:
        self.read_metrics.ignored[f"write to {table.full_name}, which has ignore = true"] += count

    def _read(self, task: Iterable[Split]) -> Iterator[TableBatch]:
        statements = StatementReader(
            self.final,
            self.run,
            self.bad_records,
            self.read_metrics.ignored,
            self.options.snapshot,
            self.read_metrics.shared_edits,
            self.read_metrics.notes,
            timestamp_column=self.options.timestamp_column,
            date_order=self.options.date_order,
            excluded=self._excluded,
        )
        buffered = 0
        for split in task:
            if split.source.layout.content not in (Content.CQL, Content.STATEMENTS):
                for found in self._from_source(split):
                    batches = (
                        self._mutations(found) if isinstance(found, RawBatch) else self._unless_ignored(found)
                    )
                    yield from (batch for batch in batches if len(batch.rows))
                continue
            statements.read(split, split.text(), self.schemas[split.schema])
            if (buffered := buffered + split.size) >= splits.SPLIT_BYTES // 2:
                yield from self._flushed(statements)
                buffered = 0
        yield from self._flushed(statements)

    def _flushed(self, statements: StatementReader) -> Iterator[TableBatch]:
        for table, rows in statements.flush():
            for batch in self._unless_ignored(TableBatch(table, rows)):
                if (
                    self.options.snapshot
                    and (np.isin(numbers(rows["op"]), WRITES) & (numbers(rows["ttl"]) == 0)).any()
                ):
                    warn_of_lost_ttls(table, self.read_metrics.notes)
                yield batch

    def _unless_ignored(self, batch: TableBatch) -> Iterator[TableBatch]:
        if self._options_of(batch.table).ignore:
            self._count_ignored(batch.table, len(np.unique(numbers(batch.rows["statement"]))))
        else:
            yield batch

    def raw_batches(self, split: Split) -> Iterator[RawBatch]:
        """Of a split of rows or of a CDC log."""
        return (found for found in self._from_source(split) if isinstance(found, RawBatch))

    def _from_source(self, split: Split) -> Iterator[RawBatch | TableBatch]:
        layout, schema = split.source.layout, self.schemas[split.schema]

        @cache
        def resolver(table: str | None) -> ColumnResolver:
            if not table:
                raise ValueError("this record does not say which table it is for: give --table")
            try:
                check_table(found := schema.find(table), layout.content)
            except InputError as error:
                raise ValueError(str(error)) from None
            return ColumnResolver(found, layout.content, self.options)

        settings = self.source_settings.get(split.kind)
        context = ReadContext(
            resolver,
            self.options,
            self.bad_records,
            self.read_metrics,
            settings,
            self.final,
            self.run,
            self._memo,
        )
        return source_class(split.kind).read(split, context)

    def _mutations(self, raw: RawBatch) -> Iterator[TableBatch]:
        self.read_metrics.records += len(raw)
        if not self.final.still_has(raw.table):
            self.read_metrics.ignored[DROPPED] += len(raw)
            return
        table = self.final.tables[raw.table.full_name]
        if self._options_of(table).ignore:
            self._count_ignored(table, len(raw))
            return
        builder = MutationBuilder(raw, self.options.null_marker, self.read_metrics.notes)
        if raw.split.source.layout.content is Content.LOG:
            schema = reassembly.pending_schema(table)
            rows = placed(table, log_rows(builder, self.run, schema, self.bad_records))
            if (numbers(rows["op"]) == Op.UPDATE).any():
                self.read_metrics.updated.add(table.full_name)
            if any(
                rows[name].null_count < len(rows) for name in builder.data_fields(Role.STATIC, Role.REGULAR)
            ):
                self.read_metrics.valued.add(table.full_name)
            writes, rest = reassembly.complete_batches(table, rows, is_all=False)
            yield from (TableBatch(table, writes), TableBatch(table, rest, is_incomplete=True))
            return
        rows = row_mutations(builder, self.options, self.run, mutation_schema(table), self.bad_records)
        if (is_bound := np.isin(numbers(rows["op"]), BOUNDS)).any():
            bounds = reassembly.of_file(table, rows.filter(is_bound), raw.split.source.name)
            yield TableBatch(table, bounds, is_incomplete=True)
            rows = rows.filter(~is_bound)
        yield TableBatch(table, identified(table, rows))

"""A table's outputs: the Iceberg tables that are kept for it.

Publication, repair, relocation and compaction go through `OUTPUTS`, and treat each alike.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from cdclog.cql.schema.model import LOG_SUFFIX, Schema, Table
from cdclog.engine.log_schema import GENERATION, SEQUENCE, STREAM_ID, TIME, WRITETIME
from cdclog.engine.materialized.schema import (
    CURRENT_FIELDS,
    EXPIRES_AT,
    HISTORY_FIELDS,
    TOKEN,
    VALID_TO,
    RowSchema,
    name_of,
)
from cdclog.iceberg.data_files import (
    log_fields,
    log_writer,
    mutation_fields,
    mutations_writer,
    retracted_fields,
    reverted_fields,
    rows_writer,
)
from cdclog.iceberg.field_ids import Numbered, numbered
from cdclog.iceberg.identifiers import HISTORY_SUFFIX, PRIVATE_NAMESPACE, quoted
from cdclog.iceberg.manifests import Change, SortOrder
from cdclog.iceberg.refs import SnapshotRef
from cdclog.options import TableOptions
from cdclog.pipeline.ingest.result import TableIngest
from cdclog.pipeline.materialized.refresh import Refresh
from cdclog.state_store.published import Published, TableState

if TYPE_CHECKING:
    from cdclog.pipeline.context import RunContext
    from cdclog.pipeline.stage_results import Checked

Folders = tuple[str, ...]  # one for each output, relative to the storage: a copy never reaches the original


class Output(ABC):
    name: str  # its key in `TableState.outputs`, which is stored
    order: SortOrder
    time_column: str
    is_derived = True  # so that a run can compute it again from the mutations, if its files are lost

    def __reduce__(self) -> tuple[Callable[[str], Output], tuple[str]]:
        """In a task too, there is one of each."""
        return _named, (self.name,)

    @abstractmethod
    def identifier(self, table: Table) -> str: ...

    @abstractmethod
    def folder(self, table: Table) -> str:
        """Under `tables/`."""

    @abstractmethod
    def is_kept_for(self, table: Table, options: TableOptions) -> bool: ...

    def retired_identifier(self, table: Table, run: int) -> str:
        """Its name from when it is dropped until `expire`. A new table may take the old one."""
        return f"{PRIVATE_NAMESPACE}.dropped_{table.id}_{run}_{self.name}"

    @abstractmethod
    def fields(self, table: Table, ref: SnapshotRef | None, options: TableOptions) -> Numbered: ...

    @abstractmethod
    def writer(self, sink: object, table: Table, schema: pa.Schema) -> pq.ParquetWriter: ...

    @abstractmethod
    def change(self, run: RunContext, checked: Checked, table: Table) -> Change | None:
        """The snapshot that the run adds. None leaves the table unmade."""


class _Mutations(Output):
    name, order, time_column, is_derived = "writes", SortOrder(("token",)), "time", False

    def identifier(self, table: Table) -> str:
        return f"{PRIVATE_NAMESPACE}.writes_{table.id}"

    def folder(self, table: Table) -> str:
        return f"{PRIVATE_NAMESPACE}/writes"

    def is_kept_for(self, table: Table, options: TableOptions) -> bool:
        return True

    def retired_identifier(self, table: Table, run: int) -> str:
        return self.identifier(table)

    def fields(self, table: Table, ref: SnapshotRef | None, options: TableOptions) -> Numbered:
        return mutation_fields(table, ref)

    def writer(self, sink: object, table: Table, schema: pa.Schema) -> pq.ParquetWriter:
        return mutations_writer(sink, schema)

    def change(self, run: RunContext, checked: Checked, table: Table) -> Change | None:
        ref, ingested = run.base.stored(table).writes, checked.ingested.tables.get(table.id)
        own = ingested or TableIngest()
        return Change(mutation_fields(table, ref), own.files, own.deleted) if ingested or ref else None


class _Reverted(Output):
    """The mutations that runs have taken back. A sink that was sent them needs them for its corrections."""

    name, order, time_column = "reverted", SortOrder(("token",)), "time"

    def identifier(self, table: Table) -> str:
        return f"{PRIVATE_NAMESPACE}.reverted_{table.id}"

    def folder(self, table: Table) -> str:
        return f"{PRIVATE_NAMESPACE}/reverted"

    def is_kept_for(self, table: Table, options: TableOptions) -> bool:
        return table.log_version is not None

    def fields(self, table: Table, ref: SnapshotRef | None, options: TableOptions) -> Numbered:
        return reverted_fields(table, ref)

    def writer(self, sink: object, table: Table, schema: pa.Schema) -> pq.ParquetWriter:
        return mutations_writer(sink, schema)

    def change(self, run: RunContext, checked: Checked, table: Table) -> Change | None:
        ref, edit = run.base.stored(table).reverted, checked.ingested.edit(table, self.name)
        return Change(reverted_fields(table, ref), edit.rows, edit.deletes) if edit.rows or ref else None


class _Log(Output):
    name, time_column = "log", WRITETIME
    # Time filters and retention skip files as partitions by day would let them, but quiet days share a file.
    order = SortOrder((GENERATION, STREAM_ID, WRITETIME, TIME, SEQUENCE), day_of=WRITETIME)

    def identifier(self, table: Table) -> str:
        return f"{quoted(table.keyspace)}.{quoted(table.name + LOG_SUFFIX)}"

    def folder(self, table: Table) -> str:
        return f"{table.keyspace}/{table.name}{LOG_SUFFIX}"

    def is_kept_for(self, table: Table, options: TableOptions) -> bool:
        return table.log_version is not None

    def retired_identifier(self, table: Table, run: int) -> str:
        return super().retired_identifier(table, run).removesuffix("_log")

    def fields(self, table: Table, ref: SnapshotRef | None, options: TableOptions) -> Numbered:
        return log_fields(table, ref)

    def writer(self, sink: object, table: Table, schema: pa.Schema) -> pq.ParquetWriter:
        return log_writer(sink, schema, (column.name for column in table.log_columns if column.is_key))

    def change(self, run: RunContext, checked: Checked, table: Table) -> Change | None:
        ref, logs = run.base.stored(table).log, checked.logs(table)
        return Change(
            log_fields(table, ref, runs=()) if run.plan.predates_feed else log_fields(table, ref),
            [file for log in logs for file in log.rows],
            [entry for log in logs for entry in log.deletes],
            replace_all=run.restarts_log(table),
        )


class _Retracted(_Log):
    """The rows that runs have removed from the log. With the log, they make the change feed."""

    name = "retracted"

    def identifier(self, table: Table) -> str:
        return f"{PRIVATE_NAMESPACE}.retracted_{table.id}"

    def folder(self, table: Table) -> str:
        return f"{PRIVATE_NAMESPACE}/retracted"

    def fields(self, table: Table, ref: SnapshotRef | None, options: TableOptions) -> Numbered:
        return retracted_fields(table, ref)

    def change(self, run: RunContext, checked: Checked, table: Table) -> Change | None:
        ref, edit = run.base.stored(table).retracted, checked.ingested.edit(table, self.name)
        files = [*edit.rows, *(file for log in checked.logs(table) for file in log.retracted)]
        change = Change(
            retracted_fields(table, ref), files, edit.deletes, replace_all=run.restarts_log(table)
        )
        return change if files or ref else None


class Materialized(Output):
    """The base table's rows. Its `time_column` says when each ends, and is null for one that does not."""

    order, suffix = SortOrder((TOKEN,)), ""
    own_fields: pa.Schema

    def identifier(self, table: Table) -> str:
        return f"{quoted(table.keyspace)}.{quoted(table.name + self.suffix)}"

    def folder(self, table: Table) -> str:
        return f"{table.keyspace}/{table.name}{self.suffix}"

    def fields(self, table: Table, ref: SnapshotRef | None, options: TableOptions) -> Numbered:
        return self.numbered(RowSchema(table, options.decimal), ref)

    def numbered(self, schema: RowSchema, ref: SnapshotRef | None) -> Numbered:
        docs = {name_of(column): schema.describe(column) for column in schema.columns}
        return numbered(pa.schema([*schema.arrow, *self.own_fields]), docs, ref)

    def writer(self, sink: object, table: Table, schema: pa.Schema) -> pq.ParquetWriter:
        keys = (name_of(column) for column in table.current.columns if column.is_key)
        return rows_writer(sink, schema, (*keys, *self.own_fields.names))

    @abstractmethod
    def is_replaced(self, refresh: Refresh) -> bool: ...

    def change(self, run: RunContext, checked: Checked, table: Table) -> Change:
        fields = self.fields(table, run.base.stored(table).outputs.get(self.name), run.plan.options_of(table))
        written = checked.materialized(table, self.name)
        if self.is_replaced(checked.ingested.refreshes.get(table.id, Refresh())):
            return Change(fields, [*written.rows, *written.copies], replace_all=True)
        return Change(fields, written.rows, written.deletes)


class _Current(Materialized):
    name, time_column, own_fields = "current", EXPIRES_AT, CURRENT_FIELDS

    def is_kept_for(self, table: Table, options: TableOptions) -> bool:
        return options.current

    def is_replaced(self, refresh: Refresh) -> bool:
        return refresh.clears_current


class _History(Materialized):
    name, time_column, own_fields, suffix = "history", VALID_TO, HISTORY_FIELDS, HISTORY_SUFFIX

    def is_kept_for(self, table: Table, options: TableOptions) -> bool:
        return options.history

    def is_replaced(self, refresh: Refresh) -> bool:
        return refresh.rewrites_history


MUTATIONS, LOG, RETRACTED, CURRENT, HISTORY = _Mutations(), _Log(), _Retracted(), _Current(), _History()
REVERTED = _Reverted()
# A plan stores its folders in this order, so a new output goes last.
OUTPUTS = (MUTATIONS, LOG, RETRACTED, CURRENT, HISTORY, REVERTED)


def _named(name: str) -> Output:
    return next(output for output in OUTPUTS if output.name == name)


def materialized_for(options: TableOptions) -> list[Materialized]:
    return [output for output, is_on in ((CURRENT, options.current), (HISTORY, options.history)) if is_on]


def outputs_of(stored: TableState) -> Iterator[tuple[Output, SnapshotRef]]:
    return ((output, stored.outputs[output.name]) for output in OUTPUTS if output.name in stored.outputs)


def table_folders(schema: Schema, base: Published, label: str) -> dict[int, Folders]:
    """A new Iceberg table gets a folder that is named after the run, so nothing else can have used it."""

    def folder(table: Table, output: Output) -> str:
        ref = base.stored(table).outputs.get(output.name)
        return ref.folder if ref else f"tables/{output.folder(table)}-{table.id}-{label}"

    return {table.id: tuple(folder(table, output) for output in OUTPUTS) for table in schema.tables.values()}

"""The change feed: the rows that each run added to a log and removed from it, in the order to apply them.

A position is a run's number. It stands for the log as that run left it.
"""

from __future__ import annotations

import json
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from cdclog.cql import types
from cdclog.cql.schema.model import Table
from cdclog.engine import log_schema
from cdclog.engine.columnar.arrays import numbers
from cdclog.engine.log_schema import COMMIT_VERSION, GENERATION, NEVER_COMMITTED, REMOVED_VERSION
from cdclog.errors import InputError, PlatformError
from cdclog.execution.base import Batches
from cdclog.execution.external_sort import sorted_batches
from cdclog.iceberg.predicates import Predicate
from cdclog.iceberg.refs import SnapshotRef
from cdclog.iceberg.scan import scan
from cdclog.query.arrow import no_log
from cdclog.query.output import ResultSet
from cdclog.state_store.published import Published
from cdclog.warehouse import Warehouse

_ADDED = {"_change_type": types.TEXT, "_commit_version": types.INT, "_commit_timestamp": types.TIMESTAMP}
_RUN, _IS_INSERT, _ORDER = "cdc$run", "cdc$is_insert", "cdc$order"


@dataclass(frozen=True)
class Feed:
    """A table's feed up to one run. No lock is taken, and nothing needs write access."""

    warehouse: Warehouse
    published: Published
    table: Table
    position: int  # where a reader stands once it has applied all of it

    @classmethod
    def of(cls, warehouse: Warehouse, name: str) -> Feed:
        # In this order, the tables hold at least that run. What they hold of later runs is left out.
        position = warehouse.state.runs.last_published()
        published = warehouse.state.published()
        if not published.stored(table := published.schema.find(name)).log:
            raise no_log(table)
        return cls(warehouse, published, table, position)

    @property
    def since(self) -> int:
        """The least position from which the feed is whole."""
        return self.published.feed_since.get(self.table.full_name, 0)

    def require(self, position: int, consumer: str | None = None) -> None:
        require_reached(position, self.position)
        if position < self.since:
            name, reset = (
                self.table.full_name,
                f" --consumer {shlex.quote(consumer)} --reset" if consumer else "",
            )
            raise InputError(
                f"position {position} has expired: the change feed of {name} reaches back only to position "
                f"{self.since}, as older rows have expired or the log was made anew. Empty your copy and "
                f"fill it from `cdclog changes {name}{reset}`, or accept the gap with --after {self.since}"
            )

    def read(self, after: int | None) -> ResultSet:
        """With no position, it starts from whatever the log still has."""
        if after is not None:
            self.require(after)
        published_at = self.warehouse.state.runs.publication_times
        return in_order(self.table, self._stored_rows(after), after, self.position, published_at)

    def _stored_rows(self, after: int | None) -> Batches:
        stored, catalog = self.published.stored(self.table), self.warehouse.settings.catalog
        columns = [*log_schema.log_columns(self.table), GENERATION, COMMIT_VERSION, REMOVED_VERSION]
        try:
            # A row is removed after it is written, so one test finds both its insert and its delete.
            for ref, version in ((stored.log, COMMIT_VERSION), (stored.retracted, REMOVED_VERSION)):
                where: list[Predicate] = [] if after is None else [(version, ">=", after + 1)]
                if ref and (after is None or _has_column(ref, version)):
                    for batch in scan(ref, catalog, columns, where):
                        yield _versioned(batch, stored.unversioned_run)
        except FileNotFoundError:
            if self.warehouse.state.published().stored(self.table).outputs == stored.outputs:
                raise
            raise PlatformError(
                f"the files of {self.table.full_name} were compacted while its changes were being read. "
                "Nothing is lost: run this command again"
            ) from None


def _has_column(ref: SnapshotRef, name: str) -> bool:
    """A log of format 6 gains its commit version at its next run."""
    return any(field["name"] == name for field in json.loads(ref.schema)["fields"])


def _versioned(rows: pa.RecordBatch, unversioned_run: int) -> pa.RecordBatch:
    columns = dict(zip(rows.schema.names, rows.columns, strict=True))
    versions = columns.get(COMMIT_VERSION, pa.nulls(len(rows), pa.int32()))
    return pa.record_batch(columns | {COMMIT_VERSION: versions.fill_null(unversioned_run)})


def position_metadata(table: Table, position: int) -> dict[str, str]:
    return {"cdclog.table": table.full_name, "cdclog.position": str(position)}


def require_reached(position: int, last: int) -> None:
    if not 0 <= position <= last:
        raise InputError(
            f"a position is 0 or a run's number, up to {last}, the last published: not {position}"
        )


def in_order(
    table: Table,
    stored: Batches,
    after: int | None,
    until: int,
    published_at: Callable[[Sequence[int]], Mapping[int, int]],
) -> ResultSet:
    """Takes log rows with the run that wrote each and, if one has, the run that removed it."""
    columns, first = log_schema.log_columns(table), NEVER_COMMITTED if after is None else after
    # As for the names that Iceberg reserves: no base column starts with `cdc$`.
    shown = {f"cdc${name}" if name in _ADDED else name: type_ for name, type_ in columns.items()}

    def changes(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        rows = log_schema.plain_batch(batch, columns)
        rows = rows.append_column(_ORDER, log_schema.stream_order(rows))
        rows = rows.append_column(GENERATION, batch[GENERATION].cast(pa.int64()))
        for version in {COMMIT_VERSION, REMOVED_VERSION}.intersection(batch.schema.names):
            run = numbers(batch[version].fill_null(NEVER_COMMITTED))
            own = rows.append_column(_RUN, pa.array(run))
            own = own.append_column(_IS_INSERT, pa.repeat(version == COMMIT_VERSION, len(own)))
            yield own.filter((run > first) & (run <= until))

    def labelled(rows: pa.RecordBatch) -> pa.RecordBatch:
        runs, index = np.unique(numbers(rows[_RUN]), return_inverse=True)
        times = published_at(runs.tolist())
        added = (
            pa.array(["delete", "insert"]).take(rows[_IS_INSERT].cast(pa.int8())),
            rows[_RUN].cast(pa.int32()),
            pa.array([times[run] // 1000 for run in runs.tolist()], pa.int64()).take(index),
        )
        return pa.record_batch([*rows.select(list(columns)).columns, *added], [*shown, *_ADDED])

    found = (rows for batch in stored for rows in changes(batch) if len(rows))
    ordered = sorted_batches(found, [_RUN, _IS_INSERT, GENERATION, _ORDER])
    return ResultSet(table.full_name, shown | _ADDED, map(labelled, ordered))

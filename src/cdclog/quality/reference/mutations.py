"""Reads mutations as the warehouse stores them."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from cdclog.cql.schema.model import Column, Table
from cdclog.cql.types import BOOLEAN, CqlType, ListType, element_key_type, is_multi_cell, logged_type
from cdclog.cql.values.wire import reinterpreted
from cdclog.quality.log_batch.arrays import (
    Bools,
    Ints,
    Words,
    in_runs,
    integers,
    is_set,
    numbered,
    order_of,
    run_starts,
)
from cdclog.quality.log_batch.digests import combined, key_digest, key_digests
from cdclog.quality.log_batch.format import ENDS, STARTS, LogOperation

CONDITION, DEFERRED_EDIT, WATERMARK = 10, 11, 12  # operations that no log has
EXPIRY, SNAPSHOT = 2, 3  # origins
REVERTED_BY = "reverted_by"
FRAGMENT, LOCAL_TIME = "fragment", "local_time"  # only where a commit log can write
MARKER = -1  # in place of a column id, for the row marker
WIDE_DELETES = (LogOperation.PARTITION_DELETE, *STARTS, *ENDS)


def value_name(column: Column) -> str:
    return f"value_{column.id}"


def deleted_name(column: Column) -> str:
    return f"deleted_{column.id}"


def removed_name(column: Column) -> str:
    return f"removed_{column.id}"


class Mutations:
    """Arrays have an entry for each. A request is what one statement or BATCH does to one partition."""

    def __init__(self, table: Table, rows: pa.RecordBatch) -> None:
        self.table, self.rows = table, rows
        self._numbers: dict[str, Ints] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> Ints:
        if name not in self._numbers:
            self._numbers[name] = integers(self.rows[name])
        return self._numbers[name]

    def only(self, chosen: Bools) -> "Mutations":
        return self if chosen.all() else Mutations(self.table, self.rows.filter(chosen))

    def optional(self, name: str) -> Ints:
        return self[name] if name in self.rows.schema.names else np.zeros(len(self), np.int64)

    def is_op(self, *ops: int) -> Bools:
        return np.asarray(np.logical_or.reduce([self["op"] == int(op) for op in ops]))

    def values(self, column: Column) -> pa.Array:
        return self.rows[value_name(column)]

    @cached_property
    def key_digests(self) -> dict[int, Words]:
        return key_digests((column for column in self.table.current.columns if column.is_key), self.values)

    @cached_property
    def partition(self) -> Words:
        """After a TRUNCATE, the same key is another partition."""
        key = key_digest(self.table.current.partition_key, self.key_digests, len(self))
        return combined(key, self["epoch"])

    @cached_property
    def base_row(self) -> Words:
        return self.partition + key_digest(self.table.current.clustering_key, self.key_digests, len(self))

    @cached_property
    def request(self) -> Words:
        return combined(self.partition, self["start"], self["tiebreak"]) + self.is_reverted

    @cached_property
    def is_reverted(self) -> Bools:
        """Whether the run takes it back. Only such a run's mutations have the column."""
        has_column = REVERTED_BY in self.rows.schema.names
        return is_set(self.rows[REVERTED_BY]) if has_column else np.zeros(len(self), bool)

    def merged_deliveries(self) -> tuple["Mutations", "Mutations"]:
        """Each write once, but with all of its distinct fragments; and a row of each later delivery."""
        at = np.flatnonzero(in_runs(self["token"], self["start"]))
        is_copy, repeats = self._repeats(at, self.request)
        later = Mutations(self.table, self.rows.take(repeats))
        if not len(repeats) or FRAGMENT not in self.rows.schema.names:
            return self.only(~is_copy), later
        is_copy, _ = self._repeats(at, combined(self.request, self[FRAGMENT]))
        kept = self.only(~is_copy)
        # The schema may have changed between the fragments of a write. The latest version counts.
        request, version = numbered(kept.request)[0], np.zeros(len(kept), np.int32)
        np.maximum.at(version, request, kept["version"].astype(np.int32))
        index = self.rows.schema.get_field_index("version")
        rows = kept.rows.set_column(index, self.rows.field(index), pa.array(version[request]))
        return Mutations(self.table, rows), later

    def _repeats(self, at: Ints, contents: Words) -> tuple[Bools, Ints]:
        """Which rows deliver the same contents again, and one row of each such delivery."""
        is_repeat, keys = np.zeros(len(self), bool), (contents[at], self["run"][at], self["statement"][at])
        order = order_of(*keys)
        at, keys = at[order], (keys[0][order], keys[1][order], keys[2][order])
        is_new_contents, is_new_delivery = run_starts(keys[0]), run_starts(*keys)
        delivery = np.cumsum(is_new_delivery)
        is_repeat[at] = delivery != np.maximum.accumulate(delivery * is_new_contents)
        return is_repeat, at[is_new_delivery & ~is_new_contents]


def with_heirs(table: Table, rows: pa.RecordBatch) -> pa.RecordBatch:
    """Fills in columns that take over another's cells: after a change of type, or a DROP with a time."""
    columns = {column.id: column for column in table.all_columns}
    for heir, since in table.heirs:
        is_earlier, is_hidden = integers(rows["version"]) < since, np.zeros(len(rows), bool)
        if heir.newer_than is not None:
            # A change of type hides nothing more, and the server has judged a real log's cells already.
            is_exempt = (is_earlier & heir.is_retyped) | (~is_earlier & is_set(rows["origin"]))
            is_hidden = (integers(rows["time"]) <= heir.newer_than) & ~is_exempt
        taken = np.flatnonzero(is_earlier & ~is_hidden & (heir.predecessor is not None))
        source = np.arange(len(rows))
        source[taken] = len(rows) + np.arange(len(taken))
        old = columns[heir.id if heir.predecessor is None else heir.predecessor]
        for (name, type_), (old_name, old_type) in zip(_fields(heir), _fields(old), strict=True):
            values, field = rows[old_name].take(taken), rows.schema.field(name)
            if old_type != type_:
                values = pa.array([reinterpreted(v, old_type, type_) for v in values.to_pylist()], field.type)
            both = pa.concat_arrays([rows[name], values.cast(field.type)])
            filled = both.take(pa.array(source, mask=is_hidden))
            rows = rows.set_column(rows.schema.get_field_index(name), field, filled)
    return rows


def _fields(column: Column) -> list[tuple[str, CqlType]]:
    fields = [(value_name(column), logged_type(column.type))]
    if not column.is_key:
        fields.append((deleted_name(column), BOOLEAN))
    if is_multi_cell(column.type):
        fields.append((removed_name(column), ListType(element_key_type(column.type))))
    return fields

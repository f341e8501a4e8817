"""Reads one data file with Arrow: by field id, and without the rows that are deleted or filtered out.

PyIceberg's own reader turns a null list of structs, and a null map, into an empty one.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import NO_INDEXES, Bools, Ints, numbers, present
from cdclog.engine.mutation_schema import REVERTED_BY
from cdclog.filesystem import filesystem, from_spark
from cdclog.iceberg.field_ids import with_spare
from cdclog.iceberg.identifiers import stored_name
from cdclog.iceberg.manifests import Manifest
from cdclog.iceberg.predicates import FILE, POSITION, Predicate, decided, matches

Opener = Callable[[str], IO[bytes]]
SharedDeletes = dict[str, dict[str, Ints]]  # positions, by delete file and data file


def _open(location: str) -> IO[bytes]:
    system, path = filesystem(from_spark(location))
    stream: IO[bytes] = system.open_input_file(path)
    return stream


@contextmanager
def _naming(location: str) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowInvalid) as error:
        error.add_note(f"while reading {location}")
        raise


class RowFilter(NamedTuple):
    """A test of several columns together."""

    columns: Sequence[str]
    test: Callable[[pa.RecordBatch], Bools]


@dataclass(frozen=True)
class FileScan:
    """Planned on the driver, and read in any task."""

    location: str  # as Iceberg writes it
    size: int
    schema: pa.Schema  # with field ids
    deletes: Sequence[str] = ()
    predicates: Sequence[Predicate] = ()
    row_filter: RowFilter | None = None
    is_inverted: bool = False  # it gives the deleted rows, and not the others
    # The delete files that are for several data files, once read. The scans of one plan share this.
    shared: SharedDeletes = dataclasses.field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, files: Manifest, schema: pa.Schema, *where: Predicate) -> list[FileScan]:
        return [cls(file.location, file.size, schema, predicates=where) for file in files]

    def where(self, *predicates: Predicate) -> FileScan:
        return replace(self, predicates=(*self.predicates, *predicates))

    def read(self, columns: Sequence[str] | None = None, open_: Opener = _open) -> Iterator[pa.RecordBatch]:
        """Those `columns` that the schema has. `FILE` and `POSITION` give each row's place."""
        known = {stored_name(field.name): field for field in self.schema}
        names = self.schema.names if columns is None else columns
        wanted = [known[stored_name(name)].with_name(name) for name in names if stored_name(name) in known]
        deleted, first = self.deleted_positions(open_), 0
        with _naming(self.location), open_(self.location) as stream:
            file = _ParquetFile(stream)
            for group, size in enumerate(file.group_sizes):
                positions = np.arange(first, first := first + size)
                is_kept = self._matches(file, group, np.isin(positions, deleted) == self.is_inverted)
                for batch in file.batches(group, wanted) if is_kept.any() else ():
                    own, is_kept = is_kept[: len(batch)], is_kept[len(batch) :]
                    at, positions = positions[: len(batch)], positions[len(batch) :]
                    if not own.any():
                        continue
                    batch = batch if own.all() else batch.filter(own)
                    if FILE in names:
                        batch = batch.append_column(FILE, pa.repeat(self.location, len(batch)))
                    is_placed = FILE in names or POSITION in names
                    yield batch.append_column(POSITION, pa.array(at[own])) if is_placed else batch

    def _matches(self, file: _ParquetFile, group: int, is_kept: Bools) -> Bools:
        tests = [(self.schema.field(name), *rest) for name, *rest in self.predicates]
        known_results = [file.decided(group, *test) for test in tests]
        if False in known_results:
            return is_kept & False
        # The tested columns come first, so that a row group without a match costs little.
        for (field, operator, value), result in zip(tests, known_results, strict=True):
            if result is None and is_kept.any():
                values = pa.concat_arrays([batch[0] for batch in file.batches(group, [field])])
                is_kept &= matches(values, operator, value)
        if self.row_filter and is_kept.any():
            tested = file.batches(group, [*map(self.schema.field, self.row_filter.columns)])
            is_kept[is_kept] = self.row_filter.test(pa.concat_batches([*tested]).filter(is_kept))
        return is_kept

    def deleted_positions(self, open_: Opener = _open) -> Ints:
        found = [NO_INDEXES]
        for location in self.deletes:
            by_file = self.shared.get(location) or _read_deletes(location, open_)
            if len(by_file) > 1 or self.location not in by_file:
                self.shared[location] = by_file
            found.append(by_file.get(self.location, NO_INDEXES))
        return np.unique(np.concatenate(found))


def _read_deletes(location: str, open_: Opener) -> dict[str, Ints]:
    with open_(location) as stream:
        file = pq.ParquetFile(stream, read_dictionary=["file_path"])
        rows = file.read(["file_path", "pos"], use_threads=False).unify_dictionaries()
    paths, positions = (column.combine_chunks() for column in rows.columns)
    order = arrays.order_by(codes := numbers(paths.indices))
    names, parts = paths.dictionary.to_pylist(), arrays.run_slices(codes[order])
    return {names[codes[order[part.start]]]: numbers(positions)[order[part]] for part in parts}


def where(files: Iterable[FileScan], *predicates: Predicate) -> list[FileScan]:
    return [file.where(*predicates) for file in files]


def alike(files: Sequence[FileScan]) -> list[FileScan]:
    """Mutations that can share a batch: if some have the column `REVERTED_BY`, the others get it as nulls."""
    if not any(REVERTED_BY in file.schema.names for file in files):
        return list(files)
    spare = pa.field(REVERTED_BY, pa.int32())
    return [
        f if REVERTED_BY in f.schema.names else replace(f, schema=with_spare(f.schema, spare)) for f in files
    ]


class _ParquetFile:
    def __init__(self, stream: IO[bytes]) -> None:
        self._file = file = pq.ParquetFile(stream)
        self._names = {_id(field): field.name for field in file.schema_arrow}
        self._leaves = {file.schema.column(n).path: n for n in range(file.metadata.num_columns)}
        self.group_sizes = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]

    def batches(self, group: int, fields: Sequence[pa.Field]) -> Iterator[pa.RecordBatch]:
        stored = [self._names[_id(field)] for field in fields if _id(field) in self._names]
        for batch in self._file.iter_batches(
            row_groups=[group], columns=stored or [*self._names.values()][:1]
        ):
            columns = _by_id(batch.schema, batch.columns, fields, len(batch))
            yield pa.record_batch(columns, [field.name for field in fields])

    def decided(self, group: int, field: pa.Field, operator: str, value: object) -> bool | None:
        if (leaf := self._leaves.get(self._names.get(_id(field), ""))) is None:
            return None
        return decided(self._file.metadata.row_group(group).column(leaf).statistics, operator, value)


def _id(field: pa.Field) -> bytes:
    id_: bytes = field.metadata[b"PARQUET:field_id"]
    return id_


def _by_id(
    fields: Iterable[pa.Field], values: list[pa.Array], wanted: Iterable[pa.Field], size: int
) -> list[pa.Array]:
    """Columns and fields may have been renamed, added or dropped since the file was written."""
    found = dict(zip(map(_id, fields), values, strict=True))
    return [_reshaped(found[_id(f)] if _id(f) in found else pa.nulls(size, f.type), f.type) for f in wanted]


def _reshaped(values: pa.Array, wanted: pa.DataType) -> pa.Array:
    if values.type == wanted:
        return values
    if pa.types.is_struct(wanted):
        fields = _by_id(values.type, values.flatten(), wanted, len(values))
        return pa.StructArray.from_arrays(fields, [field.name for field in wanted], mask=values.is_null())
    if not pa.types.is_nested(wanted):
        small = {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}
        return values.cast(small.get(wanted, wanted))
    counts, items = arrays.unnest(values)
    if pa.types.is_map(wanted):
        both = list(map(_reshaped, items.flatten(), (wanted.key_type, wanted.item_type)))
        entries = pa.StructArray.from_arrays(both, ["key", "value"])
        return arrays.nest(counts, entries, present(values), pa.map_(*(part.type for part in both)))
    items = _reshaped(items, wanted.value_type)
    return arrays.nest(counts, items, present(values), pa.list_(pa.field("element", items.type)))

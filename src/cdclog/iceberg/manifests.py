"""The files that tasks write, each under a name of its own attempt, with their sizes and checksums."""

import hashlib
import io
import itertools
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cdclog.additive import Additive
from cdclog.filesystem import filesystem, size_of
from cdclog.iceberg.field_ids import Numbered
from cdclog.iceberg.refs import SnapshotRef

_BLOCK_BYTES = 8 * 2**20


@dataclass(frozen=True)
class DataFile:
    location: str
    size: int
    checksum: int  # CRC-32


@dataclass(frozen=True)
class DeleteFile:
    """Iceberg's position deletes."""

    file: DataFile
    data_file: str | None  # as Iceberg writes it; None if they are for several


Manifest = Sequence[DataFile]


@dataclass(frozen=True)
class Edit(Additive):
    """The files that a stage adds to a table."""

    rows: list[DataFile] = field(default_factory=list)
    deletes: list[DeleteFile] = field(default_factory=list)

    @property
    def files(self) -> list[DataFile]:
        return [*self.rows, *(entry.file for entry in self.deletes)]


class NewFile(io.RawIOBase):
    """A Parquet file being written. Nothing reads it until a manifest names it, so it needs no rename."""

    def __init__(self, folder: str, task: str) -> None:
        self._location = f"{folder}/{task}.{uuid.uuid4().hex}.parquet"
        self._size = self._checksum = 0
        system, path = filesystem(self._location)
        system.create_dir(path.rpartition("/")[0])
        self._stream = system.open_output_stream(path, compression=None)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        size: int = self._stream.write(data)
        self._size, self._checksum = self._size + size, zlib.crc32(data, self._checksum)
        return size

    def close(self) -> None:
        if not self.closed and hasattr(self, "_stream"):  # A file that failed to open is closed too.
            super().close()
            self._stream.close()

    @property
    def written(self) -> DataFile:
        assert self.closed
        return DataFile(self._location, self._size, self._checksum)


def task_of(location: str) -> str:
    """What every attempt's name for a file has in common."""
    return location.rpartition("/")[2].partition(".")[0]


def described(location: str) -> DataFile:
    """Reads the whole file."""
    system, path = filesystem(location)
    size = checksum = 0
    with system.open_input_stream(path, compression=None) as stream:
        while block := stream.read(_BLOCK_BYTES):
            size, checksum = size + len(block), zlib.crc32(block, checksum)
    return DataFile(location, size, checksum)


def row_groups(location: str, batch_rows: int = 65_536) -> Iterator[Iterator[pa.RecordBatch]]:
    """One at a time, so that wide rows stay bounded."""
    system, path = filesystem(location)
    with system.open_input_file(path) as stream:
        parquet = pq.ParquetFile(stream)
        for group in range(parquet.num_row_groups):
            yield parquet.iter_batches(batch_rows, [group], use_threads=False)


def row_count(location: str) -> int:
    system, path = filesystem(location)
    return int(pq.read_metadata(path, filesystem=system).num_rows)


def around_row(location: str, row: int, reach: int) -> pa.RecordBatch:
    """A file's rows that lie within `reach` of this one."""
    system, path = filesystem(location)
    with system.open_input_file(path) as stream:
        parquet, start = pq.ParquetFile(stream), max(row - reach, 0)
        sizes = [parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups)]
        firsts = [0, *itertools.accumulate(sizes)]
        groups = [n for n in range(len(sizes)) if firsts[n] <= row + reach and start < firsts[n + 1]]
        rows = parquet.read_row_groups(groups).slice(start - firsts[groups[0]], row + reach + 1 - start)
        return pa.concat_batches(rows.to_batches())


def damage(file: DataFile, read: bool) -> str | None:
    """What is wrong with the file. Unless it is `read`, only its size can tell."""
    if (size := size_of(file.location)) is None:
        return f"{file.location} is missing"
    if size != file.size or (read and described(file.location) != file):
        return f"{file.location} has changed since it was written"
    return None


def digest(files: Iterable[DataFile]) -> str:
    entries = sorted(f"{file.location} {file.size} {file.checksum}" for file in files)
    return hashlib.sha256(ascii(entries).encode()).hexdigest()


@dataclass(frozen=True)
class SortOrder:
    """A table's, ascending. Compaction gives it to the files that it writes, and marks them as having it."""

    columns: tuple[str, ...]
    day_of: str | None = None  # a timestamp, whose day comes before the columns


@dataclass(frozen=True)
class Change:
    """One snapshot."""

    fields: Numbered
    files: Manifest = ()
    deletes: Sequence[DeleteFile] = ()
    replace_all: bool = False
    summary: Mapping[str, str] = field(default_factory=dict)  # by which a second attempt knows the snapshot
    order: SortOrder | None = None  # None leaves the table's as it is

    def alters(self, ref: SnapshotRef) -> bool:
        return bool(self.files or self.deletes or self.replace_all) or not ref.has_fields(self.fields.iceberg)

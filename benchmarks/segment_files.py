"""Frames mutations as a segment of Cassandra's commit log. The tests write theirs with this too."""

from __future__ import annotations

import json
import struct
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

MARKER_BYTES, ENTRY_BYTES = 8, 12  # what each adds to its contents
FIRST_TIMESTAMP, FIRST_SECOND = 1_442_880_000_000_000, 1_442_880_000  # an update's times count from these

COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "LZ4": lambda data: struct.pack("<I", len(data)) + bytes(pa.compress(data, "lz4_raw")),
    "Snappy": lambda data: bytes(pa.compress(data, "snappy")),
    "Deflate": zlib.compress,
    "Zstd": lambda data: bytes(pa.compress(data, "zstd")),
}


def vint(number: int) -> bytes:
    """A negative number is written as its 64 bits."""
    number %= 2**64
    following = min(max(number.bit_length() - 1, 0) // 7, 8)
    return ((0xFF00 >> following & 0xFF) << 8 * following | number).to_bytes(following + 1)


def sized(data: bytes) -> bytes:
    return vint(len(data)) + data


def entry(mutation: bytes, claimed_size: int | None = None) -> bytes:
    size = struct.pack(">I", len(mutation) if claimed_size is None else claimed_size)
    checksum = zlib.crc32(size)
    return b"".join((size, checksum.to_bytes(4), mutation, zlib.crc32(mutation, checksum).to_bytes(4)))


@dataclass
class Segment:
    """Each section is the mutations of one sync."""

    sections: Sequence[Sequence[bytes]]
    id: int = 1
    version: int = 7
    compression: str | None = None  # one of COMPRESSORS
    parameters: Mapping[str, object] = field(default_factory=dict)  # more for the header
    size: int = 4096  # a plain segment is filled up to this with zeros

    @property
    def name(self) -> str:
        return f"CommitLog-{self.version}-{self.id}.log"

    @property
    def index_name(self) -> str:
        return f"CommitLog-{self.version}-{self.id}_cdc.idx"

    def header(self, text: bytes | None = None) -> bytes:
        if text is None:
            own = {"compressionClass": f"{self.compression}Compressor", "compressionParameters": {}}
            parameters = {**(own if self.compression else {}), **self.parameters}
            text = json.dumps(parameters, separators=(",", ":")).encode()
        checksum = zlib.crc32(
            struct.pack(">I", self.version) + self._id_halves + len(text).to_bytes(4) + text
        )
        return struct.pack(">IQH", self.version, self.id, len(text)) + text + checksum.to_bytes(4)

    def marker(self, offset: int, next_offset: int) -> bytes:
        return struct.pack(">II", next_offset, zlib.crc32(self._id_halves + offset.to_bytes(4)))

    def plain_sections(self) -> list[bytes]:
        return [b"".join(map(entry, mutations)) for mutations in self.sections]

    def stored(self, section: bytes) -> bytes:
        """What follows the section's marker."""
        if not self.compression:
            return section
        return len(section).to_bytes(4) + COMPRESSORS[self.compression](section)

    def data(self) -> bytes:
        data = bytearray(self.header())
        for stored in map(self.stored, self.plain_sections()):
            data += self.marker(len(data), len(data) + MARKER_BYTES + len(stored)) + stored
        return bytes(data if self.compression else (data + bytes(MARKER_BYTES)).ljust(self.size, b"\0"))

    def offset(self, sections: int | None = None) -> int:
        """Where so many sections end, as the index counts: before compression."""
        return len(self.header()) + sum(
            MARKER_BYTES + sum(ENTRY_BYTES + len(mutation) for mutation in mutations)
            for mutations in self.sections[:sections]
        )

    def index(self, synced: int | None = None) -> bytes:
        return (f"{self.offset()}\nCOMPLETED" if synced is None else str(self.offset(synced))).encode()

    def write(self, folder: Path, synced: int | None = None) -> Path:
        """With `synced`, the segment is live: its index covers so many sections, and with 0 there is none."""
        folder.mkdir(parents=True, exist_ok=True)
        (folder / self.name).write_bytes(self.data())
        if synced != 0:
            (folder / self.index_name).write_bytes(self.index(synced))
        return folder / self.name

    @property
    def _id_halves(self) -> bytes:
        return struct.pack(">II", self.id % 2**32, self.id >> 32)

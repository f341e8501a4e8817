"""A segment's framing: its index, header, sections and entries, and their checksums.

A length is used only once it is known to fit what the file holds.
"""

import json
import re
import struct
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import IO, NamedTuple, TypeVar

from cdclog.decoding import file_text
from cdclog.errors import MissingInputError
from cdclog.filesystem import open_input
from cdclog.sources.commitlog import compression
from cdclog.sources.commitlog.names import index_of

T = TypeVar("T")
MAX_SECTION_BYTES = 256 * 2**20

_VERSIONS = (7, 8)
_HEADER, _MARKER, _INT = struct.Struct(">iQH"), struct.Struct(">iI"), struct.Struct(">I")
_ENTRY_OVERHEAD = 12  # its size, and two checksums
_INDEX = re.compile(r"\s*([0-9]{1,10})(\s+COMPLETED)?\s*")


class SegmentError(Exception):
    """It quotes nothing of the file, which holds every table's writes."""

    def __init__(self, offset: int, cause: str) -> None:
        super().__init__(cause)
        self.offset = offset


class CutShortError(SegmentError):
    """Nothing more is there: it is still being copied, or its node crashed while writing it."""


class Index(NamedTuple):
    offset: int  # how much is durable, in plain bytes
    is_complete: bool


DAMAGED_INDEX = Index(-1, is_complete=True)


class Position(NamedTuple):
    """Of a section's marker. The two differ if the segment is compressed."""

    in_file: int = 0
    plain: int = 0


@dataclass(frozen=True)
class Header:
    id: int
    compression: str | None
    size: int


class Section(NamedTuple):
    start: Position
    end: Position
    data: bytes  # as stored, from its marker on
    is_cut: bool = False  # by the end of the file


def read_index(segment: str) -> Index | None:
    """None if there is none yet. Cassandra rewrites it in place, so it may also be empty for a moment."""
    try:
        with open_input(index_of(segment)) as stream:
            text = file_text(stream.read(256))
    except MissingInputError:
        return None
    except ValueError:
        return DAMAGED_INDEX
    found = _INDEX.fullmatch(text or "0")
    return Index(int(found[1]), bool(found[2])) if found else DAMAGED_INDEX


def read_header(stream: IO[bytes]) -> Header:
    if len(fixed := stream.read(_HEADER.size)) < _HEADER.size or not any(fixed):
        raise CutShortError(0, "the segment has no header")
    version, id_, length = _HEADER.unpack(fixed)
    if version not in _VERSIONS:
        what = (
            f"this segment is of version {version}" if 0 < version < 100 else "this is no commit log segment"
        )
        raise SegmentError(0, f"{what}: cdclog reads versions 7 and 8, which Cassandra 4.0 to 5.0 write")
    parameters, checksum = stream.read(length), stream.read(_INT.size)
    if len(checksum) < _INT.size:
        raise CutShortError(0, "the segment ends inside its header")
    covered = _INT.pack(version) + _halves(id_) + _INT.pack(length) + parameters
    if zlib.crc32(covered) != int.from_bytes(checksum):
        raise SegmentError(0, "the header is damaged: its checksum is wrong")
    return Header(id_, _compression(parameters), _HEADER.size + length + _INT.size)


def _compression(parameters: bytes) -> str | None:
    try:
        given = dict(json.loads(parameters))
    except (ValueError, TypeError, RecursionError):
        raise SegmentError(0, "the header is damaged: its parameters are no JSON object") from None
    if given.keys() & {"encCipher", "encKeyAlias", "encIV"}:
        cause = "this segment is encrypted, and only its node has the key"
        raise SegmentError(0, f"{cause}: turn transparent_data_encryption_options off")
    if (name := given.get("compressionClass")) is None:
        return None
    if (name := str(name).rpartition(".")[2]) not in compression.NAMES:
        raise SegmentError(0, f"its compression is none of {', '.join(compression.NAMES)}")
    return str(name)


def _halves(id_: int) -> bytes:
    return struct.pack(">II", id_ & 0xFFFFFFFF, id_ >> 32)


def sections(stream: IO[bytes], size: int, header: Header, start: Position) -> Iterator[Section]:
    """From a marker on, until one is empty or the file ends. `size` is where it ends."""
    seed, least = zlib.crc32(_halves(header.id)), _MARKER.size + _INT.size * bool(header.compression)
    while any((head := stream.read(least))[: _MARKER.size]):
        at = start.in_file
        if len(head) < least:
            raise CutShortError(at, "the segment ends inside a section's marker")
        end, checksum = _MARKER.unpack_from(head)
        if checksum != zlib.crc32(_INT.pack(at), seed) or end < at + least:
            is_last = not header.compression and not _starts_entry(stream.read(2 * _INT.size))
            raise (CutShortError if is_last else SegmentError)(at, "this section's marker is damaged")
        plain = _MARKER.size + _INT.unpack_from(head, _MARKER.size)[0] if header.compression else end - at
        if max(plain, end - at) > MAX_SECTION_BYTES:
            raise SegmentError(at, f"this section is damaged, or longer than {MAX_SECTION_BYTES >> 20} MiB")
        data = head + stream.read(max(min(end, size) - at - least, 0))
        yield (section := Section(start, Position(end, start.plain + plain), data, at + len(data) < end))
        if section.is_cut:
            return
        start = section.end


def _starts_entry(data: bytes) -> bool:
    return len(data) == 2 * _INT.size and zlib.crc32(data[:4]) == int.from_bytes(data[4:])


def plain_body(section: Section, header: Header) -> bytes:
    if not header.compression:
        return section.data[_MARKER.size :]
    size = section.end.plain - section.start.plain - _MARKER.size
    try:
        return compression.decompressed(header.compression, section.data[_MARKER.size + _INT.size :], size)
    except ValueError:
        kind = CutShortError if section.is_cut else SegmentError
        raise kind(section.start.in_file, "this section is damaged: it cannot be decompressed") from None


def entries(
    section: Section, body: bytes, known: Mapping[bytes, T], copies: list[T]
) -> Iterator[tuple[int, bytes, bytes | None]]:
    """Each one's plain offset, its bytes, and its mutation, which is None if its checksum is wrong.

    One that is `known` has been verified before. It is left out, and its value is added to `copies`.
    """
    base, at, end, unpack = section.start.plain + _MARKER.size, 0, len(body), _MARKER.unpack_from
    written, last, find, crc32 = len(body.rstrip(b"\0")), end - _MARKER.size, known.get, zlib.crc32
    while at < end:
        size, checksum = unpack(body, at) if at <= last else (0, 0)
        following = at + size + _ENTRY_OVERHEAD
        if value := find(entry := body[at:following]):
            copies.append(value)
            at = following
            continue
        is_sized = size > 0 and checksum == crc32(entry[:4])
        if not is_sized or following > end or following - 4 >= written:
            if written <= at <= end - _INT.size and not section.is_cut:
                return  # A size of 0 ends the data.
            is_blank = written <= at + _MARKER.size and (section.is_cut or at + _MARKER.size <= end)
            if is_blank or (is_sized and (following <= end or section.is_cut)):
                raise CutShortError(base + at, "this mutation is damaged: its end is missing")
            raise SegmentError(base + at, "this mutation is damaged: its size is wrong")
        mutation = entry[8:-4]  # Its checksum goes on from that of the size.
        yield base + at, entry, mutation if crc32(mutation, checksum).to_bytes(4) == entry[-4:] else None
        at = following

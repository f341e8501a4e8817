"""Decompresses and transcodes input files to plain UTF-8, as a stream or as a copy to read in splits."""

import io
import itertools
from collections.abc import Iterator
from typing import IO, Any

import pyarrow as pa

from cdclog import decoding
from cdclog.filesystem import filesystem, open_input
from cdclog.sources.bad_records import FileError

_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\x50\x2a\x4d\x18": "zstd"}
_BLOCK_BYTES = 2**20


class TruncatedFileError(FileError):
    """The file ends too soon. It may still be being written."""


class _PlainStream(io.RawIOBase):
    """Decodes only as far as it is read, and stores nothing. A seek backwards starts again."""

    def __init__(self, location: str) -> None:
        self._location, self._blocks = location, plain_blocks(location)
        self._buffer, self._position = memoryview(b""), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._next_bytes(len(buffer))
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        while whence == io.SEEK_END and self._next_bytes(_BLOCK_BYTES):
            pass
        if (target := offset if whence == io.SEEK_SET else self._position + offset) < self._position:
            self._blocks, self._buffer, self._position = plain_blocks(self._location), memoryview(b""), 0
        while self._position < target and self._next_bytes(target - self._position):
            pass
        return self._position

    def _next_bytes(self, size: int) -> memoryview:
        self._buffer = self._buffer or memoryview(next(filter(None, self._blocks), b""))
        chunk, self._buffer = self._buffer[:size], self._buffer[size:]
        self._position += len(chunk)
        return chunk


def open_plain(location: str) -> IO[bytes]:
    stream = open_input(location)
    if not (head := stream.read(4)).startswith(tuple(_CODECS)) and decoding.is_utf8(head):
        stream.seek(0)
        return stream
    stream.close()
    return io.BufferedReader(_PlainStream(location))


def needs_copy(stream: IO[bytes]) -> bool:
    return isinstance(stream, io.BufferedReader)


def write_plain_copy(location: str, target: str) -> None:
    system, path = filesystem(target)
    system.create_dir(path.rpartition("/")[0])
    with system.open_output_stream(path, compression=None) as copy:
        for block in plain_blocks(location):
            copy.write(block)


def plain_blocks(location: str) -> Iterator[bytes]:
    blocks = _decompressed(location)
    first = next(blocks, b"")
    blocks = itertools.chain([first], blocks)
    if decoding.is_utf8(first):
        yield from blocks
        return
    try:
        yield from (text.encode() for text in decoding.decode(blocks)[0])
    except UnicodeError as error:
        kind = TruncatedFileError if "truncated" in str(error) else FileError
        raise kind("this UTF-16 text is broken") from None


def _decompressed(location: str) -> Iterator[bytes]:
    with open_input(location) as raw:
        head = raw.read(4)
        raw.seek(0)
        codec = next((name for magic, name in _CODECS.items() if head.startswith(magic)), None)
        stream = pa.CompressedInputStream(raw, codec) if codec else raw
        try:
            while block := stream.read(_BLOCK_BYTES):
                yield block
        except OSError as error:
            if "Truncated" in str(error):
                raise TruncatedFileError(f"this {codec} file is cut short") from None
            if "inflate" in str(error) or "ZSTD" in str(error):
                raise FileError(f"this {codec} file is damaged: {error}") from None
            raise

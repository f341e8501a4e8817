"""Makes a plain UTF-8 copy of a compressed or UTF-16 file, so that it can be read in splits."""

from __future__ import annotations

import codecs
import itertools
from collections.abc import Iterator

import pyarrow as pa

from cdclog.locations import filesystem
from cdclog.sources.faults import FileError
from cdclog.sources.files import InputFile

_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\x50\x2a\x4d\x18": "zstd"}
_UTF16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_BLOCK_BYTES = 2**20


class CutShortError(FileError):
    """The file ends too soon. It may still be being written."""


def unpacked(file: InputFile, target: str) -> InputFile:
    """The file itself, if it needs no copy."""
    with file.open() as stream:
        head = stream.read(4)
    if not head.startswith((*_CODECS, *_UTF16)):
        return file
    system, path = filesystem(target)
    system.create_dir(path.rpartition("/")[0])
    with system.open_output_stream(path, compression=None) as copy:
        size = sum(map(copy.write, plain_blocks(file)))
    return InputFile(target, size, file.modified)


def plain_blocks(file: InputFile) -> Iterator[bytes]:
    blocks = _decompressed(file)
    first = next(blocks, b"")
    blocks = itertools.chain([first], blocks)
    if not first.startswith(_UTF16):
        yield from blocks
        return
    try:
        yield from (text.encode() for text in codecs.iterdecode(blocks, "utf-16"))
    except UnicodeError as error:
        kind = CutShortError if "truncated" in str(error) else FileError
        raise kind("this UTF-16 text is broken") from None


def _decompressed(file: InputFile) -> Iterator[bytes]:
    with file.open() as raw:
        head = raw.read(4)
        raw.seek(0)
        codec = next((name for magic, name in _CODECS.items() if head.startswith(magic)), None)
        stream = pa.CompressedInputStream(raw, codec) if codec else raw
        try:
            while block := stream.read(_BLOCK_BYTES):
                yield block
        except OSError as error:
            if "Truncated" in str(error):
                raise CutShortError(f"this {codec} file is cut short") from None
            if "inflate" in str(error) or "ZSTD" in str(error):
                raise FileError(f"this {codec} file is damaged: {error}") from None
            raise

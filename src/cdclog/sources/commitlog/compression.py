"""Decompresses a section. No checksum covers its stated size, so that alone never sizes an allocation."""

import zlib
from collections.abc import Callable

import pyarrow as pa

_BLOCK_BYTES = 2**20


def decompressed(name: str, block: bytes, size: int) -> bytes:
    """Raises ValueError unless the block holds exactly `size` bytes."""
    try:
        plain = _CODECS[name](block, size) if size else b""
    except (OSError, zlib.error, pa.ArrowException) as error:
        raise ValueError(error) from None
    if len(plain) != size:
        raise ValueError("it has another size")
    return plain


def _lz4(block: bytes, size: int) -> bytes:
    return _at_once("lz4_raw", block[4:], size, block[:4] == size.to_bytes(4, "little"), most_per_byte=255)


def _snappy(block: bytes, size: int) -> bytes:
    sevens = [size >> shift & 0x7F for shift in range(0, size.bit_length(), 7)]
    stated = bytes([*(0x80 | bits for bits in sevens[:-1]), sevens[-1]])
    return _at_once("snappy", block, size, block.startswith(stated), most_per_byte=22)


def _at_once(codec: str, block: bytes, size: int, is_confirmed: bool, most_per_byte: int) -> bytes:
    """These formats cannot be streamed. They state the size again, and can compress only so far."""
    if not is_confirmed or size > most_per_byte * len(block):
        raise ValueError("it cannot have that size")
    return bytes(pa.decompress(block, size, codec))


def _zstd(block: bytes, size: int) -> bytes:
    plain, stream = bytearray(), pa.CompressedInputStream(pa.BufferReader(block), "zstd")
    while len(plain) <= size and (part := stream.read(min(size + 1, _BLOCK_BYTES))):
        plain += part
    return bytes(plain)


_CODECS: dict[str, Callable[[bytes, int], bytes]] = {
    "LZ4Compressor": _lz4,
    "SnappyCompressor": _snappy,
    "DeflateCompressor": lambda block, size: zlib.decompressobj().decompress(block, size + 1),
    "ZstdCompressor": _zstd,
    "NoopCompressor": lambda block, _: block,
}
NAMES = tuple(_CODECS)

"""Turns the bytes of a user's file into text: UTF-8, or UTF-16 if a byte order mark says so."""

import codecs
import io
from collections.abc import Iterable, Iterator

import webencodings

# UTF-8 files are split in place, so their parsers skip this, at the start and where files were concatenated.
BOM = codecs.BOM_UTF8


class BadByteError(ValueError):
    """`at` counts the characters before the byte."""

    def __init__(self, data: bytes, offset: int) -> None:
        super().__init__(f"byte 0x{data[offset]:02x} is not UTF-8: save the file as UTF-8")
        self.at = len(data[:offset].decode())


def decode(blocks: Iterable[bytes], errors: str = "strict") -> tuple[Iterator[str], webencodings.Encoding]:
    """The WHATWG "decode" algorithm. The text comes lazily, without its byte order mark."""
    text, encoding = webencodings.iter_decode(blocks, webencodings.UTF8, errors)
    return text, encoding


def is_utf8(head: bytes) -> bool:
    """Whether a file that starts so can be read in place, with no transcoding."""
    return decode([head[:4]], "replace")[1] is webencodings.UTF8


def file_text(data: bytes) -> str:
    """A small file's contents, with universal newlines."""
    return io.StringIO("".join(decode([data])[0]), newline=None).read()


def record_text(data: bytes) -> str:
    """One statement, record or cell of a UTF-8 file. A bad byte rejects only that, and not the file."""
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise BadByteError(data, error.start) from None

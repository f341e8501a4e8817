"""Fingerprints a script that holds a TRUNCATE or a DROP, whatever its comments and spacing.

Its timestamped writes can be told from their repeats, but those two statements have no timestamp. Done
again, they would remove every write that has followed them.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from typing import IO, NamedTuple

from cdclog.cql.script import canonical, spans
from cdclog.sources import splits
from cdclog.sources.json_text import JsonCutter
from cdclog.sources.splits import Bookmark, Content, Layout

_IN_RECORD = rb'.*?"cql"\s*:\s*"(?:\s|\\[nrt])*'
_STARTS = {Content.CQL: b"", Content.STATEMENTS: _IN_RECORD}
_FLAGS = re.IGNORECASE | re.DOTALL
_RESETS = {kind: re.compile(start + rb"(?:truncate|drop)\b", _FLAGS) for kind, start in _STARTS.items()}
_USES = {kind: re.compile(start + rb'use\s+\\?("?)(\w+)', _FLAGS) for kind, start in _STARTS.items()}
_TIMESTAMP = re.compile(rb'\btimestamp(?:\s+[-\d?:]|"\s*:\s*[-\d"])', _FLAGS)


class Position(NamedTuple):
    """The end of a statement."""

    statements: int  # so far
    offset: int
    keyspace: str | None
    digest: bytes  # of all the statements so far
    # Whether only a repeat would come the same way: past a timestamped write, to a reset or to the end.
    is_distinctive: bool


def positions(layout: Layout, stream: IO[bytes], end: int) -> Iterator[Position]:
    resets, uses = _RESETS[layout.content], _USES[layout.content]
    digest, keyspace, has_timestamp = b"", None, False
    for count, (offset, statement) in enumerate(_statements(layout, stream, end), 1):
        text = canonical(statement) if layout.content is Content.CQL else statement.strip()
        digest = hashlib.sha256(digest + text).digest()
        has_timestamp = has_timestamp or bool(_TIMESTAMP.search(statement))
        if use := uses.match(statement):
            keyspace = use[2].decode() if use[1] else use[2].decode().lower()
        is_distinctive = has_timestamp and (offset == end or bool(resets.match(statement)))
        yield Position(count, offset, keyspace, digest, is_distinctive)


def bookmark(stream: IO[bytes], position: Position) -> Bookmark:
    stream.seek(0)
    mark = Bookmark(keyspace=position.keyspace)
    while block := stream.read(min(splits.SPLIT_BYTES, position.offset - mark.offset)):
        mark = mark.after(block)
    return mark


def _statements(layout: Layout, stream: IO[bytes], end: int) -> Iterator[tuple[int, bytes]]:
    """Each with the offset after it."""
    stream.seek(0)
    text, passed = b"", 0
    while block := stream.read(min(splits.SPLIT_BYTES, end - passed - len(text))):
        text, last = text + block, 0
        whole = text + b"\n" if passed + len(text) == end else text
        found = spans(whole) if layout.content is Content.CQL else JsonCutter(layout).spans(whole)
        for first, last, *_ in found:
            yield passed + last, text[first:last]
        text, passed = text[last:], passed + last

"""Fingerprints a script that holds a TRUNCATE or a DROP, whatever its comments and spacing.

Its timestamped writes can be told from their repeats, but those two statements have no timestamp. Done
again, they would remove every write that has followed them.
"""

import hashlib
import re
from collections.abc import Iterator
from typing import IO, NamedTuple

from cdclog.cql.parser.splitter import canonical, spans
from cdclog.sources import splits
from cdclog.sources.formats.json import JsonSplitter
from cdclog.sources.splits import Content, Layout, Offset

_IN_RECORD = rb'.*?"cql"\s*:\s*"(?:\s|\\[nrt])*'
_STARTS = {Content.CQL: b"", Content.STATEMENTS: _IN_RECORD}
_FLAGS = re.IGNORECASE | re.DOTALL
_RESETS = {kind: re.compile(start + rb"(?:truncate|drop)\b", _FLAGS) for kind, start in _STARTS.items()}
_USES = {kind: re.compile(start + rb'use\s+\\?("?)(\w+)', _FLAGS) for kind, start in _STARTS.items()}
_TIMESTAMP = re.compile(rb'\btimestamp(?:\s+[-\d?:]|"\s*:\s*[-\d"])', _FLAGS)


class StatementEnd(NamedTuple):
    statements: int  # so far
    offset: int
    keyspace: str | None
    digest: bytes  # of all the statements so far
    # Whether a timestamped write and a TRUNCATE or DROP have come, so that only a repeat has this digest.
    is_distinctive: bool
    is_reset: bool  # a TRUNCATE or a DROP


def has_timestamp(stream: IO[bytes]) -> bool:
    """Far quicker than `positions`, none of which is distinctive without one."""
    stream.seek(0)
    text = b""
    while block := stream.read(splits.SPLIT_BYTES):
        if b"timestamp" in (text := text[-64:] + block.lower()) and _TIMESTAMP.search(text):
            return True
    return False


def positions(layout: Layout, stream: IO[bytes], end: int) -> Iterator[StatementEnd]:
    resets, uses = _RESETS[layout.content], _USES[layout.content]
    digest, keyspace, is_timed, has_reset = b"", None, False, False
    for count, (offset, statement) in enumerate(_statements(layout, stream, end), 1):
        text = canonical(statement) if layout.content is Content.CQL else statement.strip()
        digest = hashlib.sha256(digest + text).digest()
        is_timed = is_timed or bool(_TIMESTAMP.search(statement))
        has_reset |= (is_reset := bool(resets.match(statement)))
        if use := uses.match(statement):
            keyspace = use[2].decode() if use[1] else use[2].decode().lower()
        yield StatementEnd(count, offset, keyspace, digest, is_timed and has_reset, is_reset)


def offset_after(stream: IO[bytes], position: StatementEnd) -> Offset:
    stream.seek(0)
    reached = Offset(keyspace=position.keyspace)
    while block := stream.read(min(splits.SPLIT_BYTES, position.offset - reached.offset)):
        reached = reached.after(block)
    return reached


def _statements(layout: Layout, stream: IO[bytes], end: int) -> Iterator[tuple[int, bytes]]:
    """Each with the offset after it."""
    stream.seek(0)
    text, passed = b"", 0
    while block := stream.read(min(splits.SPLIT_BYTES, end - passed - len(text))):
        text, last = text + block, 0
        whole = text + b"\n" if passed + len(text) == end else text
        found = spans(whole) if layout.content is Content.CQL else JsonSplitter(layout).spans(whole)
        for first, last, *_ in found:
            yield passed + last, text[first:last]
        text, passed = text[last:], passed + last

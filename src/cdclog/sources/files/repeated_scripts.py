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
from cdclog.sources.formats.json import JsonSplitter, schema_statement
from cdclog.sources.splits import Content, Layout, Offset

_RESET = re.compile(rb"(?:truncate|drop)\b", re.IGNORECASE)
_USE = re.compile(rb'use\s+("?)(\w+)', re.IGNORECASE)


class StatementEnd(NamedTuple):
    statements: int  # so far
    offset: int
    keyspace: str | None
    digest: bytes  # of all the statements so far
    # Whether a timestamped write and a TRUNCATE or DROP have come, so that only a repeat has this digest.
    is_distinctive: bool
    is_reset: bool  # a TRUNCATE or a DROP


def has_timestamp(stream: IO[bytes], timestamp_column: str | None = None) -> bool:
    """Far quicker than `positions`, none of which is distinctive without one."""
    stream.seek(0)
    text, timestamp = b"", _timestamp_pattern(timestamp_column)
    while block := stream.read(splits.SPLIT_BYTES):
        text = text[-256:] + block.lower()
        if (timestamp_column or b"timestamp" in text) and timestamp.search(text):
            return True
    return False


def _timestamp_pattern(column: str | None) -> re.Pattern[bytes]:
    field = re.escape(column or "timestamp").encode()
    return re.compile(rb'\btimestamp\s+[-\d?:%%]|"(?:timestamp|%b)"\s*:\s*[-\d"]' % field, re.IGNORECASE)


def positions(
    layout: Layout, stream: IO[bytes], end: int, timestamp_column: str | None = None
) -> Iterator[StatementEnd]:
    timestamp, is_cql = _timestamp_pattern(timestamp_column), layout.content is Content.CQL
    digest, keyspace, is_timed, has_reset = b"", None, False, False
    for count, (offset, statement) in enumerate(_statements(layout, stream, end), 1):
        text = canonical(statement) if is_cql else statement.strip()
        cql = statement if is_cql else (schema_statement(statement) or "").encode(errors="replace")
        digest = hashlib.sha256(digest + text).digest()
        is_timed = is_timed or bool(timestamp.search(statement))
        has_reset |= (is_reset := bool(_RESET.match(cql)))
        if use := _USE.match(cql):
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

"""Looks through a whole text file, in constant memory, for what its first lines may not show."""

from collections.abc import Iterable, Iterator
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from cdclog.sources import splits
from cdclog.sources.splits import Offset, Splitter

_LINES_PER_PATTERN = 100


def matching_lines(stream: IO[bytes], body: int, patterns: Iterable[str]) -> dict[str, dict[int, bytes]]:
    """For each pattern, the first lines after `body` that have it, by number."""
    found: dict[str, dict[int, bytes]] = {pattern: {} for pattern in patterns}
    at, rest = _start(stream, body), b""
    while wanted := [pattern for pattern, lines in found.items() if len(lines) < _LINES_PER_PATTERN]:
        if not (block := rest + (more := stream.read(max(splits.SPLIT_BYTES, len(rest))))):
            break
        end = block.rfind(b"\n") + 1
        end = end if more and (end or len(block) < splits.MAX_STATEMENT_BYTES) else len(block)
        block, rest = block[:end], block[end:]
        if pc.match_substring_regex(pa.scalar(block), f"(?m){'|'.join(wanted)}").as_py():
            lines = pa.array(block.splitlines())
            for pattern in wanted:
                rows = pc.indices_nonzero(pc.match_substring_regex(lines, pattern))[:_LINES_PER_PATTERN]
                found[pattern] |= {at.line + n: lines[n].as_py() for n in rows.to_pylist()}
        at = at.after(block)
    return found


def record_blocks(stream: IO[bytes], body: int, splitter: Splitter) -> Iterator[tuple[Offset, bytes]]:
    """Whole records, some at a time. It stops at one that is too long, which the planner reports."""
    at, text = _start(stream, body), b""
    while block := stream.read(max(splits.SPLIT_BYTES, len(text))):
        if ranges := splitter.byte_ranges(text := text + block):
            whole, text = text[: ranges[-1].end], text[ranges[-1].end :]
            yield at, whole
            at = at.after(whole)
        if len(text) > splits.MAX_STATEMENT_BYTES:
            return
    if text.strip():
        yield at, text


def _start(stream: IO[bytes], body: int) -> Offset:
    stream.seek(0)
    return Offset().after(stream.read(body))

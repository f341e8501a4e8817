"""Quarantined input: a JSON Lines record for each reject, with its place, its cause and its text."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

from cdclog.filesystem import written_whole
from cdclog.sources.bad_records import BadRecord


@contextmanager
def quarantine_file(folder: str, name: str) -> Iterator[Callable[[BadRecord, bytes], None]]:
    """A function that keeps a fault with its text. No file is made unless it is called."""
    with ExitStack() as stack:
        opened: list[IO[bytes]] = []

        def keep(fault: BadRecord, text: bytes) -> None:
            if not opened:
                opened.append(stack.enter_context(written_whole(f"{folder}/{name}.jsonl")))
            record = {"file": fault.source, "line": fault.line, "column": fault.column, "cause": fault.cause}
            # A byte that is not UTF-8 is kept as an escape from \udc80 to \udcff.
            opened[0].write(
                json.dumps(record | {"text": text.decode(errors="surrogateescape")}).encode() + b"\n"
            )

        yield keep

"""Writes quarantine files: a line of JSON for each bad record, with its location, cause and text."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

from cdclog.filesystem import written_whole
from cdclog.sources.bad_records import BadRecord


@contextmanager
def quarantine_file(folder: str, name: str) -> Iterator[Callable[[BadRecord, bytes], None]]:
    """A function that writes a bad record with its text. No file is made unless it is called."""
    with ExitStack() as stack:
        opened: list[IO[bytes]] = []

        def keep(bad: BadRecord, text: bytes) -> None:
            if not opened:
                opened.append(stack.enter_context(written_whole(f"{folder}/{name}.jsonl")))
            record = {"file": bad.source, "line": bad.line, "column": bad.column, "cause": bad.cause}
            # A byte that is not UTF-8 is kept as an escape from \udc80 to \udcff.
            record["text"] = text.decode(errors="surrogateescape")
            opened[0].write(json.dumps(record).encode() + b"\n")

        yield keep

"""A reject as it is stored: one line of JSON, in a file under `rejects/RUN/`."""

from __future__ import annotations

import base64
import hashlib
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from cdclog.errors import InputError
from cdclog.filesystem import names_in, open_input
from cdclog.options import RunOptions
from cdclog.sources.bad_records import Origin, place_of
from cdclog.sources.splits import Layout

Omission = tuple[str, str | None]  # a table, and its column, or None for all of a write

_ALWAYS = ("file", "line", "column", "cause", "text")


@dataclass(frozen=True)
class Reject:
    file: str
    line: int
    column: int
    cause: str
    text: str  # a byte that is not UTF-8 is kept as an escape from \udc80 to \udcff
    # Format 7 and before stored none of the rest.
    origin: Origin | None = None
    options: RunOptions = field(default_factory=RunOptions)
    row: bytes | None = None  # of Parquet, as a file of its own
    omitted: tuple[Omission, ...] = ()  # what was redacted
    withheld: bool = False  # all of its text

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"

    @property
    def place(self) -> str:
        return place_of(self.file, self.line, self.column)

    @property
    def layout(self) -> Layout | None:
        return self.origin.layout if self.origin else None

    @property
    def keyspace(self) -> str | None:
        return self.origin.keyspace if self.origin else None

    @property
    def data(self) -> bytes:
        return self.text.encode(errors="surrogateescape")

    @property
    def id(self) -> str | None:
        """It tells a record from the others of its run, and outlasts a redaction."""
        if not (origin := self.origin):
            return None
        return hashlib.sha256(ascii((self.file, origin.line, origin.clock)).encode()).hexdigest()[:20]

    def to_json(self) -> bytes:
        # pydantic refuses the escapes in the text, so it does not do the whole.
        always = {key: getattr(self, key) for key in _ALWAYS}
        more = {
            "origin": self.origin and _adapter(Origin).dump_python(self.origin, exclude_defaults=True),
            "options": _adapter(RunOptions).dump_python(self.options, exclude_defaults=True),
            "row": self.row and base64.b64encode(self.row).decode(),
            "omitted": self.omitted,
            "withheld": self.withheld,
        }
        return json.dumps(always | {key: value for key, value in more.items() if value}).encode() + b"\n"

    @classmethod
    def from_json(cls, line: bytes) -> Reject:
        saved = json.loads(line)
        return cls(
            **{key: saved[key] for key in _ALWAYS},
            origin=_adapter(Origin).validate_python(saved["origin"]) if "origin" in saved else None,
            options=_adapter(RunOptions).validate_python(saved.get("options", {})),
            row=base64.b64decode(saved["row"]) if "row" in saved else None,
            omitted=tuple((table, column) for table, column in saved.get("omitted", ())),
            withheld=saved.get("withheld", False),
        )


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def reading_options(options: RunOptions) -> RunOptions:
    """Those that give a record its meaning, and that its layout and keyspace do not already hold."""
    return RunOptions(
        snapshot=options.snapshot,
        timestamp_column=options.timestamp_column,
        null_deletes=options.null_deletes,
        null_marker=options.null_marker,
        date_order=options.date_order,
    )


def reject_files(folder: str) -> list[str]:
    """In the order of the input: a task's file is named by the number of its first statement."""
    names = (name for name in names_in(folder) if name.endswith(".jsonl"))
    return [f"{folder}/{name}" for name in sorted(names, key=lambda name: (name[0] > "9", len(name), name))]


def read_rejects(location: str) -> Iterator[Reject]:
    with open_input(location) as stream:
        for number, line in enumerate(io.BufferedReader(stream, 2**20), 1):  # type: ignore[type-var]
            try:
                if line.strip():
                    yield Reject.from_json(line)
            except (ValueError, KeyError, TypeError):
                raise InputError(f"{location}:{number}: this reject is damaged: delete its line") from None

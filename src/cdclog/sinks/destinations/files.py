"""A folder of JSON Lines as a destination."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from pyarrow import fs

from cdclog.engine.events.change_events import RowEvents
from cdclog.errors import InputError
from cdclog.execution.selection import Executors
from cdclog.filesystem import filesystem, written_whole
from cdclog.sinks.formats.debezium import Envelope
from cdclog.sinks.plan import ExportBatch

_RECORD = "_progress.json"


@dataclass(frozen=True)
class Folder:
    """Its files, in the order of their names, give each key's events in order."""

    name: str
    envelope: Envelope
    identity: str = ""  # The record goes when the folder does.
    remedy: str = "Export to a new folder"

    @classmethod
    def at(cls, location: str, envelope: Envelope) -> Folder:
        system, path = filesystem(location)
        if not system.get_file_info(f"{path}/{_RECORD}").is_file and (
            system.get_file_info(path).is_file
            or any(
                not info.base_name.startswith(".")
                for info in system.get_file_info(fs.FileSelector(path, allow_not_found=True))
            )
        ):
            raise InputError(
                f"{location} must be a new or empty folder, or one that this export wrote before"
            )
        return cls(location, envelope)

    @property
    def record(self) -> str:
        return f"{self.name}/{_RECORD}"

    def send(self, batch: ExportBatch, attempt: int) -> int:
        export_pass, mutations = (
            batch.export_pass,
            batch.read(Executors(batch.warehouse).for_cost(batch.cost)),
        )
        return sum(mutations.collect(lambda task, own: [self._write(attempt, task, export_pass.events(own))]))

    def _write(self, attempt: int, part: int, events: Iterator[RowEvents]) -> int:
        if (first := next(events, None)) is None:
            return 0
        count = 0
        with written_whole(f"{self.name}/{attempt:09}-{part:05}.jsonl") as file:
            for page in itertools.chain([first], events):
                file.write(self.envelope.lines(page).encode())
                count += len(page.kind)
        return count

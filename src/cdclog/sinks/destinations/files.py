"""A folder of JSON Lines as a destination."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from cdclog import serde
from cdclog.engine.events.change_events import RowEvents
from cdclog.errors import InputError
from cdclog.execution.selection import Executors
from cdclog.filesystem import exists, is_empty, open_input, written_whole
from cdclog.sinks import offsets
from cdclog.sinks.delivery import Destination
from cdclog.sinks.formats.debezium import Envelope
from cdclog.sinks.offsets import Delivery
from cdclog.sinks.plan import ExportBatch
from cdclog.warehouse import Warehouse

_RECORD = "_progress.json"


class Folder(Destination):
    """Its files, in the order of their names, give each key's events in order."""

    remedy = "Export to a new folder"

    @classmethod
    def at(cls, location: str, envelope: Envelope) -> Folder:
        if not exists(f"{location}/{_RECORD}") and not is_empty(location):
            raise InputError(
                f"{location} must be a new or empty folder, or one that this export wrote before"
            )
        return cls(location, "", offsets.id_for(location), envelope)  # Its offset goes when the folder does.

    def load(self, warehouse: Warehouse) -> Delivery | None:
        if not exists(record := f"{self.name}/{_RECORD}"):
            return None
        with open_input(record) as file:
            return offsets.parse(file.read(), record)

    def save(self, warehouse: Warehouse, delivery: Delivery) -> None:
        with warehouse.state.transaction():
            serde.save(f"{self.name}/{_RECORD}", delivery)

    def interrupt(self) -> None:
        """A batch may end late: its files' names sort before those of any later attempt."""

    def send(self, batch: ExportBatch, attempt: int) -> int:
        export_pass = batch.export_pass
        mutations = batch.read(Executors(batch.warehouse).for_cost(batch.cost))
        return sum(mutations.collect(lambda task, own: [self._write(attempt, task, export_pass.events(own))]))

    def _write(self, attempt: int, part: int, events: Iterator[RowEvents]) -> int:
        if (first := next(events, None)) is None:
            return 0
        count = 0
        with written_whole(f"{self.name}/{attempt:09}-{part:05}.jsonl") as file:
            for page in itertools.chain([first], events):
                file.write(self.envelope.lines(page, attempt).encode())
                count += len(page.kind)
        return count

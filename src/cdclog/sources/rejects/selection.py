"""Chooses among a warehouse's rejects."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

from cdclog.errors import InputError, MissingInputError
from cdclog.filesystem import without_file_scheme
from cdclog.paths import StrPath, is_uri
from cdclog.sources.rejects.stored import Reject, read_rejects, reject_files
from cdclog.warehouse import Warehouse

_SCHEME = "rejects://"


@dataclass(frozen=True)
class Selection:
    """Of those of published runs. A failed run's input is read again, and so makes its own."""

    run: int | None = None
    file: str | None = None
    until: int | None = None  # the last run that counts

    @classmethod
    def of(cls, warehouse: Warehouse, run: int | None, file: StrPath | None) -> Selection:
        if run is not None and not 0 < run < warehouse.state.runs.next_id():
            raise InputError(f"{warehouse.state.name} has no run {run}: `cdclog status` lists the runs")
        name = None if file is None else without_file_scheme(os.fspath(file))
        if name is not None and not is_uri(name):
            name = os.path.realpath(Path(name).expanduser())  # as inputs are listed; it may be gone
        return cls(run, name)

    @property
    def address(self) -> str:
        """As an input of a run."""
        given = {key: value for key, value in vars(self).items() if value is not None}
        return f"{_SCHEME}?{urlencode(given, safe='/:', errors='surrogateescape')}"

    @classmethod
    def at(cls, address: str) -> Selection:
        given = dict(parse_qsl(address.removeprefix(f"{_SCHEME}?"), errors="surrogateescape"))
        try:
            return cls(int(given["run"]) if "run" in given else None, given.get("file"), int(given["until"]))
        except (KeyError, ValueError):
            raise InputError(f"{address} is no input: `cdclog rejects retry` reads rejects again") from None

    def runs(self, warehouse: Warehouse) -> list[int]:
        """Oldest first."""
        ids = (record.id for record in reversed(warehouse.state.runs.with_rejects()))
        return [id_ for id_ in ids if self.run in (None, id_) and (self.until is None or id_ <= self.until)]

    def has(self, reject: Reject) -> bool:
        return self.file in (None, reject.file)

    def rejects(self, warehouse: Warehouse) -> Iterator[tuple[int, Reject]]:
        """Each with its run."""
        for run in self.runs(warehouse):
            for location in reject_files(warehouse.rejects_folder(run)):
                with suppress(MissingInputError):  # A reader holds no lock.
                    yield from ((run, reject) for reject in read_rejects(location) if self.has(reject))

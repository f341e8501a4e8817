"""Goes through a run's files in order, and gives the planner what the ledger does not know."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO

from cdclog import times
from cdclog.cql.schema import Schema
from cdclog.errors import InputError
from cdclog.sources.detection import check_is_text, detect
from cdclog.sources.faults import Fault, FileError
from cdclog.sources.files import InputFile
from cdclog.sources.planner import Planner
from cdclog.sources.splits import CLOCK_STEP, Bookmark, Layout, Source
from cdclog.sources.unpacking import CutShortError, unpacked
from cdclog.store.ledger import Ledger, Prefix, Seen, fingerprint

# An unfinished statement is waited for until its file has been still for this long.
PATIENCE = 3600 * times.SECOND

logger = logging.getLogger(__name__)


@dataclass
class Survey:
    ledger: Ledger
    planner: Planner
    published_clock: int
    copies: str  # the folder for unpacked files
    is_patient: bool = True  # whether a file that ends too soon may be left for a later run
    clock: int = 0  # later than the timestamps given so far in this run
    files: int = 0
    already_consumed: int = 0
    finished: list[Seen] = field(default_factory=list)
    rejected: list[Fault] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def read_all(
        self, schema_files: list[InputFile], files: list[InputFile], between: Callable[[], None] | None = None
    ) -> InputError | None:
        """`between` plans other input, which builds on the schema files and may define the files' tables."""
        planner = self.planner
        try:
            planner.declared = Schema()
            for number, file in enumerate(schema_files):
                self._visit(file, f"{self.copies}/{number}")
            planner.declared = None
            if between and not planner.faults:
                between()
            for number, file in enumerate(files, len(schema_files)):
                self._visit(file, f"{self.copies}/{number}")
            planner.check()
            planner.apply_options()
            if planner.options.table:
                planner.schema.find(planner.options.table)
        except InputError as error:
            return InputError.listing(planner.faults) if planner.faults else error
        return None

    def _visit(self, file: InputFile, copy: str) -> None:
        seen = Seen(file.location, file.size, file.modified, self.planner.options.table or "")
        if self.ledger.is_unchanged(seen):
            self.already_consumed += 1
            return
        is_schema = self.planner.declared is not None
        is_final = is_schema or not self.is_patient or times.now() - file.modified // 1000 > PATIENCE
        try:
            unfinished = self._read(file, unpacked(file, copy), is_final)
        except FileError as error:
            fault = Fault(self.planner.numbered, file.location, error.line, error.column, str(error))
            unfinished = str(fault) if isinstance(error, CutShortError) and not is_final else None
            if not unfinished and self.planner.options.quarantines and not is_schema:
                self.rejected.append(fault)
            elif not unfinished:
                self.planner.fail(str(fault))
        if unfinished:
            self._warn(f"{unfinished}; it is left for a later run, in case the file is still being written")
        else:
            self.finished.append(seen)

    def _read(self, file: InputFile, plain: InputFile, is_final: bool) -> str | None:
        """Returns why the file's end is left for later, if it is."""
        with plain.open() as stream:
            try:
                layout, warnings = self._layout(file, stream)
            except InputError:
                # Its table may have changed since it was consumed under another name.
                done = self.ledger.match(stream, plain.size, None).consumed
                if not done or (stream.seek(done.length) and stream.read(4096).strip()):
                    raise
                self.already_consumed += 1
                return None
            match = self.ledger.match(stream, plain.size, scope := layout.table or "")
            done = match.consumed
            start = Bookmark(done.length, done.line, done.column, done.keyspace) if done else Bookmark()
            if not done and self.planner.declared is None and self.ledger.has_seen(file.location):
                warnings.append(
                    f"{file.location} has changed since it was consumed, so it is read as a new file"
                )
            _refuse_torn_record(layout, stream, start)

            clock = max(match.clock or max(times.now(), self.published_clock), self.clock)
            before = self.planner.numbered
            source = Source(file.location, layout, None if plain is file else plain.location)
            end, unfinished = self.planner.scan(source, stream, start, clock, is_final)
            if end.offset > start.offset:
                self.files += 1
                self.clock = clock + CLOCK_STEP * (self.planner.numbered - before)
                digest, head = fingerprint(stream, end.offset)
                place = (end.offset, end.line, end.column, end.keyspace)
                self.ledger.take(Prefix(digest, scope, head, *place, start.offset, clock))
                for warning in warnings:
                    self._warn(warning)
            elif done:
                self.already_consumed += 1
        return unfinished

    def _layout(self, file: InputFile, stream: IO[bytes]) -> tuple[Layout, list[str]]:
        if self.planner.declared is None:
            self.planner.apply_options()
            return detect(file.location, stream, self.planner.schema, self.planner.options)
        check_is_text(stream.read(8))
        return Layout(), []

    def _warn(self, message: str) -> None:
        if message not in self.warnings:
            logger.warning(message)
            self.warnings.append(message)


def _refuse_torn_record(layout: Layout, stream: IO[bytes], start: Bookmark) -> None:
    """A CSV file's last line is taken without its line break, as many files end so."""
    if layout.columns and start.offset > layout.body:
        stream.seek(start.offset - 1)
        if len(around := stream.read(2)) == 2 and not set(around) & set(b"\r\n"):
            cause = "this record has grown since a run took it as complete: write files under a .tmp name"
            raise FileError(cause, start.line, start.column)

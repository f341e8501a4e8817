"""Goes through a run's files in order, and gives the planner what the ledger does not know."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import IO

from cdclog import times
from cdclog.cql.schema.model import Schema
from cdclog.errors import InputError
from cdclog.sources.bad_records import BadRecord, FileError
from cdclog.sources.files import repeated_scripts
from cdclog.sources.files.compression import CutShortError, is_packed, open_plain, unpack
from cdclog.sources.files.format_selection import check_is_text, detect
from cdclog.sources.files.listing import InputFile
from cdclog.sources.files.matching import FileMatcher, has_more
from cdclog.sources.split_planner import SplitPlanner
from cdclog.sources.splits import CLOCK_STEP, Content, Layout, Offset, SplitInput
from cdclog.state_store.source_offsets import Prefix, ScriptMark, Seen, SourceOffsets, fingerprint
from cdclog.text import counted

# An unfinished statement is waited for until its file has been still for this long.
PATIENCE = 3600 * times.SECOND

logger = logging.getLogger(__name__)


@dataclass
class FileSource:
    ledger: SourceOffsets
    planner: SplitPlanner
    published_clock: int
    copies: str  # the folder for unpacked files
    is_patient: bool = True  # whether a file that ends too soon may be left for a later run
    clock: int = 0  # later than the timestamps given so far in this run
    files: int = 0
    already_consumed: int = 0
    visited: list[Seen] = field(default_factory=list)
    rejected: list[BadRecord] = field(default_factory=list)
    _warnings: dict[str, None] = field(default_factory=dict)

    @property
    def warnings(self) -> list[str]:
        return list(self._warnings)

    def read_all(
        self, schema_files: list[InputFile], files: list[InputFile], between: Callable[[], None] | None = None
    ) -> InputError | None:
        """`between` plans other input, which builds on the schema files and may define the files' tables."""
        planner, matcher = self.planner, FileMatcher(self.ledger, files)
        try:
            planner.declared = Schema()
            for number, file in enumerate(schema_files):
                self._visit(file, matcher, f"{self.copies}/{number}")
            planner.declared = None
            if between and not planner.faults:
                between()
            for number, file in enumerate(files, len(schema_files)):
                self._visit(file, matcher, f"{self.copies}/{number}")
            planner.check()
            planner.apply_options()
            if planner.options.table:
                planner.schema.find(planner.options.table)
        except InputError as error:
            return InputError.listing(planner.faults) if planner.faults else error
        return None

    def _visit(self, file: InputFile, matcher: FileMatcher, copy: str) -> None:
        seen = Seen(file.location, file.size, file.modified, self.planner.options.table or "")
        if (before := self.ledger.seen(file.location)) and before._replace(digest=None) == seen:
            self.already_consumed += 1
            return
        is_schema, undo = self.planner.declared is not None, self.planner.savepoint()
        is_final = is_schema or not self.is_patient or times.now() - file.modified // 1000 > PATIENCE
        digest: str | None
        try:
            with open_plain(file.location) as stream:
                digest, unfinished = self._read(file, stream, matcher, copy, is_final)
        except FileError as error:
            undo()  # Damage may show only at the end of a packed file.
            fault = BadRecord(self.planner.numbered, file.location, error.line, error.column, str(error))
            unfinished = str(fault) if isinstance(error, CutShortError) and not is_final else None
            digest = before.digest if before else ""
            if not unfinished and self.planner.options.quarantines and not is_schema:
                self.rejected.append(fault)
            elif not unfinished:
                self.planner.fail(str(fault))
        if unfinished:
            self._warn(f"{unfinished}; it is left for a later run, in case the file is still being written")
        if digest or not unfinished:
            self.visited.append(seen._replace(modified=-1 if unfinished else file.modified, digest=digest))

    def _read(
        self, file: InputFile, stream: IO[bytes], matcher: FileMatcher, copy: str, is_final: bool
    ) -> tuple[str, str | None]:
        """Returns the digest of what is consumed, and why the file's end is left for later, if it is."""
        try:
            layout, warnings = self._layout(file, stream)
        except InputError:
            # Its table may have changed since it was consumed under another name.
            consumed = self.ledger.match(stream, None).consumed
            if not consumed or has_more(stream, consumed[-1].length, Content.ROWS):
                raise
            self.already_consumed += 1
            return consumed[-1].digest, None
        match = self.ledger.match(stream, scope := layout.table or "")
        done, doubt = matcher.resume(file.location, stream, layout.content, match.consumed)
        if doubt and self.planner.declared is None:
            self._warn(doubt)
        start = Offset(done.length, done.line, done.column, done.keyspace) if done else Offset()
        _refuse_torn_record(layout, stream, start)

        def is_same_file(attempt: Prefix) -> bool:
            return attempt.location in (file.location, "") or not has_more(
                stream, attempt.length, layout.content
            )

        clock = match.clock(start.offset, is_same_file) or max(times.now(), self.published_clock)
        clock, planner = max(clock, self.clock), self.planner
        numbered, splits, resets_before = planner.numbered, len(planner.splits), planner.resets
        undo = planner.savepoint()
        source = SplitInput(file.location, layout, copy if is_packed(stream) else None)
        first, (end, unfinished) = start, planner.scan(source, stream, start, clock, is_final)
        has_reset = planner.resets > resets_before or bool(done and done.has_reset)
        if has_reset and (after := self._after_repeat(source, stream, start, end, match.consumed)):
            undo()
            first, (end, unfinished) = after, planner.scan(source, stream, after, clock, is_final)
        if end.offset == first.offset:
            self.already_consumed += bool(first.offset)
            return done.digest if done else "", unfinished
        if source.unpacked and len(self.planner.splits) > splits and not self.planner.faults:
            unpack(file.location, copy)
        self.files += 1
        self.clock = clock + CLOCK_STEP * (self.planner.numbered - numbered)
        digest, head = fingerprint(stream, end.offset)
        place = (end.offset, end.line, end.column, end.keyspace)
        self.ledger.take(Prefix(digest, scope, head, *place, start.offset, clock, file.location, has_reset))
        for warning in warnings:
            self._warn(warning)
        return digest, unfinished

    def _after_repeat(
        self, source: SplitInput, stream: IO[bytes], start: Offset, end: Offset, consumed: list[Prefix]
    ) -> Offset | None:
        """Where to go on, if the script repeats one whose TRUNCATE or DROP has been done. Marks it too."""
        if end.offset == start.offset or not repeated_scripts.has_timestamp(stream):
            return None
        # These stand in for marks, which format 1 did not make.
        origins = {prefix.length: prefix.location or "an earlier file" for prefix in consumed}
        repeated, marks = None, []
        for position in repeated_scripts.positions(source.layout, stream, end.offset):
            if not position.is_distinctive:
                continue
            origin = origins.get(position.offset)
            if not origin and self.ledger.has_marks_at(position.statements):
                origin = self.ledger.marked_script(position.digest.hex())
            if origin and position.offset > start.offset:
                repeated = position, origin
            if position.is_reset or position.offset == end.offset:
                marks.append(ScriptMark(position.digest.hex(), position.statements, source.name))
        for mark in marks:
            self.ledger.take_mark(mark)
        if not repeated:
            return None
        position, origin = repeated
        self._warn(
            f"{source.name} starts with {counted(position.statements, 'statement')} consumed from {origin}, "
            "which are skipped, so that no TRUNCATE or DROP is done twice. To do one again, give it a file "
            "of its own"
        )
        return repeated_scripts.bookmark(stream, position)

    def _layout(self, file: InputFile, stream: IO[bytes]) -> tuple[Layout, list[str]]:
        if self.planner.declared is None:
            self.planner.apply_options()
            return detect(file.location, stream, self.planner.schema, self.planner.options)
        check_is_text(stream.read(8))
        return Layout(), []

    def _warn(self, message: str) -> None:
        if message not in self._warnings:
            logger.warning(message)
            self._warnings[message] = None


def _refuse_torn_record(layout: Layout, stream: IO[bytes], start: Offset) -> None:
    """A CSV file's last line is taken without its line break, as many files end so."""
    if layout.columns and start.offset > layout.body:
        stream.seek(start.offset - 1)
        if len(around := stream.read(2)) == 2 and not set(around) & set(b"\r\n"):
            cause = "this record has grown since a run took it as complete: write files under a .tmp name"
            raise FileError(cause, start.line, start.column)

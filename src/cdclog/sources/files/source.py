"""The file source: plans splits for the parts of files that are not yet consumed, and reads them."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import IO

from cdclog import times
from cdclog.cql.schema.model import Schema
from cdclog.errors import InputError
from cdclog.sources.bad_records import BadRecord, FileError
from cdclog.sources.base import Found, PlanningContext, ReadContext, Source
from cdclog.sources.commitlog.names import is_commit_log
from cdclog.sources.files import repeated_scripts, schema_files
from cdclog.sources.files.compression import TruncatedFileError, needs_copy, open_plain, write_plain_copy
from cdclog.sources.files.format_selection import check_is_text, detect
from cdclog.sources.files.listing import InputFile
from cdclog.sources.files.matching import FileMatcher, has_more
from cdclog.sources.files.offsets import FileOffsets, PrefixIndex, fingerprint
from cdclog.sources.formats import parquet
from cdclog.sources.formats.csv import CsvSplitter
from cdclog.sources.formats.json import JsonSplitter
from cdclog.sources.rejects.exclusions import Exclusions
from cdclog.sources.rejects.redaction import about_file
from cdclog.sources.splits import CLOCK_STEP, Content, Layout, Offset, Split, SplitInput
from cdclog.sources.statements.reader import statements_in
from cdclog.sources.tabular.raw_batch import ColumnResolver, RawBatch
from cdclog.state_store.source_offsets import SET_ASIDE, Prefix, ScriptMark, SeenFile, SourceOffsets
from cdclog.text import counted

# An unfinished statement is waited for until its file has been unchanged for this long.
UNFINISHED_GRACE = 3600 * times.SECOND
# Frequent polls would catch a writer in mid-line, so they wait this long for a header or a line break.
_LINE_BREAK_GRACE = 10 * times.SECOND


class FileSource(Source):
    offsets_type = FileOffsets

    def __init__(
        self, context: PlanningContext, inputs: Sequence[str], throwaway: SourceOffsets | None = None
    ) -> None:
        """With `throwaway` offsets no later run will follow, so no unfinished file is left for one."""
        super().__init__(context, inputs)
        self._schema_files = context.schema_files
        given = (file for file in context.files(inputs) if not is_commit_log(file.location))
        self._files = [file for file in given if file not in self._schema_files]
        self._store, self._is_last_run = throwaway or context.warehouse.state.offsets, bool(throwaway)
        self._seen = self._store.seen([file.location for file in (*self._schema_files, *self._files)])
        self._index, self._matcher = (
            PrefixIndex(self._store),
            FileMatcher(self._store, self._files, self._seen),
        )
        self._visited: list[SeenFile] = []
        for file in self._files:
            context.found[file.location] = Found(not self._is_unchanged(file), file.modified // 1000)

    def plan_schema(self) -> None:
        self.context.planner.declared = Schema()
        for number, file in enumerate(self._schema_files):
            self._visit(file, f"{self.context.staging}/{number}")
        self.context.planner.declared = None
        locations = [file.location for file in self._schema_files]
        self.context.has_new_schema |= schema_files.reread(self.context.planner, locations)

    def plan_splits(self) -> None:
        for number, file in enumerate(self._files, len(self._schema_files)):
            before = self._work
            held_back = self._visit(file, f"{self.context.staging}/{number}")
            self.context.found[file.location] = Found(self._work != before, file.modified // 1000, held_back)

    def pending_offsets(self) -> FileOffsets:
        prefixes, marks = self._index.new_prefixes.values(), self._index.new_marks.values()
        return FileOffsets(list(prefixes), self._visited, list(marks))

    def end_planning(self, starts_run: bool) -> None:
        if starts_run:  # Whatever becomes of the run, the timestamps assigned to these statements stand.
            self._store.record_prefixes(self._index.new_prefixes.values(), consumed=False)
        else:
            self._store.record_files(self._visited)

    @staticmethod
    def read(split: Split, context: ReadContext) -> Iterator[RawBatch]:
        layout = split.source.layout

        def resolver_for(named: str | None) -> ColumnResolver | None:
            if named and layout.table and named != layout.table:
                context.metrics.ignored[f"belong to other tables than {layout.table}"] += 1
                return None
            return context.resolver(named or layout.table)

        if layout.format == "parquet":
            return parquet.raw_batches(split, context.resolver(layout.table))
        if layout.format == "json":
            return JsonSplitter(layout).raw_batches(split, split.text(), resolver_for, context.bad_records)
        table, null = context.resolver(layout.table).table, context.options.null_marker
        return iter([CsvSplitter(layout).raw_batch(split, split.text(), table, null, context.bad_records)])

    @staticmethod
    def original_records(split: Split) -> list[tuple[int, bytes]]:
        layout = split.source.layout
        if layout.content in (Content.CQL, Content.STATEMENTS):
            return [(column, text) for _, column, text in statements_in(split, split.text())]
        if layout.format == "json":
            return [(at, text) for _, at, text in JsonSplitter(layout).records(split.start, split.text())]
        if layout.format == "parquet":
            return [(1, text) for text in parquet.row_texts(split)]
        return [(1, text) for text in CsvSplitter(layout).records(split.text()).to_pylist()]

    @property
    def _work(self) -> int:
        """Rises with each file that takes a run."""
        return len(self._index.new_prefixes) + len(self.context.planner.errors) + len(self.context.rejected)

    @cached_property
    def _refused_scope(self) -> str:
        """A file that was refused whole is tried again under other options, which may be what it needed."""
        return repr(self.context.planner.options.without_effects())

    def _is_unchanged(self, file: InputFile) -> bool:
        """Since it was consumed, refused or set aside."""
        scopes = self.context.planner.options.table or "", self._refused_scope, SET_ASIDE
        seen = self._seen.get(file.location)
        return bool(
            seen and (seen.size, seen.modified) == (file.size, file.modified) and seen.scope in scopes
        )

    def _visit(self, file: InputFile, copy: str) -> str | None:
        """Returns why the file's end is left for later, if it is."""
        context, planner = self.context, self.context.planner
        if self._is_unchanged(file):
            context.counts["files_already_consumed"] += 1
            return None
        seen = SeenFile(file.location, file.size, file.modified, planner.options.table or "")
        before = self._seen.get(file.location)
        is_schema, undo = planner.declared is not None, planner.savepoint()
        is_final = is_schema or self._is_last_run or times.now() - file.modified // 1000 > UNFINISHED_GRACE
        digest: str | None
        try:
            with open_plain(file.location) as stream:
                digest, unfinished = self._plan_file(file, stream, copy, is_final)
        except FileError as error:
            undo()  # Damage may show only at the end of a compressed file.
            cause = self._without_values(str(error), None)
            bad = BadRecord(planner.numbered, file.location, error.line, error.column, cause)
            unfinished = str(bad) if isinstance(error, TruncatedFileError) and not is_final else None
            seen, digest = seen._replace(scope=self._refused_scope), before.digest if before else ""
            if not unfinished and planner.options.quarantines and not is_schema:
                context.rejected.append(bad)
            elif not unfinished:
                planner.fail(str(bad))
        if unfinished:
            context.warn(f"{unfinished}; it is left for a later run, in case the file is still being written")
        if digest or not unfinished:
            self._visited.append(seen._replace(modified=-1 if unfinished else file.modified, digest=digest))
        return unfinished

    def _plan_file(
        self, file: InputFile, stream: IO[bytes], copy: str, is_final: bool
    ) -> tuple[str, str | None]:
        """Returns the digest of what is consumed, and why the file's end is left for later, if it is."""
        context, planner = self.context, self.context.planner
        is_fresh = context.is_polling and times.now() - file.modified // 1000 < _LINE_BREAK_GRACE
        try:
            layout, warnings = self._layout(file, stream)
        except InputError:
            # Its table may have changed since it was consumed under another name.
            consumed = self._index.match(stream, None).consumed
            if not consumed or has_more(stream, consumed[-1].length, Content.ROWS):
                if is_fresh:
                    return "", f"{file.location}: its format or its table is not clear yet"
                raise
            context.counts["files_already_consumed"] += 1
            return consumed[-1].digest, None
        consumed, attempted = self._index.match(stream, scope := layout.table or "")
        done, resume_warning = self._matcher.resume(file.location, stream, layout.content, consumed)
        if resume_warning and planner.declared is None:
            context.warn(resume_warning)
        start = Offset(done.length, done.line, done.column, done.keyspace) if done else Offset()
        _refuse_torn_record(layout, stream, start)

        clock = _attempted_clock(file, stream, layout, start, attempted)
        clock = max(clock or max(times.now(), context.published_clock), context.clock)
        numbered, splits, resets_before = planner.numbered, len(planner.splits), planner.resets
        undo, changes_before = planner.savepoint(), planner.schema_changes
        source = SplitInput(file.location, layout, copy if needs_copy(stream) else None)
        first, (end, unfinished) = start, planner.scan(source, stream, start, clock, is_final, is_fresh)
        has_reset = planner.resets > resets_before or bool(done and done.has_reset)
        if has_reset and (after := self._after_repeat(source, stream, start, end, consumed)):
            undo()
            first, (end, unfinished) = after, planner.scan(source, stream, after, clock, is_final)
        if end.offset == first.offset:
            context.counts["files_already_consumed"] += bool(first.offset)
            return done.digest if done else "", unfinished
        if source.unpacked and len(planner.splits) > splits and not planner.errors:
            write_plain_copy(file.location, copy)
        context.counts["files"] += 1
        context.clock = clock + CLOCK_STEP * (planner.numbered - numbered)
        digest, head = fingerprint(stream, end.offset)
        place = (end.offset, end.line, end.column, end.keyspace)
        effects = has_reset, planner.schema_changes > changes_before
        self._index.add(Prefix(digest, scope, head, *place, start.offset, clock, file.location, *effects))
        for warning in warnings:
            context.warn(warning)
        return digest, unfinished

    def _after_repeat(
        self, source: SplitInput, stream: IO[bytes], start: Offset, end: Offset, consumed: list[Prefix]
    ) -> Offset | None:
        """Where to resume, if the script repeats one whose TRUNCATE or DROP was applied. Also marks it."""
        column = self.context.planner.options.timestamp_column
        if end.offset == start.offset or not repeated_scripts.has_timestamp(stream, column):
            return None
        # These stand in for marks, which format 1 did not make.
        origins = {prefix.length: prefix.location or "an earlier file" for prefix in consumed}
        repeated, marks = None, []
        for position in repeated_scripts.positions(source.layout, stream, end.offset, column):
            if not position.is_distinctive:
                continue
            digest = position.digest.hex()
            origin = origins.get(position.offset) or self._index.script_origin(position.statements, digest)
            if origin and position.offset > start.offset:
                repeated = position, origin
            if position.is_reset or position.offset == end.offset:
                marks.append(ScriptMark(digest, position.statements, source.name))
        for mark in marks:
            self._index.add_mark(mark)
        if not repeated:
            return None
        position, origin = repeated
        self.context.warn(
            f"{source.name} starts with {counted(position.statements, 'statement')} consumed from {origin}, "
            "which are skipped, so that no TRUNCATE or DROP is done twice. To do one again, give it a file "
            "of its own"
        )
        return repeated_scripts.offset_after(stream, position)

    def _layout(self, file: InputFile, stream: IO[bytes]) -> tuple[Layout, list[str]]:
        if (planner := self.context.planner).declared is None:
            planner.apply_options()
            layout, warnings = detect(file.location, stream, planner.schema, planner.options)
            return layout, [self._without_values(warning, layout.table) for warning in warnings]
        check_is_text(stream.read(8))
        return Layout(), []

    def _without_values(self, message: str, table: str | None) -> str:
        return about_file(
            message, table, Exclusions.of_warehouse(self.context.warehouse, self.context.planner.schema)
        )


def _attempted_clock(
    file: InputFile, stream: IO[bytes], layout: Layout, start: Offset, attempted: list[Prefix]
) -> int | None:
    """The timestamp that a failed run assigned to the statement at `start` of this same file."""
    for prefix in (prefix for prefix in reversed(attempted) if prefix.read_from == start.offset):
        if prefix.location in (file.location, "") or not has_more(stream, prefix.length, layout.content):
            return prefix.clock
    return None


def _refuse_torn_record(layout: Layout, stream: IO[bytes], start: Offset) -> None:
    """A CSV file's last line is ingested without its line break, as many files end so."""
    if layout.columns and start.offset > layout.body:
        stream.seek(start.offset - 1)
        if len(around := stream.read(2)) == 2 and not set(around) & set(b"\r\n"):
            cause = "this record has grown since a run ingested it as complete: write files under a .tmp name"
            raise FileError(cause, start.line, start.column)

"""The first pass over the input: applies schema statements in order, and divides the writes into splits.

It is sequential but light, as it parses no write.
"""

import io
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import IO

from cdclog.cql.parser import ddl_syntax, syntax
from cdclog.cql.parser.lexer import CqlError
from cdclog.cql.parser.splitter import Place, open_statement, skip_gap
from cdclog.cql.parser.statements import Statement, parse
from cdclog.cql.schema import evolution, server_ids
from cdclog.cql.schema.declarations import Declaration, declare
from cdclog.cql.schema.model import Schema
from cdclog.errors import MAX_ERRORS_SHOWN, InputError
from cdclog.options import RunOptions
from cdclog.sources import splits
from cdclog.sources.formats import parquet
from cdclog.sources.formats.csv import CsvSplitter
from cdclog.sources.formats.json import JsonSplitter
from cdclog.sources.splits import CLOCK_STEP, ByteRange, Content, Layout, Offset, Split, SplitInput, Splitter
from cdclog.sources.statements.outbox import StatementRecord
from cdclog.sources.statements.splitter import (
    CHANGES_SCHEMA,
    CqlSplitter,
    unterminated_error,
    without_attributes,
)

_PARQUET_ROW_COST = 9  # so that a full split of Parquet costs as much as one of text

_Describe = Callable[[CqlError], str]  # puts a statement's place before a message about it


@dataclass
class SplitPlanner:
    schema: Schema
    options: RunOptions = field(default_factory=RunOptions)
    schemas: list[Schema] = field(default_factory=list)
    splits: list[Split] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # schema errors, which stop any run
    warnings: dict[str, str] = field(default_factory=dict)  # each with the first place that gave it
    numbered: int = 0  # how many statement numbers have been given out
    statements: int = 0
    schema_changes: int = 0
    not_writes: int = 0
    resets: int = 0  # TRUNCATE and DROP statements
    declared: Schema | None = None  # set while a schema file is read

    def __post_init__(self) -> None:
        self._declarations: list[Declaration] = []  # a schema file's, which are applied together

    @property
    def default_keyspace(self) -> str | None:
        """For statements that name none, outside any USE."""
        prefix, dot, _ = (self.options.table or "").partition(".")
        if not (name := self.options.keyspace or (dot and prefix)):
            return None
        return name.strip('"') if name.startswith('"') or name in self.schema.keyspaces else name.lower()

    def savepoint(self) -> Callable[[], None]:
        """A function that undoes whatever is planned from now on."""
        saved = dict(vars(self))
        lengths = [(items, len(items)) for items in saved.values() if isinstance(items, list)]

        def undo() -> None:
            vars(self).update(saved)
            for items, length in lengths:
                del items[length:]

        return undo

    def scan(
        self,
        source: SplitInput,
        stream: IO[bytes],
        position: Offset,
        clock: int,
        is_final: bool,
        is_fresh: bool = False,
    ) -> tuple[Offset, str | None]:
        """Read from `position`; `clock` is for the first statement there.

        Returns the offset reached and, unless the file `is_final`, why its end is left for later.
        While it `is_fresh`, the last line of CSV needs its line break to count as whole.
        """
        clock -= CLOCK_STEP * self.numbered
        if source.layout.format == "parquet":
            return self._scan_parquet(source, stream, position, clock), None
        if position.offset < source.layout.body:
            stream.seek(0)
            position = Offset().after(stream.read(source.layout.body))
        stream.seek(position.offset)
        splitter, text = _splitter_for(source.layout), b""
        while block := stream.read(max(splits.SPLIT_BYTES, len(text))):
            text += block
            reached = self._plan_ranges(source, text, splitter.byte_ranges(text), position, clock)
            text, position = text[reached.offset - position.offset :], reached
            if len(text) > splits.MAX_STATEMENT_BYTES:
                # Nothing after it can be trusted to begin where it seems to, so quarantine cannot help.
                self.fail(_too_long(source, position.after(text[: skip_gap(text, 0)])))
                return position, None

        ending = splitter.ending(text)
        if is_fresh and source.layout.columns and isinstance(ending, ByteRange):
            ending = CqlError("this record has no line break yet")
        if isinstance(ending, CqlError):
            if not is_final:
                return position, Place(position.line, position.column).describe(source.name, text, ending)
            is_cql = source.layout.content is Content.CQL
            ending = ByteRange(skip_gap(text, 0) if is_cql else 0, len(text), 0 if is_cql else 1)
        position = self._plan_ranges(source, text, [ending] if ending else [], position, clock)
        self._declare()
        return position, None

    def add(self, split: Split) -> None:
        """Number its statements, and tie it to the present schema. Its clock is that of statement 0."""
        self._declare()
        if not self.schemas or self.schemas[-1] is not self.schema:
            self.apply_options()
            self.schemas.append(self.schema)
        clock, schema = split.clock + CLOCK_STEP * self.numbered, len(self.schemas) - 1
        start = replace(split.start, keyspace=split.start.keyspace or self.default_keyspace)
        self.splits.append(
            replace(split, start=start, clock=clock, first_statement=self.numbered, schema=schema)
        )
        self.numbered += split.writes

    def run(self, *steps: Callable[[], None]) -> InputError | None:
        """Run the sources' planning steps. The error is returned, so that a run can be recorded for it."""
        try:
            for step in steps:
                step()
            self.check()
            self.apply_options()
            if self.options.table:
                self.schema.find(self.options.table)
        except InputError as error:
            return InputError.listing(self.errors) if self.errors else error
        return None

    def scan_text(self, name: str, cql: str, clock: int) -> bytes:
        """A whole script. Raises its errors, and returns the bytes that its splits refer to."""
        # Nothing more can follow, so the last statement needs no semicolon of its own.
        text = cql.encode(errors="surrogatepass") + (b"\n" if cql.rstrip().endswith(";") else b"\n;")
        self.scan(SplitInput(name), io.BytesIO(text), Offset(), clock, is_final=True)
        self.check()
        return text

    def check(self) -> None:
        if self.errors:
            raise InputError.listing(self.errors)

    def fail(self, message: str) -> None:
        self.errors.append(message)
        if len(self.errors) >= MAX_ERRORS_SHOWN:
            self.check()

    def apply_options(self) -> None:
        """Give the tables the images that the run asks for. A named table that has no log gets one."""
        options, schema = self.options, self.schema
        images = {"preimage": options.preimage, "postimage": options.postimage}
        wanted = {name: value for name, value in images.items() if value is not None}
        if options.table:
            schema.check_modelled(options.table)
            tables = schema.named(options.table)
        else:
            tables = [table for table in schema.tables.values() if wanted and table.current.cdc.enabled]
        for table in tables:
            cdc = replace(table.current.cdc, **wanted)  # type: ignore[arg-type]
            cdc = replace(cdc, enabled=cdc.enabled or bool(wanted) or not table.log_version)
            if cdc != table.current.cdc:
                self.schema = evolution.with_cdc(self.schema, table, cdc)

    def _plan_ranges(
        self, source: SplitInput, text: bytes, ranges: list[ByteRange], position: Offset, clock: int
    ) -> Offset:
        base = position.offset
        for begin, end, writes in ranges:
            start, own = position.after(text[position.offset - base : begin]), text[begin:end]
            position = start.after(own)
            if source.layout.content in (Content.CQL, Content.STATEMENTS):
                self.statements += writes or 1
            if not writes:
                describe = partial(Place(start.line, start.column).describe, source.name, own)
                try:
                    in_use = self._apply(source.layout, own, position.keyspace, describe)
                    position = replace(position, keyspace=in_use)
                    continue
                except CqlError as error:
                    if self._is_schema_error(source.layout, own):
                        self._declare()  # so that errors keep their order
                        self.fail(describe(error))
                        continue
            # What is neither understood nor about the schema is reported by the reader, as a bad write.
            self.add(Split(source, writes or 1, len(own), start, len(own), zlib.crc32(own), clock))
        return position

    def _is_schema_error(self, layout: Layout, statement: bytes) -> bool:
        is_record = layout.content is Content.STATEMENTS
        return self.declared is not None or is_record or bool(CHANGES_SCHEMA.match(statement))

    def _scan_parquet(self, source: SplitInput, stream: IO[bytes], position: Offset, clock: int) -> Offset:
        if position.offset:
            return position
        checksum, row = zlib.crc32(parquet.last_bytes(stream)), 1
        for first, groups, rows in parquet.row_groups(stream):
            cost = rows * _PARQUET_ROW_COST
            self.add(Split(source, rows, cost, Offset(first, row), groups, checksum, clock))
            row += rows
        return Offset(stream.seek(0, 2), row)

    def _apply(self, layout: Layout, text: bytes, in_use: str | None, describe: _Describe) -> str | None:
        """Apply a statement that is not a write. Returns the keyspace in use after it."""
        text = without_attributes(text)
        if layout.content is Content.STATEMENTS:
            record = StatementRecord.parse(text)
            with record.located():
                return self._execute(parse(record.open()), record.keyspace or in_use, describe) or in_use
        statement = parse(open_statement(text))
        if not isinstance(statement, syntax.NotAWrite) and not text.endswith(b";"):
            raise unterminated_error(text)
        self.schema = server_ids.with_view(self.schema, text)
        return self._execute(statement, in_use, describe) or in_use

    def _execute(self, statement: Statement, keyspace: str | None, describe: _Describe) -> str | None:
        """Returns the keyspace that a USE names."""

        def warn(message: str) -> None:
            self.warnings.setdefault(message, describe(CqlError(message)))

        self.numbered += 1
        if isinstance(statement, syntax.Use):
            return statement.name.text
        if not isinstance(statement, ddl_syntax.SchemaChange):
            if isinstance(statement, ddl_syntax.Foreign):
                warn(f"statements about {statement.subject} change no table, and are passed over")
            self.not_writes += 1
            return None
        keyspace = keyspace or self.default_keyspace
        if self.declared is None:
            self.schema = evolution.apply(self.schema, statement, keyspace, warn)
            self.resets += isinstance(statement, ddl_syntax.Truncate | ddl_syntax.Drop)
        else:
            self._declarations.append(
                Declaration(statement, keyspace, warn, lambda e: self.fail(describe(e)))
            )
        self.schema_changes += 1
        return None

    def _declare(self) -> None:
        if self.declared is not None and self._declarations:
            declarations, self._declarations = self._declarations, []
            self.schema, self.declared = declare(self.schema, self.declared, declarations)


def _splitter_for(layout: Layout) -> Splitter:
    if layout.content is Content.CQL:
        return CqlSplitter()
    return JsonSplitter(layout) if layout.format in ("json", "statements") else CsvSplitter(layout)


def _too_long(source: SplitInput, start: Offset) -> str:
    is_cql = source.layout.content is Content.CQL
    what, closer = ("statement", "an APPLY BATCH") if is_cql else ("record", "a line break")
    limit = f"{splits.MAX_STATEMENT_BYTES // 2**20} MiB"
    place = f"{source.name}:{start.line}:{start.column}"
    return f"{place}: this {what} is longer than {limit}: is a quote or {closer} missing?"

"""Parses splits of CQL text, or of statement records, into mutations."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from cdclog.cql.parser import syntax
from cdclog.cql.parser.lexer import CqlError, UnfinishedError
from cdclog.cql.parser.splitter import Place, open_statement, skip_gap, spans
from cdclog.cql.schema.model import Column, Schema, Table
from cdclog.cql.values.evaluator import Evaluator
from cdclog.engine.columnar.arrays import numbers, one_batch
from cdclog.engine.mutation_keys import identified
from cdclog.engine.mutation_schema import Op, Origin, mutation_schema
from cdclog.engine.reconcile.conditions import LwtCondition
from cdclog.errors import MAX_ERRORS_SHOWN
from cdclog.sources.bad_records import BadRecords
from cdclog.sources.formats.json import JsonSplitter, placed_records
from cdclog.sources.splits import CLOCK_STEP, Content, Notation, Split
from cdclog.sources.statements.assignments import SNAPSHOT_TIME, Fields
from cdclog.sources.statements.binder import bind_mutations
from cdclog.sources.statements.outbox import Request, StatementRecord
from cdclog.sources.statements.splitter import unterminated_error
from cdclog.sources.statements.vectorized.prepared import Preparer
from cdclog.sources.statements.vectorized.reader import VectorizedReader
from cdclog.sources.statements.vectorized.record_scanner import ScannedRecords
from cdclog.sources.statements.vectorized.scanner import ScannedText
from cdclog.sources.tabular.raw_batch import bad_record
from cdclog.sources.tabular.text_values import ValueParser

DROPPED = "write to tables that were then dropped"
WRITES_WORTH_VECTORIZING = 64
_FOR_DIGEST = "for digest"  # marks a row that is not stored

_Rows = list[tuple[Table, Fields]] | str  # or why the statement has none


def statements_in(split: Split, text: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Each with its line and column. The last may be unfinished."""
    if split.source.layout.content is Content.STATEMENTS:
        yield from JsonSplitter(split.source.layout).records(split.start, text)
        return
    found = [(begin, end) for begin, end, _ in spans(text)]
    if (last := skip_gap(text, found[-1][1] if found else 0)) < len(text):
        found.append((last, len(text)))
    yield from _placed(split, text, found)


def _placed(split: Split, text: bytes, found: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int, bytes]]:
    place, passed = Place(split.start.line, split.start.column), 0
    for begin, end in found:
        place.advance(text[passed:begin])
        passed = begin
        yield place.line, place.column, text[begin:end]


def _scanned(split: Split, text: bytes, schema: Schema) -> ScannedText | ScannedRecords | None:
    """None if anything but statements and the gaps between them could be taken for a literal."""
    layout = split.source.layout
    if layout.content is Content.CQL:
        return scan if (scan := ScannedText(text)).is_regular else None
    if layout.framing == "cqlsh":
        return None
    spans = JsonSplitter(layout).all_spans(text)
    field_names = {name for versions in schema.types.values() for name in versions[-1].names}
    return ScannedRecords(text, spans[:, 0], spans[:, 1], field_names)


@dataclass
class StatementReader:
    """Collects the mutations of some splits, for the tables as they stand at the end of the run."""

    final: Schema
    run: int
    bad_records: BadRecords
    ignored: Counter[str] = field(default_factory=Counter)  # statements, by the reason
    is_snapshot: bool = False
    # The ids of tables with a list edit in a statement or batch that may write to other partitions too.
    shared_edits: set[int] = field(default_factory=set)
    notes: set[str] = field(default_factory=set)  # warnings for the run
    timestamp_column: str | None = None  # the field that holds a statement record's timestamp
    date_order: str | None = None  # of bound values and records' timestamps
    excluded: dict[int, list[Column]] = field(default_factory=dict)  # by table; no condition may read one
    _rows: defaultdict[int, list[Fields]] = field(default_factory=lambda: defaultdict(list))
    _batches: defaultdict[int, list[pa.RecordBatch]] = field(default_factory=lambda: defaultdict(list))
    _vectorized: VectorizedReader | None = None
    _applied: list[int] = field(default_factory=list)  # statements whose conditions the server found to hold
    _file_warnings: int = 0

    def read(self, split: Split, text: bytes, schema: Schema) -> None:
        for number, (line, column, statement) in self._after_vectorized(split, text, schema):
            clock = SNAPSHOT_TIME if self.is_snapshot else split.clock + CLOCK_STEP * number
            try:
                if split.source.layout.content is Content.STATEMENTS:
                    rows = self._record(statement, schema, split, number, clock)
                else:
                    rows = self._statement(statement, schema, split.start.keyspace, clock)
            except CqlError as error:
                place = error.place(statement.decode(errors="replace"), line, column)
                self.bad_records.add(bad_record(split, number, place, str(error), (line, column)), statement)
            else:
                self._keep(rows, split.first_statement + number, line)

    def _after_vectorized(
        self, split: Split, text: bytes, schema: Schema
    ) -> Iterator[tuple[int, tuple[int, int, bytes]]]:
        """Reads what the vectorized reader can. Returns the other statements, each with its number."""
        is_worth_it = split.writes >= WRITES_WORTH_VECTORIZING and not self.is_snapshot
        if not (is_worth_it and (scan := _scanned(split, text, schema))):
            return enumerate(statements_in(split, text))
        reader, keyspace = self._vectorized, split.start.keyspace
        if not reader or reader.is_full or not reader.serves(schema, keyspace):
            preparer = Preparer(schema, keyspace, self.timestamp_column)
            reader = VectorizedReader(preparer, self.final, self.run, self.date_order, self.notes)
            self._vectorized = reader
        found, falls_back = reader.read(split, scan)
        for table, rows in found:
            self._batches[table.id] += [rows] if len(rows) else []
        left = zip(scan.begins[falls_back].tolist(), scan.ends[falls_back].tolist(), strict=True)
        placed = (
            _placed(split, text, left)
            if isinstance(scan, ScannedText)
            else placed_records(split.start, text, left)
        )
        return zip(np.flatnonzero(falls_back).tolist(), placed, strict=True)

    def _statement(self, text: bytes, schema: Schema, keyspace: str | None, clock: int) -> _Rows:
        cursor = open_statement(text)
        try:
            rows = self._bind(Request.parse(cursor), schema, keyspace, clock)
        except UnfinishedError:
            raise unterminated_error(text) from None
        if not text.endswith(b";"):
            raise unterminated_error(text)
        self._check_conditions(rows)
        return rows

    def _check_conditions(self, rows: _Rows) -> None:
        for table, row in rows if self.excluded and not isinstance(rows, str) else ():
            tested = LwtCondition.from_json(row["deferred"]).column if row["op"] == Op.CONDITION else None
            if column := next((c for c in self.excluded.get(table.id, ()) if c.id == tested), None):
                raise CqlError(
                    f"this write's IF needs the value of {column.name}, which is excluded: give it as a "
                    "statement record with the server's verdict, or take the column out of exclude",
                    0,
                )

    def _record(self, text: bytes, schema: Schema, split: Split, number: int, clock: int) -> _Rows:
        record = StatementRecord.parse(text)
        if record.applied is False:
            return "were not applied by the server"
        timestamp = record.timestamp(self.timestamp_column, self.date_order)
        keyspace = record.keyspace or split.start.keyspace
        with record.located():
            request = record.request()
            rows = self._bind(request, schema, keyspace, clock if timestamp is None else timestamp)
        if record.applied:
            self._applied.append(split.first_statement + number)
        else:
            self._check_conditions(rows)
        for warning in record.warnings(request.statement, self.timestamp_column, timestamp is not None):
            self._warn(f"{split.source.name}: {warning}")
        return rows

    def _warn(self, warning: str) -> None:
        """Keeps one more than a run shows, so that it can say that there are more."""
        if warning not in self.notes and self._file_warnings <= MAX_ERRORS_SHOWN:
            self._file_warnings += 1
            self.notes.add(warning)

    def _bind(self, request: Request, schema: Schema, keyspace: str | None, clock: int) -> _Rows:
        if isinstance(parsed := request.statement, syntax.NotAWrite):
            return "are not writes"
        if not isinstance(parsed, syntax.Write | syntax.Batch):
            raise CqlError("a statement about the schema must start its record, with no comment before it")
        read_scalar = ValueParser(notation=Notation(self.date_order), notes=self.notes).scalar
        evaluator = Evaluator(request.tokens, clock, request.values, read_scalar, self.notes)
        rows = bind_mutations(parsed, evaluator, schema, keyspace, self.is_snapshot)
        if evaluator.differs_from_format_1:
            evaluator = Evaluator(request.tokens, clock, request.values, read_scalar, as_format_1=True)
            earlier = bind_mutations(parsed, evaluator, schema, keyspace, self.is_snapshot)
            rows += ((table, row | {_FOR_DIGEST: True}) for table, row in earlier)
        return rows or "address no row"

    def _keep(self, rows: _Rows, statement: int, line: int) -> None:
        if isinstance(rows, str):
            self.ignored[rows] += 1
            return
        origin = {"run": self.run, "statement": statement, "line": line, "settled": False}
        if self.is_snapshot:
            origin["origin"] = Origin.SNAPSHOT
        reasons = set()
        for ordinal, (table, row) in enumerate(rows):
            if table.current.has_counters:
                reasons.add("write to counter tables, which have no CDC")
            elif not self.final.still_has(table):
                reasons.add(DROPPED)
            else:
                version = len(table.versions) - 1
                self._rows[table.id].append(row | origin | {"ordinal": ordinal, "version": version})
        self.ignored.update(reasons)
        if len(rows) > 1:
            self.shared_edits.update(table.id for table, row in rows if row["op"] == Op.DEFERRED_EDIT)

    def flush(self) -> list[tuple[Table, pa.RecordBatch]]:
        """The mutations read since the last flush."""
        found = []
        for table in self.final.tables.values():
            batches = self._batches.pop(table.id, [])
            if rows := self._rows.pop(table.id, []):
                batches.append(pa.RecordBatch.from_pylist(rows, mutation_schema(table)))
            if batches:
                batch = one_batch(batches)
                stand_ins = np.flatnonzero([_FOR_DIGEST in row for row in rows]) + len(batch) - len(rows)
                found.append((table, self._without_decided_conditions(identified(table, batch, stand_ins))))
        self._applied.clear()
        return found

    def _without_decided_conditions(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """They count in the digest, so that a write is the same one with or without a verdict."""
        if not self._applied:
            return rows
        is_decided = (numbers(rows["op"]) == Op.CONDITION) & np.isin(
            numbers(rows["statement"]), self._applied
        )
        return rows.filter(~is_decided)

"""The second pass over CQL text: parses splits into writes."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import pyarrow as pa

from cdclog.cql import syntax
from cdclog.cql.lexer import CqlError
from cdclog.cql.parser import parse
from cdclog.cql.schema import Schema, Table
from cdclog.cql.script import Place, open_statement, spans
from cdclog.errors import MAX_FAULTS_SHOWN
from cdclog.log.identity import identified
from cdclog.log.layout import writes_schema
from cdclog.sources.cql_plan import CLOCK_STEP, Split
from cdclog.sources.edits import Fields
from cdclog.sources.requests import bind_request


@dataclass
class Reader:
    """Collects the writes of some splits, for the tables as they stand at the end of the run."""

    final: Schema
    run: int
    faults: list[str] = field(default_factory=list)
    fault_count: int = 0
    ignored: Counter[str] = field(default_factory=Counter)  # statements, by the reason
    _rows: defaultdict[int, list[Fields]] = field(default_factory=lambda: defaultdict(list))

    def read(self, split: Split, text: bytes, schema: Schema) -> None:
        place, passed = Place(split.start.line, split.start.column), 0
        for number, (begin, end, _) in enumerate(spans(text)):
            place.advance(text[passed:begin])
            passed = begin
            try:
                cursor = open_statement(text[begin:end])
                request = parse(cursor)
                assert isinstance(request, syntax.Write | syntax.Batch)
                clock = split.clock + CLOCK_STEP * number
                self._keep(
                    bind_request(request, cursor.tokens, schema, split.start.keyspace, clock),
                    split.first_statement + number,
                    place.line,
                )
            except CqlError as error:
                self.fault_count += 1
                if len(self.faults) < MAX_FAULTS_SHOWN:
                    self.faults.append(place.describe(split.source, text[begin:end], error))

    def _keep(self, rows: list[tuple[Table, Fields]], statement: int, line: int) -> None:
        origin = {"run": self.run, "statement": statement, "line": line, "settled": False}
        reasons = set() if rows else {"address no row"}
        for ordinal, (table, row) in enumerate(rows):
            survivor = self.final.tables.get(table.full_name)
            if table.current.has_counters:
                reasons.add("write to counter tables, which have no CDC")
            elif survivor is None or survivor.id != table.id:
                reasons.add("write to tables that were then dropped")
            else:
                self._rows[table.id].append(
                    row | origin | {"ordinal": ordinal, "version": len(table.versions) - 1}
                )
        self.ignored.update(reasons)

    def writes(self) -> list[tuple[Table, pa.RecordBatch]]:
        return [
            (table, identified(table, pa.RecordBatch.from_pylist(self._rows[table.id], writes_schema(table))))
            for table in self.final.tables.values()
            if table.id in self._rows
        ]

"""Reads statements with the vectorized reader and without it."""

import io
from unittest import mock

from cdclog.cql.schema.model import Schema
from cdclog.sources.bad_records import BadRecords
from cdclog.sources.split_planner import SplitPlanner
from cdclog.sources.splits import Layout, Offset, SplitInput
from cdclog.sources.statements.reader import StatementReader
from tests.support.scripts import START, in_bulk

CQL = Layout()
# The digest covers the values, and the elements of a collection in any order.
_COMPARED = ["statement", "ordinal", "line", "version", "token", "start", "time", "op", "ttl", "tiebreak"]


def read(text, is_bulk, layout=CQL, schema=b"", **options):
    """The mutations, errors and warnings, and how many statements the parser read one by one."""
    planner, faults = SplitPlanner(Schema()), []
    planner.scan(SplitInput("schema"), io.BytesIO(schema), Offset(), START, is_final=True)
    planner.scan(SplitInput("input", layout), io.BytesIO(text), Offset(), START, is_final=True)
    reader = StatementReader(planner.schema, 1, BadRecords(lambda *fault: faults.append(fault)), **options)
    name = "_statement" if layout == CQL else "_record"
    with in_bulk(is_bulk), mock.patch.object(reader, name, wraps=getattr(reader, name)) as parser:
        for split in planner.splits:
            reader.read(split, text[split.start.offset :][: split.size], planner.schemas[split.schema])
    writes = {
        table.full_name: sorted(zip(*(rows[name].to_pylist() for name in _COMPARED), strict=True))
        for table, rows in reader.flush()
    }
    return (writes, faults, reader.ignored, reader.notes, reader.shared_edits), parser.call_count


def fallbacks(text, *source, **options):
    """How many statements the vectorized reader leaves to the parser. The two must agree."""
    (in_columns, left), (one_by_one, _) = (
        read(text, is_bulk, *source, **options) for is_bulk in (True, False)
    )
    assert in_columns == one_by_one
    return left

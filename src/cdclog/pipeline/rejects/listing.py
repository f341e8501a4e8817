"""`cdclog rejects list`."""

from collections.abc import Iterator
from itertools import islice

import pyarrow as pa

from cdclog.cql import types
from cdclog.engine.mutation_schema import plain_type
from cdclog.pipeline.context import RunContext
from cdclog.pipeline.rejects.editing import retried_by
from cdclog.query.output import PAGE_ROWS, ResultSet
from cdclog.sources.rejects.selection import Selection
from cdclog.sources.rejects.stored import Reject
from cdclog.warehouse import Warehouse

_COLUMNS: dict[str, types.CqlType] = {
    "run": types.BIGINT,
    "file": types.TEXT,
    "line": types.BIGINT,
    "column": types.BIGINT,
    "cause": types.TEXT,
    "text": types.TEXT,
}


def in_quarantine(warehouse: Warehouse, selection: Selection) -> Iterator[tuple[int, Reject]]:
    """Each with its run. It needs no lock."""
    retries = [retried_by(RunContext(warehouse, id_)) for id_ in warehouse.state.runs.with_leftovers()]
    for run, reject in selection.rejects(warehouse):
        if not any(reject.id in retried.get(run, ()) for retried in retries):
            yield run, reject


def list_rejects(warehouse: Warehouse, selection: Selection) -> ResultSet:
    schema = pa.schema({name: plain_type(type_) for name, type_ in _COLUMNS.items()})
    rows = (
        (run, _shown(own.file), own.line, own.column, _shown(own.cause), _shown(own.text))
        for run, own in in_quarantine(warehouse, selection)
    )
    pages = iter(lambda: list(islice(rows, PAGE_ROWS)), [])
    return ResultSet(
        "rejects", _COLUMNS, (pa.record_batch(list(zip(*page, strict=True)), schema) for page in pages)
    )


def _shown(text: str) -> str:
    """A byte that is not UTF-8 shows as \\xNN."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")

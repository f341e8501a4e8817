"""Says why a reject cannot be retried, and what to do instead."""

import re
from contextlib import suppress
from typing import Any

from cdclog.cql.parser.lexer import CqlError
from cdclog.engine import log_schema
from cdclog.errors import InputError
from cdclog.sources.formats import parquet
from cdclog.sources.formats.csv import CsvSplitter
from cdclog.sources.formats.json import JsonSplitter
from cdclog.sources.registry import FILES, source_name
from cdclog.sources.rejects.exclusions import Exclusions
from cdclog.sources.rejects.stored import Reject
from cdclog.sources.splits import Content, Layout
from cdclog.sources.tabular.raw_batch import ColumnResolver, check_table, normalized

_DELIVER = "put the record from its file into a new one, give that to `cdclog run`, and dismiss the reject"
_BOUND = re.compile(r"[5-8](?:\.0)?|.*(?:in|ex)clusive")


def obstacle(reject: Reject, exclusions: Exclusions) -> str | None:
    """The same words for rejects of the same kind."""
    if not reject.column:
        return (
            "its bytes are only in its segment, which a run reads again once that file or the schema has "
            "changed: mend the cause, `touch` the segment if that was a setting, run, and dismiss the reject"
        )
    if reject.withheld:
        return f"its text was withheld, as it may have held an excluded value: {_DELIVER}"
    if not (origin := reject.origin):
        if not reject.text:
            return "it is a whole file: mend it, or give other options, run it again, and dismiss the reject"
        return f"an earlier release stored it without its timestamp and options: {_DELIVER}"
    if source_name(origin.layout.format) != FILES:
        return "it came from a cluster: export the row, give that to `cdclog run`, and dismiss the reject"
    for table, column in reject.omitted:
        if not exclusions.still_omits((table, column)):
            what = f"its value of {column}" if column else f"its write to {table}"
            return f"{what} was redacted, and is not excluded now: {_DELIVER}"
    if origin.was_parsed and _is_part(reject, origin.layout):
        return (
            "it stands for a CDC batch or a range, but only one row is stored: put all of those rows into a "
            "new file, give that to `cdclog run`, and dismiss the reject"
        )
    try:
        _check_layout(reject, origin.layout, exclusions)
    except (InputError, ValueError) as error:
        return f"{error}: change the schema and retry, or dismiss the reject"
    return None


def _check_layout(reject: Reject, layout: Layout, exclusions: Exclusions) -> None:
    """What planning asks of a file, as its reader relies on that."""
    if not layout.table:
        return
    check_table(table := exclusions.schema.find(layout.table), layout.content)
    if reject.row:
        names = parquet.from_file(reject.row).column_names
        ColumnResolver(table, layout.content, reject.options).resolve(names)


def _is_part(reject: Reject, layout: Layout) -> bool:
    if layout.content not in (Content.ROWS, Content.LOG):
        return False
    cells = {normalized(name): str(value).lower() for name, value in _cells(reject, layout).items()}
    if layout.content is Content.ROWS:
        return bool(_BOUND.fullmatch(cells.get(log_schema.OPERATION, "")))
    return (cells.get(log_schema.SEQUENCE), cells.get(log_schema.END_OF_BATCH)) != ("0", "true")


def _cells(reject: Reject, layout: Layout) -> dict[str, Any]:
    if layout.columns:
        return dict(zip(layout.columns, CsvSplitter(layout).cells(reject.data), strict=False))
    with suppress(CqlError):
        return JsonSplitter(layout).load(reject.data)
    return {}

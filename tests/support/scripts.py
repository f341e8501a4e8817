"""Runs scripts through the engine without Spark, and returns rows as `show --format jsonl` spells them."""

import io
import json
import uuid
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from decimal import Decimal
from unittest import mock

import pyarrow as pa
import pyarrow.compute as pc
from hypothesis import HealthCheck, Phase, settings

from cdclog.cli.main import execute
from cdclog.engine import log_schema, select
from cdclog.engine.columnar import uuids
from cdclog.engine.columnar.arrays import numbers
from cdclog.engine.reconcile.chunking import CHUNK_ROWS
from cdclog.execution.local import LocalDataset
from cdclog.pipeline import simulate
from cdclog.query.output import ResultSet, write_jsonl
from cdclog.sinks.formats.cql import CqlScript

# The n-th statement of a script, if it gives no timestamp, gets START + 2n.
START = 1_700_000_000_000_000


def parse_jsonl(text):
    return [
        json.loads(line, parse_float=Decimal, parse_int=lambda digits: int(Decimal(digits)))
        for line in text.splitlines()
    ]


def spelled(columns, batches):
    out = io.StringIO()
    write_jsonl(ResultSet("", columns, batches), out, with_name=False)
    return parse_jsonl(out.getvalue())


def spelled_log(table, batches):
    columns = log_schema.log_columns(table)
    return spelled(columns, [log_schema.plain_batch(batch, columns) for batch in batches])


def log_rows(cql, open_bounds="omitted", chunk_rows=None):
    script = simulate.read_script(cql, START)
    logs = simulate.logs(script, open_bounds == "explicit", chunk_rows or CHUNK_ROWS)
    return {name: spelled_log(script.schema.tables[name], log.to_batches()) for name, log in logs.items()}


def by_token(table, writes):
    writes = writes.filter(pc.equal(writes["epoch"], table.current.epoch))
    return list(LocalDataset(pa.table(writes).to_batches).sort_by_token(len(writes)))


def queried(table, writes, query, chunk_rows=None):
    rows = select.select_all(table, by_token(table, writes), query, chunk_rows or CHUNK_ROWS)
    return spelled(select.state_columns(table, query), rows)


def selected(table, writes, now, chunk_rows=None):
    return queried(table, writes, select.Query(now), chunk_rows)


def exported(table, writes, chunk_rows=None, **options):
    """The comments and requests of the table's script."""
    script = CqlScript(table, **options)
    return [*script.opening(), *script.requests(by_token(table, writes), chunk_rows or CHUNK_ROWS)]


def state_rows(cql, now, chunk_rows=None):
    script = simulate.read_script(cql, START)
    return {
        name: selected(table, script.writes[name], now, chunk_rows) if name in script.writes else []
        for name, table in script.schema.tables.items()
    }


def time_suffixes(cql):
    """The derived last 8 bytes of cdc$time, by table, line and token."""
    return {
        (name, row["line"], row["token"]): bytes(tail)
        for name, writes in simulate.read_script(cql, START).writes.items()
        for row, tail in zip(
            writes.select(["line", "token"]).to_pylist(),
            uuids.tail_bytes(numbers(writes["tiebreak"])),
            strict=True,
        )
    }


def project(rows, *columns):
    """Tuples of the named columns. "op", "ttl" and "seq" are short for the log's own."""
    short = {"op": "cdc$operation", "ttl": "cdc$ttl", "seq": "cdc$batch_seq_no"}
    return [tuple(micros(row) if c == "micros" else row[short.get(c, c)] for c in columns) for row in rows]


def micros(row):
    return (uuid.UUID(row["cdc$time"]).time - 0x01B21DD213814000) // 10


@contextmanager
def in_bulk(is_on=True):
    """Read all the CQL that can be in bulk, however little there is of it; or none."""
    with (
        mock.patch("cdclog.sources.statements.reader.WRITES_WORTH_VECTORIZING", 1 if is_on else 2**62),
        mock.patch("cdclog.sources.statements.vectorized.reader.USES_WORTH_PREPARING", 1),
    ):
        yield


def seeded(examples, shrinks=True):
    """A test that draws only seeds has nothing to shrink."""
    return settings(
        phases=list(Phase) if shrinks else [Phase.generate],
        max_examples=examples,
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def command(*words):
    """Run the command line in this process. Returns its exit code, stdout and stderr."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        code = execute(list(map(str, words)))
    return code, out.getvalue(), err.getvalue()

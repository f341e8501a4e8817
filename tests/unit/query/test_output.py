"""Users' text stays text in every format, and sorting holds beyond memory."""

import csv
import io
import random

import pyarrow as pa
import pytest

from cdclog.cql.types import INT, TEXT
from cdclog.execution.external_sort import sorted_batches
from cdclog.query.output import FORMATS, ResultSet
from tests.support.scripts import command, parse_jsonl

HOSTILE = ["=1+1", " @SUM(A1)", "'quoted", 'a,"b"\nc', "\x1b[2J\x9b", "", None]


def written(format_):
    batch = pa.record_batch({"=name": HOSTILE, "n": [-1] * len(HOSTILE)})
    FORMATS[format_](ResultSet("a.t", {"=name": TEXT, "n": INT}, [batch]), out := io.StringIO(), True)
    return out.getvalue()


def test_jsonl_gives_back_exactly_the_text():
    assert parse_jsonl(written("jsonl")) == [{"cdc$table": "a.t", "=name": text, "n": -1} for text in HOSTILE]


def test_csv_holds_no_formula():
    header, *rows = csv.reader(io.StringIO(written("csv")))
    assert header == ["cdc$table", "'=name", "n"]
    assert [row[1] for row in rows[:4]] == ["'=1+1", "' @SUM(A1)", "''quoted", 'a,"b"\nc']
    assert {row[2] for row in rows} == {"-1"}


def test_a_table_holds_no_control_character():
    lines = written("table").splitlines()
    assert all(line.isprintable() for line in lines)
    assert len({line.index("|") for line in lines if "|" in line}) == 1
    assert "(7 rows)" in lines


@pytest.mark.parametrize("limit", [None, 0, 7, 1500])
@pytest.mark.parametrize("memory", [1000, 10**9])
def test_sorting(limit, memory):
    numbers = random.Random(1).choices(range(900), k=2000)
    rows = pa.table(
        {"n": numbers, "high": [n // 256 for n in numbers], "low": [bytes([n % 256]) for n in numbers]}
    )
    batches = sorted_batches([*rows.to_batches(37), rows.to_batches()[0][:0]], ["high", "low"], limit, memory)
    assert [n for batch in batches for n in batch["n"].to_pylist()] == sorted(numbers)[:limit]


def test_one_write_is_counted_in_the_singular(tmp_path):
    script = tmp_path / "one.cql"
    script.write_text("CREATE TABLE a.t (k int PRIMARY KEY);\nINSRT INTO a.t (k) VALUES (1);\n")
    code, _, err = command("run", script, "--warehouse", tmp_path / "warehouse")
    assert code == 2
    assert "Reading 1 write\n" in err

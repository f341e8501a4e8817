"""Which input a run ingests. A run that only plans is marked as published by hand, so no JVM starts."""

import gzip
import os
import subprocess
import sys
import time
from itertools import pairwise

import pytest

from cdclog import InputError
from cdclog.config import Settings
from cdclog.pipeline.ingest.stage import ingest
from cdclog.pipeline.plan import plan
from cdclog.sources import splits
from cdclog.sources.files.listing import find_files
from cdclog.sources.files.source import FileSource
from cdclog.state_store.published import Published
from cdclog.state_store.store import FORMAT_VERSION
from cdclog.warehouse import Warehouse
from tests.support.planning import SCHEMA, consume
from tests.support.scripts import command


def delete(key):
    return f"DELETE FROM t WHERE k = {key};"


@pytest.mark.parametrize("padding", ["", f"/* {'x' * 5000} */"])
def test_a_file_is_consumed_once_whatever_its_name(warehouse, tmp_path, padding):
    landing = tmp_path / "in"
    landing.mkdir()
    for name in ("one.cql", "twin.cql"):
        (landing / name).write_text(padding + SCHEMA + delete(1))
    assert consume(warehouse, landing) == delete(1)
    (landing / "one.cql").rename(landing / "renamed.cql")
    assert consume(warehouse, landing) is None
    (landing / "twin.cql").unlink()
    (landing / "renamed.cql").write_text(padding + SCHEMA + delete(1) + delete(2))
    assert consume(warehouse, landing) == delete(2)


def test_a_growing_file_gives_each_statement_once_wherever_it_is_cut(warehouse, tmp_path):
    statements = [
        delete(12),
        "UPDATE t SET v = 'é'' -- x' WHERE k = 1;",
        f"BEGIN BATCH\n{delete(2)}\nAPPLY BATCH;",
    ]
    text, file = (SCHEMA + "\n/* note */ ".join(statements) + "\n").encode(), tmp_path / "log.cql"
    ingested = []
    for size in range(len(text) + 1):
        file.write_bytes(text[:size])
        ingested.append(consume(warehouse, file))
    assert list(filter(None, ingested)) == statements


def test_a_growing_csv_file_gives_each_row_once_also_after_it_is_compressed(warehouse, tmp_path):
    (schema := tmp_path / "schema.cql").write_text(SCHEMA)
    (file := tmp_path / "rows.csv").write_text('k,v\n1,a\n2,"b')
    assert consume(warehouse, schema, file) == "1,a\n"
    file.write_text(text := 'k,v\n1,a\n2,"b\nc"\n')
    assert consume(warehouse, file) == '2,"b\nc"\n'
    (packed := tmp_path / "rows.csv.gz").write_bytes(gzip.compress(f"{text}3,d".encode()))
    file.unlink()
    assert consume(warehouse, packed) == "3,d"
    packed.unlink()
    file.write_text(f"{text}3,dd\n")
    with pytest.raises(InputError, match=r"rows.csv:5:4: this record has grown"):
        consume(warehouse, file)


def test_a_file_that_was_quarantined_whole_is_tried_again_under_other_options(warehouse, tmp_path):
    (schema := tmp_path / "schema.cql").write_text(SCHEMA)
    (file := tmp_path / "rows.csv").write_text("k,value\n1,a\n")
    assert consume(warehouse, schema, file, on_error="quarantine") == ""
    assert consume(warehouse, schema, file, on_error="quarantine") is None
    assert consume(warehouse, schema, file, columns=("k", "v")) == "1,a\n"


def test_the_same_rows_are_new_to_another_table(warehouse, tmp_path):
    (schema := tmp_path / "schema.cql").write_text(SCHEMA + SCHEMA.replace("a.t", "a.u"))
    (file := tmp_path / "rows.csv").write_text("k,v\n1,a\n")
    ingested = [consume(warehouse, schema, file, table=table) for table in ("a.t", "a.u", "t")]
    assert ingested == ["1,a\n", "1,a\n", None]


def test_an_unfinished_statement_is_reported_and_at_last_refused(warehouse, tmp_path):
    (file := tmp_path / "log.cql").write_text(SCHEMA + delete(1)[:-1])
    assert (
        f"{file}:3:1: the last statement does not end with ';'"
        in plan(warehouse, [str(file)]).plan.warnings[0]
    )
    os.utime(file, (1, 1))
    with pytest.raises(InputError, match=r"log.cql:3:1: the last statement does not end with ';'$"):
        ingest(plan(warehouse, [str(file)]))


def test_timestamps_rise_through_the_input_and_stay_fixed_for_a_retry(warehouse, tmp_path, monkeypatch):
    monkeypatch.setattr(splits, "SPLIT_BYTES", 64)
    files = [tmp_path / "b.cql", tmp_path / "a.cql"]
    files[0].write_text(SCHEMA + "".join(map(delete, range(9))))
    files[1].write_text("USE a;" + delete(9))
    first, retry = (plan(warehouse, list(map(str, files))).plan.splits for _ in range(2))
    clocks = [split.clock + 2 * n for split in first for n in range(split.writes)]
    assert len(first) > 2
    assert len(clocks) == 10
    assert all(later - earlier >= 2 for earlier, later in pairwise(clocks))
    assert retry == first


def test_folders_and_patterns_skip_half_written_files(tmp_path):
    for name in (
        "p-10.cql",
        "p-9.cql",
        "sub/x.txt",
        ".hidden",
        "a.cql.tmp",
        "_SUCCESS",
        "_temporary/0/y.cql",
        "w/db",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()

    def found(*inputs):
        return [os.path.relpath(file.location, tmp_path) for file in find_files(inputs, tmp_path / "w")]

    assert found(str(tmp_path)) == found(tmp_path.as_uri()) == ["p-9.cql", "p-10.cql", "sub/x.txt"]
    assert found(f"{tmp_path}/**/*.txt", f"{tmp_path}/*.cql*") == ["sub/x.txt", "p-9.cql", "p-10.cql"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "in.cql: no such file"),
        (SCHEMA.encode("utf-16-le"), "in.cql:1:1: this is not UTF-8"),
        (SCHEMA.encode() + b"UPDATE t SET v = 'caf\xe9' WHERE k = 1;", "in.cql:3:22: byte 0xe9 is not UTF-8"),
        (
            SCHEMA.replace("\n", "\r\n").encode() + b"\r\n  DELETE FROM t WHERE kk = 1;",
            "in.cql:4:23: table a.t has no",
        ),
        (b"k,v\n1,x\n", "in.cql:1:1: 'k' starts no CQL statement"),
        (SCHEMA.encode() + b"UPDATE t SET v = '" + b"x" * 17 * 2**20, "in.cql:3:1: this statement is longer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_exits_2_and_publishes_nothing(tmp_path, warehouse, content, message):
    if content:
        (tmp_path / "in.cql").write_bytes(content)
    code, out, err = command("run", tmp_path / "in.cql", "--warehouse", warehouse.root)
    assert (code, out) == (2, "")
    assert message in err
    assert warehouse.state.published() == Published()


def test_a_run_with_nothing_new_needs_no_java(tmp_path):
    (tmp_path / "in.cql").write_text("SELECT now() FROM system.local;\n")
    program = "import sys, cdclog; print(*(cdclog.run('in.cql').run for _ in 'ab'), 'pyspark' in sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout == "1 None False\n"


def test_a_warehouse_of_a_newer_format_is_refused(warehouse):
    warehouse.state._db.set_version(FORMAT_VERSION + 1)
    code, _, err = command("status", "--warehouse", warehouse.root)
    assert code == 2
    assert "upgrade cdclog" in err


def test_reading_a_missing_warehouse_creates_nothing(tmp_path):
    assert command("show", "--warehouse", tmp_path / "typo")[0] == 2
    assert not (tmp_path / "typo").exists()


def test_the_plan_stage_is_timed_from_before_it_reads_the_files(tmp_path, monkeypatch):
    reading_at, plan_schema = [], FileSource.plan_schema
    monkeypatch.setattr(
        FileSource, "plan_schema", lambda *given: reading_at.append(time.time()) or plan_schema(*given)
    )
    (tmp_path / "a.cql").write_text("CREATE TABLE ks.t (k int PRIMARY KEY);")
    with Warehouse(Settings(warehouse=tmp_path / "warehouse"), create=True) as warehouse:
        [timing] = plan(warehouse, [str(tmp_path / "a.cql")]).timings()
    assert timing.started <= reading_at[0]

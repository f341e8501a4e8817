"""The manual's examples run as they are printed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.duckdb_extensions import with_iceberg
from tests.support.manual import blocks
from tests.support.scripts import command

pytestmark = pytest.mark.spark


def test_each_engine_reads_the_demo_s_three_tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert command("demo")[0] == 0
    # DuckDB's INSTALL downloads nothing that it finds in the home folder.
    with_iceberg(tmp_path).close()
    [printed], examples = blocks("docs/querying.md", "text"), blocks("docs/querying.md", "python")
    assert len(examples) == 3
    for example in examples:
        home = {"HOME": str(tmp_path)} if "duckdb" in example else {}
        environment = os.environ | home | {"SPARK_LOCAL_IP": "127.0.0.1"}
        done = subprocess.run(
            [sys.executable, "-c", example], env=environment, capture_output=True, text=True
        )
        assert done.stdout.endswith(printed), done.stderr


def test_the_readme_s_first_writes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("writes.cql").write_text(blocks("README.md", "sql")[0])
    assert command("run", "writes.cql")[0] == 0
    _, out, _ = command("show", "app.users", "--columns", "cdc$operation,id,name,plan")
    assert blocks("README.md", "console")[1].endswith(f"plan'\n{out}")

"""The manual's examples run as they are printed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import cdclog
from cdclog.cli import demo_data
from tests.support.manual import blocks
from tests.support.scripts import command

pytestmark = pytest.mark.spark


def test_the_queries_from_spark_sql_and_pyiceberg(tmp_path):
    cdclog.run(demo_data.write_shop(tmp_path, actions=20), warehouse=tmp_path / "demo-warehouse")
    examples = blocks("docs/storage.md", "python")
    assert len(examples) == 2
    for example in examples:
        on_loopback = os.environ | {"SPARK_LOCAL_IP": "127.0.0.1"}
        done = subprocess.run(
            [sys.executable, "-c", example], cwd=tmp_path, env=on_loopback, capture_output=True, text=True
        )
        assert done.stdout.splitlines()[-1:] == ["['placed', 'paid', 'shipped']"], done.stderr


def test_the_readme_s_first_writes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("writes.cql").write_text(blocks("README.md", "sql")[0])
    assert command("run", "writes.cql")[0] == 0
    _, out, _ = command("show", "app.users", "--columns", "cdc$operation,id,name,plan")
    assert blocks("README.md", "console")[1].endswith(f"plan'\n{out}")

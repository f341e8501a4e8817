"""When the machine is at fault, one line says what to do."""

import errno
from unittest.mock import Mock

import pytest

from cdclog import PlatformError
from cdclog.config import Settings
from cdclog.execution.errors import explained
from cdclog.execution.spark_launch import check_java
from cdclog.pipeline.ingest import task
from tests.support.scripts import command


@pytest.mark.parametrize(
    ("says", "complaint"),
    [
        (None, "has no bin/java"),
        ('java version "1.8.0_402"', "cannot run on Java 8"),
        ('openjdk version "25" 2025-09-16', "cannot run on Java 25"),
        ("No Java runtime present", "does not run"),
    ],
)
def test_a_missing_or_wrong_java(tmp_path, monkeypatch, says, complaint):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    if says:
        (java := tmp_path / "bin" / "java").parent.mkdir()
        java.write_text(f"#!/bin/sh\necho '{says}' >&2\n")
        java.chmod(0o755)
    with pytest.raises(PlatformError, match=f"^[^\n]*{complaint}[^\n]*install Java 17 or 21[^\n]*$"):
        check_java()


def test_a_full_disk(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(task.pq.ParquetWriter, "write_batch", fail)
    (tmp_path / "in.cql").write_text("CREATE TABLE a.t (k int PRIMARY KEY); DELETE FROM a.t WHERE k = 1;")
    code, _, err = command("run", tmp_path / "in.cql", "--warehouse", tmp_path / "w")
    assert code == 3
    assert err.splitlines()[-1].startswith("cdclog: the disk is full")
    assert "the disk is full" in command("status", "--warehouse", tmp_path / "w")[1]


def test_metadata_that_a_power_cut_left_empty(tmp_path):
    said = (
        "RuntimeIOException: Failed to read file: file:/w/tables/a/t/metadata/00001-3a.metadata.json\n"
        "Caused by: MismatchedInputException: No content to map due to end-of-input"
    )
    warehouse = Mock(root=tmp_path, settings=Settings())
    with pytest.raises(PlatformError, match="`cdclog repair`"), explained(warehouse):
        raise RuntimeError(said)

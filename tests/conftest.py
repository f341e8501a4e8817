import os
import sqlite3
from contextlib import suppress
from unittest import mock

import pytest

# These JVMs are too short-lived for the optimising compiler to earn its cost.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch):
    for name in ("CDCLOG_WAREHOUSE", "CDCLOG_CONFIG"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(autouse=True, scope="session")
def unflushed_sqlite():
    """Waiting for the disk is most of a commit's time, and no test cuts the power."""
    connect = sqlite3.connect

    def unflushed(*arguments, **options):
        connection = connect(*arguments, **options)
        with suppress(sqlite3.DatabaseError):  # A damaged file must fail where it would otherwise.
            connection.execute("PRAGMA synchronous = OFF")
        return connection

    with mock.patch("sqlite3.connect", unflushed):
        yield

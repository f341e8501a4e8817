import os

import pytest

# These JVMs are too short-lived for the optimising compiler to earn its cost.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch):
    for name in ("CDCLOG_WAREHOUSE", "CDCLOG_CONFIG"):
        monkeypatch.delenv(name, raising=False)

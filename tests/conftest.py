import pytest


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch):
    for name in ("CDCLOG_WAREHOUSE", "CDCLOG_CONFIG"):
        monkeypatch.delenv(name, raising=False)

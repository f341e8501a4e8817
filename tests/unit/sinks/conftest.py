import pytest

from cdclog.query import time_travel
from tests.support.event_site import MemorySite


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = MemorySite(tmp_path / "warehouse")
    monkeypatch.setattr(time_travel, "scan", made.scan)
    return made

import pytest

from cdclog.pipeline import past
from tests.events.memory import MemorySite


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = MemorySite(tmp_path / "warehouse")
    monkeypatch.setattr(past, "scan", made.scan)
    return made

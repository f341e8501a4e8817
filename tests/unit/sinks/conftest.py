import pytest

from tests.support.event_site import EventSite
from tests.support.local_site import without_jvm


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with without_jvm():
        yield EventSite(tmp_path / "warehouse")

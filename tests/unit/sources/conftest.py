"""Fixtures for the sources' tests."""

import pytest

from cdclog.config import Settings
from cdclog.warehouse import Warehouse


@pytest.fixture
def warehouse(tmp_path):
    with Warehouse(Settings(warehouse=tmp_path / "warehouse"), create=True) as opened:
        yield opened

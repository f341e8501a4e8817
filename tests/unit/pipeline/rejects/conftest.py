import pytest

from tests.support.quarantine_site import quarantine_site


@pytest.fixture
def site(tmp_path):
    with quarantine_site(tmp_path) as made:
        yield made

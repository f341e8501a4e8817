import random

import pytest


def pytest_generate_tests(metafunc):
    if "chance" in metafunc.fixturenames:
        metafunc.parametrize("chance", range(metafunc.module.EXAMPLES), indirect=True)


@pytest.fixture
def chance(request):
    """A test that takes this runs its module's `EXAMPLES` times, seeded by its name and number."""
    return random.Random(request.node.name)

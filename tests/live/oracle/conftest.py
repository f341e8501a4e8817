from collections import Counter

import pytest

from tests.live.oracle.node import cassandra

_TOTALS = Counter()


@pytest.fixture(scope="package")
def node(tmp_path_factory):
    with cassandra(tmp_path_factory.mktemp("cassandra")) as client:
        yield client


@pytest.fixture
def totals():
    """What has been compared, for the end of the output."""
    return _TOTALS


def pytest_terminal_summary(terminalreporter):
    if _TOTALS:
        terminalreporter.section("compared with Cassandra")
        for name, count in sorted(_TOTALS.items()):
            terminalreporter.line(f"{count:>8,} {name}")

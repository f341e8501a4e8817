from collections import Counter, defaultdict

import pytest

from tests.support.live.oracle.node import cassandra

_TOTALS = defaultdict(Counter)


@pytest.fixture(scope="package")
def node(tmp_path_factory):
    with cassandra(tmp_path_factory.mktemp("cassandra")) as client:
        yield client


@pytest.fixture
def totals():
    """What has been compared through each reader, for the end of the output."""
    return _TOTALS


def pytest_terminal_summary(terminalreporter):
    for reader, counts in _TOTALS.items():
        terminalreporter.section(f"compared with Cassandra, through {reader}")
        for name, count in sorted((+counts).items()):
            terminalreporter.line(f"{count:>8,} {name}")

from collections import Counter, defaultdict

import pytest

_TOTALS = defaultdict(Counter)


@pytest.fixture(scope="session")
def totals():
    """What has been compared, by subject, for the end of the output."""
    return _TOTALS


def pytest_terminal_summary(terminalreporter):
    for subject, counts in _TOTALS.items():
        terminalreporter.section(f"the commit log: {subject}")
        for name, count in sorted((+counts).items()):
            terminalreporter.line(f"{count:>8,} {name}")

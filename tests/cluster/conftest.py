import os

import pytest

from cdclog.sources.cluster import connection
from tests.cluster.fake import FakeCluster, Follower


@pytest.fixture
def configure(monkeypatch):
    for name in [name for name in os.environ if name.startswith("CDCLOG_CLUSTER_")]:
        monkeypatch.delenv(name)

    def set_variables(**settings):
        for key, value in settings.items():
            monkeypatch.setenv(f"CDCLOG_CLUSTER_{key.upper()}", str(value))

    return set_variables


@pytest.fixture
def cluster(monkeypatch, configure):
    fake = FakeCluster()
    monkeypatch.setattr(connection, "open_session", fake.open)
    return fake


@pytest.fixture
def site(cluster, tmp_path):
    return Follower(tmp_path)


@pytest.fixture
def pauses(monkeypatch):
    """The connection's sleeps, on a clock that moves only by them."""

    class Clock(list):
        sleep = list.append

        def monotonic(self):
            return 1000 + sum(self)

    monkeypatch.setattr(connection, "time", clock := Clock())
    return clock

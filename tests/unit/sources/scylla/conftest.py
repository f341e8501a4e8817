import os

import pytest

from cdclog.sources.scylla import client
from tests.support.fake_cluster import FakeCluster, Follower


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
    monkeypatch.setattr(client, "open_session", fake.open)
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

    monkeypatch.setattr(client, "time", clock := Clock())
    return clock

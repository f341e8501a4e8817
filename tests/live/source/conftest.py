from contextlib import closing

import pytest

import cdclog
from tests.support.live.servers import HOST
from tests.support.live.stand_in import PASSWORD, USER, StandIn, now
from tests.support.ring import Ring
from tests.support.site import Site


@pytest.fixture(scope="package")
def node(tmp_path_factory):
    with closing(StandIn(tmp_path_factory.mktemp("stand-in"))) as stand_in:
        stand_in.set_up()
        yield stand_in


@pytest.fixture
def cluster(node):
    """With one generation, which is a year old."""
    node.forget_generations()
    node.announce(Ring(now() // 1000 - 365 * 86_400_000))
    return node


class Follower(Site):
    """A warehouse that follows the cluster."""

    def __init__(self, root, port):
        super().__init__(root)
        self.root, self._port = root, port

    def address(self, table):
        return f"scylla://{HOST}:{self._port}/ks.{table}"

    def pull(self, table, **options):
        return cdclog.run(self.address(table), warehouse=self.warehouse, **options)

    def read_until(self):
        [table] = cdclog.status(warehouse=self.warehouse).tables
        return table.read_until


@pytest.fixture
def configure(monkeypatch):
    def set_variables(**settings):
        for key, value in settings.items():
            monkeypatch.setenv(f"CDCLOG_CLUSTER_{key.upper()}", str(value))

    set_variables(username=USER, password=PASSWORD, confidence_window=0, tasks=2)
    return set_variables


@pytest.fixture
def site(cluster, configure, tmp_path):
    return Follower(tmp_path, cluster.port)

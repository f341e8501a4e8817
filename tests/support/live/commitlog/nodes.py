"""Nodes that keep their commit logs for CDC, and take orders."""

import shutil
import subprocess
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tests.support.live.oracle.client import Client
from tests.support.live.oracle.node import Node, jars, seeds
from tests.support.live.servers import HOST, wait_for

_SETTINGS = {
    "cdc_enabled": True,
    "commitlog_segment_size_in_mb": 1,
    "cdc_total_space_in_mb": 1024,
    # An index then moves only when a test says so, or when its segment is full.
    "commitlog_sync_period_in_ms": 3_600_000,
}
RESTARTABLE = {"cassandra.unsafesystem": "false", "cassandra.shutdown_announce_in_ms": 0}


def compression(name):
    return {"commitlog_compression": [{"class_name": f"{name}Compressor"}] if name else None}


def _compile_into(folder, release):
    sources = Path(__file__).parent.glob("*.java")
    compiler = ["java", "-XX:TieredStopAtLevel=1", "-jar", next(jars().glob("ecj-*.jar")), "-8", "-nowarn"]
    libraries = ":".join(map(str, jars(release).glob("*.jar")))
    subprocess.run([*compiler, "-proc:none", "-cp", libraries, "-d", folder, *sources], check=True)


def create_keyspace(name, replicas=1):
    replication = f"{{'class': 'SimpleStrategy', 'replication_factor': {replicas}}}"
    return f"CREATE KEYSPACE {name} WITH replication = {replication}"


class CdcNode(Node):
    main = "ControlledNode"

    def __init__(self, folder, settings=None, properties=None, release="5.0"):
        folder.mkdir(parents=True, exist_ok=True)
        super().__init__(folder, _SETTINGS | (settings or {}), properties, release)
        self.cdc_raw, self.client = folder / "cdc_raw", None
        _compile_into(folder, release)

    def wait(self):
        super().wait()
        self.client = self._running.enter_context(closing(Client(HOST, self.port)))

    def kill(self):
        """With SIGKILL."""
        if self.process:
            self.process.kill()
        self.close()

    def order(self, words):
        """ControlledNode.java lists the orders."""
        order = self.folder / "order"
        order.with_suffix(".partial").write_text(words)
        order.with_suffix(".partial").rename(order)

        def is_done():
            assert self.process.poll() is None, self.log.read_text()
            return not order.exists()

        wait_for(words, is_done, seconds=300, pause=0.02)

    def describe(self, keyspace):
        rows = self.client.select(f"DESCRIBE KEYSPACE {keyspace} WITH INTERNALS", 0)
        return "".join(f"{row['create_statement']}\n\n" for row in rows)

    def schema_file(self, *keyspaces):
        (file := self.folder / "schema.cql").write_text(
            "".join(map(self.describe, keyspaces)), encoding="utf-8"
        )
        return file

    def url(self, table):
        return f"cassandra://{HOST}:{self.port}/{table}"

    def indexes(self):
        """The lines of each segment's index, oldest first."""
        return {
            index.with_name(index.name.replace("_cdc.idx", ".log")): index.read_text().split()
            for index in sorted(self.cdc_raw.glob("*_cdc.idx"))
        }

    def copy_segments(self, folder):
        """Those that have an index."""
        folder.mkdir(parents=True)
        for segment in self.indexes():
            shutil.copy(segment.with_name(f"{segment.stem}_cdc.idx"), folder)
            shutil.copy(segment, folder)
        return folder


@contextmanager
def cdc_node(folder, settings=None, properties=None, release="5.0"):
    node = CdcNode(folder, settings, properties, release)
    try:
        node.start()
        yield node
    finally:
        node.kill()


@contextmanager
def cdc_cluster(folder, settings):
    """A node for each of the settings. They share an address, and differ in their ports."""
    with ExitStack() as stack:
        nodes, properties = [], RESTARTABLE | {"cassandra.allow_unsafe_join": "true"}
        for n, own in enumerate(settings):
            place = {"auto_bootstrap": False, "initial_token": str((n - 1) * 2**62)}
            place |= seeds(nodes[0].storage_port) if nodes else {}
            nodes.append(CdcNode(folder / f"node{n + 1}", own | place, properties))
            stack.callback(nodes[-1].kill)
            nodes[-1].launch()
        for node in nodes:
            node.wait()
        await_each_other(nodes)
        yield nodes


def await_each_other(nodes):
    """Until each sees just these as alive, and they have one schema."""
    for node in nodes:
        node.order(f"await-peers {len(nodes)}")

    def agree():
        query = "SELECT schema_version FROM system.local"
        return len({node.client.select(query, 0)[0]["schema_version"] for node in nodes}) == 1

    wait_for("one schema", agree, seconds=120, pause=0.2)

"""Nodes that keep their commit logs for CDC, and take orders."""

import shutil
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

from tests.support.live.oracle.client import Client
from tests.support.live.oracle.node import Node, jars
from tests.support.live.servers import HOST, wait_for

_SETTINGS = {
    "cdc_enabled": True,
    "commitlog_segment_size_in_mb": 1,
    "cdc_total_space_in_mb": 1024,
    # An index then moves only when a test says so, or when its segment is full.
    "commitlog_sync_period_in_ms": 3_600_000,
}


def compression(name):
    return {"commitlog_compression": [{"class_name": f"{name}Compressor"}] if name else None}


def compile_into(folder, release, name):
    source = Path(__file__).with_name(f"{name}.java")
    compiler = ["java", "-XX:TieredStopAtLevel=1", "-jar", next(jars().glob("ecj-*.jar")), "-8", "-nowarn"]
    libraries = ":".join(map(str, jars(release).glob("*.jar")))
    subprocess.run([*compiler, "-proc:none", "-cp", libraries, "-d", folder, source], check=True)


def create_keyspace(name, replicas=1):
    replication = f"{{'class': 'SimpleStrategy', 'replication_factor': {replicas}}}"
    return f"CREATE KEYSPACE {name} WITH replication = {replication}"


class CdcNode(Node):
    main = "ControlledNode"

    def __init__(self, folder, settings=None, properties=None, release="5.0"):
        folder.mkdir(parents=True, exist_ok=True)
        super().__init__(folder, _SETTINGS | (settings or {}), properties, release)
        self.cdc_raw, self.client = folder / "cdc_raw", None
        compile_into(folder, release, self.main)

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
def cdc_node(folder, settings=None, release="5.0"):
    node = CdcNode(folder, settings, release=release)
    try:
        node.start()
        yield node
    finally:
        node.kill()

"""One Cassandra node, on loopback and without JMX."""

import json
import os
import socket
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tests.support.live.oracle.client import Client
from tests.support.live.servers import HOST, free_port, listening_addresses, running, wait_for

_INTERNALS = [
    *(f"java.base/{package}" for package in ("java.io", "java.lang", "java.lang.reflect", "java.math")),
    *(f"java.base/{package}" for package in ("java.net", "java.nio", "java.util", "java.util.concurrent")),
    *(f"java.base/jdk.internal.{package}" for package in ("loader", "math", "misc", "module", "ref")),
    *(f"java.base/{package}" for package in ("java.util.concurrent.atomic", "sun.nio.ch")),
    "java.management/com.sun.jmx.remote.security",
    "java.rmi/sun.rmi.registry",
    "java.rmi/sun.rmi.server",
    "java.sql/java.sql",
    "jdk.management/com.sun.management.internal",
]
_LOGGING = """<configuration>
<appender name="out" class="ch.qos.logback.core.ConsoleAppender">
<encoder><pattern>%level %msg%n</pattern></encoder></appender>
<root level="WARN"><appender-ref ref="out"/></root></configuration>"""


def _settings(port):
    storage_port = free_port()
    return {
        "cluster_name": "oracle",
        "partitioner": "org.apache.cassandra.dht.Murmur3Partitioner",
        "endpoint_snitch": "SimpleSnitch",
        "num_tokens": 1,
        "listen_address": HOST,
        "rpc_address": HOST,
        "storage_port": storage_port,
        "native_transport_port": port,
        "seed_provider": [
            {
                "class_name": "org.apache.cassandra.locator.SimpleSeedProvider",
                "parameters": [{"seeds": f"{HOST}:{storage_port}"}],
            }
        ],
        "commitlog_sync": "periodic",
        "commitlog_sync_period": "10000ms",
        "auto_snapshot": False,
        # The machine may be busy, and a timeout would leave a write's fate unknown.
        **{f"{kind}request_timeout": "60s" for kind in ("", "read_", "range_", "write_")},
    }


def jars():
    folder = Path(os.environ.get("LIVE_TOOLS", ".live-tools")).absolute() / "cassandra"
    assert folder.is_dir(), f"{folder} is missing: run `make test-live`"
    return folder


class Node:
    """Its files are in the folder, which is on its class path too. A restart keeps them, and its port."""

    def __init__(self, folder, settings=None, properties=None):
        self.folder, self.port, self._running = folder, free_port(), ExitStack()
        (folder / "cassandra.yaml").write_text(json.dumps(_settings(self.port) | (settings or {})))
        (folder / "logback.xml").write_text(_LOGGING)
        (folder / "triggers").mkdir()
        self._properties = {
            "cassandra.config": (folder / "cassandra.yaml").as_uri(),
            "cassandra.storagedir": folder,
            "cassandra.triggers_dir": folder / "triggers",
            "cassandra-foreground": "yes",
            "cassandra.skip_wait_for_gossip_to_settle": 0,
            "cassandra.test.flush_local_schema_changes": "false",
            "cassandra.unsafesystem": "true",
            "logback.configurationFile": folder / "logback.xml",
            "user.timezone": "UTC",
        } | (properties or {})

    def start(self):
        command = [
            *("java", "-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"),
            f"-javaagent:{next(jars().glob('jamm-*.jar'))}",
            *(f"--add-opens={package}=ALL-UNNAMED" for package in _INTERNALS),
            *(f"-D{name}={value}" for name, value in self._properties.items()),
            *("-cp", f"{jars() / '*'}:{self.folder}", "org.apache.cassandra.service.CassandraDaemon"),
        ]
        log = self.folder / "cassandra.log"
        process = self._running.enter_context(running(command, log, cwd=self.folder))

        def is_listening():
            assert process.poll() is None, log.read_text()
            with socket.create_connection((HOST, self.port)):
                return True

        wait_for("Cassandra", is_listening, seconds=300, pause=0.5)
        assert {host for host, _ in listening_addresses(process)} == {HOST}

    def close(self):
        self._running.close()


@contextmanager
def cassandra(folder):
    """A client of a new node, whose files are in the folder."""
    with closing(Node(folder)) as node:
        node.start()
        with closing(Client(HOST, node.port)) as client:
            yield client

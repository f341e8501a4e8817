"""One Cassandra node, on loopback and without JMX."""

import json
import os
import socket
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tests.support.live.oracle.client import Client
from tests.support.live.servers import HOST, free_port, listening_addresses, running, wait_for

INTERNALS = [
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


def seeds(storage_port):
    provider = "org.apache.cassandra.locator.SimpleSeedProvider"
    return {"seed_provider": [{"class_name": provider, "parameters": [{"seeds": f"{HOST}:{storage_port}"}]}]}


def _settings(port, storage_port):
    """By their names in 4.0, which later releases accept too."""
    return {
        "cluster_name": "oracle",
        "partitioner": "org.apache.cassandra.dht.Murmur3Partitioner",
        "endpoint_snitch": "SimpleSnitch",
        "num_tokens": 1,
        "listen_address": HOST,
        "rpc_address": HOST,
        "storage_port": storage_port,
        "native_transport_port": port,
        **seeds(storage_port),
        "commitlog_sync": "periodic",
        "commitlog_sync_period_in_ms": 10_000,
        "auto_snapshot": False,
        # The machine may be busy, and a timeout would leave a write's fate unknown.
        **{f"{kind}request_timeout_in_ms": 60_000 for kind in ("", "read_", "range_", "write_")},
    }


def tool(name):
    folder = Path(os.environ.get("LIVE_TOOLS", ".live-tools")).absolute() / name
    assert folder.is_dir(), f"{folder} is missing: run `make test-live`"
    return folder


def jars(release="5.0"):
    return tool("cassandra" if release == "5.0" else f"cassandra-{release}")


def java(release, folder, properties):
    """The command that runs the release's classes and the folder's, up to the name of the main one."""
    return [
        "java" if release == "5.0" else tool("java-11") / "bin" / "java",
        *("-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"),
        f"-javaagent:{next(jars(release).glob('jamm-*.jar'))}",
        *(f"--add-opens={package}=ALL-UNNAMED" for package in INTERNALS),
        *(f"-D{name}={value}" for name, value in properties.items()),
        *("-cp", f"{jars(release) / '*'}:{folder}"),
    ]


class Node:
    """Its files are in the folder, which is on its class path too. A restart keeps them, and its port."""

    main = "org.apache.cassandra.service.CassandraDaemon"

    def __init__(self, folder, settings=None, properties=None, release="5.0"):
        self.folder, self.release, self.port, self.storage_port = folder, release, free_port(), free_port()
        self.log, self.process, self._running = folder / "cassandra.log", None, ExitStack()
        self.settings = _settings(self.port, self.storage_port) | (settings or {})
        (folder / "logback.xml").write_text(_LOGGING)
        (folder / "triggers").mkdir()
        self.properties = {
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
        self.launch()
        self.wait()

    def launch(self):
        (self.folder / "cassandra.yaml").write_text(json.dumps(self.settings))
        command = [*java(self.release, self.folder, self.properties), self.main]
        self.process = self._running.enter_context(running(command, self.log, cwd=self.folder))

    def wait(self):
        def is_listening():
            assert self.process.poll() is None, self.log.read_text()
            with socket.create_connection((HOST, self.port)):
                return True

        wait_for("Cassandra", is_listening, seconds=300, pause=0.5)
        assert {host for host, _ in listening_addresses(self.process)} == {HOST}

    def close(self):
        self._running.close()


@contextmanager
def cassandra(folder):
    """A client of a new node, whose files are in the folder."""
    with closing(Node(folder)) as node:
        node.start()
        with closing(Client(HOST, node.port)) as client:
            yield client

"""Debezium's Cassandra connector, standalone, from a folder of segments to Kafka."""

import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.live.oracle.node import INTERNALS
from tests.support.live.servers import HOST, running

PREFIX = "debezium"
_HERE = Path(__file__).parent
_JSON = "org.apache.kafka.connect.json.JsonConverter"
# Its defaults save the offsets after every event, pause for a second, and put a schema in each message.
_FASTER = {
    "offset.flush.interval.ms": 1000,
    "max.offset.flush.size": 100_000,
    "poll.interval.ms": 10,
    "key.converter.schemas.enable": "false",
    "value.converter.schemas.enable": "false",
    "kafka.producer.batch.size": 2**18,
    "kafka.producer.linger.ms": 20,
}


def installed(folder):
    """The class path. No test needs these jars, so `make test-live` does not fetch them."""
    jars = Path(os.environ.get("LIVE_TOOLS", ".live-tools")).absolute() / "debezium"
    if not jars.is_dir():
        with tempfile.TemporaryDirectory(dir=jars.parent) as scratch:
            maven = ["mvn", "--quiet", "--batch-mode", "-f", _HERE / "pom.xml", "-s", _HERE / "settings.xml"]
            # In Maven's shared cache, a POM without its jar would stop Spark from fetching that.
            places = f"-Dmaven.repo.local={scratch}/cache", f"-DoutputDirectory={scratch}/jars"
            subprocess.run(
                [*maven, "dependency:copy-dependencies", "-DincludeScope=runtime", *places], check=True
            )
            Path(scratch, "jars").rename(jars)
    path = f"{jars / '*'}:{folder}"
    subprocess.run(["javac", "-proc:none", "-cp", path, "-d", folder, _HERE / "Connector.java"], check=True)
    return path


@contextmanager
def connector(folder, class_path, segments, node, broker):
    """It takes the schema from the node, and moves each segment away once it is read."""
    (driver := folder / "driver.conf").write_text(
        f'datastax-java-driver.basic.contact-points = ["{HOST}:{node.port}"]\n'
        "datastax-java-driver.basic.load-balancing-policy.local-datacenter = datacenter1\n"
        "datastax-java-driver.advanced.connection.init-query-timeout = 60 seconds\n"
    )
    settings = {
        "connector.name": PREFIX,
        "topic.prefix": PREFIX,
        "cassandra.node.id": "node1",
        "cassandra.config": node.folder / "cassandra.yaml",
        "cassandra.driver.config.file": driver,
        "snapshot.mode": "NEVER",
        "commit.log.relocation.dir": folder / "consumed",
        "offset.backing.store.dir": folder / "offsets",
        "kafka.producer.bootstrap.servers": broker.open_address,
        "key.converter": _JSON,
        "value.converter": _JSON,
    } | _FASTER
    (file := folder / "connector.properties").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
    command = [
        *("java", "-Xmx4g", *(f"--add-opens={package}=ALL-UNNAMED" for package in INTERNALS)),
        f"-Dcassandra.storagedir={folder}",
        f"-Dlogback.configurationFile={node.folder / 'logback.xml'}",
        *("-cp", class_path, "io.debezium.connector.cassandra.Connector", file, segments),
    ]
    with running(command, folder / "connector.log", cwd=folder) as process:
        yield process

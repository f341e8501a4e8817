"""Times Debezium's Cassandra connector on one replica's segments of the benchmark's case `commitlog`.

python -m tests.support.live.debezium [SCALE]

It needs the servers that `make test-live` installs.
"""

import re
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks import replicas
from benchmarks.cases import Bench
from tests.support.live.broker.node import kafka
from tests.support.live.debezium.connector import PREFIX, connector, installed
from tests.support.live.oracle.client import Client
from tests.support.live.oracle.node import Node
from tests.support.live.servers import HOST, listening_addresses, wait_for

_TOPIC = f"{PREFIX}.bench.t"
_KEYSPACE = "CREATE KEYSPACE bench WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}"


def main(folder, scale="1"):
    bench = Bench(folder, float(scale))
    writes, segments = bench.scaled(replicas.WRITES), bench.segments()[0]
    for name in ("cassandra", "kafka", "connector"):
        (folder / name).mkdir()
    class_path, log = installed(folder / "connector"), folder / "connector" / "connector.log"
    with (
        closing(Node(folder / "cassandra", {"cdc_enabled": True})) as node,
        kafka(folder / "kafka") as broker,
    ):
        node.start()
        with closing(Client(HOST, node.port)) as client:
            for statement in (_KEYSPACE, *replicas.SCHEMA.split(";")[:-1]):
                client.execute(statement, int(time.time()))
        address = {"bootstrap.servers": broker.open_address, "log_level": 2}
        admin = AdminClient(address)
        admin.create_topics([NewTopic(_TOPIC, 1)])[_TOPIC].result(60)
        with closing(Consumer(address | {"group.id": "count"})) as consumer:

            def events():
                said = log.read_text()
                assert process.poll() is None and not re.search("ERROR|Exception in", said), said[:5000]
                return consumer.get_watermark_offsets(TopicPartition(_TOPIC, 0), timeout=60)[1]

            started = time.monotonic()
            with connector(folder / "connector", class_path, segments, node, broker) as process:
                wait_for("the first event", events, seconds=120, pause=0.1)
                first = time.monotonic() - started
                wait_for("the last event", lambda: events() >= writes, seconds=3600, pause=0.1)
                seconds = time.monotonic() - started
                assert events() == writes and not listening_addresses(process)
    print(f"{writes:,} events in {seconds:.1f} s, the first after {first:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="cdclog-debezium-") as scratch:
        main(Path(scratch), *sys.argv[1:])

"""One Kafka broker on loopback, with an open port and one that wants a password."""

import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource

from tests.support.event_consumer import parse
from tests.support.live.servers import HOST, free_port, listening_addresses, running, wait_for

USER, PASSWORD = "exporter", "tea-4-two"
LOGIN = "org.apache.kafka.common.security.plain.PlainLoginModule required"
PARTITIONS = 3


@dataclass
class Broker:
    open_address: str
    guarded_address: str
    process: subprocess.Popen | None = None

    @property
    def _client(self):
        return {"bootstrap.servers": self.open_address, "log_level": 2}

    def messages(self, topic):
        """(key, value) pairs, a partition after the other, read by another client than the one that wrote."""
        consumer = Consumer(self._client | {"group.id": "test", "enable.partition.eof": True})
        found, unfinished = [], set(range(PARTITIONS))
        try:
            consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for n in unfinished])
            while unfinished:
                message = consumer.poll(60)
                assert message is not None, f"{topic} did not answer"
                if not message.error():
                    found.append(message)
                else:
                    assert message.error().code() == KafkaError._PARTITION_EOF, message.error()
                    unfinished.discard(message.partition())
        finally:
            consumer.close()
        found.sort(key=lambda message: (message.partition(), message.offset()))
        return [(m.key().decode(), m.value() and parse(m.value())) for m in found]

    def cleanup_policy(self, topic):
        admin = AdminClient(self._client)
        [answer] = admin.describe_configs([ConfigResource("topic", topic)]).values()
        return answer.result(60)["cleanup.policy"].value

    def delete(self, topic):
        admin = AdminClient(self._client)
        admin.delete_topics([topic])[topic].result(60)
        wait_for("the topic to go", lambda: topic not in admin.list_topics(timeout=60).topics, pause=0.2)


def _settings(folder, broker):
    controller = f"{HOST}:{free_port()}"
    listeners = f"PLAINTEXT://{broker.open_address},SASL_PLAINTEXT://{broker.guarded_address}"
    protocols = "PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT"
    return {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@{controller}",
        "controller.listener.names": "CONTROLLER",
        "listeners": f"{listeners},CONTROLLER://{controller}",
        "advertised.listeners": f"{listeners},CONTROLLER://{controller}",
        "listener.security.protocol.map": f"{protocols},CONTROLLER:PLAINTEXT",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_plaintext.plain.sasl.jaas.config": f'{LOGIN} user_{USER}="{PASSWORD}";',
        "log.dirs": folder / "data",
        "num.partitions": PARTITIONS,
        "auto.create.topics.enable": "false",
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        # The machine may be busy, and the one broker must not be taken for dead.
        "broker.session.timeout.ms": 120_000,
    }


def java_with(tool):
    jars = Path(os.environ.get("LIVE_TOOLS", ".live-tools")).absolute() / tool
    assert jars.is_dir(), f"{jars} is missing: run `make test-live`"
    return ["java", "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", jars / "*"]


@contextmanager
def kafka(folder):
    broker, file = Broker(f"{HOST}:{free_port()}", f"{HOST}:{free_port()}"), folder / "server.properties"
    file.write_text("".join(f"{key}={value}\n" for key, value in _settings(folder, broker).items()))
    java = java_with("kafka")
    formatting = [*java, "kafka.tools.StorageTool", "format", "-t", "Y2RjbG9nLWxpdmUtdGVzdA", "-c", file]
    done = subprocess.run(formatting, capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr[-3000:]

    with running([*java, "kafka.Kafka", file], log := folder / "kafka.log", cwd=folder) as process:

        def has_started():
            assert process.poll() is None, log.read_text()[-3000:]
            return "Kafka Server started" in log.read_text()

        wait_for("Kafka", has_started, seconds=300, pause=0.5)
        assert {host for host, _ in listening_addresses(process)} == {HOST}
        broker.process = process
        yield broker

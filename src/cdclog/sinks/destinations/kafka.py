"""A Kafka topic as a destination, through Spark's connector and the Kafka client that comes with it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from py4j.java_gateway import JavaClass
from py4j.protocol import Py4JJavaError
from pyspark import Accumulator, SparkContext
from pyspark.errors.exceptions.captured import CapturedException
from pyspark.sql import SparkSession

from cdclog import py4j_bridge, serde
from cdclog.errors import CdclogError, InputError, PlatformError
from cdclog.execution.base import Batches
from cdclog.execution.spark import SparkExecutor
from cdclog.execution.spark_launch import KAFKA_CONNECTOR
from cdclog.execution.spark_session import session
from cdclog.sinks import offsets
from cdclog.sinks.delivery import Destination
from cdclog.sinks.destinations.kafka_config import client_properties, topic_name
from cdclog.sinks.formats.debezium import RECORDS, Envelope
from cdclog.sinks.offsets import Delivery
from cdclog.sinks.plan import ExportBatch
from cdclog.warehouse import Warehouse

_KAFKA_ERRORS = "org.apache.kafka.common.errors."
_NEEDS_MENDING = ("Authentication", "Authorization", "Sasl", "Invalid", "Policy")


@dataclass(frozen=True)
class Topic(Destination):
    """Its identity is Kafka's id of the topic, which a new topic of the same name does not share."""

    spark: SparkSession
    _interrupted: threading.Event = field(default_factory=threading.Event)
    remedy = "Delete the topic, or use another prefix, and the next export starts from the beginning"

    def send(self, batch: ExportBatch, attempt: int) -> int:
        envelope, export_pass = self.envelope, batch.export_pass
        count = _events_sent(self.spark.sparkContext, self.id)
        before = count.value

        def records(_: int, mutations: Batches) -> Batches:
            for page in export_pass.events(mutations):
                count.add(len(page.kind))
                yield envelope.records(page, attempt)

        properties = client_properties(batch.warehouse.settings)
        options = {f"kafka.{key}": value for key, value in properties.items()}
        rows = batch.read(SparkExecutor(self.spark)).transform(records, RECORDS).frame
        self._interrupted.clear()
        try:
            rows.write.format("kafka").options(**options).option("topic", envelope.topic).save()
        except Exception:
            if not self._interrupted.is_set():
                raise
            raise PlatformError(
                f"the export to {self.name} has stopped, as it could not renew its lease on "
                f"{batch.warehouse.state.name}. Nothing is lost: export again"
            ) from None
        return count.value - before

    def load(self, warehouse: Warehouse) -> Delivery | None:
        return offsets.to_topics(warehouse).get(self.id)

    def save(self, warehouse: Warehouse, delivery: Delivery) -> None:
        warehouse.state.sink_offsets.save(self.id, serde.dumps(delivery).decode())

    def interrupt(self) -> None:
        self._interrupted.set()
        self.spark.interruptAll()


def topic_for(warehouse: Warehouse, envelope: Envelope) -> Topic:
    """Finds the topic, or creates it compacted. Asking first makes a wrong setting fail at once."""
    properties, spark = client_properties(warehouse.settings), session(warehouse)
    jvm = py4j_bridge.jvm(spark)
    classes = jvm.org.apache.kafka.clients.admin
    if not isinstance(classes.AdminClient, JavaClass):
        raise InputError(
            "Spark was started without its Kafka connector: set kafka.brokers in cdclog.toml before "
            f"it starts, or add {KAFKA_CONNECTOR} to its jars"
        )
    if spark.sparkContext.getConf().get("spark.speculation", "false").lower() == "true":
        raise InputError("turn spark.speculation off: two copies of a task would mix up the order of events")
    # Spark prints a sink's options in its plans, and so in its UI and its event log.
    spark.conf.set("spark.sql.redaction.options.regex", r"(?i)url|^kafka\.")

    with _explained(properties["bootstrap.servers"]):
        admin = classes.AdminClient.create({"default.api.timeout.ms": "30000", **properties})
        try:
            cluster = admin.describeCluster().clusterId().get()
            identity = _topic_id(jvm, admin, envelope.topic).toString()
        finally:
            admin.close(jvm.java.time.Duration.ZERO)
    id_ = offsets.id_for(f"{cluster}/{envelope.topic}")
    return Topic(topic_name(warehouse.settings, envelope), identity, id_, envelope, spark)


def _topic_id(jvm: Any, admin: Any, name: str) -> Any:
    try:
        return admin.describeTopics([name]).allTopicNames().get().get(name).topicId()
    except Py4JJavaError as error:
        if not _causes(error.java_exception)[-1][0].endswith("UnknownTopicOrPartitionException"):
            raise
    default = jvm.java.util.Optional.empty()
    topic = jvm.org.apache.kafka.clients.admin.NewTopic(name, default, default)
    return admin.createTopics([topic.configs({"cleanup.policy": "compact"})]).topicId(name).get()


@contextmanager
def _explained(brokers: str) -> Iterator[None]:
    """Drops the Java trace, which can quote a secret."""
    try:
        yield
    except Py4JJavaError as error:
        raise _failure(_causes(error.java_exception), brokers) from None
    except CapturedException:
        raise _failure([("", "")], brokers) from None


def _causes(error: Any) -> list[tuple[str, str]]:
    """Each exception's class and message, outermost first."""
    return (
        [(error.getClass().getName(), error.getMessage() or ""), *_causes(error.getCause())] if error else []
    )


def _failure(causes: list[tuple[str, str]], brokers: str) -> CdclogError:
    for kind, message in causes:
        if kind == f"{_KAFKA_ERRORS}TimeoutException":
            return PlatformError(
                f"Kafka did not answer at {brokers}: check the address, and security.protocol "
                "under [kafka.client]"
            )
        if kind.startswith(_KAFKA_ERRORS):
            is_ours = any(word in kind for word in _NEEDS_MENDING)
            return (InputError if is_ours else PlatformError)(f"Kafka at {brokers} refused: {message}")
        if kind.endswith(".ConfigException") or message.startswith("Failed to load SSL keystore"):
            return InputError(f"Kafka's client refused its settings: {message}")
    # The parser of sasl.jaas.config quotes the word that it stopped at, which may be part of a password.
    return InputError(
        "Kafka's client refused its settings: check the sasl and ssl ones under [kafka.client], "
        "and that sasl.jaas.config quotes its values and ends with a semicolon"
    )


@cache
def _events_sent(context: SparkContext, topic_id: str) -> Accumulator[int]:
    """The connector's write returns nothing, and never completes an `Observation`.

    One for each topic, as PySpark never frees an accumulator.
    """
    return context.accumulator(0)

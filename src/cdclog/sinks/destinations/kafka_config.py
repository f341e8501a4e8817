"""The settings of Kafka's client, checked."""

from __future__ import annotations

import re

from cdclog.config import Settings
from cdclog.errors import InputError
from cdclog.sinks.formats.debezium import Envelope

_BROKER = re.compile(r"([\w.-]+|\[[0-9a-fA-F:]+\]):(\d{1,5})")
# Without these, a retry could lose an event or overtake a later one of the same key.
_FIXED = {"acks": "all", "enable.idempotence": "true", "partitioner.ignore.keys": "false"}
_OURS = ("bootstrap.servers", "key.serializer", "value.serializer", "transactional.id", "partitioner.class")


def brokers(settings: Settings) -> str:
    if settings.kafka_brokers is None:
        raise InputError("there are no brokers: give --brokers, or set kafka.brokers in cdclog.toml")
    addresses = [address.strip() for address in settings.kafka_brokers.split(",")]
    if not all((found := _BROKER.fullmatch(a)) and 0 < int(found[2]) < 65536 for a in addresses):
        # It is not quoted, as it may hold a password.
        raise InputError("write brokers as HOST:PORT,HOST:PORT; credentials go under [kafka.client]")
    return ",".join(addresses)


def client_properties(settings: Settings) -> dict[str, str]:
    for key, value in settings.kafka_client.items():
        if key in _OURS or _FIXED.get(key, value) != value:
            raise InputError(f"cdclog sets {key} itself: take it out of [kafka.client]")
    return {"client.id": "cdclog", **settings.kafka_client, **_FIXED, "bootstrap.servers": brokers(settings)}


def topic_name(settings: Settings, envelope: Envelope) -> str:
    return f"topic {envelope.topic} at {brokers(settings)}"

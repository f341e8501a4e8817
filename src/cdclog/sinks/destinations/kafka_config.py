"""The properties of Kafka's client, validated when an export needs them."""

import re

from pydantic import Field, field_validator

from cdclog.config import Settings, SettingsModel
from cdclog.sinks.formats.debezium import Envelope

_BROKER = re.compile(r"([\w.-]+|\[[0-9a-fA-F:]+\]):(\d{1,5})")
# Without these, a retry could lose an event or overtake a later one of the same key.
_FIXED = {"acks": "all", "enable.idempotence": "true", "partitioner.ignore.keys": "false"}
_OURS = ("bootstrap.servers", "key.serializer", "value.serializer", "transactional.id", "partitioner.class")


class KafkaSettings(SettingsModel):
    client: dict[str, str] = Field(repr=False)
    brokers: str | None

    @field_validator("client")
    @classmethod
    def _leaves_ours_alone(cls, client: dict[str, str]) -> dict[str, str]:
        for key, value in client.items():
            if key in _OURS or _FIXED.get(key, value) != value:
                raise ValueError(f"cdclog sets {key} itself: take it out of [kafka.client]")
        return client

    @field_validator("brokers")
    @classmethod
    def _are_addresses(cls, brokers: str | None) -> str:
        if brokers is None:
            raise ValueError("there are no brokers: give --brokers, or set kafka.brokers in cdclog.toml")
        addresses = [address.strip() for address in brokers.split(",")]
        if not all((found := _BROKER.fullmatch(a)) and 0 < int(found[2]) < 65536 for a in addresses):
            # It is not quoted, as it may hold a password.
            raise ValueError("write brokers as HOST:PORT,HOST:PORT; credentials go under [kafka.client]")
        return ",".join(addresses)


def client_properties(settings: Settings) -> dict[str, str]:
    values = {"client": settings.kafka_client, "brokers": settings.kafka_brokers}
    kafka = KafkaSettings.parse(values, lambda _, problem: problem)
    return {"client.id": "cdclog", **kafka.client, **_FIXED, "bootstrap.servers": str(kafka.brokers)}


def topic_name(settings: Settings, envelope: Envelope) -> str:
    return f"topic {envelope.topic} at {client_properties(settings)['bootstrap.servers']}"

"""Change events in the envelope of ScyllaDB's source connector, in its advanced format."""

import re
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog import times
from cdclog.cql.schema.model import Column, Role
from cdclog.cql.values.json_values import json_string
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Ints, present
from cdclog.engine.events.change_events import RowEvents
from cdclog.engine.events.event_plan import EventKind
from cdclog.engine.events.images import Images
from cdclog.errors import InputError
from cdclog.sinks.formats import connect_schemas
from cdclog.sinks.formats.connect_values import json_column, json_objects

MESSAGES = pa.schema({"key": pa.string(), "value": pa.string()})
_HEADERS = pa.field("headers", pa.list_(pa.struct({"key": pa.string(), "value": pa.binary()})))
RECORDS = MESSAGES.append(_HEADERS)  # as Spark's Kafka connector takes them

_STATIC_ROW = {"key": "cdclog.static", "value": b"true"}
_OPS = {EventKind.CREATE: "c", EventKind.UPDATE: "u", EventKind.DELETE: "d", EventKind.READ: "r"}
_LAST_IN_NANOSECONDS = (2**63 - 1) // 1000


@dataclass(frozen=True)
class Envelope:
    prefix: str
    keyspace: str
    table: str
    schemas: bool = False  # whether each key and value comes with its Connect schema

    def __post_init__(self) -> None:
        if not self.prefix or not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", self.topic):
            raise InputError(
                f"{self.topic!r} cannot name a topic: the prefix takes letters, digits, '.', '_' and '-', "
                "and the whole name up to 249 of them"
            )

    @property
    def topic(self) -> str:
        return f"{self.prefix}.{self.keyspace}.{self.table}"

    def messages(self, events: RowEvents, attempt: int = 0) -> pa.RecordBatch:
        """A message for each event, and a tombstone after each delete.

        `attempt` leads `source.sequence`, so it must rise from one computation of a row's events to the next.
        """
        view = events.view
        key = {c.name: self._json(events.key[c.name], c) for c in view.columns if c.is_key}

        def image(images: Images) -> pa.Array:
            cells = {name: self._json(values, view.by_name[name]) for name, values in images.values.items()}
            return pc.if_else(images.exists, json_objects(key | cells), "null")

        keys = json_objects(key)
        values = json_objects(
            {
                "source": self._source(events, attempt),
                "before": image(events.before),
                "after": image(events.after),
                "op": pa.array([f'"{_OPS[kind]}"' for kind in EventKind]).take(events.kind),
                "transaction": "null",
                **_instants(np.full(len(events.kind), times.now())),
            }
        )
        if self.schemas:
            keys = json_objects({"schema": connect_schemas.of_key(self.topic, view), "payload": keys})
            values = json_objects({"schema": connect_schemas.of_value(self.topic, view), "payload": values})
        event, nth = _with_tombstones(events)
        return pa.record_batch(
            [keys.take(event), arrays.take(values, np.where(nth == 0, event, -1))], MESSAGES
        )

    def records(self, events: RowEvents, attempt: int) -> pa.RecordBatch:
        """The messages with their headers. Connect can filter on one, but not on a null in the key."""
        is_static = np.zeros(len(events.kind), np.int64)
        if self.schemas and (clustering_key := events.view.clustering_key):
            is_static += ~present(events.key[clustering_key[0].name])
        headers = pa.array([[], [_STATIC_ROW]], _HEADERS.type).take(is_static[_with_tombstones(events)[0]])
        return self.messages(events, attempt).append_column(_HEADERS, headers)

    def lines(self, events: RowEvents, attempt: int = 0) -> str:
        """The messages as JSON Lines."""
        messages = self.messages(events, attempt)
        value = messages["value"].fill_null("null")
        lines = json_objects({"topic": json_string(self.topic), "key": messages["key"], "value": value})
        return "\n".join(lines.to_pylist()) + "\n"

    def _json(self, values: pa.Array, column: Column) -> pa.Array:
        # 1.0 and 1.00 are one clustering key, so they must be one message key. They are two partition keys.
        texts = json_column(values, column.type, by_number=column.role is Role.CLUSTERING)
        return connect_schemas.conformed(texts, column) if self.schemas else texts

    @cached_property
    def _version(self) -> str:
        return json_string(f"cdclog-{version('cdclog')}")

    def _source(self, events: RowEvents, attempt: int) -> pa.Array:
        number = pc.utf8_lpad(pa.array(events.number).cast(pa.string()), 12, "0")
        members = {
            "version": self._version,
            "connector": '"scylla"',
            "name": json_string(self.prefix),
            **_instants(events.time),
            "snapshot": pc.if_else(events.kind == EventKind.READ, '"true"', '"false"'),
            "db": json_string(self.keyspace),
            "sequence": pc.binary_join_element_wise(f'"{attempt:010}:', number, '"', ""),
            "keyspace_name": json_string(self.keyspace),
            "table_name": json_string(self.table),
            "table": json_string(self.table),
        }
        if events.is_expiry is not None:
            members["expired"] = pc.if_else(events.is_expiry, "true", "false")
        return json_objects(members)


def _with_tombstones(events: RowEvents) -> tuple[Ints, Ints]:
    """For each message, its event, and 1 if it is that event's tombstone."""
    return arrays.expand(1 + (events.kind == EventKind.DELETE))


def _instants(micros: Ints) -> dict[str, pa.Array]:
    nanos = pa.array(micros * 1000, mask=np.abs(micros) > _LAST_IN_NANOSECONDS)
    numbers = {"ts_ms": pa.array(micros // 1000), "ts_us": pa.array(micros), "ts_ns": nanos}
    return {name: values.cast(pa.string()).fill_null("null") for name, values in numbers.items()}

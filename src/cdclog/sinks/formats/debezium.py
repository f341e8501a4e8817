"""Change events in the envelope of ScyllaDB's source connector, in its advanced format."""

import base64
import math
import re
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from importlib.metadata import version

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdclog import times
from cdclog.cql.schema.model import Role
from cdclog.cql.types import (
    INTEGER_BYTES,
    CqlType,
    ListType,
    MapType,
    Native,
    SetType,
    TupleType,
    UserType,
    Value,
    VectorType,
    parts,
    slot,
)
from cdclog.cql.values.json_values import json_string, scalar_text
from cdclog.engine.columnar import arrays
from cdclog.engine.columnar.arrays import Ints
from cdclog.engine.events.change_events import RowEvents
from cdclog.engine.events.event_plan import EventKind
from cdclog.engine.events.images import Images
from cdclog.errors import InputError

MESSAGES = pa.schema({"key": pa.string(), "value": pa.string()})

_OPS = {EventKind.CREATE: "c", EventKind.UPDATE: "u", EventKind.DELETE: "d", EventKind.READ: "r"}
_LAST_IN_NANOSECONDS = (2**63 - 1) // 1000
_BARE = {*INTEGER_BYTES, "timestamp", "date", "time", "boolean"}
_NEEDS_ESCAPE = r'["\\\x00-\x1f\x7f-\x{9f}\x{2028}\x{2029}]'


@dataclass(frozen=True)
class Envelope:
    prefix: str
    keyspace: str
    table: str

    def __post_init__(self) -> None:
        if not self.prefix or not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", self.topic):
            raise InputError(
                f"{self.topic!r} cannot name a topic: the prefix takes letters, digits, '.', '_' and '-', "
                "and the whole name up to 249 of them"
            )

    @property
    def topic(self) -> str:
        return f"{self.prefix}.{self.keyspace}.{self.table}"

    def messages(self, events: RowEvents) -> pa.RecordBatch:
        """A message for each event, and a tombstone after each delete."""
        # 1.0 and 1.00 are one clustering key, so they must be one message key. They are two partition keys.
        key = {
            c.name: _json_column(events.key[c.name], c.type, by_number=c.role is Role.CLUSTERING)
            for c in events.view.columns
            if c.is_key
        }

        def image(images: Images) -> pa.Array:
            columns = events.view.by_name
            cells = {name: _json_column(values, columns[name].type) for name, values in images.values.items()}
            return pc.if_else(images.exists, _object(key | cells), "null")

        value = _object(
            {
                "source": self._source(events),
                "before": image(events.before),
                "after": image(events.after),
                "op": pa.array([f'"{_OPS[kind]}"' for kind in EventKind]).take(events.kind),
                "transaction": "null",
                **_instants(np.full(len(events.kind), times.now())),
            }
        )
        event, nth = arrays.expand(1 + (events.kind == EventKind.DELETE))
        return pa.record_batch(
            [_object(key).take(event), arrays.take(value, np.where(nth == 0, event, -1))], MESSAGES
        )

    def lines(self, events: RowEvents) -> str:
        """The messages as JSON Lines."""
        messages = self.messages(events)
        value = messages["value"].fill_null("null")
        lines = _object({"topic": json_string(self.topic), "key": messages["key"], "value": value})
        return "\n".join(lines.to_pylist()) + "\n"

    @cached_property
    def _version(self) -> str:
        return json_string(f"cdclog-{version('cdclog')}")

    def _source(self, events: RowEvents) -> pa.Array:
        return _object(
            {
                "version": self._version,
                "connector": '"scylla"',
                "name": json_string(self.prefix),
                **_instants(events.time),
                "snapshot": pc.if_else(events.kind == EventKind.READ, '"true"', '"false"'),
                "db": json_string(self.keyspace),
                "sequence": "null",
                "keyspace_name": json_string(self.keyspace),
                "table_name": json_string(self.table),
            }
        )


def _instants(micros: Ints) -> dict[str, pa.Array]:
    nanos = pa.array(micros * 1000, mask=np.abs(micros) > _LAST_IN_NANOSECONDS)
    numbers = {"ts_ms": pa.array(micros // 1000), "ts_us": pa.array(micros), "ts_ns": nanos}
    return {name: values.cast(pa.string()).fill_null("null") for name, values in numbers.items()}


def _object(members: dict[str, pa.Array | str]) -> pa.Array:
    """JSON objects, from the JSON of their members."""
    pieces: list[pa.Array | str] = []
    for name, member in members.items():
        pieces += [("," if pieces else "{") + json_string(name) + ":", member]
    return pc.binary_join_element_wise(*pieces, "}", "")


def _json_column(values: pa.Array, type_: CqlType, by_number: bool = False) -> pa.Array:
    """Each value as the connector maps it, and Kafka Connect's JSON converter formats it.

    With `by_number`, decimals that are equal get the same text.
    """
    by_number &= Native("decimal") in parts(type_)
    if isinstance(type_, Native) and type_.name in _BARE:
        return values.cast(pa.string()).fill_null("null")
    is_plain_text = pa.types.is_string(values.type) and not by_number
    if is_plain_text and not pc.any(pc.match_substring_regex(values, _NEEDS_ESCAPE)).as_py():
        return pc.binary_join_element_wise('"', values, '"', "").fill_null("null")
    return pa.array([_json(value, type_, by_number) for value in values.to_pylist()], pa.string())


def _json(value: Value, type_: CqlType, by_number: bool) -> str:
    if value is None:
        return "null"
    match type_:
        case Native():
            return _scalar(value, type_.name, by_number)
        case ListType() | SetType() | VectorType():
            return f"[{','.join(_json(item, type_.element, by_number) for item in value)}]"
        case MapType():
            pairs = (
                (_json(entry["key"], type_.key, by_number), _json(entry["value"], type_.value, by_number))
                for entry in value
            )
            return "[" + ",".join(f'{{"key":{key},"value":{item}}}' for key, item in pairs) + "]"
        case TupleType():
            names = tuple(map(slot, range(len(type_.items))))
        case UserType():
            names = type_.names
    members = (
        f"{json_string(name)}:{_json(value[slot(n)], type_.items[n], by_number)}"
        for n, name in enumerate(names)
    )
    return "{" + ",".join(members) + "}"


def _scalar(value: Value, name: str, by_number: bool) -> str:
    if name in _BARE:
        return str(value).lower()
    if name == "blob":
        return f'"{base64.b64encode(value).decode()}"'
    text = _shortest(value) if name == "decimal" and by_number else scalar_text(value, name)
    return text if name in ("float", "double") and math.isfinite(value) else json_string(text)


def _shortest(decimal: str) -> str:
    """Without the zeros that only give it a scale. `normalize` would round a long number."""
    sign, digits, exponent = Decimal(decimal).as_tuple()
    kept = "".join(map(str, digits)).rstrip("0")
    if not kept:
        return "0"
    power = int(exponent) + len(digits) - len(kept)
    if 0 < power <= 20:
        kept, power = kept + "0" * power, 0
    return str(Decimal((sign, tuple(map(int, kept)), power)))

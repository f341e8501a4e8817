"""Kafka Connect's schemas, as its JSON converter writes them, in types that Debezium's JDBC sink can store.

A key's schema is part of its bytes. Any change to it here would give each row of a topic a second key.
"""

import json
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cdclog.cql.schema.model import Column, Role, Version
from cdclog.cql.types import CqlType, ListType, Native, SetType, VectorType
from cdclog.cql.values.json_values import json_string

Schema = dict[str, Any]

_SOURCE_TYPE = "__debezium.source.column.type"  # by which the sink picks a type that Connect lacks
_STRING, _INT64 = {"type": "string"}, {"type": "int64"}
_UUID = {"type": "string", "name": "io.debezium.data.Uuid", "version": 1}
# The sink refuses a struct. It is jsonb, because json cannot be part of a primary key.
_JSON = {
    "type": "string",
    "name": "io.debezium.data.Json",
    "version": 1,
    "parameters": {_SOURCE_TYPE: "JSONB"},
}
_ARRAY_ELEMENTS: dict[str, Schema] = {
    "smallint": {"type": "int16"},
    "tinyint": {"type": "int16"},
    "int": {"type": "int32"},
    "float": {"type": "float"},
    "double": {"type": "double"},
    "boolean": {"type": "boolean"},
    "inet": {"type": "string", "parameters": {_SOURCE_TYPE: "INET"}},
    **dict.fromkeys(("bigint", "counter"), _INT64),
    **dict.fromkeys(("uuid", "timeuuid"), _UUID),
    # Connect's Decimal has a fixed scale, and the sink rounds a VariableScaleDecimal to a double.
    **dict.fromkeys(("ascii", "text", "decimal", "varint", "duration"), _STRING),
}
_SCALARS: dict[str, Schema] = {
    **_ARRAY_ELEMENTS,
    "blob": {"type": "bytes"},
    "timestamp": {"type": "int64", "name": "org.apache.kafka.connect.data.Timestamp", "version": 1},
    "date": {"type": "int32", "name": "org.apache.kafka.connect.data.Date", "version": 1},
    "time": {"type": "int64", "name": "io.debezium.time.NanoTime", "version": 1},
}


def of_key(topic: str, view: Version) -> str:
    return _text(_struct(f"{topic}.Key", _columns(c for c in view.columns if c.is_key)) | {"optional": False})


def of_value(topic: str, view: Version) -> str:
    row = _struct(f"{topic}.Value", _columns(view.columns))
    instants = _fields(_INT64, "ts_ms", "ts_us", "ts_ns")
    source = [
        *_fields(_STRING, "version", "connector", "name"),
        *instants,
        *_fields(_STRING, "snapshot", "db", "sequence", "keyspace_name", "table_name", "table"),
        *_fields({"type": "boolean"}, "expired"),
    ]
    transaction = [*_fields(_STRING, "id"), *_fields(_INT64, "total_order", "data_collection_order")]
    fields = [
        *_fields(_struct("cdclog.Source", source), "source", optional=False),
        *_fields(row, "before", "after"),
        *_fields(_STRING, "op", optional=False),
        *_fields(_struct("event.block", transaction), "transaction"),
        *instants,
    ]
    # Debezium knows its envelope by the end of this name.
    return _text(_struct(f"{topic}.Envelope", fields) | {"optional": False})


def conformed(texts: pa.Array, column: Column) -> pa.Array:
    """The JSON of a column's values, changed where its schema takes another."""
    schema = _of_type(column.type)
    if schema is _JSON:
        return pa.array(
            [own if own == "null" else json_string(own) for own in texts.to_pylist()], pa.string()
        )
    if schema.get("items", schema)["type"] in ("float", "double"):
        # The converter reads a string as 0, and a number that is too large as infinite.
        texts = pc.replace_substring_regex(texts, '"(-?)Infinity"', r"\11e999")
        if not column.is_key:  # There, null would be the static row.
            texts = pc.replace_substring(texts, '"NaN"', "null")
    return texts


def _of_type(type_: CqlType) -> Schema:
    match type_:
        case Native():
            return _SCALARS[type_.name]
        case ListType() | SetType() | VectorType():
            if isinstance(type_.element, Native) and (items := _ARRAY_ELEMENTS.get(type_.element.name)):
                return {"type": "array", "items": items | {"optional": True}}
    return _JSON


def _columns(columns: Iterable[Column]) -> list[Schema]:
    """Clustering columns are always optional, as a static column can be added later."""
    return [_of_type(c.type) | {"optional": c.role is not Role.PARTITION, "field": c.name} for c in columns]


def _fields(schema: Schema, *names: str, optional: bool = True) -> list[Schema]:
    return [schema | {"optional": optional, "field": name} for name in names]


def _struct(name: str, fields: list[Schema]) -> Schema:
    return {"type": "struct", "name": name, "fields": fields}


def _text(schema: Schema) -> str:
    return json.dumps(schema, separators=(",", ":"))

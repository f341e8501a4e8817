"""Gives a table's fields their Iceberg ids ahead of the commit, so that tasks can write its final files."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from cdclog.iceberg.identifiers import stored_name
from cdclog.iceberg.refs import SnapshotRef

_FIELD_ID = "PARQUET:field_id"
# For a column that files carry and the table does not. Iceberg reserves the ids above this.
_NO_COLUMN = 2**31 - 202

_PRIMITIVES = {
    pa.bool_(): "boolean",
    pa.int32(): "int",
    pa.int64(): "long",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.string(): "string",
    pa.binary(): "binary",
    pa.date32(): "date",
    pa.timestamp("us", "UTC"): "timestamptz",
}


@dataclass(frozen=True)
class Numbered:
    arrow: pa.Schema
    iceberg: str  # JSON
    last_id: int


def with_spare(schema: pa.Schema, field: pa.Field) -> pa.Schema:
    return schema.append(_with_id(field, _NO_COLUMN))


def numbered(schema: pa.Schema, docs: dict[str, str], before: SnapshotRef | None) -> Numbered:
    """A column keeps its id while its name and doc stay the same, and a nested field while its place does.

    New ids are given in the order that Iceberg gives them to a new table.
    """
    stored = json.loads(before.schema)["fields"] if before else []
    known = {(stored_name(entry["name"]), entry.get("doc")): entry for entry in stored}
    ids = itertools.count((before.last_column_id if before else 0) + 1)
    olds = [known.get((stored_name(name), docs.get(name)), {}) for name in schema.names]
    fields, described = _members(list(schema), olds, ids)
    for entry in described:
        entry |= {"doc": docs[entry["name"]]} if entry["name"] in docs else {}
        entry["name"] = stored_name(entry["name"])  # Files keep the CQL name: Iceberg goes by id.
    return Numbered(pa.schema(fields), json.dumps({"type": "struct", "fields": described}), next(ids) - 1)


def _members(
    fields: list[pa.Field], olds: list[dict[str, Any]], ids: Iterator[int]
) -> tuple[list[pa.Field], list[dict[str, Any]]]:
    own = [old.get("id") or next(ids) for old in olds]
    arrow, iceberg = [], []
    for field, old, id_ in zip(fields, olds, own, strict=True):
        type_, described = _type(field.type, old.get("type", {}), ids)
        arrow.append(_with_id(field.with_type(type_), id_))
        iceberg.append({"id": id_, "name": field.name, "required": False, "type": described})
    return arrow, iceberg


def _type(type_: pa.DataType, old: Any, ids: Iterator[int]) -> tuple[pa.DataType, Any]:
    if pa.types.is_struct(type_):
        olds = old.get("fields", [])
        olds = olds + [{}] * (type_.num_fields - len(olds))
        fields, described = _members(list(type_), olds, ids)
        return pa.struct(fields), {"type": "struct", "fields": described}
    if not pa.types.is_nested(type_):
        is_decimal = pa.types.is_decimal(type_)
        return type_, f"decimal({type_.precision}, {type_.scale})" if is_decimal else _PRIMITIVES[type_]

    is_map = pa.types.is_map(type_)
    parts = {"key": type_.key_field, "value": type_.item_field} if is_map else {"element": type_.value_field}
    olds = [{"id": old.get(f"{name}-id"), "type": old.get(name, {})} for name in parts]
    fields, described = _members(list(parts.values()), olds, ids)
    container: dict[str, Any] = {"type": "map" if is_map else "list", f"{list(parts)[-1]}-required": False}
    for name, entry in zip(parts, described, strict=True):
        container |= {f"{name}-id": entry["id"], name: entry["type"]}
    return (pa.map_ if is_map else pa.list_)(*fields), container


def _with_id(field: pa.Field, id_: int) -> pa.Field:
    return field.with_metadata({_FIELD_ID: str(id_)})

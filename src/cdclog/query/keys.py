"""Key values that a user gives as text."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from cdclog.cql.schema.model import Column, Table
from cdclog.cql.types import Value
from cdclog.cql.values import json_values
from cdclog.engine.mutation_schema import plain_type
from cdclog.engine.ring.tokens import partition_keys
from cdclog.errors import InputError


def key_values(table: Table, columns: Sequence[Column], given: Mapping[str, str]) -> dict[str, Value]:
    types = {column.name: column.type for column in columns if column.is_key}
    values = {}
    for name, text in given.items():
        if name not in types:
            raise InputError(f"{name} is not a key column of {table.full_name}; those are {', '.join(types)}")
        try:
            values[name] = json_values.from_json(text, types[name])
        except ValueError as error:
            raise InputError(f"key column {name}: {error}") from None
        if values[name] is None:
            raise InputError(f"key column {name} cannot be null")
    return values


def serialised(partition_key: Sequence[Column], key: Mapping[str, Value]) -> pa.Array:
    """An array of the one partition key."""
    values = [pa.array([key[column.name]], plain_type(column.type)) for column in partition_key]
    return partition_keys(values, [column.type for column in partition_key])

"""Tables, their DDL and their tokens."""

import struct
from dataclasses import dataclass

from cassandra.murmur3 import murmur3

from tests.support.model.datatypes import declared


@dataclass(frozen=True)
class Column:
    name: str
    type: object
    static: bool = False
    multicell: bool = False  # a non-frozen collection or UDT
    descending: bool = False

    @property
    def ddl(self):
        spelling = self.type.name if self.multicell else declared(self.type)
        return f"{self.name} {spelling}" + (" STATIC" if self.static else "")


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    partition_key: tuple
    clustering_key: tuple
    columns: tuple  # the static and regular ones
    preimage: str = "false"
    postimage: bool = False
    delta: str = "full"
    default_ttl: int = 0
    compact: bool = False

    @property
    def statics(self):
        return [column for column in self.columns if column.static]

    @property
    def regulars(self):
        return [column for column in self.columns if not column.static]

    @property
    def all_columns(self):
        return self.partition_key + self.clustering_key + self.columns

    @property
    def ddl(self):
        columns = ", ".join(column.ddl for column in self.all_columns)
        partition_key = "(" + ", ".join(column.name for column in self.partition_key) + ")"
        key = ", ".join([partition_key, *(column.name for column in self.clustering_key)])
        options = [
            f"cdc = {{'enabled': true, 'preimage': '{self.preimage}', "
            f"'postimage': {str(self.postimage).lower()}, 'delta': '{self.delta}'}}"
        ]
        if any(column.descending for column in self.clustering_key):
            order = ", ".join(f"{c.name} {'DESC' if c.descending else 'ASC'}" for c in self.clustering_key)
            options.append(f"CLUSTERING ORDER BY ({order})")
        if self.default_ttl:
            options.append(f"default_time_to_live = {self.default_ttl}")
        if self.compact:
            options.append("COMPACT STORAGE")
        return f"CREATE TABLE {self.name} ({columns}, PRIMARY KEY ({key})) WITH {' AND '.join(options)};"


def token(key):
    if len(key) == 1:
        return murmur3(key[0].raw)
    return murmur3(b"".join(struct.pack(">H", len(part.raw)) + part.raw + b"\0" for part in key))

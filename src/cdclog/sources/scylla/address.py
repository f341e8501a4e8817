"""The inputs that name a cluster's table: `scylla://host:9042/keyspace.table`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from urllib.parse import unquote

from cdclog import times
from cdclog.cql.schema.model import LOG_SUFFIX
from cdclog.errors import InputError

_SCHEME = "scylla://"
_HOST = r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\])"
_ADDRESS = re.compile(
    rf"{_SCHEME}(?:(?P<hosts>{_HOST}(?:,{_HOST})*)(?::(?P<port>\d{{1,9}}))?)?"
    r"/(?P<keyspace>\w+)\.(?P<table>\w+)(?:\?since=(?P<since>[^&]+))?",
    re.ASCII,
)


def is_cluster(given: str) -> bool:
    return given.startswith(_SCHEME)


@dataclass(frozen=True)
class Address:
    hosts: tuple[str, ...]  # none, if the settings give them
    port: int | None
    keyspace: str
    table: str
    since: int | None = None  # nothing earlier is wanted

    @classmethod
    def parse(cls, given: str) -> Address:
        """No message repeats the text, as it may hold a password."""
        if "@" in given:
            raise InputError(
                "a scylla:// input must not hold a login: "
                "set CDCLOG_CLUSTER_USERNAME and CDCLOG_CLUSTER_PASSWORD, or [cluster] in cdclog.toml"
            )
        if not (found := _ADDRESS.fullmatch(given)):
            raise InputError(
                "write a cluster's table as scylla://host:9042/keyspace.table; only ?since=TIME may follow"
            )
        port = int(found["port"]) if found["port"] else None
        if port is not None and not 0 < port < 2**16:
            raise InputError(f"a port must be from 1 to 65535, not {port}")
        hosts = tuple(host.strip("[]") for host in found["hosts"].split(",")) if found["hosts"] else ()
        since = times.to_micros(unquote(found["since"])) if found["since"] else None
        return cls(hosts, port, found["keyspace"], found["table"].removesuffix(LOG_SUFFIX), since)

    @property
    def full_name(self) -> str:
        return f"{self.keyspace}.{self.table}"

    def __str__(self) -> str:
        hosts = ",".join(f"[{host}]" if ":" in host else host for host in self.hosts)
        return f"{_SCHEME}{hosts}{f':{self.port}' if self.port else ''}/{self.full_name}"

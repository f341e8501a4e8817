"""How to reach a ScyllaDB cluster: `scylla://host:9042/keyspace.table` inputs, and the connection settings.

Those are `[cluster]` in cdclog.toml, and the `CDCLOG_CLUSTER_*` variables, which win. They hold secrets, so
they are never saved with a plan: each stage that needs them reads them anew.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from cdclog import times
from cdclog.config import Settings
from cdclog.cql.schema.model import LOG_SUFFIX
from cdclog.engine.ring.streams import DEFAULT_IGNORE_MSB
from cdclog.errors import InputError, suggestion

SCHEME = "scylla://"
_HOST = r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\])"
_ADDRESS = re.compile(
    rf"{SCHEME}(?:(?P<hosts>{_HOST}(?:,{_HOST})*)(?::(?P<port>\d{{1,9}}))?)?"
    r"/(?P<keyspace>\w+)\.(?P<table>\w+)(?:\?since=(?P<since>[^&]+))?",
    re.ASCII,
)
VARIABLE_PREFIX = "CDCLOG_CLUSTER_"

_CONSISTENCY = ("ONE", "TWO", "THREE", "QUORUM", "ALL", "LOCAL_ONE", "LOCAL_QUORUM")
_FILES = ("ca_file", "cert_file", "key_file")
_RANGES = {
    "port": (1, 65535),
    "confidence_window": (0, 86_400),
    "overlap": (0, 30 * 86_400),
    "tasks": (1, 1024),
    "page_size": (1, 100_000),
    "rate_limit": (0, 10**6),
    "timeout": (1, 3600),
    "retries": (0, 100),
    "ignore_msb": (0, 63),
}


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
        return f"{SCHEME}{hosts}{f':{self.port}' if self.port else ''}/{self.full_name}"


@dataclass(frozen=True)
class ClusterSettings:
    hosts: tuple[str, ...] = ()
    port: int = 9042
    datacenter: str = ""
    username: str = ""
    password: str = field(default="", repr=False)
    tls: bool = False
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""
    key_password: str = field(default="", repr=False)
    server_name: str = ""  # in the nodes' certificates, if not each node's address
    consistency: str = "QUORUM"
    confidence_window: int = 30  # seconds
    overlap: int = 60  # seconds
    tasks: int = 8
    page_size: int = 5000
    rate_limit: float = 0  # requests a second; 0 for no limit
    timeout: int = 60  # seconds
    retries: int = 8
    ignore_msb: int = DEFAULT_IGNORE_MSB

    @classmethod
    def of(cls, settings: Settings) -> ClusterSettings:
        given: dict[str, Any] = {}
        for key, text in settings.cluster.items():
            if key not in KEYS:
                raise InputError(f"{settings.file}: unknown setting cluster.{key}{suggestion(key, KEYS)}")
            folder = settings.file.parent if settings.file else Path.cwd()
            given[key] = _value(key, text, f"{settings.file}: cluster.{key}", folder)
        for key in KEYS:
            if text := os.environ.get(variable := VARIABLE_PREFIX + key.upper(), ""):
                given[key] = _value(key, text, variable, Path.cwd())
        needs_tls = [key for key in (*_FILES, "server_name") if given.get(key)]
        found = cls(**{"tls": bool(needs_tls), **given})
        if needs_tls and not found.tls:
            raise InputError(f"cluster.{needs_tls[0]} is set, but cluster.tls is false")
        if bool(found.username) != bool(found.password):
            raise InputError("the cluster needs both a username and a password, or neither")
        if found.key_file and not found.cert_file:
            raise InputError("cluster.key_file needs cluster.cert_file")
        return found

    def at(self, address: Address) -> ClusterSettings:
        """Once the settings name hosts, no input can send their password anywhere else."""
        if not self.hosts and not address.hosts:
            raise InputError(f"{address} names no host, and neither does cluster.hosts")
        if self.hosts and not ({*address.hosts} <= {*self.hosts} and address.port in (None, self.port)):
            raise InputError(
                f"{address} is not the configured cluster, {self.place}: write scylla:///{address.full_name}"
            )
        return replace(self, hosts=address.hosts or self.hosts, port=address.port or self.port)

    def shared_by(self, tasks: int) -> ClusterSettings:
        """Tasks cannot talk to one another, so each keeps to its part of the rate limit."""
        return replace(self, rate_limit=self.rate_limit / tasks)

    @property
    def place(self) -> str:
        return f"{','.join(self.hosts)}:{self.port}"


KEYS = tuple(setting.name for setting in fields(ClusterSettings))


def _value(key: str, text: str, origin: str, folder: Path) -> Any:
    if key in _RANGES:
        least, most = _RANGES[key]
        if not re.fullmatch(r"[0-9]{1,9}", text) or not least <= int(text) <= most:
            raise InputError(f"{origin} must be a whole number from {least} to {most}")
        return int(text)
    if key == "tls":
        if text.lower() not in ("true", "false"):
            raise InputError(f"{origin} must be true or false")
        return text.lower() == "true"
    if key == "consistency":
        if text.upper() not in _CONSISTENCY:
            raise InputError(f"{origin} must be one of {', '.join(_CONSISTENCY)}")
        return text.upper()
    if key == "hosts":
        return tuple(host.strip("[]") for host in re.findall(r"[^\s,]+", text))
    return str(folder / Path(text).expanduser()) if key in _FILES and text else text

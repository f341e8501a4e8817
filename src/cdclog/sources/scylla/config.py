"""How to reach a cluster: `scylla://` and `cassandra://` addresses, and the connection settings.

Those are `[cluster]` in cdclog.toml, and the `CDCLOG_CLUSTER_*` variables, which win. They hold secrets, so
they are never saved with a plan: each stage that needs them reads them anew.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from cdclog import times
from cdclog.config import Settings, SettingsModel
from cdclog.cql.schema.model import LOG_SUFFIX
from cdclog.engine.ring.streams import DEFAULT_IGNORE_MSB
from cdclog.errors import InputError, suggestion

SCHEME, CASSANDRA_SCHEME = "scylla://", "cassandra://"
_HOST = r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\])"
_ADDRESS = re.compile(
    rf"(?:{SCHEME}|{CASSANDRA_SCHEME})(?:(?P<hosts>{_HOST}(?:,{_HOST})*)(?::(?P<port>\d{{1,9}}))?)?"
    r"(?:/(?:(?P<keyspace>\w+)(?:\.(?P<table>\w+))?)?)?(?:\?since=(?P<since>[^&]+))?",
    re.ASCII,
)
_FORMS = {
    SCHEME: "write a cluster's table as scylla://host:9042/keyspace.table; only ?since=TIME may follow",
    CASSANDRA_SCHEME: "write a cluster as cassandra://host:9042, then at most /keyspace or /keyspace.table",
}
VARIABLE_PREFIX = "CDCLOG_CLUSTER_"

_CONSISTENCY = ("ONE", "TWO", "THREE", "QUORUM", "ALL", "LOCAL_ONE", "LOCAL_QUORUM")
_FILES = ("ca_file", "cert_file", "key_file")
_PLANNING_RETRIES = 2


@dataclass(frozen=True)
class Address:
    hosts: tuple[str, ...]  # none, if the settings give them
    port: int | None
    keyspace: str  # of a cassandra:// address, this and the table may be empty
    table: str
    since: int | None = None  # nothing earlier is wanted
    scheme: str = SCHEME

    @classmethod
    def parse(cls, given: str) -> Address:
        """No message repeats the text, as it may hold a password."""
        if not (scheme := next(filter(given.startswith, _FORMS), None)):
            raise InputError(
                "write a cluster's table as cassandra://host:9042/keyspace.table, or scylla://..."
            )
        if "@" in given:
            raise InputError(
                f"a {scheme} input must not hold a login: "
                "set CDCLOG_CLUSTER_USERNAME and CDCLOG_CLUSTER_PASSWORD, or [cluster] in cdclog.toml"
            )
        found = _ADDRESS.fullmatch(given)
        if not found or (not found["table"] if scheme == SCHEME else found["since"]):
            raise InputError(_FORMS[scheme])
        port = int(found["port"]) if found["port"] else None
        if port is not None and not 0 < port < 2**16:
            raise InputError(f"a port must be from 1 to 65535, not {port}")
        hosts = tuple(host.strip("[]") for host in found["hosts"].split(",")) if found["hosts"] else ()
        since = times.to_micros(unquote(found["since"])) if found["since"] else None
        table = (found["table"] or "").removesuffix(LOG_SUFFIX)
        return cls(hosts, port, found["keyspace"] or "", table, since, scheme)

    @property
    def full_name(self) -> str:
        return f"{self.keyspace}.{self.table}" if self.table else self.keyspace

    def __str__(self) -> str:
        hosts = ",".join(f"[{host}]" if ":" in host else host for host in self.hosts)
        return f"{self.scheme}{hosts}{f':{self.port}' if self.port else ''}/{self.full_name}"


# Variables are text, and so is `Settings.cluster`. These parse it, and quote no value.
def _whole(least: int, most: int) -> BeforeValidator:
    def parse(value: Any) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", str(value)) or not least <= int(value) <= most:
            raise ValueError(f"must be a whole number from {least} to {most}")
        return int(value)

    return BeforeValidator(parse)


def _flag(value: Any) -> Any:
    return {"true": True, "false": False}.get(str(value).lower(), value)


def _consistency(text: str) -> str:
    if text.upper() not in _CONSISTENCY:
        raise ValueError(f"must be one of {', '.join(_CONSISTENCY)}")
    return text.upper()


def _hosts(value: Any) -> Any:
    return tuple(h.strip("[]") for h in re.findall(r"[^\s,]+", value)) if isinstance(value, str) else value


def _file(text: str, info: ValidationInfo) -> str:
    return text and str(Path(info.context or "", Path(text).expanduser()))


class ClusterSettings(SettingsModel):
    hosts: Annotated[tuple[str, ...], BeforeValidator(_hosts)] = ()
    port: Annotated[int, _whole(1, 65535)] = 9042
    datacenter: str = ""
    username: str = ""
    password: str = Field(default="", repr=False)
    tls: Annotated[bool, BeforeValidator(_flag)] = False
    ca_file: Annotated[str, AfterValidator(_file)] = ""
    cert_file: Annotated[str, AfterValidator(_file)] = ""
    key_file: Annotated[str, AfterValidator(_file)] = ""
    key_password: str = Field(default="", repr=False)
    server_name: str = ""  # in the nodes' certificates, if not each node's address
    consistency: Annotated[str, AfterValidator(_consistency)] = "QUORUM"
    confidence_window: Annotated[int, _whole(0, 86_400)] = 30  # seconds
    overlap: Annotated[int, _whole(0, 30 * 86_400)] = 60  # seconds
    tasks: Annotated[int, _whole(1, 1024)] = 8
    page_size: Annotated[int, _whole(1, 100_000)] = 5000
    rate_limit: Annotated[float, _whole(0, 10**6)] = 0  # requests a second; 0 for no limit
    timeout: Annotated[int, _whole(1, 3600)] = 60  # seconds
    retries: Annotated[int, _whole(0, 100)] = 8
    ignore_msb: Annotated[int, _whole(0, 63)] = DEFAULT_IGNORE_MSB

    @classmethod
    def of(cls, settings: Settings) -> ClusterSettings:
        def in_file(key: str, problem: str) -> str:
            if key in KEYS:
                return f"{settings.file}: cluster.{key} {problem}"
            return f"{settings.file}: unknown setting cluster.{key}{suggestion(key, KEYS)}"

        variables = {key: text for key in KEYS if (text := os.environ.get(VARIABLE_PREFIX + key.upper()))}
        layers = (
            cls.parse(settings.cluster, in_file, settings.file.parent if settings.file else Path.cwd()),
            cls.parse(variables, lambda key, wrong: f"{VARIABLE_PREFIX}{key.upper()} {wrong}", Path.cwd()),
        )
        given = {key: getattr(layer, key) for layer in layers for key in layer.model_fields_set}
        needs_tls = [key for key in (*_FILES, "server_name") if given.get(key)]
        found = cls().model_copy(update={"tls": bool(needs_tls), **given})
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
                f"{address} is not the configured cluster, {self.place}: "
                f"write {address.scheme}/{address.full_name}"
            )
        hosts, port = address.hosts or self.hosts, address.port or self.port
        return self.model_copy(update={"hosts": hosts, "port": port})

    def for_planning(self) -> ClusterSettings:
        """A plan holds the warehouse's lock, and has no work to lose by giving up."""
        return self.model_copy(update={"retries": min(self.retries, _PLANNING_RETRIES)})

    def shared_by(self, tasks: int) -> ClusterSettings:
        """Tasks cannot talk to one another, so each keeps to its part of the rate limit."""
        return self.model_copy(update={"rate_limit": self.rate_limit / tasks})

    @property
    def place(self) -> str:
        return f"{','.join(self.hosts)}:{self.port}"


KEYS = tuple(ClusterSettings.model_fields)

"""The cluster hook: passes an Airflow connection to the stages that read ScyllaDB or Cassandra.

It goes through the task's own environment, which spark-submit inherits. The operator's `env_vars` would
not do: for YARN and Kubernetes, the provider puts them on the command line.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from airflow.sdk import Connection
from airflow.sdk.exceptions import AirflowNotFoundException
from airflow.sdk.log import mask_secret

from cdclog.config import Settings
from cdclog.errors import InputError, suggestion
from cdclog.sources.scylla.config import (
    CASSANDRA_SCHEME,
    KEYS,
    SCHEME,
    VARIABLE_PREFIX,
    Address,
    ClusterSettings,
)


@contextmanager
def cluster_connection(settings: Settings) -> Iterator[None]:
    """Sets the `CDCLOG_CLUSTER_*` variables from the connection, and masks its secrets in the task's log."""
    id_ = settings.airflow_cluster_connection
    variables = _variables(id_) if id_ else {}
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    for name in ("PASSWORD", "KEY_PASSWORD"):
        if secret := os.environ.get(VARIABLE_PREFIX + name):
            mask_secret(secret)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


def require_configured_hosts(settings: Settings, inputs: Iterable[str], schema: str | None = None) -> None:
    """Whoever may trigger the DAG must not be able to have the password sent to a server of their own."""
    chosen = {*inputs, schema or ""} - {*settings.inputs, settings.schema_file}
    for address in (Address.parse(i) for i in sorted(chosen) if i.startswith((SCHEME, CASSANDRA_SCHEME))):
        cluster = ClusterSettings.of(settings)
        if address.hosts and cluster.password and not cluster.hosts:
            raise InputError(
                f"a DAG run cannot name the hosts in {address}: set cluster.hosts in cdclog.toml"
            )


def _variables(id_: str) -> dict[str, str]:
    try:
        connection = Connection.get(id_)
    except AirflowNotFoundException:
        raise InputError(f"Airflow has no connection {id_}, which airflow.cluster_connection names") from None
    given = {
        "hosts": connection.host,
        "port": connection.port,
        "username": connection.login,
        "password": connection.password,
    }
    for key, value in connection.extra_dejson.items():
        if key not in KEYS:
            raise InputError(f"the connection {id_} has an unknown extra, {key}{suggestion(key, KEYS)}")
        given[key] = ",".join(map(str, value)) if isinstance(value, list) else value
    return {
        VARIABLE_PREFIX + key.upper(): str(value) for key, value in given.items() if value not in (None, "")
    }

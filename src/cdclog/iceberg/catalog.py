"""The catalog's properties, and what its errors mean for the user."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from cdclog import py4j_bridge
from cdclog.credentials import masked, secrets_in
from cdclog.errors import InputError, PlatformError
from cdclog.filesystem import for_spark

# On S3, REST's own default needs more of Amazon's SDK, and settings apart from those that Spark has.
_REST_DEFAULTS = {"io-impl": "org.apache.iceberg.hadoop.HadoopFileIO"}
_TYPES = {
    "org.apache.iceberg.hadoop.HadoopCatalog": "hadoop",
    "org.apache.iceberg.jdbc.JdbcCatalog": "jdbc",
    "org.apache.iceberg.rest.RESTCatalog": "rest",
}
_URI_STARTS = {"jdbc": "jdbc:", "rest": "http"}

# What retrying cannot mend, by the Java exceptions and SQLSTATEs of the failure.
_ADVICE = {
    r"NoClassDefFoundError|ClassNotFoundException|No suitable driver": (
        "check the names under [catalog], or add the missing jar to spark.jars.packages under [spark.conf]"
    ),
    r"NotAuthorizedException|SQLSTATE 28": "check the credentials under [catalog]",
    r"ForbiddenException|SQLSTATE (42501|25006)|SQLITE_READONLY": (
        "cdclog must be allowed to create namespaces, and to list, create, change, rename and drop tables"
    ),
    r"(IllegalArgument|UnsupportedOperation|UnsupportedFileSystem|BadRequest|NoSuchWarehouse)Exception"
    r"|SQLSTATE 3D|SQLITE_CANTOPEN": "check the settings under [catalog]",
}


def spark_properties(properties: Mapping[str, str], storage: str) -> dict[str, str]:
    """Refuses what cannot work on any server, which takes no JVM."""
    type_ = properties.get("type", "").lower() or _TYPES.get(properties.get("catalog-impl", ""), "")
    if type_ == "hadoop":
        raise unusable("is Hadoop's, which can neither put a table in a given folder nor rename one")
    uri = properties.get("uri", "")
    # Iceberg reads a value such as env:NAME from the environment.
    if (start := _URI_STARTS.get(type_)) and not uri.lower().startswith((start, "env:")):
        raise InputError(f"a catalog of type {type_} needs a uri under [catalog] that starts with {start}")
    if re.match(r"jdbc:sqlite:($|(file:)?:memory:|.*[?&]mode=memory)", uri):
        raise InputError("a catalog in memory forgets its tables: name a file in the uri under [catalog]")
    defaults = {"warehouse": for_spark(f"{storage}/tables"), **(_REST_DEFAULTS if type_ == "rest" else {})}
    return {**defaults, **properties, "cache-enabled": "false"}


def fingerprint(properties: Mapping[str, str], storage: str, warehouse: str) -> str:
    """Of the settings that the probe tries, without their secrets. `warehouse` is its id."""
    secrets = secrets_in(properties := spark_properties(properties, storage))
    public = sorted(item for item in properties.items() if not any(secret in item[1] for secret in secrets))
    return hashlib.sha256(ascii([warehouse, storage, public]).encode()).hexdigest()


def unusable(problem: str) -> InputError:
    return InputError(f"the catalog {problem}: use another under [catalog], or none for the embedded one")


@contextmanager
def attempting(action: str, properties: Callable[[], Mapping[str, str]]) -> Iterator[None]:
    """Turns a Java exception into one line. Its trace is dropped, as it may quote credentials."""
    try:
        yield
    except Exception as error:
        if not (causes := py4j_bridge.java_causes(error)):
            raise
        advice = next((text for sign, text in _ADVICE.items() if re.search(sign, "\n".join(causes))), None)
        cause = masked(causes[-1], secrets_in(properties()))
        problem = f"could not {action} ({' '.join(cause.split())[:400]})"
        if advice:
            raise InputError(f"{problem}: {advice}") from None
        raise PlatformError(f"{problem}: check that the catalog's server is up, and try again") from None

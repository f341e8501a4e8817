"""Keeps the credentials in cdclog.toml off command lines and out of task logs."""

import re
from urllib.parse import unquote

from cdclog.config import Settings
from cdclog.errors import InputError

# What spark-submit acts on before the application starts. The application sets everything else itself.
_READ_AT_LAUNCH = re.compile(
    r"spark\.(driver\.(memory|extra\w+|defaultJavaOptions)|jars(\..+)?|files|archives|submit\.pyFiles"
    r"|pyspark\..+|kerberos\.(keytab|principal)|log\.level)"
)
_SECRET_WORD = (
    r"(?:secret|password|passwd|token|credential(?!s[.-]provider)|(?:access|account|api|private)[._-]?key)"
)
_SECRET_KEY = re.compile(_SECRET_WORD, re.IGNORECASE)
# As in scheme://user:secret@host, ?password=secret and -Dstore.password=secret.
_SECRET_IN_VALUE = re.compile(rf"://[^/:@\s]*:([^/@\s]+)@|{_SECRET_WORD}=([^&;\s]+)", re.IGNORECASE)
_KAFKA_SECRET_KEY = re.compile(r"(password|secret|jaas\.config|keystore\.key)$")
_JAAS_SECRET = re.compile(rf"""{_SECRET_WORD}\s*=\s*["']?((?<=")[^"]*|(?<=')[^']*|[^\s;]*)""", re.IGNORECASE)


def secrets_in(settings: Settings) -> set[str]:
    found = set()
    tables = (settings.catalog, settings.spark_conf, settings.cluster, {"state": settings.state or ""})
    for key, value in (entry for table in tables for entry in table.items()):
        if _SECRET_KEY.search(key) and value not in ("", "true", "false"):
            found.add(value)
        found |= {in_uri or assigned for in_uri, assigned in _SECRET_IN_VALUE.findall(value)}
    for key, value in settings.kafka_client.items():
        if _KAFKA_SECRET_KEY.search(key) and value:
            found |= {value, *filter(None, _JAAS_SECRET.findall(value))}
    return found | set(map(unquote, found))


def command_line_conf(launch_conf: dict[str, str]) -> dict[str, str]:
    conf = {key: value for key, value in launch_conf.items() if _READ_AT_LAUNCH.fullmatch(key)}
    for key, value in conf.items():
        if _SECRET_IN_VALUE.search(value):
            raise InputError(
                f"{key} holds a credential, which spark-submit's command line would show: "
                "move that setting from cdclog.toml to Spark's spark-defaults.conf"
            )
    return conf

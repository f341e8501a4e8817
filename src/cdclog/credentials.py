"""Finds the credentials among settings, to keep them out of messages and logs."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

_WORD = (
    r"(?:secret|password|passwd|token|credential(?!s[.-]provider)|(?:access|account|api|private)[._-]?key)"
)
_SECRET_KEY = re.compile(rf"{_WORD}|\bkey$|^header\.|jaas\.config$", re.IGNORECASE)
# As in scheme://user:secret@host, ?password=secret, -Dstore.password=secret and password="se cret".
_SECRET_IN_VALUE = re.compile(
    rf"""://[^/:@\s]*:([^/@\s]+)@|{_WORD}\s*=\s*(?:"([^"]*)|'([^']*)|([^&;\s]+))""", re.IGNORECASE
)


def secrets_in(*tables: Mapping[str, str]) -> set[str]:
    found = set()
    for key, value in (entry for table in tables for entry in table.items()):
        if _SECRET_KEY.search(key):
            found.add(value)
        if key == "credential" or key.startswith("header."):  # As in CLIENT:SECRET and "Bearer TOKEN".
            found.add(re.split("[ :]", value, maxsplit=1)[-1])
        found |= secrets_inside(value)
    return (found | set(map(unquote, found))) - {"", "true", "false"}


def secrets_inside(value: str) -> set[str]:
    return {"".join(groups) for groups in _SECRET_IN_VALUE.findall(value)} - {""}


def masked(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text

"""Which warehouse a storage belongs to. Storage in the folder that holds the state store needs no mark."""

from dataclasses import dataclass

from pydantic import ValidationError

from cdclog import serde
from cdclog.errors import InputError
from cdclog.filesystem import flush, names_in

_MARKER = "cdclog-warehouse.json"


@dataclass(frozen=True)
class Identity:
    id: str
    root: str  # where the state store is: the warehouse folder, or a database


def owner(storage: str) -> Identity | None:
    try:
        return serde.load(Identity, location := f"{storage}/{_MARKER}")
    except ValidationError:
        raise InputError(f"{location} is damaged: delete it, and `cdclog run` writes it again") from None


def claim(storage: str, identity: Identity) -> None:
    serde.save(marker := f"{storage}/{_MARKER}", identity)
    flush(marker)


def require_unused(storage: str) -> None:
    """A new warehouse would know nothing of what is there, and log every input again."""
    if (found := owner(storage)) or names_in(f"{storage}/tables"):
        whose = f"the warehouse {found.root}" if found else "another warehouse"
        raise InputError(
            f"the storage {storage} belongs to {whose}, whose state store is not here: mount its folder or "
            "set state to its database, or restore it from a backup and run `cdclog relocate`. A new "
            "warehouse needs empty storage"
        )

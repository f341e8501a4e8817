"""Sink offsets: how far a table's change events have been delivered."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationError

from cdclog import serde
from cdclog.cql.schema.model import Version
from cdclog.errors import InputError
from cdclog.warehouse import Warehouse


@dataclass(frozen=True)
class SinkOffset:
    """A table as a run left it."""

    run: int  # 0 for before the first
    started: int  # tells that run from another warehouse's of the same number
    view: Version


@dataclass(frozen=True)
class Delivery:
    """An export records its goal before it sends anything, so the next knows what may have been sent."""

    destination: str  # for people
    identity: str  # changes when the destination has been emptied
    table_id: int
    compacted_run: Annotated[int, Field(alias="folded_run")]  # the table's, when delivery began
    reached: SinkOffset
    goal: SinkOffset | None = None
    batches: Annotated[tuple[int, ...], Field(alias="pieces")] = ()  # how many each pass towards the goal has
    done: int = 0  # of those
    attempts: int = 0  # at any batch, ever


def load(location: str) -> Delivery | None:
    try:
        return serde.load(Delivery, location)
    except ValidationError:
        raise InputError(f"{location} is damaged: it should record an export's progress") from None


def file_for(warehouse: Warehouse, name: str, suffix: str) -> Path:
    """A file of the warehouse's for the destination with this name, which can be any text."""
    (folder := warehouse.root / "exports").mkdir(exist_ok=True)
    return folder / f"{hashlib.sha256(name.encode()).hexdigest()[:16]}.{suffix}"


def to_topics(warehouse: Warehouse) -> dict[Path, Delivery]:
    """A folder keeps its own record, so those in the warehouse are all of topics."""
    found = {path: load(str(path)) for path in sorted((warehouse.root / "exports").glob("*.json"))}
    return {path: delivery for path, delivery in found.items() if delivery}

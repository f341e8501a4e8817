"""Sink offsets: how far a table's change events have been delivered."""

import hashlib
from dataclasses import dataclass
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


def parse(text: bytes | str, where: str) -> Delivery:
    try:
        return serde.loads(Delivery, text)
    except ValidationError:
        raise InputError(f"{where} is damaged: it should record an export's progress") from None


def id_for(name: str) -> str:
    """Of the destination with this name, which can be any text."""
    return hashlib.sha256(name.encode()).hexdigest()[:16]


def to_topics(warehouse: Warehouse) -> dict[str, Delivery]:
    """By their ids. A folder keeps its own offset, so those in the state store are all of topics."""
    found = warehouse.state.sink_offsets.all()
    return {id_: parse(text, f"the sink offset {id_}") for id_, text in found.items()}

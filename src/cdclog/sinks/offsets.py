"""Sink offsets: how far a table's change events have been delivered."""

import hashlib
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, ValidationError

from cdclog import serde
from cdclog.cql.schema.model import MAX_TTL, Version
from cdclog.errors import InputError
from cdclog.query.time_travel import MutationScan
from cdclog.warehouse import Warehouse


@dataclass(frozen=True)
class SinkOffset:
    """A table as a run left it."""

    run: int  # 0 for before the first
    started: int  # tells that run from another warehouse's of the same number
    view: Version
    expired_until: int | None = None  # the events of what expires by then are sent, unless this is None
    ttls: tuple[int, int] | None = (1, MAX_TTL)  # the least and greatest of any write; not known at first
    erased_run: int = 0  # the table's

    @property
    def lacks_expiry(self) -> bool:
        """Whether the destination may hold cells that have expired at any time."""
        return self.expired_until is None and self.ttls is not None

    def is_overtaken(self, history: MutationScan, until: int) -> bool:
        """Whether, by that time, the date has come of a write that was sent ahead of it.

        Compacting that write would lose the cells that expired before it, which the destination still has.
        """
        if self.expired_until is None or not self.ttls:
            return False
        dated = ("time", ">=", self.expired_until + 1), ("time", "<", until + 1)
        return any(history.scan(["run"], ("run", "<", self.run + 1), *dated))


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
    schemas: bool = False  # the settings that it began with
    operations: str = "scylla"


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

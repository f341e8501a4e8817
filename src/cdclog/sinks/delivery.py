"""Brings a destination up to date, at least once, from wherever the last export stopped."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

from cdclog.cql.schema.model import Table
from cdclog.errors import InputError
from cdclog.query.time_travel import MutationScan
from cdclog.sinks.formats.debezium import Envelope
from cdclog.sinks.offsets import Delivery, SinkOffset
from cdclog.sinks.plan import ExportBatch, export_passes
from cdclog.times import FOREVER
from cdclog.warehouse import Warehouse

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Destination(ABC):
    name: str
    identity: str  # changes when the destination has been emptied
    id: str  # of its lock and its offset
    envelope: Envelope
    remedy: ClassVar[str]  # how to start again from the beginning

    @abstractmethod
    def send(self, batch: ExportBatch, attempt: int) -> int:
        """Returns how many events it has delivered for good."""

    @abstractmethod
    def load(self, warehouse: Warehouse) -> Delivery | None: ...

    @abstractmethod
    def save(self, warehouse: Warehouse, delivery: Delivery) -> None:
        """Fails if another export has taken the lock over."""

    @abstractmethod
    def interrupt(self) -> None:
        """Another export may soon take over: make `send` fail, if it could mix up the order of events."""


@dataclass(frozen=True)
class Head:
    """The table as last published."""

    history: MutationScan
    offset: SinkOffset

    @classmethod
    def of(cls, warehouse: Warehouse, name: str) -> Head:
        runs = warehouse.state.runs
        with warehouse.state.transaction():  # The run must be the one that the published mutations end with.
            history = MutationScan.of(warehouse, name, FOREVER)
            record = runs.get(runs.last_published())
        assert record, "only a run can have made the table"
        return cls(history, SinkOffset(record.id, record.started, history.table.current))

    @property
    def origin(self) -> SinkOffset:
        """Where a new destination starts. `expire` may have removed part of the epochs before it."""
        return SinkOffset(0, 0, replace(self.offset.view, epoch=self.history.stored.compacted_epoch))

    def batches_from(self, reached: SinkOffset) -> tuple[int, ...]:
        passes = export_passes(self.history.table, reached, self.offset)
        return tuple(own.count_batches(self.history) for own in passes)


def deliver(warehouse: Warehouse, table: Table, destination: Destination) -> int:
    """Returns how many events were sent."""
    other = f"another export to {destination.name}"
    with warehouse.state.locked(f"export-{destination.id}", other, on_lapse=destination.interrupt):
        head = Head.of(warehouse, table.full_name)
        if head.history.table.id != table.id:
            raise InputError(f"{table.full_name} has just been dropped and created again: export it anew")
        delivery = _resumed(head, destination)
        # An interrupted export is finished as it was planned: only then is it known what the destination has.
        delivery, count = _send_to_goal(head, destination, delivery)
        delivery = replace(delivery, goal=head.offset, batches=head.batches_from(delivery.reached))
        return count + _send_to_goal(head, destination, delivery)[1]


def _resumed(head: Head, destination: Destination) -> Delivery:
    table, stored = head.history.table, head.history.stored
    delivery = destination.load(head.history.warehouse)
    if delivery and delivery.identity == destination.identity:
        if cause := _obstacle(head, delivery):
            raise InputError(f"cannot go on with {destination.name}: {cause}. {destination.remedy}")
        return replace(delivery, destination=destination.name)
    if delivery:
        logger.warning("%s was deleted since the last export, so everything is sent again", destination.name)
    return Delivery(destination.name, destination.identity, table.id, stored.compacted_run, head.origin)


def _obstacle(head: Head, delivery: Delivery) -> str | None:
    table, stored, latest = head.history.table, head.history.stored, delivery.goal or delivery.reached
    record = head.history.warehouse.state.runs.get(latest.run)
    if not record or record.started != latest.started:
        return "it was written from another warehouse, or from a later state of this one"
    if delivery.table_id != table.id:
        return f"it holds the rows of another table, or of a {table.full_name} that has since been dropped"
    reached = delivery.reached
    if (
        stored.compacted_run > max(reached.run, delivery.compacted_run)
        or stored.compacted_epoch > reached.view.epoch
    ):
        return f"`expire` has removed changes to {table.full_name} that it had not been sent"
    return None


def _send_to_goal(head: Head, destination: Destination, delivery: Delivery) -> tuple[Delivery, int]:
    if not (goal := delivery.goal):
        return delivery, 0
    passes = zip(export_passes(head.history.table, delivery.reached, goal), delivery.batches, strict=True)
    batches = [batch for own, number in passes for batch in ExportBatch.all_of(head.history, own, number)]
    count = 0
    for done, batch in list(enumerate(batches))[delivery.done :]:
        delivery = replace(delivery, done=done, attempts=delivery.attempts + 1)
        destination.save(head.history.warehouse, delivery)
        logger.info("Sending to %s, batch %d of %d", destination.name, done + 1, len(batches))
        count += destination.send(batch, delivery.attempts)
    delivery = replace(delivery, reached=goal, goal=None, batches=(), done=0)
    destination.save(head.history.warehouse, delivery)
    return delivery, count


def is_behind(head: Head, delivery: Delivery) -> bool:
    return bool(delivery.goal or _obstacle(head, delivery) or any(head.batches_from(delivery.reached)))

"""Brings a destination up to date, at least once, from wherever the last export stopped."""

from __future__ import annotations

import logging
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from cdclog import times
from cdclog.config import Settings
from cdclog.cql.schema.model import Table
from cdclog.engine.columnar.arrays import NO_INDEXES, numbers
from cdclog.engine.events.change_events import key_shape
from cdclog.engine.mutation_schema import Op
from cdclog.engine.reconcile.batch import expiry_columns, expiry_times
from cdclog.errors import InputError
from cdclog.query.time_travel import MutationScan
from cdclog.sinks import erased_keys
from cdclog.sinks.formats.debezium import Envelope
from cdclog.sinks.offsets import Delivery, SinkOffset
from cdclog.sinks.plan import ExportBatch, ExportPass, export_passes
from cdclog.times import FOREVER, SECOND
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
    offset: SinkOffset  # whose `ttls` are not known

    @classmethod
    def of(cls, warehouse: Warehouse, name: str) -> Head:
        runs = warehouse.state.runs
        with warehouse.state.transaction():  # The run must be the one that the published mutations end with.
            history = MutationScan.of(warehouse, name, FOREVER)
            record = runs.get(runs.last_published())
        assert record, "only a run can have made the table"
        now = times.now() if sends_expiry(warehouse.settings) else None
        offset = SinkOffset(record.id, record.started, history.table.current, now)
        return cls(history, replace(offset, erased_run=history.stored.erased_run))

    @property
    def origin(self) -> SinkOffset:
        """Where a new destination starts. `expire` may have removed part of the epochs before it."""
        view = replace(self.offset.view, epoch=self.history.stored.compacted_epoch)
        return SinkOffset(0, 0, view, ttls=None)

    def goal_from(self, reached: SinkOffset) -> SinkOffset:
        ttls = reached.ttls
        columns = expiry_columns(self.history.table)
        for batch in self.history.scan(columns, ("run", ">=", reached.run + 1), ("ttl", ">=", 1)):
            # As counted from the timestamps, which a commit log's are not.
            lives = np.maximum(expiry_times(batch) - numbers(batch["time"]), 1)
            found = np.concatenate((lives // SECOND, -(-lives // SECOND), ttls or NO_INDEXES))
            ttls = int(found.min()), int(found.max())
        now = self.offset.expired_until  # What has expired stays so, even if the clock steps back.
        return replace(self.offset, expired_until=now and max(now, reached.expired_until or now), ttls=ttls)

    def passes(self, reached: SinkOffset, goal: SinkOffset) -> list[ExportPass]:
        return export_passes(self.history.table, reached, goal, self.settings.kafka_operations)

    def batches(self, reached: SinkOffset, goal: SinkOffset) -> tuple[int, ...]:
        return tuple(own.count_batches(self.history) for own in self.passes(reached, goal))

    @property
    def settings(self) -> Settings:
        return self.history.warehouse.settings


def sends_expiry(settings: Settings) -> bool:
    """Debezium's operations imply it: `before` is what a consumer holds only if it hears of each change."""
    if settings.kafka_ttl_events or settings.kafka_operations != "debezium":
        return settings.kafka_ttl_events
    if "kafka_ttl_events" in settings.model_fields_set:
        raise InputError('kafka.operations = "debezium" needs events for expiry: remove ttl_events = false')
    return True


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
        goal = head.goal_from(delivery.reached)
        delivery = replace(delivery, goal=goal, batches=head.batches(delivery.reached, goal))
        count += _send_to_goal(head, destination, delivery)[1]
        erased_keys.release(warehouse, table)
        return count


def _resumed(head: Head, destination: Destination) -> Delivery:
    table, stored = head.history.table, head.history.stored
    delivery = destination.load(head.history.warehouse)
    if delivery and delivery.identity == destination.identity:
        if cause := _obstacle(head, delivery):
            raise InputError(f"cannot go on with {destination.name}: {cause}. {destination.remedy}")
        return replace(delivery, destination=destination.name)
    if delivery:
        logger.warning("%s was deleted since the last export, so everything is sent again", destination.name)
    return Delivery(
        *(destination.name, destination.identity, table.id, stored.compacted_run, head.origin),
        attempts=delivery.attempts if delivery else 0,  # Consumers may remember `source.sequence`.
        schemas=head.settings.kafka_schemas,
        operations=head.settings.kafka_operations,
    )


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
    if delivery.schemas != head.settings.kafka_schemas:
        was = str(delivery.schemas).lower()
        return f"it was written with kafka.schemas = {was}, and a change would give each row a second key"
    if delivery.operations != head.settings.kafka_operations:
        return f'it was written with kafka.operations = "{delivery.operations}", which cannot change'
    if head.offset.expired_until is None:
        return None
    return _lost_expiry(head.history, reached) or _lost_expiry(head.history, latest)


def _lost_expiry(history: MutationScan, offset: SinkOffset) -> str | None:
    """Why the destination may hold expired rows that can no longer be named."""
    table, stored, sent = history.table, history.stored, offset.expired_until
    if offset.lacks_expiry and stored.compacted_run:
        return f"it was written without kafka.ttl_events, and `expire` has compacted {table.full_name}"
    if offset.lacks_expiry and len(set(map(key_shape, table.versions))) > 1:
        return f"it was written without kafka.ttl_events, and the key of {table.full_name} has changed"
    if sent is None or not offset.ttls or stored.compaction_watermark <= sent:
        return None
    if any(history.scan(["time"], ("op", "=", Op.WATERMARK.value), ("time", ">=", sent + 1))):
        return f"`expire` has removed cells of {table.full_name} whose expiry it had not been sent"
    return None


def _send_to_goal(head: Head, destination: Destination, delivery: Delivery) -> tuple[Delivery, int]:
    if not (goal := delivery.goal):
        return delivery, 0
    if 0 < delivery.reached.run < goal.erased_run and not erased_keys.files_between(
        head.history, goal.erased_run - 1, goal.erased_run
    ):
        logger.warning(
            "%s has rows that run %d erased, and gets no delete for them, as their keys are gone too. %s",
            *(destination.name, goal.erased_run, destination.remedy),
        )
    passes = zip(head.passes(delivery.reached, goal), delivery.batches, strict=True)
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
    """Expiry alone counts only once `expiry_interval` has passed since the last export."""
    reached, now, sent = delivery.reached, head.offset.expired_until, delivery.reached.expired_until
    if delivery.goal or _obstacle(head, delivery) or (now is None) != (sent is None):
        return True
    if now is None or sent is None or now - sent < head.settings.expiry_interval:
        return any(head.batches(reached, replace(head.offset, expired_until=sent)))
    return any(head.batches(reached, head.offset)) or reached.is_overtaken(head.history, now)

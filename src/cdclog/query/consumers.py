"""Named consumers of the change feed: where each goes on, and what it has acknowledged."""

from __future__ import annotations

from dataclasses import dataclass

import pyarrow as pa

from cdclog.errors import InputError
from cdclog.query.arrow import as_arrow
from cdclog.query.change_feed import Feed, position_metadata
from cdclog.query.output import ResultSet
from cdclog.warehouse import Warehouse

_LONGEST_NAME = 200


@dataclass(frozen=True)
class Changes:
    """One read of the feed."""

    feed: Feed
    rows: ResultSet
    consumer: str | None

    def as_arrow(self) -> pa.Table:
        """Its metadata says what there is to acknowledge."""
        feed = self.feed
        metadata = position_metadata(feed.table, feed.position)
        if self.consumer:
            metadata |= {"cdclog.consumer": self.consumer, "cdclog.warehouse": feed.warehouse.identity.id}
        return as_arrow(self.rows).replace_schema_metadata(metadata)


def read_changes(
    warehouse: Warehouse, table: str, after: int | None, consumer: str | None, reset: bool
) -> Changes:
    """`after` takes the place of the consumer's position. With `reset`, it does so for good."""
    if consumer is not None:
        _check_name(consumer)
        if reset:
            _reset(warehouse, table, consumer, after)
    elif reset:
        raise InputError("reset is for a consumer: give both")
    # The position comes first, as another process of this consumer may acknowledge a later run at any time.
    name = warehouse.state.published().schema.find(table).full_name
    if consumer and after is None:
        after = warehouse.state.consumers.positions(name).get(consumer)
    feed = Feed.of(warehouse, name)
    if after is not None:
        feed.require(after, consumer)
    return Changes(feed, feed.read(after), consumer)


def acknowledge(warehouse: Warehouse, table: str, consumer: str, position: int) -> int:
    """Returns the consumer's position, which this never moves back."""
    _check_name(consumer)
    feed, consumers = Feed.of(warehouse, table), warehouse.state.consumers
    held = consumers.positions(name := feed.table.full_name).get(consumer, -1)
    if feed.since <= held and 0 <= position <= feed.position:
        consumers.advance(name, consumer, position)
        return max(held, position)
    # An `expire` that is under way does not know of this consumer, so it must finish first.
    with warehouse.locked():
        Feed.of(warehouse, name).require(position, consumer)
        consumers.advance(name, consumer, position)
    return position


def acknowledge_table(warehouse: Warehouse, rows: pa.Table) -> int:
    """Takes what `Changes.as_arrow` gave."""
    found = (rows.schema.metadata or {}) if isinstance(rows, pa.Table) else {}
    keys = (b"cdclog.warehouse", b"cdclog.table", b"cdclog.consumer", b"cdclog.position")
    if not all(key in found for key in keys):
        raise InputError("acknowledge takes the table that `cdclog.changes` returned for a consumer")
    identity, table, consumer, position = (found[key].decode() for key in keys)
    if identity != warehouse.identity.id:
        raise InputError(
            f"these changes were not read from {warehouse.state.name}: give acknowledge the warehouse and "
            "config that changes was given"
        )
    return acknowledge(warehouse, table, consumer, int(position))


def _reset(warehouse: Warehouse, table: str, consumer: str, position: int | None) -> None:
    """It is stored before anything is read, so a reload that fails part-way starts again."""
    state = warehouse.state
    with warehouse.locked(), state.transaction():
        feed = Feed.of(warehouse, table)
        state.consumers.forget(consumer, feed.table.full_name)
        if position is not None:
            feed.require(position, consumer)
            state.consumers.advance(feed.table.full_name, consumer, position)


def _check_name(consumer: str) -> None:
    if not (consumer.strip() and consumer.isprintable() and len(consumer) <= _LONGEST_NAME):
        raise InputError(f"a consumer's name is printable text of 1 to {_LONGEST_NAME} characters")

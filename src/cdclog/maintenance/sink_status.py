"""How far each Kafka topic and each consumer of the change feed is behind its table. It asks no broker."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from cdclog import serde
from cdclog.cql.schema.model import Table
from cdclog.errors import InputError
from cdclog.pipeline.summary import RunSummary, TableSummary
from cdclog.sinks import offsets
from cdclog.sinks.change_events import tables_behind
from cdclog.sinks.delivery import Head, is_behind
from cdclog.sinks.destinations.kafka_config import topic_name
from cdclog.sinks.formats.debezium import Envelope
from cdclog.sinks.offsets import Delivery
from cdclog.state_store.published import Published
from cdclog.warehouse import Warehouse


@dataclass(frozen=True)
class ConsumerStatus:
    name: str
    position: int  # the last run that it has acknowledged
    runs_behind: int  # published since then, to any table
    behind_since: int | None  # when the first of those was
    expired: bool  # the feed no longer reaches back to its position
    lag: int = 0  # the age of the oldest change to its own table that it has not acknowledged


@dataclass(frozen=True)
class TopicStatus:
    name: str  # with its brokers
    table: str
    id: str | None  # of its offset; None until the first export
    position: int  # the last run that it has been sent
    lag: int  # the age of the oldest published change that it lacks


@dataclass(frozen=True)
class Sinks:
    warehouse: Warehouse
    published: Published
    now: int

    def consumers(self, table: Table) -> Iterator[ConsumerStatus]:
        state, since = self.warehouse.state, self.published.feed_since.get(table.full_name, 0)
        for name, position in state.consumers.positions(table.full_name).items():
            lag = self._age([self._first_change(table, position, _changed_rows)])
            yield ConsumerStatus(name, position, *state.runs.backlog(position), position < since, lag)

    def topics(self) -> list[TopicStatus]:
        """Those that were ever exported to, and those that the settings ask for."""
        settings, tables = self.warehouse.settings, {t.id: t for t in self.published.schema.tables.values()}
        found = [
            self._topic(tables[delivery.table_id], id_, delivery)
            for id_, delivery in self._deliveries.items()
            if delivery and delivery.table_id in tables
        ]
        known = {topic.name for topic in found}
        for table in tables_behind(self.warehouse) if settings.kafka_brokers and not self.damaged else ():
            envelope = Envelope(settings.kafka_prefix, table.keyspace, table.name, settings.kafka_schemas)
            if (name := topic_name(settings, envelope)) not in known:
                lag = self._age([self._first_change(table, 0, _writes)])
                found.append(TopicStatus(name, table.full_name, None, 0, lag))
        return sorted(found, key=lambda topic: (topic.table, topic.name))

    @property
    def damaged(self) -> list[str]:
        """The ids of the offsets that cannot be read, which must not hide the rest of the status."""
        return [id_ for id_, delivery in self._deliveries.items() if not delivery]

    @cached_property
    def _deliveries(self) -> dict[str, Delivery | None]:
        stored = self.warehouse.state.sink_offsets.all()
        found: dict[str, Delivery | None] = dict.fromkeys(stored)
        for id_, text in stored.items():
            with suppress(InputError):
                found[id_] = offsets.parse(text, id_)
        return found

    def _topic(self, table: Table, id_: str, delivery: Delivery) -> TopicStatus:
        reached, stored = delivery.reached, self.published.stored(table)
        # A TRUNCATE, a revert and an erasure give events without any write.
        others = stored.reverted_run, stored.erased_run, stored.published_run
        runs = self._first_change(table, reached.run, _writes), *others
        if lag := self._age([run for run in runs if run > reached.run]):
            # Some runs give no event, and no export follows them. What has only expired is no run's change.
            head = Head.of(self.warehouse, table.full_name)
            head = replace(head, offset=replace(head.offset, expired_until=reached.expired_until))
            lag = lag if is_behind(head, delivery) else 0
        return TopicStatus(delivery.destination, table.full_name, id_, reached.run, lag)

    def _first_change(self, table: Table, after: int, count: Callable[[TableSummary], int]) -> int:
        """0 for none. Other tables' runs would make a quiet table's reader seem days behind at each write."""
        if 0 < self.published.stored(table).published_run <= after:
            return 0
        later = self.warehouse.state.table_runs.summaries(table.full_name, after)
        own = ((run, serde.loads(RunSummary, text).tables.get(table.full_name)) for run, text in later)
        return next((run for run, summary in own if summary and count(summary)), 0)

    def _age(self, runs: list[int]) -> int:
        """Of the first of their publications. It is 0 only if there is none, whatever the clocks say."""
        published = self.warehouse.state.runs.publication_times(runs)
        return max(self.now - min(published.values()), 1) if published else 0


def _writes(summary: TableSummary) -> int:
    return summary.writes


def _changed_rows(summary: TableSummary) -> int:
    return summary.new_rows + summary.restated_rows + summary.retracted_rows

"""What `export --to debezium` does, and what the DAG's task does for each table."""

import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TextIO

from cdclog import times
from cdclog.cql.schema.model import Table
from cdclog.engine.events.change_events import RowEvents, changes
from cdclog.engine.events.expiry import ExpiryRange
from cdclog.errors import CdclogError, InputError
from cdclog.execution.errors import explained
from cdclog.filesystem import absolute
from cdclog.paths import StrPath
from cdclog.query.arrow import no_log
from cdclog.query.time_travel import MutationScan
from cdclog.sinks import offsets
from cdclog.sinks.delivery import Head, deliver, is_behind, sends_expiry
from cdclog.sinks.destinations.files import Folder
from cdclog.sinks.destinations.kafka_config import client_properties, topic_name
from cdclog.sinks.formats.debezium import Envelope
from cdclog.sinks.plan import ExportBatch
from cdclog.text import counted
from cdclog.times import BEGINNING, FOREVER
from cdclog.warehouse import Warehouse

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class EventSummary:
    table: str
    events: int  # without tombstones
    destination: str | None = None


def export_events(history: MutationScan, since: int, output: StrPath | TextIO | None) -> EventSummary:
    """To Kafka if there is no `output`."""
    warehouse, table = history.warehouse, history.table
    envelope, is_range = _envelope(warehouse, table), (since, history.until) != (BEGINNING, FOREVER)
    if output is not None and not isinstance(output, str | os.PathLike):
        count = 0
        passes = [_between(history, since)] if is_range else _everything(warehouse, table)
        for number, pages in enumerate(passes, 1):
            for page in pages:
                output.write(envelope.lines(page, number))
                count += len(page.kind)
        return EventSummary(table.full_name, count)
    if is_range:
        raise InputError("since and until are for stdout: a folder or a topic gets whatever it still lacks")
    if output is not None:
        folder = Folder.at(absolute(output), envelope)
        return EventSummary(table.full_name, deliver(warehouse, table, folder), folder.name)

    from cdclog.sinks.destinations.kafka import topic_for

    topic = topic_for(warehouse, envelope)
    return EventSummary(table.full_name, deliver(warehouse, table, topic), topic.name)


def tables_behind(warehouse: Warehouse) -> list[Table]:
    """Those of the settings whose topics lack something, as far as the warehouse knows. Needs no JVM."""
    settings, schema = warehouse.settings, warehouse.state.published().schema
    client_properties(settings)
    if missing := [name for name in settings.kafka_tables if not schema.named(name)]:
        logger.warning("kafka.tables names what is no table, or not yet: %s", ", ".join(missing))
    named = [schema.find(name) for name in settings.kafka_tables if name not in missing]
    tables = named if settings.kafka_tables else [t for t in schema.tables.values() if t.log_version]
    known = list(offsets.to_topics(warehouse).values())

    def lacks_something(table: Table) -> bool:
        name, head = topic_name(settings, _envelope(warehouse, table)), Head.of(warehouse, table.full_name)
        own = [delivery for delivery in known if delivery.destination == name]
        return all(is_behind(head, delivery) for delivery in own)

    return list(filter(lacks_something, tables))


def export_to_topics(warehouse: Warehouse) -> None:
    """One table that cannot be sent does not hold up the others."""
    failures: list[CdclogError] = []
    for table in tables_behind(warehouse):
        try:
            with explained(warehouse):
                summary = export_events(MutationScan.of(warehouse, table.full_name, FOREVER), BEGINNING, None)
            logger.info("%s: %s to %s", summary.table, counted(summary.events, "event"), summary.destination)
        except CdclogError as error:
            failures.append(error)
    if failures:
        worst = max(failures, key=lambda error: error.exit_code)
        raise type(worst)("\n".join(dict.fromkeys(map(str, failures))))


def _envelope(warehouse: Warehouse, table: Table) -> Envelope:
    if not table.log_version:
        raise no_log(table)
    settings = warehouse.settings
    return Envelope(settings.kafka_prefix, table.keyspace, table.name, settings.kafka_schemas)


def _everything(warehouse: Warehouse, table: Table) -> Iterator[Iterator[RowEvents]]:
    head = Head.of(warehouse, table.full_name)
    for export_pass in head.passes(head.origin, head.offset):
        yield export_pass.events(ExportBatch.all_of(head.history, export_pass, 1)[0].writes())


def _between(history: MutationScan, since: int) -> Iterator[RowEvents]:
    history.check_range(since)
    if history.follows_truncate:
        logger.warning(
            "%s was truncated: the export holds only the events after that", history.table.full_name
        )
    table, settings, now = history.table, history.warehouse.settings, times.now()
    expiry = ExpiryRange(now, now) if sends_expiry(settings) else None
    debezium = settings.kafka_operations == "debezium"
    for page in changes(table, history.writes(), table.current, expiry=expiry, debezium_operations=debezium):
        if (is_within := (page.time >= since) & (page.time < history.until)).any():
            yield page.filter(is_within)

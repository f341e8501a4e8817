"""One function for each command. An option has the name of the API's argument that it sets."""

import json
import logging
import sys
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from cdclog import api
from cdclog.cli import summaries
from cdclog.cli.rejects import dismiss_rejects, list_rejects, retry_rejects  # noqa: F401
from cdclog.config import load_settings
from cdclog.errors import InputError, QualityError
from cdclog.text import counted

logger = logging.getLogger(__name__)


def _paths(arguments: Namespace) -> dict[str, Any]:
    return {"warehouse": arguments.warehouse, "config": arguments.config}


def demo(arguments: Namespace) -> None:
    from cdclog.cli.demo import run_demo

    run_demo(arguments.warehouse, arguments.config)


def run(arguments: Namespace) -> None:
    last = api.run(**vars(arguments), on_run=lambda summary: print(summaries.run(summary), flush=True))
    if last.run is None:
        print(summaries.run(last))


def audit(arguments: Namespace) -> int:
    summary = api.audit(**vars(arguments))
    print(summaries.audit(summary))
    return 0 if summary.passed else QualityError.exit_code


def verify(arguments: Namespace) -> int:
    summary = api.verify(**vars(arguments))
    print(summaries.verification(summary))
    return 0 if summary.passed else QualityError.exit_code


def show(arguments: Namespace) -> None:
    from cdclog.cli.output import write_rows
    from cdclog.execution.errors import explained
    from cdclog.query import arrow

    log_filter = arrow.LogFilter.of(
        dict(arguments.key),
        arguments.stream,
        arguments.since,
        arguments.until,
        arguments.columns,
        arguments.limit,
        arguments.source,
    )
    with api.open_warehouse(**_paths(arguments)) as warehouse, explained(warehouse):
        published = warehouse.state.published()
        if arguments.table:
            tables = [published.schema.find(arguments.table)]
        else:
            tables = [table for _, table in sorted(published.schema.tables.items()) if table.log_version]
            if log_filter.key and len(tables) > 1:
                raise InputError("--key needs a table: name one")
        logs = [arrow.read_log(warehouse, published, table, log_filter) for table in tables]
        write_rows(logs, arguments.format, arguments.output, with_names=not arguments.table)


def changes(arguments: Namespace) -> None:
    from cdclog.cli.output import write_rows
    from cdclog.execution.errors import explained
    from cdclog.query.consumers import acknowledge, read_changes

    table, consumer, position = arguments.table, arguments.consumer, arguments.ack
    if position is not None and (
        consumer is None or arguments.after is not None or arguments.reset or arguments.output
    ):
        raise InputError("--ack needs --consumer, and reads nothing: leave out --after, --reset and --output")
    with api.open_warehouse(**_paths(arguments)) as warehouse, explained(warehouse):
        if position is None:
            found = read_changes(warehouse, table, arguments.after, consumer, arguments.reset)
            try:
                write_rows([found.rows], arguments.format, arguments.output, with_names=False)
                sys.stdout.flush()
            except BrokenPipeError:
                if consumer and not arguments.no_ack:
                    logger.warning("the output was closed early, so %s has acknowledged nothing", consumer)
                raise
            position = found.feed.position
        if consumer is None or arguments.no_ack:
            logger.info("Read up to position %d", position)
        else:
            logger.info("%s is at position %d", consumer, acknowledge(warehouse, table, consumer, position))


def state(arguments: Namespace) -> None:
    from cdclog.cli.output import write_rows
    from cdclog.execution.errors import explained
    from cdclog.query import arrow

    query = arrow.state_query(arguments.as_of, arguments.writetime, arguments.ttl)
    with api.open_warehouse(**_paths(arguments)) as warehouse, explained(warehouse):
        published = warehouse.state.published()
        names = [arguments.table] if arguments.table else sorted(published.schema.tables)
        if arguments.key and len(names) > 1:
            raise InputError("--key needs a table: name one")
        chosen, key = map(published.schema.find, names), dict(arguments.key)
        tables = [arrow.read_state(warehouse, published, table, query, key) for table in chosen]
        write_rows(tables, arguments.format, arguments.output, with_names=not arguments.table)


def export(arguments: Namespace) -> None:
    from cdclog.sinks.change_events import EventSummary

    summary = api.export(**vars(arguments))
    if isinstance(summary, EventSummary):
        if summary.destination:
            print(f"{summary.table}: {counted(summary.events, 'event')} to {summary.destination}")
    elif arguments.output:
        requests, files = counted(summary.requests, "request"), counted(summary.files, "file")
        print(f"{summary.table}: {requests} in {files} in {arguments.output}")


def status(arguments: Namespace) -> int:
    from cdclog.cli import prometheus, status_text

    found = api.status(max_lag=arguments.max_lag, **_paths(arguments))
    if arguments.format == "prometheus":
        text = prometheus.exposition(found).removesuffix("\n")
    elif arguments.format == "json":
        text = json.dumps(asdict(found), indent=2)
    else:
        text = status_text.verdict(found) if arguments.check else status_text.status(found)
    print(text)
    return QualityError.exit_code if arguments.check and found.problems else 0


def revert(arguments: Namespace) -> None:
    print(summaries.removal(api.revert(**vars(arguments)), arguments.dry_run))


def erase(arguments: Namespace) -> None:
    from cdclog.maintenance.erase import erase

    with api.open_warehouse(**_paths(arguments)) as warehouse:
        summary = erase(warehouse, arguments.table, arguments.key, arguments.dry_run)
    print(summaries.removal(summary, arguments.dry_run))


def expire(arguments: Namespace) -> None:
    print(summaries.expiry(api.expire(**vars(arguments))))


def repair(arguments: Namespace) -> None:
    summary = api.repair(**_paths(arguments))
    lines = [f"Restored {name}." for name in summary.restored]
    lines += [f"Rebuilt {name}." for name in summary.rebuilt]
    print("\n".join(lines) or "Every table is as it was published.")


def relocate(arguments: Namespace) -> None:
    summary = api.relocate(**_paths(arguments))
    outcome = "now lives here" if summary.changed else "was in its place already"
    print(f"The warehouse {outcome}. Its tables are in {summary.storage}.")


def list_generations(arguments: Namespace) -> None:
    print(summaries.generations(api.list_generations(**_paths(arguments))))


def add_generation(arguments: Namespace) -> None:
    print(summaries.generations([api.add_generation(**vars(arguments))]))


def import_generations(arguments: Namespace) -> None:
    added = api.import_generations(**vars(arguments))
    print(summaries.generations(added) if added else "The warehouse already has these generations.")


def airflow(arguments: Namespace) -> int:
    from cdclog.cli.airflow_standalone import run_airflow

    return run_airflow(load_settings(**_paths(arguments)), arguments.args)

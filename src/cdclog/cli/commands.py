"""What each command does. Heavy imports wait until a command needs them, which keeps `--help` quick."""

from __future__ import annotations

import json
from argparse import Namespace
from dataclasses import asdict, fields
from typing import Any

from cdclog import api
from cdclog.config import load_settings
from cdclog.errors import InputError, QualityError
from cdclog.options import RunOptions
from cdclog.text import counted


def _place(arguments: Namespace) -> dict[str, Any]:
    return {"warehouse": arguments.warehouse, "config": arguments.config}


def demo(arguments: Namespace) -> None:
    from cdclog.cli.demo import run_demo

    run_demo(arguments.warehouse, arguments.config)


def run(arguments: Namespace) -> None:
    from cdclog.cli import summaries

    options = {option.name: getattr(arguments, option.name) for option in fields(RunOptions)}
    print(summaries.run(api.run(arguments.inputs, schema=arguments.schema, **options, **_place(arguments))))


def audit(arguments: Namespace) -> int:
    from cdclog.cli import summaries

    names = ("schema", "table", "format", "preimage", "postimage", "null_marker")
    summary = api.audit(
        arguments.inputs, **{name: getattr(arguments, name) for name in names}, **_place(arguments)
    )
    print(summaries.audit(summary))
    return 0 if summary.passed else QualityError.exit_code


def show(arguments: Namespace) -> None:
    from cdclog.cli.output import write_rows
    from cdclog.execution.errors import explained
    from cdclog.query import arrow

    wanted = arrow.LogFilter.of(
        dict(arguments.key),
        arguments.stream,
        arguments.since,
        arguments.until,
        arguments.columns,
        arguments.limit,
    )
    with api.open_warehouse(**_place(arguments)) as warehouse, explained(warehouse):
        published = warehouse.state.published()
        if arguments.table:
            tables = [published.schema.find(arguments.table)]
        else:
            tables = [table for _, table in sorted(published.schema.tables.items()) if table.log_version]
            if wanted.key and len(tables) > 1:
                raise InputError("--key needs a table: name one")
        logs = [arrow.read_log(warehouse, published, table, wanted) for table in tables]
        write_rows(logs, arguments.format, arguments.output, with_names=not arguments.table)


def state(arguments: Namespace) -> None:
    from cdclog.cli.output import write_rows
    from cdclog.execution.errors import explained
    from cdclog.query import arrow

    query = arrow.state_query(arguments.as_of, arguments.writetime, arguments.ttl)
    with api.open_warehouse(**_place(arguments)) as warehouse, explained(warehouse):
        published = warehouse.state.published()
        names = [arguments.table] if arguments.table else sorted(published.schema.tables)
        tables = [
            arrow.read_state(warehouse, published, published.schema.find(name), query) for name in names
        ]
        write_rows(tables, arguments.format, arguments.output, with_names=not arguments.table)


def export(arguments: Namespace) -> None:
    from cdclog.sinks.change_events import EventSummary

    names = ("to", "dialect", "ttl", "since", "until", "output", "kafka", "brokers", "prefix")
    options = {name: getattr(arguments, name) for name in names}
    summary = api.export(arguments.table, **options, **_place(arguments))
    if isinstance(summary, EventSummary):
        if summary.destination:
            print(f"{summary.table}: {counted(summary.events, 'event')} to {summary.destination}")
    elif arguments.output:
        requests, files = counted(summary.requests, "request"), counted(summary.files, "file")
        print(f"{summary.table}: {requests} in {files} in {arguments.output}")


def status(arguments: Namespace) -> None:
    from cdclog.cli import summaries

    found = api.status(**_place(arguments))
    print(json.dumps(asdict(found), indent=2) if arguments.format == "json" else summaries.status(found))


def expire(arguments: Namespace) -> None:
    from cdclog.cli import summaries

    print(summaries.expiry(api.expire(dry_run=arguments.dry_run, **_place(arguments))))


def repair(arguments: Namespace) -> None:
    summary = api.repair(**_place(arguments))
    lines = [f"Restored {name}." for name in summary.restored] + [
        f"Rebuilt {name}." for name in summary.rebuilt
    ]
    print("\n".join(lines) or "Every table is as it was published.")


def relocate(arguments: Namespace) -> None:
    summary = api.relocate(**_place(arguments))
    outcome = "now lives here" if summary.changed else "was in its place already"
    print(f"The warehouse {outcome}. Its tables are in {summary.storage}.")


def list_generations(arguments: Namespace) -> None:
    from cdclog.cli import summaries

    print(summaries.generations(api.list_generations(**_place(arguments))))


def add_generation(arguments: Namespace) -> None:
    from cdclog.cli import summaries

    topology = {name: getattr(arguments, name) for name in ("nodes", "vnodes", "shards", "table", "tablets")}
    print(summaries.generations([api.add_generation(arguments.start, **topology, **_place(arguments))]))


def import_generations(arguments: Namespace) -> None:
    from cdclog.cli import summaries

    added = api.import_generations(arguments.files, ignore_msb=arguments.ignore_msb, **_place(arguments))
    print(summaries.generations(added) if added else "The warehouse already has these generations.")


def airflow(arguments: Namespace) -> int:
    from cdclog.cli.airflow_standalone import run_airflow

    return run_airflow(load_settings(**_place(arguments)), arguments.args)

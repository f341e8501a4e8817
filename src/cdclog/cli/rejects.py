"""`cdclog rejects`: its arguments and its commands, which import what they need only when they run."""

from __future__ import annotations

import argparse
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from cdclog import api
from cdclog.text import counted

if TYPE_CHECKING:
    from cdclog.pipeline.rejects.retry import RetrySummary


def add_rejects(
    commands: Any, command: Callable[..., ArgumentParser], add_format: Callable[[ArgumentParser], None]
) -> None:
    parent = command(commands, "rejects", "list, retry or dismiss quarantined records", "list_rejects")
    actions = parent.add_subparsers(title="actions", metavar="ACTION")
    listing = command(actions, "list", "print them all, with their text", "list_rejects")
    retry = command(actions, "retry", "read them again, as the schema and settings are now", "retry_rejects")
    dismiss = command(actions, "dismiss", "delete them", "dismiss_rejects")
    for parser in (parent, listing, retry, dismiss):
        # An action's default would overwrite a value that is given before its name.
        parser.argument_default = None if parser is parent else argparse.SUPPRESS
        parser.add_argument("--run", type=int, metavar="N", help="only those of this run")
        parser.add_argument("--file", metavar="FILE", help="only those of this input")
    for parser in (parent, listing):
        add_format(parser)
    dismiss.add_argument("--all", action="store_true", default=False, help="every reject")
    for parser in (retry, dismiss):
        parser.add_argument(
            "--dry-run", action="store_true", default=False, help="only say what would be done"
        )


def _shared(arguments: Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("run", "file", "warehouse", "config")}


def list_rejects(arguments: Namespace) -> None:
    from cdclog.cli.output import write_rows
    from cdclog.pipeline.rejects import listing
    from cdclog.sources.rejects.selection import Selection

    with api.open_warehouse(arguments.warehouse, arguments.config) as warehouse:
        rows = listing.list_rejects(warehouse, Selection.of(warehouse, arguments.run, arguments.file))
        write_rows([rows], arguments.format, arguments.output, with_names=False)


def retry_rejects(arguments: Namespace) -> None:
    print(_retried(api.retry_rejects(**_shared(arguments), dry_run=arguments.dry_run)))


def dismiss_rejects(arguments: Namespace) -> None:
    count = api.dismiss_rejects(**_shared(arguments), all=arguments.all, dry_run=arguments.dry_run)
    print(f"{'Would dismiss' if arguments.dry_run else 'Dismissed'} {counted(count, 'reject')}.")


def _retried(summary: RetrySummary) -> str:
    from cdclog.cli import summaries
    from cdclog.query.output import printable

    outcome = f"{'Would retry' if summary.dry_run else 'Retried'} {counted(summary.retried, 'reject')}"
    if summary.runs:
        outcome += f", of which {summary.rejected:,} failed again"
    skipped = (
        f"{counted(own.count, 'reject')} cannot be retried, the first at {own.first}: {own.reason}."
        for own in summary.skipped
    )
    return "\n\n".join(
        [*map(summaries.run, summary.runs), "\n".join([f"{outcome}.", *map(printable, skipped)])]
    )

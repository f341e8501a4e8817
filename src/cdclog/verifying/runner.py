"""Verifies tables one after another, in one Spark application. Only the report and its lists are kept."""

import logging
from collections.abc import Sequence

from cdclog import times
from cdclog.errors import InputError, PlatformError
from cdclog.execution.errors import explained
from cdclog.execution.selection import Executors
from cdclog.filesystem import remove_folder, write_whole
from cdclog.query.replay import Replay
from cdclog.report.render import render_report
from cdclog.sources.scylla.client import Connection
from cdclog.sources.scylla.config import Address, ClusterSettings
from cdclog.sources.scylla.splits import TokenScan
from cdclog.state_store.published import Published
from cdclog.text import duration, moment
from cdclog.verifying.differences import LEFT_OUT, Outcome
from cdclog.verifying.job import compare
from cdclog.verifying.live_rows import live_rows
from cdclog.verifying.page import report_of
from cdclog.verifying.plan import Comparison, plan_comparison, stored_table
from cdclog.verifying.summary import VerifiedTable, VerifySummary
from cdclog.warehouse import Warehouse

logger = logging.getLogger(__name__)


def verify(warehouse: Warehouse, urls: Sequence[str], settle: int) -> VerifySummary:
    started = times.now()
    folder = f"{warehouse.reports}/verify-{started}"
    with explained(warehouse):
        settings, published = ClusterSettings.of(warehouse.settings), warehouse.state.published()
        # Every mistake in the input shows before Spark starts.
        addresses = _addresses(warehouse, published, urls)
        comparisons = [_planned(warehouse, published, settings, address, settle) for address in addresses]
        executors = Executors(warehouse, quick_start=True)
        try:
            tables = {
                one.ours.full_name: _verified(executors, published, settings.at(one.address), one, folder)
                for one in comparisons
            }
            _require_no_removal(published, warehouse.state.published())
        except BaseException:
            remove_folder(folder)
            raise
        listed = folder if any(table.differences for table in tables.values()) else None
        passed = all(table.passed for table in tables.values())
        summary = VerifySummary(passed, tables, f"{folder}.html", listed)
        seconds = (times.now() - started) / times.SECOND
        context = [f"Started {moment(started)} UTC", duration(seconds), settings.at(addresses[0]).place]
        write_whole(summary.report, render_report(report_of(summary, context)).encode())
        return summary


def _addresses(warehouse: Warehouse, published: Published, urls: Sequence[str]) -> list[Address]:
    addresses, names = list(dict.fromkeys(map(Address.parse, urls))), set()
    if not addresses:
        raise InputError("name a table to verify, as cassandra://host:9042/keyspace.table")
    for address in addresses:
        if not address.table:
            raise InputError(f"{address} names no table: end it with /keyspace.table")
        if address.since is not None:
            raise InputError(f"{address}: the whole table is compared, so leave out ?since=")
        if (name := stored_table(warehouse, published, address).full_name) in names:
            raise InputError(f"two addresses name the table {name}")
        names.add(name)
    return addresses


def _planned(
    warehouse: Warehouse, published: Published, settings: ClusterSettings, address: Address, settle: int
) -> Comparison:
    with Connection(settings.at(address).for_planning()) as connection:
        comparison = plan_comparison(warehouse, published, connection, address, settle)
        next(live_rows(comparison, connection, TokenScan(0, 1)), None)  # The role may lack a grant.
    return comparison


def _verified(
    executors: Executors, published: Published, settings: ClusterSettings, comparison: Comparison, folder: str
) -> VerifiedTable:
    table = comparison.ours
    logger.info("Comparing %s with %s", table.full_name, comparison.address)
    files = Replay(executors, table, published.stored(table), table.current.epoch).published()
    tally = compare(executors.spark, comparison, files, settings, folder)
    return VerifiedTable(
        matching=tally.counts[Outcome.MATCHING],
        missing=tally.counts[Outcome.MISSING],
        extra=tally.counts[Outcome.EXTRA],
        differing=tally.counts[Outcome.DIFFERING],
        left_out={outcome.value: tally.counts[outcome] for outcome in LEFT_OUT},
        cut_off=None if comparison.cut_off == times.FOREVER else comparison.cut_off,
        excluded_columns=comparison.excluded,
        schema_differences=comparison.schema_differences,
        samples=tally.samples,
    )


def _require_no_removal(before: Published, after: Published) -> None:
    """It has removed the earlier reports, and ours would bring its values back."""
    if after.redact_until != before.redact_until:
        raise PlatformError("a partition was erased or a column purged meanwhile: verify again")
